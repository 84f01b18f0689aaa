"""Chooses the feature map for a set of samples, and notes where they lie under it."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.protocol import Backend
from fcmseg.errors import InputError
from fcmseg.features.colour import to_lab
from fcmseg.features.map import FeatureMap
from fcmseg.features.metric import standardise
from fcmseg.options import Options
from fcmseg.samples.chunks import Chunk, Source, clamp_rows
from fcmseg.samples.collect import collect
from fcmseg.samples.percentiles import exact_quantile, quantiles
from fcmseg.samples.survey import Survey

# The bulk of the data leaves out this share at either end, so that hot pixels do not set its range.
TAIL_SHARE = 0.001
# No feature is larger, so that squared distances stay well inside float32.
MOST_FEATURE = 2.0**40


@dataclass(frozen=True)
class FeatureSpace:
    map: FeatureMap
    low: Floats  # the corners of the box that holds the bulk of the features
    high: Floats
    reach: float  # a bound on any feature's distance from the origin, along one channel
    level: float  # the length of one 8-bit level

    @property
    def span(self) -> float:
        """The data's range."""
        return float((self.high - self.low).max()) or 1.0

    @property
    def has_outliers(self) -> bool:
        return self.reach > 1.05 * self.span


def clamp_pixels(
    pixels: Source, survey: Survey, percent: float, backend: Backend
) -> tuple[Survey, Floats]:
    """The samples with each channel clamped to its percentiles, and those."""
    low, high = (
        exact_quantile(survey.samples, survey.extent, survey.draw, share)
        for share in (percent / 100, 1 - percent / 100)
    )
    clamped = collect(pixels.transformed(partial(_clamped, low=low, high=high)), backend)
    return replace(survey, samples=clamped), np.array([low, high], np.float64)


def choose_space(survey: Survey, options: Options, peak: float | None) -> FeatureSpace:
    extent = survey.extent
    corners = np.array([extent.low, extent.high], np.float64)
    base = FeatureMap.identity(corners.shape[1])
    if options.space == "lab" and corners.shape[1] > 1:  # a folder of photos can hold grey ones
        base = replace(base, lab_white=_white(extent.high, peak))
        ends = np.stack(np.meshgrid(*corners.T), axis=-1).reshape(-1, 3)
        lab = to_lab(np.concatenate([ends, survey.draw.values]), _white(extent.high, peak))
        corners = np.array([lab.min(axis=0), lab.max(axis=0)])
    plain = base.lab_white is None and options.metric == "euclidean"
    if plain and extent.low.itemsize == 1:  # 8-bit data has no far outliers
        space = _scaled(base, corners[0], np.rint(corners.mean(axis=0)), corners[1], corners)
        return replace(space, level=space.map.unit)
    if options.metric != "euclidean":
        rough = replace(
            base,
            offset=_bulk(base, survey)[1],
            scale=np.array([_power_of_two(half) for half in corners[1] / 2 - corners[0] / 2]),
        )
        base = standardise(rough, survey.samples, options.metric, survey.threads)
        # No sample is more standard deviations from the mean than this, nor is the median.
        corners = np.outer([-2, 2], np.full(len(base.offset), math.sqrt(extent.pixels)))
    low, middle, high = _bulk(base, survey)
    return _scaled(base, low, middle, high, corners)


def _bulk(base: FeatureMap, survey: Survey) -> Floats:
    """The low end, the median and the high end of each channel."""
    shares = np.array([0, TAIL_SHARE, 0.5, 1 - TAIL_SHARE, 1])
    least, low, middle, high, most = quantiles(
        base.to_features(survey.draw.values), survey.draw.weights, shares
    )
    return np.array([low, middle, high] if (low < high).any() else [least, middle, most])


def _scaled(
    base: FeatureMap,
    low: Floats,
    middle: Floats,
    high: Floats,
    corners: Floats,
) -> FeatureSpace:
    """Move the middle to the origin, where float32 is finest, and make the range about 1."""
    if base.whitening is not None:
        middle = np.zeros_like(middle)
    half_reach = float(np.abs(corners / 2 - middle / 2).max())
    half_span = float((high / 2 - low / 2).max())
    unit = _power_of_two(max(half_span or half_reach, half_reach / MOST_FEATURE)) / 2
    offset = (
        base.offset + middle / base.scale
    )  # a value that occurs, so the kernels hold it exactly
    features = replace(base, offset=offset, scale=base.scale * unit, unit=unit)
    low, high = (2 * unit * (end / 2 - middle / 2) for end in (low, high))
    return FeatureSpace(features, low, high, 2 * unit * half_reach, 2 * unit * half_span / 255)


def _power_of_two(size: float) -> float:
    """The scale that brings `size` to between 1 and 2. Multiplying by it rounds nothing."""
    return math.ldexp(1, min(1 - math.frexp(size)[1], 960))


def _white(high: Array, peak: float | None) -> float:
    if len(high) != 3:
        raise InputError(
            f"--space lab needs red, green and blue, but the image has {len(high)} "
            "channels. Leave the option out, or choose three with --bands."
        )
    if peak is not None:
        return peak
    if high.dtype.kind == "u" and high.itemsize <= 2:
        return float(np.iinfo(high.dtype).max)
    # Floats and wide integers follow one of the two usual conventions, with some overshoot.
    brightest = float(high.max())
    return next((white for white in (1.0, 255.0) if brightest <= 1.5 * white), brightest)


def _clamped(chunk: Chunk, low: Array, high: Array) -> Chunk:
    return chunk._replace(values=clamp_rows(chunk.values, low, high))
