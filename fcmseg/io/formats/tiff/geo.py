"""Interprets a GeoTIFF's tags: its place on a map, its pixels' size, and GDAL's metadata."""

import re
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.errors import describe_extra
from fcmseg.image import Image
from fcmseg.io.formats import GEO_EXTRA
from fcmseg.io.formats.tiff.epsg import fair_unit
from fcmseg.io.metadata import Band, Tag, band_name, metadata_of, with_metadata

METADATA_TAG, NODATA_TAG = 42112, 42113
_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION = 33550, 33922, 34264
# The three tags of GeoTIFF's keys, and the rational polynomials of a satellite scene.
_KEY_TAGS, _POLYNOMIALS = (34735, 34736, 34737), 50844
GEO_TAGS = (_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, *_KEY_TAGS, _POLYNOMIALS)

# GDAL's names for the fields of a `Band`, after its number.
_ROLES = "description", "scale", "offset", "unittype"

_PROJECTED, _PIXEL_IS_POINT, _USER_DEFINED = 1, 2, 32767
_METRES = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}
# GeoTIFF's codes for transverse Mercator, which serves only narrow zones, and for the projections
# that keep areas: Lambert's azimuthal and cylindrical ones, Albers's and the sinusoidal.
_FAIR_METHODS = (1, 27, 10, 11, 24, 28)
# In Mercator and plate carree grids, a metre is true only near one parallel.
_STRETCHED_CODES = (3395, 3785, 3832, 3857, 3994, 4087, 32662, 32663)
_STRETCHED_METHODS = (7, 17)
_STRETCHED_NAMES = r"(?i)(pseudo|web|world|popular visualisation)[ _-]*mercator|auxiliary.sphere"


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
    if (
        affine is None
        or image.axes != "YX"
        or not np.linalg.det(affine)
        or _is_stretched(keys, crs)
    ):
        return image
    metres = _known_metres(keys, crs)
    if metres is None and not find_spec(GEO_EXTRA[1]):
        notice = (
            "The classes have no area, since checking this projection's scale needs "
            f"{describe_extra('geo')}."
        )
        return replace(image, notices=(*image.notices, notice))
    metres = metres or _measured_metres(image, affine)
    if metres is None:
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


def _is_stretched(keys: dict[str, Any], crs: int | None) -> bool:
    """Return whether a map is in degrees, or in one of the usual grids of the whole world."""
    names = f"{keys.get('GTCitationGeoKey')} {keys.get('PCSCitationGeoKey')}"
    return bool(
        keys.get("GTModelTypeGeoKey") != _PROJECTED
        or crs in _STRETCHED_CODES
        or keys.get("ProjCoordTransGeoKey") in _STRETCHED_METHODS
        or re.search(_STRETCHED_NAMES, names)
    )


def _known_metres(keys: dict[str, Any], crs: int | None) -> float | None:
    """Return a map unit in metres, if its projection is known to give true areas."""
    unit = fair_unit(crs) if crs else None
    if unit is None and keys.get("ProjCoordTransGeoKey") not in _FAIR_METHODS:
        return None
    return _METRES.get(keys.get("ProjLinearUnitsGeoKey", unit or 0))


def _measured_metres(image: Image, affine: Floats) -> float | None:
    """Return a map unit in metres, if PROJ finds that areas are true all over this scene."""
    from fcmseg.io.formats.gdal.ground import true_unit

    rows, columns = np.meshgrid(*(np.linspace(0, length, 5) for length in image.shape))
    points = affine[:2] @ [rows.ravel(), columns.ravel(), np.ones(rows.size)]
    return true_unit(metadata_of(image).geotags, points)


def _gdal_items(page: Any) -> list[Any]:
    """Return the elements of GDAL's metadata tag, of its default domain."""
    if METADATA_TAG not in page.tags:
        return []
    from xml.etree import ElementTree

    try:
        root = ElementTree.fromstring(page.tags.valueof(METADATA_TAG))
    except (ElementTree.ParseError, TypeError):  # GDAL, too, passes over it.
        return []
    return [item for item in root if item.text and not item.get("domain")]


def read_bands(page: Any) -> list[Band]:
    """Return GDAL's name, scale, offset and unit for each sample of a page."""
    from html import unescape

    found = {(each.get("sample"), each.get("role")): each.text for each in _gdal_items(page)}
    # GDAL escapes each text twice.
    return [
        Band(
            sample + 1,
            band_name(unescape(found.get((str(sample), "description"), ""))),
            float(found.get((str(sample), "scale"), 1)),
            float(found.get((str(sample), "offset"), 0)),
            band_name(unescape(found.get((str(sample), "unittype"), ""))),
        )
        for sample in range(page.samplesperpixel if found else 0)
    ]


def read_nodata_values(page: Any) -> list[float] | None:
    """Return the samples that together mark a pixel as no data, if GDAL's metadata gives them."""
    for item in _gdal_items(page):
        if item.get("name") == "NODATA_VALUES" and len(item.text.split()) == page.samplesperpixel:
            return list(map(float, item.text.split()))
    return None


def band_tags(bands: Sequence[Band]) -> list[Tag]:
    """Return GDAL's metadata tag for these bands, unless there is nothing to say of them."""
    from html import escape

    items = [
        f'<Item name="{role.upper()}" sample="{sample}" role="{role}">'
        f"{escape(escape(text, quote=False))}</Item>"
        for sample, band in enumerate(bands)
        for role, value, usual in zip(_ROLES, band[1:], Band(0)[1:], strict=True)
        if value != usual and (text := "".join(filter(str.isprintable, str(value))))
    ]
    xml = f"<GDALMetadata>{''.join(items)}</GDALMetadata>"
    return [(METADATA_TAG, 2, 0, xml.encode(), True)] if items else []
