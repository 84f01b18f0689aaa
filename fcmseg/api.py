"""`fcmseg.segment`: the pipeline for an array."""

import sys
from dataclasses import replace
from functools import partial
from numbers import Real
from operator import methodcaller
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from fcmseg.arrays import is_on_card
from fcmseg.errors import OptionError
from fcmseg.image import (
    ChannelAxis,
    Image,
    checked_marks,
    checked_mask,
    full_scale,
    header_of,
    named_channel_axis,
    split_alpha,
)
from fcmseg.model import Model
from fcmseg.options import Options
from fcmseg.pipeline import card_arrays
from fcmseg.pipeline.passes import Machine, Raster
from fcmseg.pipeline.refining import held_objects
from fcmseg.pipeline.segmentation import Segmentation
from fcmseg.result import Result
from fcmseg.threads import FORK_LOCK, import_name

# Alpha is opaque on most pixels. Or else it is on this share of those that are not clear, and is
# clear on that share of all.
MIN_OPAQUE_SHARE, MIN_CLEAR_SHARE = 0.1, 0.05
ALPHA_NOTICE = "The fourth channel was taken for alpha. If it is a band, give channel_axis=-1."


def segment(
    array: ArrayLike,
    clusters: int | Literal["auto"] | None = None,
    algo: str = Options.algo,
    *,
    mask: ArrayLike | None = None,
    exclude: ArrayLike | None = None,
    train: ArrayLike | None = None,
    nodata: float | Literal["auto", "none"] | None = "auto",
    channel_axis: ChannelAxis = "auto",
    model: Model | None = None,
    device: str | None = None,
    threads: int | None = None,
    **options: Any,
) -> Result:
    """Cluster the pixels of an image or volume of any real type. The array is not changed.

    `clusters` is 8 by default, but "auto" for `algo="regions"`.
    `mask` is non-zero inside, and `exclude` outside. `nodata` is the value that marks no data:
    "auto" finds any fill, and None keeps every value. NaN and infinity are always no data.
    `channel_axis="auto"` goes by the axes' names if there are any, and otherwise takes the last of
    three or more if it has at most four entries. A fourth that looks like alpha is taken for that.
    `train` marks a few pixels with their class's number, and is 0 elsewhere.
    `model`, from an earlier result, is applied without fitting.
    `device` is "auto", "cpu", "cuda" or "cuda:N", and by default $FCMSEG_DEVICE or "auto".
    `options` are the fields of `fcmseg.options.Options`, which are the command's options.
    A Dask array is fitted chunk by chunk, and gives lazy labels. An array on a GPU, such as a CuPy
    array or a PyTorch tensor, is clustered there, and its labels are of the same kind.
    """
    for late in "numpy.ma", "numpy.random":
        import_name(late)  # or NumPy would import it in mid-fit, where a fork can catch it
    settings = Options.of(clusters=clusters, algo=algo, **options)
    settings.check_sources(train=train is not None, model=model is not None)
    if not (nodata is None or nodata in ("auto", "none") or isinstance(nodata, Real)):
        raise OptionError(f'nodata must be a number, "auto" or None, not {nodata!r}.')
    if channel_axis == "auto":
        channel_axis = named_channel_axis([str(name) for name in getattr(array, "dims", ())])
    given = array
    array, mask, exclude, train = map(card_arrays.taken, (array, mask, exclude, train))
    if (dask := sys.modules.get("dask.array")) and isinstance(array, dask.Array):
        with FORK_LOCK:
            from fcmseg.pipeline.dask_arrays import as_raster, segment_lazily

        raster = as_raster(array, channel_axis, mask, exclude, train)
        if channel_axis == "auto" and _has_alpha(array, raster.header, model):
            corner = _with_alpha(header_of(raster.header, (1,) * len(raster.header.shape)))
            header = replace(header_of(corner, raster.header.shape), alpha=array[..., 3])
            raster = replace(raster.mapped(_with_alpha), header=header)
        return segment_lazily(_with_nodata(raster, nodata), settings, model, device, threads)
    image = Image.from_array(array, channel_axis, mask)
    if exclude is not None:
        image = image.only(~checked_mask(exclude, image.shape))
    if train is not None:
        image = replace(image, marks=checked_marks(train, image.shape))
    if channel_axis == "auto" and _has_alpha(image.pixels, image, model):
        image = _with_alpha(image)
    image = _with_nodata(Raster.held(image), nodata).header
    if not is_on_card(array):
        return segment_image(image, settings, model=model, device=device, threads=threads)
    image, device = card_arrays.placed(image, cast(Any, array).gpu.index, device)
    result = segment_image(image, settings, model=model, device=device, threads=threads)
    return replace(result, export=card_arrays.exporter(given, array))


def segment_image(
    image: Image,
    options: Options,
    *,
    model: Model | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Result:
    """Fit a model to an image in memory and label it, or only label it if `model` is given."""
    machine = Machine(device=device, threads=threads)
    segmentation = Segmentation(Raster.held(image), options, model, machine)
    (labelled,) = segmentation.label(lambda labelled: labelled)
    find = partial(held_objects, labelled, segmentation.labeller, threads, options.min_size)
    return replace(segmentation.result(labelled), find_objects=find)


def _with_nodata(raster: Raster, nodata: float | str | None) -> Raster:
    """Return the raster without a nodata value. Fill is sought only if that is "auto"."""
    if nodata == "auto":
        return raster
    raster = replace(raster, header=replace(raster.header, finds_fill=False))
    return raster.mapped(methodcaller("without", None if nodata == "none" else nodata))


def _has_alpha(array: Any, header: Image, model: Model | None) -> bool:
    """Return whether a NumPy or Dask array is RGBA, and not four bands or a model's four."""
    dtype = header.pixels.dtype
    if header.channels != 4 or dtype.kind not in "uf" or (model and model.pixel_type.channels == 4):
        return False
    fourth, opaque = array[..., 3], full_scale(dtype)
    tests = fourth == opaque, fourth == 0, (fourth >= 0) & (fourth <= opaque)
    solid, clear, inside = np.asarray(np.stack([test.sum() for test in tests])) / fourth.size
    # Alpha that is all opaque does no harm as a channel, and the centers keep their four values.
    if inside < 1 or (solid == 1 and model is None):
        return False
    return bool(
        solid > 0.5 or (solid > MIN_OPAQUE_SHARE * (1 - clear) and clear >= MIN_CLEAR_SHARE)
    )


def _with_alpha(image: Image) -> Image:
    """Return an RGBA image as its colours, with their opacity."""
    colours, alpha = split_alpha(image.pixels)
    gaps = None if image.gaps is None else image.gaps[..., :3]
    return replace(
        image, pixels=colours, gaps=gaps, subject="picture", notices=(ALPHA_NOTICE,)
    ).with_alpha(alpha)
