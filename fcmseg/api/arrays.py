"""Takes in a caller's array, of NumPy, Dask, xarray, pandas or a GPU library, and segments it."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from operator import methodcaller
from typing import Any, Literal

import numpy as np

from fcmseg.api.running import segment_raster
from fcmseg.arrays import Array, is_on_card
from fcmseg.errors import InputError, describe_shape
from fcmseg.image import (
    ChannelAxis,
    Image,
    checked_marks,
    checked_mask,
    full_scale,
    header_of,
    is_table_like,
    named_channel_axis,
    split_alpha,
)
from fcmseg.io.metadata import metadata_of, with_metadata
from fcmseg.model import Model
from fcmseg.options import Options
from fcmseg.pipeline import card_arrays
from fcmseg.pipeline.passes import Raster
from fcmseg.result import Result
from fcmseg.threads import FORK_LOCK

Nodata = float | Literal["auto"] | None
# The arrays that lie on the same pixels, by their keywords: mask, exclude and train.
Sides = Mapping[str, Any]

# Alpha is opaque on most pixels. Or else it is on this share of those that are not clear, and is
# clear on that share of all.
MIN_OPAQUE_SHARE, MIN_CLEAR_SHARE = 0.1, 0.05
# So many rows tell a narrow image from a table.
JUDGED_ROWS = 4096
ALPHA_NOTICE = "The fourth channel was taken for alpha. If it is a band, give channel_axis=-1."


def segment_array(
    given: Any,
    sides: Sides,
    nodata: Nodata,
    channel_axis: Any,
    options: Options,
    model: Model | None,
    device: str | None,
    threads: int | None,
) -> Result:
    """Return the result for an array, whose own arrays are of the same kind."""
    frame, describe = None, None
    if channel_axis == "auto" and not _is_a(given, "xarray", "Dataset"):
        channel_axis = _evident_axis(given, sides, model)
    if _is_a(given, "xarray", "DataArray", "Dataset"):
        with FORK_LOCK:
            from fcmseg.io.data_arrays import unwrapped

        given, sides, channel_axis, frame, describe = unwrapped(given, sides, channel_axis)
    array = card_arrays.taken(given)
    sides = {name: card_arrays.taken(side) for name, side in sides.items()}
    raster = _with_nodata(_as_raster(array, channel_axis, sides, model, describe), nodata)
    if is_on_card(array):
        image, device = card_arrays.placed(raster.header, array.gpu.index, device)
        result = segment_raster(Raster.held(image), options, model, device, threads)
        return replace(result, frame=frame, export=card_arrays.exporter(given, array))
    return replace(segment_raster(raster, options, model, device, threads), frame=frame)


def with_sides(image: Image, sides: Sides) -> Image:
    """Return an image in memory with what the caller's mask, exclusion and marks say of it."""
    if "mask" in sides:
        image = replace(image.only(checked_mask(sides["mask"], image.shape)), is_masked=True)
    if "exclude" in sides:
        image = image.only(~checked_mask(sides["exclude"], image.shape))
    if "train" in sides:
        image = replace(image, marks=checked_marks(sides["train"], image.shape))
    return image


def _is_a(value: object, library: str, *names: str) -> bool:
    """Return whether a value is of one of a library's classes, without importing the library."""
    module = sys.modules.get(library)
    return any(isinstance(value, getattr(module, name, ())) for name in names)


def _evident_axis(array: Any, sides: Sides, model: Model | None) -> ChannelAxis:
    """Return the channel axis as far as names tell it. What may be a table must not be guessed."""
    if _is_a(array, "pandas", "DataFrame"):
        return -1
    named = named_channel_axis([str(name) for name in getattr(array, "dims", ())])
    if named != "auto" or not is_table_like(shape := np.shape(array)):
        return named
    if model is not None:
        return -1 if model.pixel_type.channels > 1 else None
    for side in sides.values():
        return -1 if np.shape(side) == shape[:1] else None
    if _is_strip(np.asarray(card_arrays.taken(array)[:JUDGED_ROWS])):
        return "auto"
    raise InputError(
        f"The {describe_shape(shape)} array may be a table or a narrow grey image. To cluster its "
        "rows, use fcmseg.FuzzyCMeans, or give channel_axis=-1. For an image, give "
        "channel_axis=None."
    )


def _is_strip(rows: Array) -> bool:
    """Return whether rows are a narrow image's: in a type for pixels, or changing gradually."""
    if rows.dtype.kind not in "fiu" or rows.itemsize <= 2:
        return True
    values = np.ma.masked_invalid(rows.astype(np.float64))
    # The mean squared step equals the variance where neighbours correlate by a half.
    return bool(np.ma.filled((np.diff(values) ** 2).mean() <= values.var(), True))


def _as_raster(
    array: Any,
    channel_axis: ChannelAxis,
    sides: Sides,
    model: Model | None,
    describe: Callable[[Image], Image] | None,
) -> Raster:
    """Return an array as a raster. `describe` adds what else is known of it to its header."""
    if _is_a(array, "dask.array", "Array"):
        with FORK_LOCK:
            from fcmseg.pipeline.dask_arrays import as_raster

        raster = as_raster(array, channel_axis, **sides)
        if channel_axis == "auto" and _has_alpha(array, raster.header, model):
            corner = _with_alpha(header_of(raster.header, (1,) * len(raster.header.shape)))
            header = replace(header_of(corner, raster.header.shape), alpha=array[..., 3])
            raster = replace(raster.mapped(_with_alpha), header=header)
    else:
        image = with_sides(Image.from_array(array, channel_axis), sides)
        is_rgba = channel_axis == "auto" and _has_alpha(image.pixels, image, model)
        raster = Raster.held(_with_alpha(image) if is_rgba else image)
    return raster.with_header(describe(raster.header)) if describe else raster


def _with_nodata(raster: Raster, nodata: Nodata) -> Raster:
    """Return the raster without a nodata value. "auto" is any that it declares, and any fill."""
    header = raster.header
    if nodata != "auto":
        header = header if header.metadata is None else with_metadata(header, nodata=nodata)
        raster = raster.with_header(replace(header, finds_fill=False))
    value = metadata_of(header).nodata if nodata == "auto" else nodata
    return raster if value is None else raster.mapped(methodcaller("without", value))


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
