"""Turns stored samples into the pixels that count: upright, in colour, stacked and masked.

Arrays are (..., Y, X, channels).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fcmseg.arrays import Array, Mask
from fcmseg.errors import InputError
from fcmseg.image import Image, Window, full_scale
from fcmseg.io.metadata import Band, Metadata, bands_of, metadata_of

ORIENTATION_TAG = 274
# The EXIF and TIFF orientations that exchange rows and columns, and those that then mirror them.
TRANSPOSED = (5, 6, 7, 8)
_MIRRORED_AXES = {2: (-2,), 3: (-3, -2), 4: (-3,), 6: (-2,), 7: (-3, -2), 8: (-3,)}
_PROBES, _PROBE_SIDE = 8, 256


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


def with_alpha(palette: Array) -> Array:
    """Return `palette` with a last column that makes every class opaque."""
    return np.pad(palette, ((0, 0), (0, 1)), constant_values=full_scale(palette.dtype))


def is_grey(colours: Array) -> bool:
    """Return whether red, green and blue are equal throughout."""
    return all(np.array_equal(colours[..., 0], colours[..., other]) for other in (1, 2))


def is_data_band(alpha: Array) -> bool:
    """Return whether a band that is marked as alpha holds data: most of it is not 0 or opaque.

    GDAL and tifffile mark any fourth band as alpha unless told otherwise, near infrared too.
    """
    return bool(2 * np.count_nonzero(alpha == alpha.max()) < np.count_nonzero(alpha))


def probes(shape: tuple[int, ...]) -> Iterator[Window]:
    """Yield some squares along an image's diagonal, from which to judge all of it."""
    sides = [1] * (len(shape) - 2) + [_PROBE_SIDE] * 2
    for probe in range(_PROBES):
        spans = zip((length * probe // _PROBES for length in shape), sides, shape, strict=False)
        yield tuple(slice(start, min(start + side, end)) for start, side, end in spans)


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
    indices, described = [band - 1 for band in bands], bands_of(image)
    metadata = _recombined(metadata_of(image), [described[index] for index in indices])
    chosen = replace(
        image, pixels=image.pixels.take(indices, axis=-1), gaps=None, metadata=metadata
    )
    return chosen if image.gaps is None else chosen.lacking(image.gaps.take(indices, axis=-1))


def stack(images: Sequence[Image]) -> Image:
    """Return images on one grid as the channels of one. What one leaves out is a gap in it."""
    first, *others = images
    if not others:
        return first
    pixels = np.concatenate([image.pixels for image in images], axis=-1)
    peaks = [image.peak for image in images if image.peak is not None]
    bands = (band for image in images for band in bands_of(image))
    bands = (band._replace(number=number) for number, band in enumerate(bands, 1))
    notes = tuple(dict.fromkeys(note for image in images for note in metadata_of(image).notes))
    metadata = replace(_recombined(metadata_of(first), list(bands)), notes=notes)
    if any(metadata_of(other).nodata != metadata.nodata for other in others):
        metadata = replace(metadata, nodata=None)
    peak = max(peaks) if len(peaks) == len(images) else None
    notices = tuple(dict.fromkeys(notice for image in images for notice in image.notices))
    stacked = replace(first, pixels=pixels, peak=peak, metadata=metadata, notices=notices)
    stacked = replace(stacked, valid=None, gaps=None, alpha=None)
    if stacked.subject == "picture":
        stacked = replace(stacked, subject="array")
    if all(image.valid is None and image.gaps is None for image in images):
        return stacked
    return stacked.lacking(np.concatenate([_missing(image) for image in images], axis=-1))


def _missing(image: Image) -> Mask:
    """Return where each channel has no value, in the shape of the pixels."""
    missing = np.zeros(image.pixels.shape, bool) if image.gaps is None else image.gaps
    return missing if image.valid is None else missing | ~image.valid[..., np.newaxis]


def _recombined(metadata: Metadata, bands: Sequence[Band]) -> Metadata:
    """Return the metadata of new channels: no profile, and RGB if three make a colour composite."""
    is_scan = metadata.format.is_anatomical or metadata.subject == "channels"
    is_composite = len(bands) == 3 and not metadata.dialect and not is_scan
    return replace(metadata, rgb=is_composite, icc=None, colour_chunks=(), bands=tuple(bands))
