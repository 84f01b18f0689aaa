"""Turns stored samples into the pixels that count: upright, in colour, stacked and masked.

Arrays are (..., Y, X, channels).
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fcmseg.arrays import Array, Mask
from fcmseg.errors import InputError
from fcmseg.image import Image, Window
from fcmseg.io.metadata import Metadata, metadata_of

ORIENTATION_TAG = 274
# The EXIF and TIFF orientations that exchange rows and columns, and those that then mirror them.
TRANSPOSED = (5, 6, 7, 8)
_MIRRORED_AXES = {2: (-2,), 3: (-3, -2), 4: (-3,), 6: (-2,), 7: (-3, -2), 8: (-3,)}


def upright(pixels: Array, orientation: int) -> Array:
    """Return a view of `pixels` in which the first row is the top and the first column the left."""
    if orientation in TRANSPOSED:
        pixels = pixels.swapaxes(-3, -2)
    return np.flip(pixels, _MIRRORED_AXES.get(orientation, ()))


def stored_window(window: Window, shape: tuple[int, ...], orientation: int) -> Window:
    """Return where a window of the upright image, which has this shape, is stored."""
    spans = list(window)
    for axis in (axis + 1 for axis in _MIRRORED_AXES.get(orientation, ())):
        spans[axis] = slice(shape[axis] - window[axis].stop, shape[axis] - window[axis].start)
    return (*spans[:-2], spans[-1], spans[-2]) if orientation in TRANSPOSED else tuple(spans)


def packed(pixels: Array) -> Array:
    """Return `pixels` in C order and the machine's byte order, copied only if need be."""
    return np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))


def split_alpha(pixels: Array, index: int = -1) -> tuple[Array, Mask | None]:
    """Return the channels but for alpha, and where alpha is not 0 (None if that is everywhere)."""
    shown = pixels[..., index] != 0
    others = np.empty((*shown.shape, pixels.shape[-1] - 1), pixels.dtype)
    # Copying channel by channel is several times faster than np.delete.
    for place, channel in enumerate(np.delete(np.arange(pixels.shape[-1]), index)):
        others[..., place] = pixels[..., channel]
    return others, None if shown.all() else shown


def with_alpha(palette: Array) -> Array:
    """Return `palette` with a last column that makes every class opaque."""
    return np.pad(palette, ((0, 0), (0, 1)), constant_values=full_scale(palette.dtype))


def is_grey(colours: Array) -> bool:
    """Return whether red, green and blue are equal throughout."""
    return all(np.array_equal(colours[..., 0], colours[..., other]) for other in (1, 2))


def full_scale(dtype: np.dtype[np.generic]) -> float:
    """Return the value of white, and of full opacity, in a dtype."""
    return 1.0 if dtype.kind == "f" else np.iinfo(dtype.str).max


def peak_of(largest: int, dtype: np.dtype[np.generic]) -> float | None:
    """Return `Image.peak` for a file whose values go up to `largest`."""
    return float(largest) if dtype.kind == "u" and largest < full_scale(dtype) else None


def cmyk_to_rgb(inks: Array, icc: bytes | None) -> Array:
    """Return CMYK as RGB, through the file's profile if it has one, and as ideal inks otherwise."""
    if icc and icc[16:20] == b"CMYK" and inks.dtype.kind == "u":
        return _to_srgb(inks, icc, "cmyk")
    scale = full_scale(inks.dtype)
    rgb = np.empty((*inks.shape[:-1], 3), inks.dtype)
    for row in np.ndindex(inks.shape[:-2]):
        light = scale - inks[row].astype(np.float64)
        values = light[:, :3] * light[:, 3:] / scale
        rgb[row] = values if inks.dtype.kind == "f" else np.rint(values)
    return rgb


def lab_to_rgb(lab: Array, signed: bool) -> Array:
    """Return integer CIE L*a*b* as RGB. a* and b* are signed, or offset by half their range."""
    import imagecodecs

    if signed:
        half = 1 << (8 * lab.itemsize - 1)
        lab = lab ^ np.array([0, half, half], lab.dtype)
    return _to_srgb(lab, imagecodecs.cms_profile("lab4"), "lab")


def _to_srgb(pixels: Array, profile: bytes, space: str) -> Array:
    """Return pixels in the colour space of an ICC profile as sRGB of the same dtype."""
    import imagecodecs

    rows, srgb = packed(pixels).reshape(-1, *pixels.shape[-2:]), imagecodecs.cms_profile("srgb")
    rgb = imagecodecs.cms_transform(
        rows, profile, srgb, colorspace=space, outcolorspace="rgb", outdtype=pixels.dtype
    )
    return np.reshape(rgb, (*pixels.shape[:-1], 3))


def select_bands(image: Image, bands: Sequence[int]) -> Image:
    """Return the given channels, which count from 1, in the given order."""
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


def stack(images: Sequence[Image]) -> Image:
    """Return images on one grid as the channels of one, without the pixels that any leaves out."""
    first, *others = images
    if not others:
        return first
    pixels = np.concatenate([image.pixels for image in images], axis=-1)
    peaks = [image.peak for image in images if image.peak is not None]
    metadata = _recombined(metadata_of(first), pixels.shape[-1])
    if any(metadata_of(other).nodata != metadata.nodata for other in others):
        metadata = replace(metadata, nodata=None)
    peak = max(peaks) if len(peaks) == len(images) else None
    notices = tuple(dict.fromkeys(notice for image in images for notice in image.notices))
    stacked = replace(first, pixels=pixels, peak=peak, metadata=metadata, notices=notices)
    for other in others:
        stacked = leave_out(stacked, other.valid)
    return stacked


def _recombined(metadata: Metadata, channels: int) -> Metadata:
    """Return the metadata of new channels: no profile, and RGB if three make a colour composite."""
    is_composite = channels == 3 and not metadata.dialect and not metadata.format.is_anatomical
    return replace(metadata, rgb=is_composite, icc=None)


def leave_out(image: Image, valid: Mask | None) -> Image:
    """Return `image` without the pixels where `valid` is false."""
    if valid is None or valid.all():
        return image
    return replace(image, valid=valid if image.valid is None else image.valid & valid)


def without_nodata(image: Image) -> Image:
    """Return `image` without the pixels whose channels all equal its nodata value."""
    value = _stored_nodata(image)
    return image if value is None else leave_out(image, _in_any_channel(image, np.not_equal, value))


def count_partial_nodata(image: Image) -> int:
    """Return how many kept pixels, of an image or a window, are nodata in some channels only."""
    value = _stored_nodata(image)
    # Values from 0 to 255 may be true levels.
    if value is None or image.channels == 1 or 0 <= value <= 255:
        return 0
    is_filled = _in_any_channel(image, np.equal, value)
    return int(np.count_nonzero(is_filled if image.valid is None else is_filled & image.valid))


def noting_partial_nodata(image: Image, count: int) -> Image:
    """Return `image` with a notice of the total from `count_partial_nodata`, unless it is 0."""
    if not count:
        return image
    notice = (
        f"{count:,} pixels have the nodata value {metadata_of(image).nodata:g} in some bands only, "
        "and were clustered with it. Leave them out with --mask, or those bands with --bands."
    )
    return replace(image, notices=(*image.notices, notice))


def _in_any_channel(image: Image, compare: np.ufunc, value: Array) -> Mask:
    """Return where any channel compares true with `value`."""
    found = np.zeros(image.shape, bool)
    # A channel at a time, since NumPy is slow along a short axis.
    for channel in np.moveaxis(image.pixels, -1, 0):
        found |= compare(channel, value)
    return found


def _stored_nodata(image: Image) -> Array | None:
    """Return the nodata value in the pixels' dtype, or None if no pixel can equal it."""
    nodata = metadata_of(image).nodata
    value = None if nodata is None else stored_value(nodata, image.pixels.dtype)
    return None if value is None or np.isnan(value) else value


def stored_value(value: float, dtype: np.dtype[np.generic]) -> Array | None:
    """Return `value` as pixels of `dtype` hold it, or None if they cannot."""
    if dtype.kind == "f":
        limit = float(np.finfo(dtype.str).max)
        # Text such as -3.40282e+38 stands for the type's limit.
        if abs(abs(value) / limit - 1) < 1e-5:
            value = limit if value > 0 else -limit
        return None if limit < abs(value) < np.inf else np.array(value, dtype)
    limits = np.iinfo(dtype.str)
    fits = limits.min <= value <= limits.max and value == int(value)
    return np.array(int(value), dtype) if fits else None
