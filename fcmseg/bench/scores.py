"""The quality of a set of centers, by one float64 yardstick for fcmseg and its peers alike."""

import math

import numpy as np

from fcmseg.arrays import Array
from fcmseg.bench import textbook
from fcmseg.bench.pictures import Picture
from fcmseg.bench.table import Row

BATCH = 1 << 14


def score(picture: Picture, centers: Array, peak: float, m: float | None) -> Row:
    """The FCM objective, or without `m` that of k-means, and the PSNR of the segmented image."""
    if not np.isfinite(centers).all():
        raise ValueError("its centers are not finite")
    values, counts = picture.distinct
    centers = centers.astype(np.float64)
    palette = centers if values.dtype.kind == "f" else centers.round()
    objective = error = 0.0
    for first in range(0, len(values), BATCH):
        points, weights = values[first : first + BATCH], counts[first : first + BATCH]
        distances = textbook.squared_distances(points, centers)
        error += weights @ np.square(points - palette[distances.argmin(axis=1)]).sum(axis=1)
        if m is None:
            objective += weights @ distances.min(axis=1)
        else:
            objective += textbook.step(points, centers, m, weights)[1]
    psnr = 20 * math.log10(peak / math.sqrt(error / picture.points.size)) if error else None
    return {"objective": float(objective), "psnr": psnr}
