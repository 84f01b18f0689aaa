"""Turns the samples of a TIFF page into grey or RGB, by its photometric interpretation."""

from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from fcmseg.arrays import Array, Mask
from fcmseg.io import pixels
from fcmseg.io.formats.tiff.tags import is_georeferenced

_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_FAX = (COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)


def colour_table(page: Any, as_numbers: bool) -> Array | None:
    """Return a palette page's 8-bit colours, a row each, in one column if they are all grey."""
    if page.photometric != PHOTOMETRIC.PALETTE or page.colormap is None or as_numbers:
        return None
    table = page.colormap.T
    # The entries should have 16 bits, but some writers store 8.
    table = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
    return np.ascontiguousarray(table[:, :1] if pixels.is_grey(table) else table)


def changes_values(page: Any, table: Array | None) -> bool:
    """Return whether a page's stored samples are shown as other numbers."""
    return table is not None or page.dtype == bool or page.photometric == PHOTOMETRIC.MINISWHITE


def alpha_index(page: Any) -> int | None:
    """Return which sample is alpha, counted from the end, or None if none is."""
    extras = tuple(page.extrasamples)
    if not extras and page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4:
        return -1
    return next((place - len(extras) for place, kind in enumerate(extras) if kind in _ALPHAS), None)


def looks_like_data(alpha: Array) -> bool:
    """Return whether most of a band that is marked as alpha is neither clear nor opaque.

    GDAL and tifffile mark any fourth band as alpha unless told otherwise, near infrared too.
    """
    return bool(2 * np.count_nonzero(alpha == alpha.max()) < np.count_nonzero(alpha))


def split_alpha(
    array: Array, page: Any, has_chosen_channels: bool, may_be_data: bool | None = None
) -> tuple[Array, Mask | None, tuple[str, ...]]:
    """Return the samples other than alpha, where alpha is not 0, and any notice.

    `may_be_data` stands in for `looks_like_data`, so that all windows of an image are alike.
    """
    index = alpha_index(page)
    if index is None or array.shape[-1] != page.samplesperpixel:
        return array, None, ()
    alpha = array[..., index]
    if may_be_data is None:
        may_be_data = looks_like_data(alpha)
    # On a map, alpha only marks where there is data, so one that varies is a band.
    if may_be_data and (has_chosen_channels or is_georeferenced(page)):
        return array, None, ()
    notice = (
        f"The file marks band {array.shape[-1] + index + 1} as alpha, so it was not clustered. "
        "If it holds data, name the axis of the bands with --channel-axis."
    )
    colours, valid = pixels.split_alpha(array, index)
    if page.extrasamples and page.extrasamples[index] == EXTRASAMPLE.ASSOCALPHA:
        _unmultiply(colours, alpha)
    return colours, valid, (notice,) if may_be_data else ()


def _unmultiply(colours: Array, alpha: Array) -> None:
    """Undo, in place, the darkening of partly transparent pixels by premultiplied alpha."""
    opaque = pixels.full_scale(colours.dtype)
    partial = (alpha > 0) & (alpha < opaque)
    values = colours[partial] * (opaque / alpha[partial, np.newaxis])
    colours[partial] = values if colours.dtype.kind == "f" else np.rint(values).clip(max=opaque)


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

    # ImageJ and tifffile save masks as min-is-white with the inside set. A fax has no other way.
    if photometric == PHOTOMETRIC.MINISWHITE and (not as_numbers or page.compression in _FAX):
        # Floats have no white level to count down from, and keep their values.
        if array.dtype.kind != "f":
            array = 2**bits - 1 - array if array.dtype.kind == "u" else ~array
    elif photometric == PHOTOMETRIC.SEPARATED and array.shape[-1] == 4:
        return pixels.cmyk_to_rgb(array, page.iccprofile), True, None
    elif photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB) and _is_triple(array):
        return pixels.lab_to_rgb(array, photometric == PHOTOMETRIC.CIELAB), True, None
    elif photometric == PHOTOMETRIC.YCBCR and _is_raw_ycbcr(page) and array.dtype == np.uint8:
        array = _ycbcr_to_rgb(array)
    is_rgb = photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and array.shape[-1] == 3
    return array, is_rgb, pixels.peak_of(2**bits - 1, array.dtype)


def _is_triple(array: Array) -> bool:
    """Return whether there are three unsigned samples, as Lab needs."""
    return array.shape[-1] == 3 and array.dtype.kind == "u"


def _is_raw_ycbcr(page: Any) -> bool:
    """Return whether YCbCr comes unconverted: JPEG's decoder gives RGB, except from planes."""
    return page.compression not in _JPEG or page.axes.startswith("S")


def _ycbcr_to_rgb(array: Array) -> Array:
    import PIL.Image

    size = (array.shape[-2], array.size // (3 * array.shape[-2]))
    picture = PIL.Image.frombytes("YCbCr", size, array.tobytes())
    return np.array(picture.convert("RGB")).reshape(array.shape)
