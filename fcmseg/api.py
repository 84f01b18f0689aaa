"""The pipeline: image, samples, model, labels."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from time import perf_counter
from typing import Any, Literal

from numpy.typing import ArrayLike

from fcmseg.algorithms import fit
from fcmseg.backends import run_on
from fcmseg.backends.protocol import Backend
from fcmseg.core.chunks import Chunk, Reread
from fcmseg.core.samples import collect, collect_finite
from fcmseg.core.workspace import Workspace
from fcmseg.errors import InputError, OptionError
from fcmseg.image import ChannelAxis, Image
from fcmseg.measures import Measures
from fcmseg.memberships import ValueMemberships
from fcmseg.model import Model, PixelType
from fcmseg.options import ALGORITHMS, Options
from fcmseg.result import Result
from fcmseg.steps import (
    check_joinable,
    fitted_objective,
    gather_warnings,
    measure_objective,
    palette_of,
    pixels_of,
    unchecked_pixels,
)
from fcmseg.threads import FORK_LOCK, import_name


def segment(
    array: ArrayLike,
    clusters: int | Literal["auto"] = Options.clusters,
    algo: str = Options.algo,
    *,
    mask: ArrayLike | None = None,
    channel_axis: ChannelAxis = "auto",
    model: Model | None = None,
    device: str | None = None,
    threads: int | None = None,
    **options: Any,
) -> Result:
    """Cluster the pixels of an image or volume of any real type. The array is not changed.

    `mask` is non-zero inside; pixels outside it, and non-finite ones, are left out.
    `channel_axis="auto"` takes the last of three or more axes if it has at most four entries.
    `model`, from an earlier result, is applied without fitting.
    `device` is "auto", "cpu", "cuda" or "cuda:N", and by default $FCMSEG_DEVICE or "auto".
    `options` are the fields of `fcmseg.options.Options`, which are the command's options.
    A Dask array is fitted chunk by chunk, and gives lazy labels.
    """
    import_name("numpy.ma")  # or NumPy would import it in mid-fit, where a fork can catch it
    settings = Options(clusters=clusters, algo=algo, **options)
    if (dask := sys.modules.get("dask.array")) and isinstance(array, dask.Array):
        with FORK_LOCK:
            from fcmseg.chunked.arrays import ArrayPieces, segment_lazily

        pieces = ArrayPieces(array, channel_axis, mask)
        return segment_lazily(pieces, settings, model=model, device=device, threads=threads)
    image = Image.from_array(array, channel_axis, mask)
    return segment_image(image, settings, model=model, device=device, threads=threads)


def segment_image(
    image: Image,
    options: Options,
    *,
    model: Model | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Result:
    """Fit a model to the image and label it, or only label it if `model` is given."""
    if model is not None:
        _refuse_spatial("--model", options.algo, model.algo)
        model.check_fits(image.pixels)

    def work(backend: Backend) -> Result:
        with closing(Workspace(backend)) as workspace:
            return _segment(image, options, model, workspace, device)

    ran = run_on(device, threads, work)
    return replace(ran.value, device=ran.device, warnings=[*ran.warnings, *ran.value.warnings])


def fit_jointly(
    images: Callable[[], Iterable[Image]],
    options: Options,
    *,
    device: str | None = None,
    threads: int | None = None,
) -> Model:
    """One model for all the images, as if they lay side by side. Holds one at a time."""
    _refuse_spatial("--joint", options.algo)
    first = next(iter(images()), None)
    if first is None:
        raise InputError("A joint fit needs at least one image.")
    pixel_type, peak = PixelType.of(first.pixels), first.peak
    del first

    def work(backend: Backend) -> Model:
        def chunks() -> Iterator[Chunk]:
            for image in images():
                check_joinable(pixel_type, image)
                yield pixels_of(image, options.space == "gray", backend.threads)

        survey = collect(Reread(chunks), backend)
        return fit(survey, options, pixel_type=pixel_type, peak=peak)

    return run_on(device, threads, work).value


def _segment(
    image: Image, options: Options, given: Model | None, workspace: Workspace, device: str | None
) -> Result:
    started, threads = perf_counter(), workspace.backend.threads
    pixels = unchecked_pixels(image, given.gray if given else options.space == "gray", threads)
    pixels, survey = collect_finite(pixels, workspace.backend)
    if options.algorithm.spatial:
        with FORK_LOCK:
            from fcmseg.spatial.result import segment_spatially

        if result := segment_spatially(image, pixels, survey, options, workspace.backend, started):
            return result
    model = given or fit(
        survey, options, pixel_type=PixelType.of(image.pixels), peak=image.peak, workspace=workspace
    )
    fitted = perf_counter()

    (samples,) = survey.source.map(lambda chunk: chunk)
    extent = survey.extent
    sample_labels = model.label(samples, workspace)
    labels = model.label(pixels, workspace, (samples, sample_labels))
    palette = palette_of(model, image)
    measures = Measures.of(samples, sample_labels, palette, extent, survey.sweeps)

    objective = fitted_objective(model, given)
    if objective is None:
        objective = measure_objective(model, samples, measures, workspace)
    fuzzy = None
    if model.rule.is_fuzzy:
        fuzzy = ValueMemberships(model, pixels, samples, device, threads.count)
    return Result(
        source=image,
        options=options,
        model=model,
        labels=labels.reshape(image.shape),
        palette=palette,
        measures=measures,
        objective=objective,
        fuzzy=fuzzy,
        seconds={"fit": fitted - started, "label": perf_counter() - fitted},
        warnings=gather_warnings(image, options, model, given, measures),
    )


def _refuse_spatial(option: str, *algos: str) -> None:
    for algo in algos:
        if ALGORITHMS[algo].spatial:
            raise OptionError(
                f"{option} cannot be used with {algo}, whose classes depend on each image's "
                "neighbourhoods and noise. Use --algo fcm, or segment each image on its own."
            )
