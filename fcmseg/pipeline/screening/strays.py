"""Finds strays, such as hot pixels and dead lines: values far beyond any that a 2 x 2 block holds.

Rare classes that are real, such as a few nuclei, have such blocks and so are never strays.
"""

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

    def fence(*ranges: Array | None) -> Floats | None:
        usual = widest(ranges)
        assert usual is not None
        low, high = usual.astype(np.float64)
        with np.errstate(over="ignore"):
            width = (high - low).clip(min=0)
            margin = MIN_DISTANCE * (width.max() if shares_scale else width)
            bounds = np.array([low - margin, high + margin])
        return bounds if ((extent.low < bounds[0]) | (extent.high > bounds[1])).any() else None

    # Each look can only widen the range, so an ordinary image is done with after the first.
    usual = survey.census.solid
    if usual is not None and fence(usual) is None:
        return None
    samples = survey.samples
    rows = samples.distinct if samples.distinct and len(extent.low) == 1 else None
    values, weights = (
        (rows.values, rows.counts()) if rows else (samples.draw.values, samples.draw.weights)
    )
    common = quantiles(values, weights, np.array([MAX_SHARE, 1 - MAX_SHARE]))
    if fence(usual, common) is None:
        return None
    solid = widest([*map_planes(survey.machine, survey.rasters, partial(_solid, survey.gray))])
    return None if solid is None else fence(solid, common)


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
