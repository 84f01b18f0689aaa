"""Chooses the feature map for a set of samples, and notes where they lie under it."""

import math
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from fcmseg.arrays import FEW_CHANNELS, Array, Floats
from fcmseg.backends.protocol import Backend
from fcmseg.core.chunks import Chunk, Held, clamp_rows
from fcmseg.core.features import FeatureMap, to_lab
from fcmseg.core.samples import Extent, Samples, collect
from fcmseg.core.sampling import quantiles
from fcmseg.errors import InputError
from fcmseg.options import Options
from fcmseg.records import record
from fcmseg.threads import CACHE_VALUES, Threads, blocks

# The bulk of the data leaves out this share at either end, so that hot pixels do not set its range.
TAIL_SHARE = 0.001
# It is found from about this many values, and from no fewer rows than that.
BULK_VALUES, MIN_BULK_ROWS = 1 << 17, 512
# Of many channels only the widest matters, so these rows are enough: two fall in each tail.
MAX_WIDE_ROWS = 2048
# No feature is larger, so that squared distances stay well inside float32.
MAX_FEATURE = 2.0**40
# A direction with less than this share of the largest variance holds only rounding errors.
MIN_VARIANCE = 1e-10
# Only denormal differences stay below this on the rough scale, and their inverse would overflow.
MIN_DEVIATION = 2.0**-50


@record
class FeatureSpace:
    """A feature map, and where the samples lie under it."""

    map: FeatureMap  # for samples that are clamped already
    low: Floats  # the corners of the box that holds the bulk of the features
    high: Floats
    reach: float  # a bound on any feature's distance from the origin, along one channel
    level: float  # the length of one 8-bit level
    clamp: Floats | None = None

    @property
    def pixel_map(self) -> FeatureMap:
        """The map for any pixels, with the clamp."""
        return self.map if self.clamp is None else replace(self.map, clamp=self.clamp)

    @property
    def span(self) -> float:
        """The widest channel's range, without its outliers."""
        return float((self.high - self.low).max()) or 1.0


def choose_space(
    samples: Samples, options: Options, peak: float | None = None
) -> tuple[Samples, FeatureSpace]:
    """Return the samples, clamped if `--clip` asks for it, and their feature space.

    `peak` is the value of full intensity, where the type does not tell it.
    """
    if not options.clip:
        return samples, _unclamped_space(samples, options, options.peak or peak)
    low, high = samples.quantile(options.clip / 100), samples.quantile(1 - options.clip / 100)
    clamped = samples.source.transformed(partial(_clamped, low=low, high=high))
    samples = collect(clamped, samples.backend, samples.max_distinct)
    space = _unclamped_space(samples, options, options.peak or peak)
    return samples, replace(space, clamp=np.array([low, high], np.float64))


def _unclamped_space(samples: Samples, options: Options, peak: float | None) -> FeatureSpace:
    extent = samples.extent
    corners = np.array([extent.low, extent.high], np.float64)
    base = FeatureMap.identity(corners.shape[1])
    if options.space == "lab" and corners.shape[1] > 1:  # a folder of photos can hold grey ones
        if len(extent.high) != 3:
            raise InputError(
                f"--space lab needs red, green and blue, but the image has {len(extent.high)} "
                "channels. Leave the option out, or choose three with --bands."
            )
        white = white_of(extent.high, peak)
        base = replace(base, lab_white=white)
        ends = np.stack(np.meshgrid(*corners.T), axis=-1).reshape(-1, 3)
        lab = to_lab(np.concatenate([ends, samples.draw.values]), white)
        corners = np.array([lab.min(axis=0), lab.max(axis=0)])
    plain = base.lab_white is None and options.is_euclidean
    if plain and extent.low.itemsize == 1:  # 8-bit data has no far outliers
        space = _scaled(base, corners[0], np.rint(corners.mean(axis=0)), corners[1], corners)
        return replace(space, level=space.map.unit)
    if not options.is_euclidean:
        scale = np.array([_power_of_two(half) for half in corners[1] / 2 - corners[0] / 2])
        rough = replace(base, offset=_bulk(base, samples)[1], scale=scale)
        # A mixture learns its own covariances, so the draw's are enough, and save a pass.
        measured = (
            _drawn(samples)
            if options.algorithm.max_features and options.metric == "diagonal"
            else samples
        )
        base = _standardised(rough, measured, options.metric)
        # No sample is more standard deviations from the mean than this, nor is the median.
        corners = np.outer([-2, 2], np.full(len(base.offset), math.sqrt(max(extent.weight, 1))))
    low, middle, high = _bulk(base, samples)
    return _scaled(base, low, middle, high, corners)


def box_space(extent: Extent) -> FeatureSpace:
    """Return the Euclidean space that the samples' extent gives, which outliers would stretch."""
    low, high = corners = np.array([extent.low, extent.high], np.float64)
    return _scaled(FeatureMap.identity(len(low)), low, low, high, corners)


def _drawn(samples: Samples) -> Samples:
    """Return the samples' draw, with one pixel at each of their extremes, lest it miss a class."""
    draw, extent = samples.draw, samples.extent
    rows = Chunk(np.vstack([draw.values, extent.low, extent.high]), np.append(draw.weights, [1, 1]))
    return Samples(Held([rows]), samples.backend)


def principal_space(samples: Samples, space: FeatureSpace, size: int) -> FeatureSpace:
    """Return the space of the samples' `size` leading principal components, if they have more."""
    full, draw = space.map, samples.draw
    if full.size <= size:
        return space
    # Whitened features vary alike in all directions, so the components are sought before that.
    points = replace(full, whitening=None).to_features(draw.values)
    mean = np.average(points, axis=0, weights=draw.weights)
    if full.whitening is None or full.unwhitening is None:
        centered = points - mean
        directions = np.linalg.eigh((centered.T * draw.weights) @ centered)[1][:, -size:]
        whitening, unwhitening = directions, directions.T
    else:
        whitening, unwhitening = full.whitening[:, -size:], full.unwhitening[-size:]
    offset = full.offset + mean / full.scale
    projection = replace(full, offset=offset, whitening=whitening, unwhitening=unwhitening)
    low, _, high = _bulk(projection, samples)
    reach = 2 * space.reach * math.sqrt(full.size)
    return replace(space, map=projection, low=low, high=high, reach=reach)


def _bulk(base: FeatureMap, samples: Samples) -> Floats:
    """Return the low end, the median and the high end of each channel's features."""
    shares = np.array([0, TAIL_SHARE, 0.5, 1 - TAIL_SHARE, 1])
    channels = len(base.offset)
    rows = max(BULK_VALUES // channels, MIN_BULK_ROWS)
    draw = samples.draw.thinned(rows if channels <= FEW_CHANNELS else min(rows, MAX_WIDE_ROWS))
    features = base.to_features(draw.values)
    lowest, low, middle, high, highest = quantiles(features, draw.weights, shares)
    return np.array([low, middle, high] if (low < high).any() else [lowest, middle, highest])


def _scaled(
    base: FeatureMap, low: Floats, middle: Floats, high: Floats, corners: Floats
) -> FeatureSpace:
    """Return the space with `middle` at the origin, where float32 is finest, and a range near 1."""
    if base.whitening is not None:
        middle = np.zeros_like(middle)
    half_reach = float(np.abs(corners / 2 - middle / 2).max())
    half_span = float((high / 2 - low / 2).max())
    unit = _power_of_two(max(half_span or half_reach, half_reach / MAX_FEATURE)) / 2
    # The offset is a value that occurs, so the kernels hold it exactly.
    offset = base.offset + middle / base.scale
    features = replace(base, offset=offset, scale=base.scale * unit, unit=unit)
    low, high = (2 * unit * (end / 2 - middle / 2) for end in (low, high))
    return FeatureSpace(features, low, high, 2 * unit * half_reach, 2 * unit * half_span / 255)


def _power_of_two(size: float) -> float:
    """Return the power of two that brings `size` to between 1 and 2, and so rounds nothing."""
    return math.ldexp(1, min(1 - math.frexp(size)[1], 960))


def white_of(high: Array, peak: float | None) -> float:
    """Return the value of full intensity of colours whose channels reach `high`."""
    if peak is not None:
        return peak
    if high.dtype.kind == "u" and high.itemsize <= 2:
        return float(np.iinfo(high.dtype).max)
    # Floats and wide integers follow one of the two usual conventions, with some overshoot.
    brightest = float(high.max())
    return next((white for white in (1.0, 255.0) if brightest <= 1.5 * white), brightest)


def _clamped(chunk: Chunk, low: Array, high: Array) -> Chunk:
    return chunk._replace(values=clamp_rows(chunk.values, low, high))


def _standardised(rough: FeatureMap, samples: Samples, metric: str) -> FeatureMap:
    """Return the map after which the diagonal or Mahalanobis distance is Euclidean.

    `rough` brings each channel near the origin and unit size, for accurate moments.
    """
    if metric == "diagonal" and rough.runs_in_kernels(np.dtype(np.float32)):
        sweep = partial(_channel_moments, samples.backend, rough.offset)
        weight, *sums = reduce(np.add, samples.source.map(sweep))
        means, squares = np.reshape(sums, (2, -1)) / weight
        return _divided(rough, np.sqrt((squares - means**2).clip(min=0)) * rough.scale)
    moments = reduce(np.add, samples.source.map(partial(_moments, rough, samples.threads)))
    products = moments / moments[-1, -1]
    means = products[-1]
    covariance = (products - np.outer(means, means))[:-1, :-1]
    diagonal = _divided(rough, np.sqrt(covariance.diagonal().clip(min=0)))
    deviations = rough.scale / diagonal.scale
    if metric == "diagonal":
        return diagonal
    variances, directions = np.linalg.eigh(covariance / np.outer(deviations, deviations))
    kept = variances > MIN_VARIANCE * max(variances[-1], 1)
    lengths = np.sqrt(np.where(kept, variances, 1))
    return replace(
        diagonal,
        # The mean lies in the samples' subspace, so the dropped directions map back correctly.
        offset=rough.offset + means[:-1] / rough.scale,
        whitening=directions * kept / lengths,
        unwhitening=(directions * lengths).T,
    )


def _divided(features: FeatureMap, deviations: Floats) -> FeatureMap:
    """Return the map with each feature over its standard deviation, unless that is about 0."""
    return replace(
        features, scale=features.scale / np.where(deviations < MIN_DEVIATION, 1, deviations)
    )


def _channel_moments(backend: Backend, origin: Floats, chunk: Chunk) -> Floats:
    """Return a chunk's weight, and the sums of its deviations from `origin` and their squares."""
    values, weights, _ = chunk
    if not len(values):
        return np.zeros(1 + 2 * len(origin))
    labels = np.ones(len(values), np.uint8)
    return np.asarray(backend.class_moments(values, weights, labels, origin[np.newaxis], 1.0)[0])


def _moments(features: FeatureMap, threads: Threads, chunk: Chunk) -> Floats:
    """Return the weighted Gram matrix of the features and of a last one that is always 1."""
    channels = chunk.values.shape[1]

    def products(span: slice) -> Floats:
        values, weights, _ = chunk.part(span)
        columns = np.ones((channels + 1, len(values)))
        columns[:-1] = features.to_features(values).T
        return (columns if weights is None else columns * weights) @ columns.T

    spans = blocks(len(chunk.values), CACHE_VALUES // channels)
    return threads.sum(products, spans, np.zeros((channels + 1, channels + 1)))
