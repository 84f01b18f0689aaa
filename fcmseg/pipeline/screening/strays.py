"""Finds strays, such as hot pixels and dead lines: values far beyond any that a 2 x 2 block holds.

Rare classes that are real, such as a few nuclei, have such blocks and so are never strays.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.core.features import FeatureMap, pixel_rows
from fcmseg.core.samples import Extent
from fcmseg.core.sampling import Draw, quantiles
from fcmseg.image import Image, Window, whole
from fcmseg.pipeline.passes import CUT_VALUES
from fcmseg.pipeline.screening.planes import Planes, map_planes, solid_range, widest
from fcmseg.pipeline.screening.survey import Survey
from fcmseg.threads import CACHE_VALUES, Threads, blocks

# A stray lies this many times the range of the other values beyond that range.
MIN_DISTANCE = 1.5
# Each ring around that range is so many times as wide as the last.
RING_RATIO, RINGS = 3, 32
# Values that this share of the pixels reach are not rare, whatever their shape.
MAX_SHARE = 0.05
# A draw's tail has a break where two values are this share of the common range apart.
MAX_TAIL_STEP = 0.25
# A second look at a large image in memory takes one pair of rows in so many.
DENSE_STEP = 16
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
        for a, b, low, high, width in zip(least, most, lows, highs, widths(), strict=True):
            if low - a > MIN_DISTANCE * width or b - high > MIN_DISTANCE * width:
                return True
        return False

    def widths() -> list[float]:
        own = [max(high - low, 0) for low, high in zip(lows, highs, strict=True)]
        return [max(own)] * len(own) if shares_scale else own

    # Each look can only widen the range, so an ordinary image is done with after a quick one.
    if not widen(survey.sketch):
        return None
    is_small = survey.is_held and survey.header.pixels.size <= CUT_VALUES
    if is_small and ((solid := survey.look(1)) is None or not widen(solid)):
        return None
    is_deep = survey.header.pixels.itemsize > 1 and not survey.has_levels
    if is_deep and not widen(_tail_range(survey.samples.draw)):
        return None
    if not is_small:
        if survey.is_held and not widen(survey.look(DENSE_STEP)):
            return None
        if (solid := exact_solid_range(survey)) is None or not widen(solid):
            return None
    if not widen(common_range(survey)):
        return None
    # A heavy tail, as of rainfall, has ever fewer values in each ring around the usual range.
    usual, width = np.array([lows, highs], np.float64), np.array(widths(), np.float64)
    count = partial(_count_rings, usual, width, survey.gray)
    rings = sum(
        survey.machine.run("screening", [each.cut() for each in survey.rasters], count),
        np.zeros(RINGS),
    )
    beyond = rings[::-1].cumsum()[::-1]
    if not len(found := np.flatnonzero(beyond[1:] > rings[:-1])):
        return None
    return _fence(usual, width, MIN_DISTANCE * RING_RATIO ** float(found[0]))


def exact_solid_range(survey: Survey) -> Array | None:
    """Return the `solid_range` of all the pixels, or None if they have no 2 x 2 block."""
    return widest([*map_planes(survey.machine, survey.rasters, partial(_solid, survey.gray))])


def common_range(survey: Survey) -> Array:
    """Return (2, d): the values that enough of the pixels reach to be no strays."""
    rows = survey.profile
    return quantiles(rows.values, rows.weights, np.array([MAX_SHARE, 1 - MAX_SHARE]))


def _tail_range(draw: Draw) -> Array:
    """Return (2, d): how far each channel's drawn values run on without a break."""
    ordered = draw.values.T.copy()
    ordered.sort()
    tail = int(MAX_SHARE * ordered.shape[1])
    ends = np.array([ordered[:, tail::-1], ordered[:, -1 - tail :]], np.float64) / 2
    widths = ends[1, :, :1] - ends[0, :, :1]
    is_joined = np.logical_and.accumulate(np.abs(np.diff(ends)) <= MAX_TAIL_STEP * widths, axis=-1)
    return np.asarray(
        2 * np.take_along_axis(ends, is_joined.sum(axis=-1, keepdims=True), -1)[..., 0]
    )


def _fence(usual: Floats, width: Floats, distance: float) -> Floats:
    with np.errstate(over="ignore"):
        return usual + np.outer([-distance, distance], width)


def _count_rings(usual: Floats, width: Floats, gray: bool, image: Image, _: Window) -> Array:
    """Return how many pixels lie in each ring. The first ends at the nearest fence."""
    inner = MIN_DISTANCE / RING_RATIO
    rows = pixel_rows(image.pixels, image.valid, gray, Threads(1))
    outside = ~_is_inside(_fence(usual, width, inner), rows.values)
    values = rows.values[outside if rows.valid is None else outside & rows.valid]
    with np.errstate(all="ignore"):
        excess = np.maximum(usual[0] - values, values - usual[1])
        distances = np.where(excess > 0, excess / width, 0).max(axis=1, initial=inner)
    rings = np.nan_to_num(np.log(distances / inner) / math.log(RING_RATIO)).clip(0, RINGS - 1)
    return np.bincount(rings.astype(int), minlength=RINGS)


def _is_inside(fence: Floats, values: Array) -> Mask:
    inside = np.ones(len(values), bool)
    for column, low, high in zip(values.T, *fence, strict=True):
        inside &= (column >= low) & (column <= high)
    return inside


def without_strays(fence: Floats, gray: bool, image: Image) -> Image:
    """Return the image without the pixels that have a value beyond the fence."""
    values = pixel_rows(image.pixels, None, gray, Threads(1)).values
    return image.only(_is_inside(fence, values).reshape(image.shape))


def safe_for(features: FeatureMap, fitted: Extent, whole: Extent) -> FeatureMap:
    """Return the map, with a clamp if strays lie so far out that float32 cannot label them."""
    low, high = fitted.low.astype(np.float64), fitted.high.astype(np.float64)
    with np.errstate(over="ignore"):
        reach = MAX_LABELLED_DISTANCE * (high - low).max()
        clamp = np.array([low - reach, high + reach])
    is_beyond = ((whole.low < clamp[0]) | (whole.high > clamp[1])).any()
    return replace(features, clamp=clamp) if is_beyond and np.isfinite(clamp).all() else features


def _solid(gray: bool, planes: Planes) -> Array | None:
    """Return the `solid_range` of a window, a few rows at a time, which stay in the cache."""
    image = planes.image
    rows = image.shape[-2]
    spans = blocks(rows - 1, max(CACHE_VALUES * rows // image.pixels.size, 8))
    bands = (image.crop((*whole(image.shape[:-2]), slice(at.start, at.stop + 1))) for at in spans)
    return widest([solid_range(band, gray) for band in bands])
