"""Interprets a TIFF's tags: the colours of its samples, and what ImageJ and FEI's SEMs add."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from fcmseg.arrays import Array
from fcmseg.image import Image, full_scale, split_alpha, translucent
from fcmseg.io import pixels
from fcmseg.io.metadata import MICROMETRE, metadata_of, with_spacing

_IMAGEJ_KEYS = ("unit", "yunit", "zunit", "tunit", "spacing", "finterval", "fps")
# ImageJ's other spellings of OME's units of time.
_TIME_UNITS = {"msec": "ms", "sec": "s", "seconds": "s", "minutes": "min", "hr": "h", "hours": "h"}
_CENTIMETRE = 3  # TIFF's code for this unit of resolution
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_FAX = (COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)


def colour_table(page: Any, as_numbers: bool) -> Array | None:
    """Return a palette page's 8-bit colours, a row each, in one column if they are all grey.

    Beyond 8 bits, a table only shows measurements in false colours, and so there is none.
    """
    is_indexed = page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None
    if as_numbers or not is_indexed or page.bitspersample > 8:
        return None
    table = page.colormap.T
    # The entries should have 16 bits, but some writers store 8.
    table = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
    return np.ascontiguousarray(table[:, :1] if pixels.is_grey(table) else table)


def changes_values(page: Any, table: Array | None) -> bool:
    """Return whether a page's stored samples are shown as other numbers."""
    return table is not None or page.dtype == bool or page.photometric == PHOTOMETRIC.MINISWHITE


def alpha_index(page: Any) -> int | None:
    """Return which sample may be alpha, counted from the end, or None if none may."""
    extras = tuple(page.extrasamples)
    if page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4:
        return -1
    return next((place - len(extras) for place, kind in enumerate(extras) if kind in _ALPHAS), None)


def is_unspecified(page: Any, index: int) -> bool:
    """Return whether a page says of a sample, counted from the end, only that it is extra."""
    return bool(page.extrasamples and page.extrasamples[index] not in _ALPHAS)


def separate_alpha(array: Array, page: Any, index: int) -> tuple[Array, Array]:
    """Return the samples other than alpha, no longer premultiplied, and alpha."""
    colours, alpha = split_alpha(array, index)
    if page.extrasamples and page.extrasamples[index] == EXTRASAMPLE.ASSOCALPHA:
        opaque = full_scale(array.dtype)
        partial = translucent(alpha)
        values = colours[partial] * (opaque / alpha[partial, np.newaxis])
        colours[partial] = values if array.dtype.kind == "f" else np.rint(values).clip(max=opaque)
    return colours, alpha


def shown_colours(
    array: Array, page: Any, table: Array | None, as_numbers: bool
) -> tuple[Array, bool, float | None]:
    """Return samples, which are on the last axis, as shown; whether that is RGB; and their peak."""
    if table is not None:
        return table[array[..., 0].view(f"u{array.itemsize}")], table.shape[1] == 3, None
    photometric = page.photometric
    bits = np.max(page.bitspersample).item()
    if array.dtype == bool:
        array, bits = array * np.uint8(255), 8
    elif isinstance(page.bitspersample, tuple):
        bits = 8 * array.itemsize  # tifffile scales packed RGB, such as 5-6-5, to the full range.
    is_triple = array.shape[-1] == 3 and array.dtype.kind == "u"
    # JPEG's decoder turns YCbCr into RGB, except from planes.
    is_unconverted = page.compression not in _JPEG or page.axes.startswith("S")

    # ImageJ and tifffile save masks as min-is-white with the inside set. A fax has no other way.
    if photometric == PHOTOMETRIC.MINISWHITE and (not as_numbers or page.compression in _FAX):
        # Floats have no white level to count down from, and keep their values.
        if array.dtype.kind != "f":
            array = 2**bits - 1 - array if array.dtype.kind == "u" else ~array
    elif photometric == PHOTOMETRIC.SEPARATED and array.shape[-1] == 4:
        return pixels.cmyk_to_rgb(array, page.iccprofile), True, None
    elif photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB) and is_triple:
        return pixels.lab_to_rgb(array, photometric == PHOTOMETRIC.CIELAB), True, None
    elif photometric == PHOTOMETRIC.YCBCR and is_unconverted and array.dtype == np.uint8:
        array = _ycbcr_to_rgb(array)
    is_rgb = photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and array.shape[-1] == 3
    return array, is_rgb, pixels.peak_of(2**bits - 1, array.dtype)


def _ycbcr_to_rgb(array: Array) -> Array:
    import PIL.Image

    size = (array.shape[-2], array.size // (3 * array.shape[-2]))
    picture = PIL.Image.frombytes("YCbCr", size, array.tobytes())
    return np.array(picture.convert("RGB")).reshape(array.shape)


def with_imagej_calibration(image: Image, description: Mapping[str, Any]) -> Image:
    """Return `image` with the voxel size and frame interval of an ImageJ description."""
    calibration = {key: description[key] for key in _IMAGEJ_KEYS if key in description}
    metadata = replace(metadata_of(image), dialect="imagej", calibration=calibration)
    unit = calibration.get("unit", "")
    # ImageJ leaves out a slice spacing of 1.
    steps = {"Z": (abs(calibration.get("spacing", 1.0)), calibration.get("zunit", unit))}
    if metadata.resolution:
        across, down, code = metadata.resolution
        # In this one case, ImageJ takes the resolution to be in TIFF's unit and not in its own.
        scale = 10_000 if (unit, code) == ("um", _CENTIMETRE) else 1
        steps["X"] = (scale / across, unit)
        steps["Y"] = (scale / down, calibration.get("yunit", unit))
    return with_spacing(replace(image, metadata=metadata), steps)


def with_imagej_sign(array: Array, description: Mapping[str, Any]) -> Array:
    """Return as int16 the signed data, such as CT, that ImageJ saves unsigned with an offset."""
    line = tuple(description.get(key) for key in ("cf", "c0", "c1"))
    if array.dtype != np.uint16 or line != (0, -(2**15), 1):
        return array
    return (array ^ np.uint16(2**15)).view(np.int16)


def scanned_rows(fei: Mapping[str, Any], shape: tuple[int, ...]) -> int | None:
    """Return how many rows an FEI microscope scanned, if it drew a data bar below them."""
    size = fei.get("Image", {})
    rows = size.get("ResolutionY")
    has_bar = (
        isinstance(rows, int) and size.get("ResolutionX") == shape[-1] and 0 < rows < shape[-2]
    )
    return rows if has_bar else None


def with_fei_calibration(image: Image, fei: Mapping[str, Any]) -> Image:
    """Return `image` with the pixel size that an FEI microscope gives, unless it was resized."""
    metres = [fei.get("Scan", {}).get(key) for key in ("PixelWidth", "PixelHeight")]
    is_as_scanned = fei.get("Image", {}).get("ResolutionX") == image.shape[-1]
    if not (is_as_scanned and all(isinstance(each, float) for each in metres)):
        return image
    steps = {axis: (1e6 * each, MICROMETRE) for axis, each in zip("XY", metres, strict=True)}
    return with_spacing(image, steps)


def ome_frame_interval(imagej: Mapping[str, Any]) -> dict[str, Any]:
    """Return OME's keys for the time between frames, from an ImageJ file's calibration."""
    spelling = str(imagej.get("tunit", "sec"))
    unit = _TIME_UNITS.get(spelling, spelling)
    if unit not in _TIME_UNITS.values() or not imagej.get("finterval"):
        return {}
    return {"TimeIncrement": imagej["finterval"], "TimeIncrementUnit": unit}
