"""Measures with PROJ how far areas on a map are from those on the ground."""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import tifffile
from rasterio.io import MemoryFile
from rasterio.warp import transform

from fcmseg.arrays import Floats
from fcmseg.io.formats.gdal.offline import offline
from fcmseg.io.metadata import Tag

MAX_AREA_ERROR = 0.01
# With no datum there is no shift, and so no grid for PROJ to fetch.
_EARTH_CENTRED = "+proj=geocent +ellps=WGS84"
_STEP = 10.0


def true_unit(geotags: Sequence[Tag], points: Floats) -> float | None:
    """Return a GeoTIFF's map unit in metres, if areas are true at these (2, n) coordinates."""
    stream = io.BytesIO()
    tifffile.imwrite(stream, np.zeros((1, 1), np.uint8), extratags=geotags)
    # PROJ refuses what has no inverse, or lies on another planet, with GDAL's private errors.
    with offline(), suppress(Exception), MemoryFile(stream.getvalue()) as file:
        with file.open(driver="GTiff") as dataset:
            crs = dataset.crs
        if area_error(crs, points) <= MAX_AREA_ERROR:
            return float(crs.linear_units_factor[1])
    return None


def area_error(crs: Any, points: Floats) -> float:
    """Return the largest share by which a small area at these coordinates is off on the ground."""
    corners = points[:, np.newaxis] + _STEP * np.array([[0, 1, 0], [0, 0, 1]])[..., np.newaxis]
    xs, ys = corners.reshape(2, -1)
    ground = np.reshape(transform(crs, _EARTH_CENTRED, xs, ys, np.zeros_like(xs)), (3, 3, -1))
    if not np.isfinite(ground).all():
        return np.inf
    areas = np.linalg.norm(np.cross(*(ground[:, 1:] - ground[:, :1]).transpose(1, 2, 0)), axis=-1)
    return float(np.abs(areas / (_STEP * crs.linear_units_factor[1]) ** 2 - 1).max())
