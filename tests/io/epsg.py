"""Measures EPSG's projections with PROJ. `python -m tests.io.epsg` prints fcmseg's table anew."""

import itertools
import re
import textwrap
from collections import defaultdict

import numpy as np
import rasterio
from rasterio.crs import CRS
from rasterio.errors import CRSError
from rasterio.warp import transform

from fcmseg.io.formats.gdal.ground import MAX_AREA_ERROR, area_error

UNITS = {"metre": 9001, "foot": 9002, "US survey foot": 9003}


def fair_unit(code):
    """GeoTIFF's code for a projection's unit, if areas are true all over its area of use."""
    try:
        crs = CRS.from_epsg(code)
        box = re.findall(r"BBOX\[([^]]*)]", crs.to_wkt(version="WKT2_2019"))
        if not crs.is_projected or not box:
            return None
        south, west, north, east = map(float, box[0].split(","))
        east += 360 * (east < west)
        grid = np.meshgrid(np.linspace(west, east, 5), np.linspace(south, north, 5).clip(-89, 89))
        xs, ys = transform("+proj=longlat +ellps=WGS84", crs, *map(np.ravel, grid))
        is_fair = area_error(crs, np.array([xs, ys])) <= MAX_AREA_ERROR
    except (CRSError, rasterio._err.CPLE_BaseError):
        return None
    return UNITS.get(crs.linear_units) if is_fair else None


if __name__ == "__main__":
    codes = defaultdict(list)
    with rasterio.Env():
        for code in range(2000, 32767):
            codes[fair_unit(code)].append(code)
    for unit in UNITS.values():
        runs = itertools.groupby(enumerate(codes[unit]), lambda pair: pair[1] - pair[0])
        runs = ([code for _, code in run] for _, run in runs)
        text = " ".join(f"{run[0]}-{run[-1]}" if run[1:] else f"{run[0]}" for run in runs)
        lines = textwrap.fill(
            text, 100, initial_indent=" " * 8, subsequent_indent=" " * 8, break_on_hyphens=False
        )
        print(f'    {unit}: """\n{lines}\n    """,')
