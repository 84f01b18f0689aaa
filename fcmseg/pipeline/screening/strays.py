"""Finds strays, such as hot pixels and dead lines: values far beyond any that a 2 x 2 block holds.

Rare classes that are real, such as a few nuclei, have such blocks and so are never strays.
"""

import math
import operator
from dataclasses import replace
from functools import partial

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.core.features import FeatureMap, pixel_rows
from fcmseg.core.samples import Extent
from fcmseg.core.sampling import quantiles
from fcmseg.image import Image
from fcmseg.pipeline.screening.planes import Planes, map_planes, solid_range, widest
from fcmseg.pipeline.screening.survey import Survey
from fcmseg.threads import Threads

# A stray lies this many times the range of the other values beyond that range.
MIN_DISTANCE = 1.5
# Values that this share of the pixels reach are not rare, whatever their shape.
MAX_SHARE = 0.05
# From this many ranges away, float32 could not tell which center is nearest.
MAX_LABELLED_DISTANCE = 1000


def find_fence(survey: Survey, shares_scale: bool) -> Floats | None:
    """Return (2, d), the bounds beyond which a value is a stray, or None if no value is.

    `shares_scale` says that the channels are compared as they are, so that the widest one counts.
    """
    extent = survey.samples.extent
    # In Python's numbers, which for a few channels are quicker than NumPy's, and do not wrap.
    least, most = extent.low.tolist(), extent.high.tolist()
    lows, highs = [math.inf] * len(least), [-math.inf] * len(least)

    def widen(usual: Array | None) -> bool:
        """Take a (2, d) range as usual too, and return whether any value is still beyond."""
        if usual is not None:
            low, high = usual.tolist()
            lows[:], highs[:] = map(min, lows, low), map(max, highs, high)
        low, high = fence()
        return any(map(operator.lt, least, low)) or any(map(operator.gt, most, high))

    def fence() -> tuple[list[float], list[float]]:
        widths = [max(high - low, 0) for low, high in zip(lows, highs, strict=True)]
        widths = [max(widths)] * len(widths) if shares_scale else widths
        return (
            [low - MIN_DISTANCE * width for low, width in zip(lows, widths, strict=True)],
            [high + MIN_DISTANCE * width for high, width in zip(highs, widths, strict=True)],
        )

    # Each look can only widen the range, so an ordinary image is done with after a quick one.
    if not widen(survey.sketch):
        return None
    solid = widest([*map_planes(survey.machine, survey.rasters, partial(_solid, survey.gray))])
    if solid is None or not widen(solid):
        return None
    rows = survey.profile
    common = quantiles(rows.values, rows.weights, np.array([MAX_SHARE, 1 - MAX_SHARE]))
    return np.array(fence(), np.float64) if widen(common) else None


def without_strays(fence: Floats, gray: bool, image: Image) -> Image:
    """Return the image without the pixels that have a value beyond the fence."""
    values = pixel_rows(image.pixels, None, gray, Threads(1)).values
    inside = np.ones(len(values), bool)
    for column, low, high in zip(values.T, *fence, strict=True):
        inside &= (column >= low) & (column <= high)
    return image.only(inside.reshape(image.shape))


def safe_for(features: FeatureMap, fitted: Extent, whole: Extent) -> FeatureMap:
    """Return the map, with a clamp if strays lie so far out that float32 cannot label them."""
    low, high = fitted.low.astype(np.float64), fitted.high.astype(np.float64)
    with np.errstate(over="ignore"):
        reach = MAX_LABELLED_DISTANCE * (high - low).max()
        clamp = np.array([low - reach, high + reach])
    is_beyond = ((whole.low < clamp[0]) | (whole.high > clamp[1])).any()
    return replace(features, clamp=clamp) if is_beyond and np.isfinite(clamp).all() else features


def _solid(gray: bool, planes: Planes) -> Array | None:
    return solid_range(planes.image, gray)
