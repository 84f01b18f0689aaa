"""Interprets a TIFF's tags: the colours of its samples, its place on a map, and its voxel size."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from fcmseg.arrays import Array, Floats
from fcmseg.image import Image, full_scale, split_alpha, translucent
from fcmseg.io import pixels
from fcmseg.io.metadata import MICROMETRE, Tag, metadata_of, with_metadata, with_spacing

NODATA_TAG = 42113
_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION = 33550, 33922, 34264
# The three tags of GeoTIFF's keys, and the rational polynomials of a satellite scene.
_KEY_TAGS, _POLYNOMIALS = (34735, 34736, 34737), 50844
GEO_TAGS = (_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, *_KEY_TAGS, _POLYNOMIALS)

_PROJECTED, _PIXEL_IS_POINT, _USER_DEFINED = 1, 2, 32767
_METRES = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}
_UTM_CODES = range(32601, 32761)
# In Mercator and plate carree grids, a metre is true only near one parallel.
_STRETCHED_CODES = (3395, 3785, 3832, 3857, 3994, 4087, 32662, 32663)
_STRETCHED_METHODS = (7, 17)
_STRETCHED_NAMES = r"(?i)(pseudo|web|world|popular visualisation)[ _-]*mercator|auxiliary.sphere"

_IMAGEJ_KEYS = ("unit", "yunit", "zunit", "tunit", "spacing", "finterval", "fps")
# ImageJ's other spellings of OME's units of time.
_TIME_UNITS = {"msec": "ms", "sec": "s", "seconds": "s", "minutes": "min", "hr": "h", "hours": "h"}
_OME_KEYS = ("PhysicalSize", "TimeIncrement")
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


def is_georeferenced(page: Any) -> bool:
    return any(code in page.tags for code in GEO_TAGS)


def georeferenced(image: Image, page: Any) -> Image:
    """Return `image` with the georeferencing of a tifffile page, if that has any."""
    tags = tuple(_copy(page.tags[code]) for code in GEO_TAGS if code in page.tags)
    if not tags:
        return image
    keys = page.geotiff_tags or {}
    affine = _affine(page, keys)
    code = keys.get("ProjectedCSTypeGeoKey", keys.get("GeographicTypeGeoKey", _USER_DEFINED))
    crs = None if code == _USER_DEFINED else int(code)
    image = with_metadata(image, geotags=tags, affine=affine, crs=crs, suffix=".tif")
    metres = _true_metres(keys, crs)
    if affine is None or metres is None or image.axes != "YX" or not np.linalg.det(affine):
        return image
    # The second step is the distance between rows, so the product is the area even if sheared.
    across = float(np.linalg.norm(affine[:2, 1]))
    down = abs(affine[0, 0] * affine[1, 1] - affine[0, 1] * affine[1, 0]) / across
    return replace(image, spacing=(float(down * metres), across * metres), unit="m")


def read_nodata(page: Any) -> float | None:
    """Return GDAL's nodata value, if the page has one."""
    # From the tag's text, since tifffile gives 0 for a value that it cannot cast.
    text = page.tags.valueof(NODATA_TAG)
    try:
        # Whole numbers stay exact beyond 53 bits.
        return int(text) if re.fullmatch(r"\s*-?\d+\s*", text) else float(text.replace(",", "."))
    except (TypeError, ValueError):
        return None


def _copy(tag: Any) -> Tag:
    """Return a tag that was read in the form in which it is written."""
    value = tag.value
    if isinstance(value, str):
        # The keys point into this text by offset, so it is copied byte for byte.
        tag.parent.filehandle.seek(tag.valueoffset)
        value = tag.parent.filehandle.read(tag.count)
    return tag.code, int(tag.dtype), tag.count, value, True


def _affine(page: Any, keys: dict[str, Any]) -> Floats | None:
    """Return the matrix from (row, column, 1) at a pixel's corner to (x, y, 1), if there is one."""
    scale, tie, matrix = map(page.tags.valueof, (_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION))
    if matrix is not None:
        affine = np.reshape(matrix, (4, 4))[np.ix_((0, 1, 3), (1, 0, 3))].astype(np.float64)
    elif scale is not None and tie is not None and all(scale[:2]):
        column, row, _, x, y = tie[:5]
        affine = np.array(
            [[0, scale[0], x - column * scale[0]], [-scale[1], 0, y + row * scale[1]], [0, 0, 1]]
        )
    else:
        return None
    if keys.get("GTRasterTypeGeoKey") == _PIXEL_IS_POINT:
        affine[:2, 2] -= affine[:2, :2].sum(axis=1) / 2
    return affine


def _true_metres(keys: dict[str, Any], crs: int | None) -> float | None:
    """Return a map unit in metres, if it is much the same length on the ground everywhere."""
    names = f"{keys.get('GTCitationGeoKey')} {keys.get('PCSCitationGeoKey')}"
    if (
        keys.get("GTModelTypeGeoKey") != _PROJECTED
        or crs in _STRETCHED_CODES
        or keys.get("ProjCoordTransGeoKey") in _STRETCHED_METHODS
        or re.search(_STRETCHED_NAMES, names)
    ):
        return None
    return _METRES.get(keys.get("ProjLinearUnitsGeoKey", 9001 if crs in _UTM_CODES else 0))


def with_imagej_calibration(image: Image, description: Mapping[str, Any]) -> Image:
    """Return `image` with the voxel size and frame interval of an ImageJ description."""
    calibration = {key: description[key] for key in _IMAGEJ_KEYS if key in description}
    metadata = replace(metadata_of(image), dialect="imagej", calibration=calibration)
    unit = calibration.get("unit", "")
    # ImageJ leaves out a slice spacing of 1.
    steps = {"Z": (abs(calibration.get("spacing", 1.0)), calibration.get("zunit", unit))}
    if metadata.resolution:
        steps["X"] = (1 / metadata.resolution[0], unit)
        steps["Y"] = (1 / metadata.resolution[1], calibration.get("yunit", unit))
    return with_spacing(replace(image, metadata=metadata), steps)


def with_imagej_sign(array: Array, description: Mapping[str, Any]) -> Array:
    """Return as int16 the signed data, such as CT, that ImageJ saves unsigned with an offset."""
    line = tuple(description.get(key) for key in ("cf", "c0", "c1"))
    if array.dtype != np.uint16 or line != (0, -(2**15), 1):
        return array
    return (array ^ np.uint16(2**15)).view(np.int16)


def with_ome_calibration(image: Image, xml: str, series: int) -> Image:
    """Return `image` with the voxel size and frame interval of one series in OME-XML."""
    from xml.etree import ElementTree

    described = ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")[series].attrib
    calibration = {key: value for key, value in described.items() if key.startswith(_OME_KEYS)}
    steps = {
        axis: (float(described[key]), described.get(f"{key}Unit", MICROMETRE))
        for axis in "XYZ"
        if (key := f"PhysicalSize{axis}") in described
    }
    image = with_metadata(image, dialect="ome", calibration=calibration, suffix=".ome.tif")
    return with_spacing(image, steps)


def ome_frame_interval(imagej: Mapping[str, Any]) -> dict[str, Any]:
    """Return OME's keys for the time between frames, from an ImageJ file's calibration."""
    spelling = str(imagej.get("tunit", "sec"))
    unit = _TIME_UNITS.get(spelling, spelling)
    if unit not in _TIME_UNITS.values() or not imagej.get("finterval"):
        return {}
    return {"TimeIncrement": imagej["finterval"], "TimeIncrementUnit": unit}
