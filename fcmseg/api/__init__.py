"""`fcmseg.segment`: the pipeline for a caller in Python."""

import os
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal

from numpy.typing import ArrayLike

from fcmseg.api.arrays import segment_array
from fcmseg.api.running import segment_image, segment_raster
from fcmseg.errors import OptionError
from fcmseg.keywords import known_keywords, speaking
from fcmseg.model import Model
from fcmseg.options import APPLIED, DEFAULTS, Options
from fcmseg.result import Result
from fcmseg.threads import import_name

__all__ = ["segment", "segment_image"]

File = str | os.PathLike[str]
Auto = Literal["auto"]

# What the command and other packages call some of the keywords.
SYNONYMS = {
    "fuzziness": ("m",),
    "clusters": ("c", "k", "n_clusters", "classes"),
    "seed": ("random_state",),
    "tol": ("error",),
    "threads": ("n_jobs",),
    "array": ("image", "path"),
}


@known_keywords(SYNONYMS)
def segment(
    array: ArrayLike | File | Sequence[File],
    clusters: int | Auto | None = None,
    algo: str = Options.algo,
    *,
    mask: ArrayLike | File | None = None,
    exclude: ArrayLike | File | None = None,
    train: ArrayLike | File | None = None,
    centers: ArrayLike | None = None,
    fixed: bool = Options.fixed,
    model: Model | File | None = None,
    channel_axis: int | str | None = "auto",
    nodata: float | Literal["auto", "none"] | None = "auto",
    outliers: Literal["ignore", "keep"] = "ignore",
    gaps: Literal["label", "drop", "keep"] | None = None,
    transparency: Literal["weigh", "cut"] | None = None,
    clip: float = Options.clip,
    space: Literal["native", "gray", "lab"] = "native",
    metric: Literal["auto", "euclidean", "diagonal", "mahalanobis"] = "auto",
    fuzziness: float | Auto = Options.fuzziness,
    smoothing: float | Auto | None = Options.smoothing,
    bias: bool = Options.bias,
    min_size: int | None = None,
    init: str | ArrayLike = Options.init,
    seed: int = Options.seed,
    tol: float | Auto = Options.tol,
    max_iter: int = Options.max_iter,
    accelerate: bool = Options.accelerate,
    radius: float = Options.radius,
    separation: float = Options.separation,
    fireflies: int = Options.fireflies,
    swarm_iterations: int = Options.swarm_iterations,
    beta0: float = Options.beta0,
    gamma: float = Options.gamma,
    alpha: float = Options.alpha,
    peak: float | None = Options.peak,
    bands: Sequence[int] | None = None,
    series: int | None = None,
    stack: bool = False,
    slices: bool = False,
    memory: int | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Result:
    """Cluster the pixels of an image or a volume. For the rows of a table, see `FuzzyCMeans`.

    Parameters
    ----------
    array : array-like, path or list of paths
        The image, of any real type, which is not changed. A path is read as the command reads it.
        The result's arrays are of the input's kind: lazy for Dask, labelled for xarray, and on the
        GPU for CuPy and PyTorch.
    clusters : int or "auto", optional
        The number of classes or regions. By default there are 8 classes, and regions are "auto".
    algo : {"fcm", "ifcm", "sfcm", "gmm", "kmeans", "firefly", "kapur", "regions"}, default="fcm"
        Fuzzy c-means; the same with centers pushed apart; the same for noisy images; a Gaussian
        mixture; k-means; k-means from a firefly search; Kapur's thresholds; connected regions.
    mask : array-like or path, optional
        Non-zero on the pixels to segment, in the image's shape without its channels. Like `exclude`
        and `train`, it can be a path only if the image is.
    exclude : array-like or path, optional
        Non-zero on the pixels to leave out.
    train : array-like or path, optional
        The number of the class at a few pixels, and 0 elsewhere. The classes keep those numbers.
    centers : array-like, optional
        Centers to start from: (c, channels) values, grey values, or colours like "#ff8000".
    fixed : bool, default=False
        Whether `centers` stay where they are, and keep their order.
    model : Model or path, optional
        An earlier result's model, or the path of its report, to apply without fitting.
    channel_axis : int, str or None, default="auto"
        The axis of the channels, its name in xarray, or None for one channel. "auto" goes by the
        axes' names, or else takes the last of three or more if it has at most four entries.
    nodata : float, "auto" or None, default="auto"
        The value that marks no data. "auto" is any that the input declares, and any fill that is
        found. None keeps every value but NaN, infinity and what a masked array hides.
    outliers : {"ignore", "keep"}, default="ignore"
        Whether strays, such as hot pixels, are kept out of the fit. They are labelled either way.
    gaps : {"label", "drop", "keep"}, optional
        Whether a pixel that lacks some bands is labelled from the others, is left out, or keeps the
        fill as its values. By default "label", or what the report that `model` names has.
    transparency : {"weigh", "cut"}, optional
        Whether a translucent pixel counts by its alpha, or as opaque. By default "weigh", or what
        the report that `model` names has.
    clip : float, default=0
        The percentage at each end of each channel that is clamped before the fit.
    space : {"native", "gray", "lab"}, default="native"
        The colour space in which pixels are compared.
    metric : {"auto", "euclidean", "diagonal", "mahalanobis"}, default="auto"
        The distance. "auto" is Euclidean, or diagonal for bands of unlike ranges.
    fuzziness : float or "auto", default="auto"
        The m of fuzzy c-means, above 1. "auto" is 2, or less where 2 would draw centers together.
    smoothing : float or "auto", optional
        How much a pixel's neighbours count. By default "auto" for sfcm, and 0 for gmm.
    bias : bool, default=False
        Whether sfcm or gmm removes uneven lighting or a scanner's bias field.
    min_size : int, optional
        Connected parts with fewer pixels than this join the class around them. By default 0, or
        that of `model`.
    init : str or array-like, default="auto"
        The seeding: "auto", "race", "distance", "firefly", "pso", "kmeans++" or "random". An array
        stands for `centers`.
    seed : int, default=0
        The seed of all random choices.
    tol : float or "auto", default="auto"
        How near the centers must be to their fixed point, as a share of the data's range.
    max_iter : int, default=1000
        The most passes over all pixels.
    accelerate : bool, default=True
        Whether to use summaries and quasi-Newton steps, and not the plain iteration.
    radius : float, default=20
        The least distance between the seeds of ``init="distance"``, in 8-bit levels.
    separation : float, default=1
        How strongly ifcm pushes centers apart.
    fireflies : int, default=60
        The size of the firefly swarm.
    swarm_iterations : int, default=200
        The steps that it takes.
    beta0 : float, default=0.2
        The fireflies' attraction at no distance.
    gamma : float, default=1
        How fast that fades with distance.
    alpha : float, default=0.5
        The size of their random steps.
    peak : float, optional
        The peak value of the PSNR. By default an unsigned type's largest, or else the data's range.
    bands : sequence of int, optional
        For a path: the bands to read, counted from 1.
    series : int, optional
        For a path: which of the file's images to read, counted from 1.
    stack : bool, default=False
        Whether several paths, or a folder's images, are the channels of one image.
    slices : bool, default=False
        Whether they are the slices of one volume, in natural order.
    memory : int, optional
        For a path: the bytes that the work may take, by default half of the machine's. An image
        that needs more is read in windows, and gives Dask arrays.
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N". By default $FCMSEG_DEVICE, or "auto".
    threads : int, optional
        The number of CPU threads, by default one for each usable core. It changes no result.

    Returns
    -------
    Result
        The classes, each pixel's label, and what was decided about the data.

    Raises
    ------
    OptionError
        If a setting is unknown, out of range, or contradicts another.
    InputError
        If the image, a mask or the model cannot be used.
    DeviceError
        If the chosen device is missing, or fails.

    Examples
    --------
    >>> import fcmseg
    >>> result = fcmseg.segment([[10, 12, 200], [11, 205, 210]], clusters=2)
    >>> result.labels.tolist()
    [[1, 1, 2], [1, 2, 2]]
    >>> result.image.tolist()
    [[11, 11, 205], [11, 205, 205]]
    """
    given = dict(locals())
    for late in "numpy.ma", "numpy.random":
        import_name(late)  # or NumPy would import it in mid-fit, where a fork can catch it
    with speaking(given=given.values()):
        return _segment(given)


def _segment(given: dict[str, Any]) -> Result:
    """Check the arguments of `segment`, which are given by name, and carry it out."""
    for name in "series", "memory", "threads":
        _check_count(name, given[name])
    array, model, channel_axis = given["array"], given["model"], given["channel_axis"]
    bands, device, threads = given["bands"], given["device"], given["threads"]
    chosen = {name: given[name] for name in APPLIED if given[name] is not None}
    settings = {name: given[name] for name in DEFAULTS if name not in APPLIED}
    options, nodata = _options(settings | chosen), _nodata(given["nodata"])
    options.check_sources(train=given["train"] is not None, model=model is not None)
    sides = {name: given[name] for name in ("mask", "exclude", "train") if given[name] is not None}
    if not isinstance(channel_axis, Integral | str | None):
        raise OptionError(f"channel_axis must be a number, a name or None, not {channel_axis!r}.")
    paths, report = _paths(array), None
    if isinstance(model, str | os.PathLike):
        report = os.fspath(model)
        model, saved, fitted_bands = import_name("fcmseg.report.document:read_model")(Path(report))
        options = replace(saved, **{"peak": None} | chosen)
        bands = fitted_bands if bands is None else bands
    elif isinstance(model, Model):
        options = replace(model.settings(options), **chosen)
    elif model is not None:
        raise OptionError(f"model must be a Model or a report's path, not {type(model).__name__}.")
    if not paths:
        _refuse_file_settings(given)
        return segment_array(array, sides, nodata, channel_axis, options, model, device, threads)
    files = import_name("fcmseg.api.files")
    raster, provenance = files.read(
        paths,
        sides,
        options,
        report or (model and files.MODEL),
        given["memory"],
        nodata=nodata,
        channel_axis=channel_axis,
        bands=_bands(bands),
        **{name: given[name] for name in ("series", "stack", "slices")},
    )
    return segment_raster(raster, options, model, device, threads, provenance)


def _options(settings: dict[str, Any]) -> Options:
    """Return the keywords as options. An array for `init` is the centers, as in scikit-learn."""
    if isinstance(settings["init"], str):
        return Options.of(**settings)
    if settings["centers"] is not None:
        raise OptionError("init and centers both give the centers. Give one of them.")
    with speaking({"--centers": "init"}):
        settings.update(centers=settings["init"], init=Options.init)
        return Options.of(**settings)


def _nodata(given: object) -> Any:
    if isinstance(given, Real):
        return int(given) if isinstance(given, Integral) else float(given)
    if given is not None and not (isinstance(given, str) and given in ("auto", "none")):
        raise OptionError(f'nodata must be a number, "auto" or None, not {given!r}.')
    return "auto" if given == "auto" else None


def _check_count(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, Integral) and int(value) >= 1):
        raise OptionError(f"{name} must be a whole number of at least 1, not {value!r}.")


def _bands(given: Any) -> tuple[int, ...] | None:
    if given is None:
        return None
    bands = list(given) if hasattr(given, "__iter__") else [given]
    if not bands or not all(isinstance(band, Integral) and int(band) >= 1 for band in bands):
        raise OptionError(f"bands must be numbers from 1, such as [4, 3, 2], not {given!r}.")
    return tuple(map(int, bands))


def _paths(given: Any) -> list[str]:
    """Return the names of the files that the input consists of, and none if it is an array."""
    parts = given if isinstance(given, list | tuple) else [given]
    are_paths = all(isinstance(part, str | os.PathLike) for part in parts)
    return [os.fspath(part) for part in parts] if are_paths else []


def _refuse_file_settings(given: dict[str, Any]) -> None:
    """Raise OptionError if an array comes with a keyword that only the reading of files takes."""
    for name in "bands", "series", "memory", "stack", "slices":
        if given[name] is not None and given[name] is not False:
            raise OptionError(f"{name} says how to read a file, and the input is an array.")
    for name in "mask", "exclude", "train":
        if isinstance(given[name], str | os.PathLike):
            raise OptionError(f"{name} can be a path only if the image is one. Give an array.")
