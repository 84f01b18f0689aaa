"""A small made-up map: five bands of three noisy stripes, with a corner of fill."""

import numpy as np
import rasterio

CRS, TRANSFORM = rasterio.CRS.from_epsg(32633), rasterio.Affine(30, 0, 500_000, 0, -30, 4_000_000)


def scene():
    stripes = 600 * (1 + np.arange(60) // 20) + 50 * np.arange(5)[:, None, None]
    bands = np.random.default_rng(0).normal(stripes, 90, (5, 40, 60)).astype(np.int16)
    bands[:, :6, :9] = -9999
    return bands


def write_map(path, bands):
    count, height, width = bands.shape
    place = {"crs": CRS, "transform": TRANSFORM, "nodata": -9999}
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=bands.dtype, **place
    ) as file:
        file.write(bands)
