"""The sample images as arrays, and the measure of how converged a fuzzy fit is."""

from functools import cache

import imageio.v3 as iio
import numpy as np
from scipy.optimize import newton_krylov

from fcmseg.bench import textbook
from tests.data import SAMPLE_IMAGES


@cache
def photo(name):
    pixels = iio.imread(SAMPLE_IMAGES / f"{name}.png")
    pixels.flags.writeable = False
    return pixels


@cache
def continuous(name):
    """The photo in float32, with no two pixels equal."""
    pixels = photo(name) + np.random.default_rng(0).random(photo(name).shape, np.float32)
    pixels.flags.writeable = False
    return pixels


def distance_to_fixed_point(image, centers, m):
    """Along any channel of an 8-bit image, from the textbook's fixed point in float64."""
    rows = image.reshape(-1, centers.shape[1])
    keys = rows @ 256 ** np.arange(rows.shape[1])
    _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
    points = rows[firsts].astype(float)
    # Plain iteration would take hundreds of steps to get as near.
    fixed = newton_krylov(
        lambda at: textbook.step(points, at, m, counts)[0] - at, centers, f_tol=1e-6, maxiter=20
    )
    return np.abs(fixed - centers).max()
