"""Chooses, joins and masks the channels of images that have been read."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fcmseg.arrays import Array, Mask
from fcmseg.errors import InputError
from fcmseg.image import Image
from fcmseg.io.metadata import Metadata, metadata_of
from fcmseg.io.request import describe_shape

# Headers round their coordinates, so equal grids differ by a small part of a pixel.
_GRID_TOLERANCE = 0.02


def select_bands(image: Image, bands: Sequence[int]) -> Image:
    """The given channels, which count from 1, in the given order."""
    for band in bands:
        if not 1 <= band <= image.channels:
            raise InputError(
                f"There is no band {band}: the image has {image.channels}. --bands counts from 1."
            )
    if list(bands) == list(range(1, image.channels + 1)):
        return image
    pixels = image.pixels.take([band - 1 for band in bands], axis=-1)
    metadata = _recombined(metadata_of(image), len(bands))
    return without_nodata(replace(image, pixels=pixels, metadata=metadata))


def stack(images: Sequence[Image], names: Sequence[str] | None = None) -> Image:
    """Images on one grid as the channels of one. A pixel that any leaves out is left out."""
    first, *others = images
    if not others:
        return first
    check_stackable(images, names)
    pixels = np.concatenate([image.pixels for image in images], axis=-1)
    peaks = [image.peak for image in images if image.peak is not None]
    metadata = _recombined(metadata_of(first), pixels.shape[-1])
    if any(metadata_of(other).nodata != metadata.nodata for other in others):
        metadata = replace(metadata, nodata=None)
    stacked = replace(
        first,
        pixels=pixels,
        peak=max(peaks) if len(peaks) == len(images) else None,
        metadata=metadata,
        notices=tuple(dict.fromkeys(notice for image in images for notice in image.notices)),
    )
    for other in others:
        stacked = leave_out(stacked, other.valid)
    return stacked


def check_stackable(images: Sequence[Image], names: Sequence[str] | None) -> None:
    first, *others = images
    names = names or [f"Input {number}" for number in range(1, len(images) + 1)]
    for other, name in zip(others, names[1:], strict=True):
        if other.shape != first.shape:
            raise InputError(
                f"{name} has the shape {describe_shape(other.shape)}, but the first input has "
                f"{describe_shape(first.shape)}. Resample the inputs of --stack to one grid."
            )
        check_placement(first, other, name)


def _recombined(metadata: Metadata, channels: int) -> Metadata:
    """No profile fits new channels. Three are a colour composite, except in scientific dialects."""
    is_composite = channels == 3 and not metadata.dialect and metadata.family != "nifti"
    return replace(metadata, rgb=is_composite, icc=None)


def check_placement(image: Image, other: Image, name: str) -> None:
    """Refuse `other` if both files say where they lie, and they disagree."""
    ours, theirs = metadata_of(image), metadata_of(other)
    if ours.affine is None or theirs.affine is None or ours.affine.shape != theirs.affine.shape:
        return
    rank = len(ours.affine) - 1
    extent = image.shape[-2:] if rank == 2 else (*image.shape, 1, 1)[:3]
    corners = np.array([(*corner, 1) for corner in itertools.product(*((0, n) for n in extent))])
    shifts = (theirs.affine - ours.affine) @ corners.T
    pixel = np.linalg.norm(ours.affine[:rank, :rank], axis=0).min()
    if ours.crs and theirs.crs and ours.crs != theirs.crs:
        cause = f"it is in EPSG:{theirs.crs}, not EPSG:{ours.crs}"
    elif np.abs(shifts).max() > _GRID_TOLERANCE * pixel:
        cause = "its origin, spacing or orientation differs"
    else:
        return
    raise InputError(f"{name} is on another grid: {cause}. Resample it to the image's grid.")


def leave_out(image: Image, valid: Mask | None) -> Image:
    """`image` without the pixels where `valid` is false."""
    if valid is None or valid.all():
        return image
    return replace(image, valid=valid if image.valid is None else image.valid & valid)


def without_nodata(image: Image) -> Image:
    """Leave out the pixels whose channels all equal the image's nodata value."""
    value = _stored_nodata(image)
    if value is None:
        return image
    return leave_out(image, _in_any_channel(image, np.not_equal, value))


def count_partial_nodata(image: Image) -> int:
    """The pixels that are kept with a fill value in some channels. 0 to 255 may be true levels."""
    value = _stored_nodata(image)
    if value is None or image.channels == 1 or 0 <= value <= 255:
        return 0
    is_filled = _in_any_channel(image, np.equal, value)
    return int(np.count_nonzero(is_filled if image.valid is None else is_filled & image.valid))


def noting_partial_nodata(image: Image, count: int) -> Image:
    if not count:
        return image
    notice = (
        f"{count:,} pixels have the nodata value {metadata_of(image).nodata:g} in some bands only, "
        "and were clustered with it. Leave them out with --mask, or those bands with --bands."
    )
    return replace(image, notices=(*image.notices, notice))


def _in_any_channel(image: Image, compare: np.ufunc, value: Array) -> Mask:
    """A channel at a time, since NumPy is slow along a short axis."""
    found = np.zeros(image.shape, bool)
    for channel in np.moveaxis(image.pixels, -1, 0):
        found |= compare(channel, value)
    return found


def _stored_nodata(image: Image) -> Array | None:
    """None for NaN too, which no pixel equals."""
    nodata = metadata_of(image).nodata
    value = None if nodata is None else stored_value(nodata, image.pixels.dtype)
    return None if value is None or np.isnan(value) else value


def stored_value(value: float, dtype: np.dtype[np.generic]) -> Array | None:
    """`value` as pixels of `dtype` hold it, or None if they cannot."""
    if dtype.kind == "f":
        limit = float(np.finfo(dtype.str).max)
        # Text such as -3.40282e+38 stands for the type's limit.
        if abs(abs(value) / limit - 1) < 1e-5:
            value = limit if value > 0 else -limit
        return None if limit < abs(value) < np.inf else np.array(value, dtype)
    limits = np.iinfo(dtype.str)
    fits = limits.min <= value <= limits.max and value == int(value)
    return np.array(int(value), dtype) if fits else None
