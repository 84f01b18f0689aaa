"""Histograms of bounded size over the one channel, or over luma, for the threshold searches."""

import math
import sys
from functools import partial, reduce
from typing import Self

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.host import HostSweeps
from fcmseg.core.chunks import Chunk
from fcmseg.core.features import luma, to_gray
from fcmseg.core.samples import Samples, collect
from fcmseg.core.space import TAIL_SHARE
from fcmseg.records import record
from fcmseg.threads import CACHE_VALUES, Threads, blocks


@record
class Levels:
    """The occupied levels, ascending. Each is one distinct key, or a bin of them."""

    levels: Floats  # the mean key
    weights: Floats
    highest: Array  # the highest key, in the keys' dtype: the threshold for a cut at this level
    points: Floats  # (n, d): the mean point

    @classmethod
    def of(
        cls, keys: Array, weights: Array, limit: int, minimum: int = 2, points: Array | None = None
    ) -> Self:
        """Return at most `limit` levels, and at least `minimum` if the keys allow.

        `keys` are finite, in any order, and may repeat. `points` (n, d) default to the keys.
        """
        order, limit = np.argsort(keys), max(limit, minimum)
        keys, weights = keys[order], weights[order].astype(np.float64)
        points = None if points is None else points.take(order, axis=0)
        firsts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        if len(firsts) > limit:
            binned = _bin_firsts(keys, weights, limit)
            too_few = len(binned) < max(minimum, limit // 16)
            firsts = firsts[np.arange(limit) * len(firsts) // limit] if too_few else binned
        mass = np.add.reduceat(weights, firsts)
        highest = keys[np.append(firsts[1:], len(keys)) - 1]
        # Clipped, since rounding must not carry a mean into the next level.
        levels = np.clip(_means(keys, weights, firsts), keys[firsts], highest)
        means = levels[:, None] if points is None else _means(points.T, weights, firsts).T
        return cls(levels, mass, highest, means)

    def __len__(self) -> int:
        return len(self.levels)

    def class_means(self, cuts: Array) -> Floats:
        """Return the mean point of each class that the cuts make."""
        return _means(self.points.T, self.weights, np.append(0, cuts + 1)).T


def luma_levels(samples: Samples, max_levels: int, min_levels: int) -> Levels:
    """Return the levels of luma, with each one's mean colour, holding one chunk at a time."""
    lumas = samples.source.transformed(partial(to_gray, threads=samples.threads))
    gray = collect(lumas, samples.backend)
    if (rows := gray.distinct) is not None:
        tops = Levels.of(rows.values[:, 0], rows.counts(), max_levels, min_levels).highest
        return _binned(samples, tops)
    tails = (gray.quantile(TAIL_SHARE), gray.quantile(1 - TAIL_SHARE))
    percentiles = np.concatenate([gray.extent.low, *tails, gray.extent.high])
    max_levels = max(max_levels, min_levels)
    levels = _binned(samples, np.nextafter(_bin_edges(percentiles, max_levels), -np.inf))
    if len(levels) >= max(min_levels, max_levels // 16):
        return levels
    keys = np.unique(gray.draw.values)
    return _binned(samples, keys[np.arange(1, max_levels) * len(keys) // max_levels])


def _binned(samples: Samples, tops: Array) -> Levels:
    """Return the occupied levels, where each of `tops` is the highest luma that a bin can hold."""
    scale = samples.extent.scale()  # so that no sum overflows
    parts = samples.source.map(partial(_bin, tops, scale, samples.threads))
    sums, highest = reduce(lambda a, b: (a[0] + b[0], np.maximum(a[1], b[1])), parts)
    occupied = sums[:, 0] > 0
    weights, highest = sums[occupied, 0], highest[occupied]
    points = sums[occupied, 1 : 1 + len(samples.extent.low)] / weights[:, None] / scale
    return Levels(luma(points), weights, highest, points)


def _bin(tops: Array, scale: float, threads: Threads, chunk: Chunk) -> tuple[Floats, Array]:
    """Return each bin's class moments about 0, and its highest luma."""
    values, weights, _ = chunk
    bins = np.empty(len(values), np.uint16)
    lowest = -np.inf if values.dtype.kind == "f" else np.iinfo(values.dtype.name).min
    empty = np.full(len(tops) + 1, lowest, values.dtype)
    is_short = values.dtype.kind == "u" and values.itemsize <= 2
    table = np.searchsorted(tops, np.arange(256**values.itemsize)) if is_short else None

    def assign(span: slice) -> Array:
        keys, highest = luma(values[span]), empty.copy()
        found = np.searchsorted(tops, keys) if table is None else table[keys]
        np.maximum.at(highest, found, keys)
        bins[span] = found + 1
        return highest

    highest = np.max([empty, *threads.map(assign, blocks(len(values), CACHE_VALUES))], axis=0)
    origin = np.zeros((len(empty), values.shape[1]))
    return HostSweeps(threads).class_moments(values, weights, bins, origin, scale), highest


def _means(values: Array, weights: Floats, firsts: Array) -> Floats:
    """Return the weighted means of the runs along the last axis that start at `firsts`."""
    # Scaled by a power of two, which rounds nothing, so that no sum overflows.
    shares = weights * math.ldexp(1, -math.frexp(weights.sum())[1])
    sums = np.add.reduceat(np.multiply(values, shares, order="C"), firsts, axis=-1)
    with np.errstate(over="ignore"):  # the largest float can round up; callers clip
        return np.asarray(sums / np.add.reduceat(shares, firsts))


def _bin_firsts(keys: Array, weights: Floats, max_levels: int) -> Array:
    """Return the index of the first of the ascending keys in each occupied bin."""
    running = np.cumsum(weights)
    ranks = np.searchsorted(running, running[-1] * np.array([TAIL_SHARE, 1 - TAIL_SHARE]))
    edges = _bin_edges(keys[[0, *ranks, -1]], max_levels)
    firsts = np.unique(np.append(0, np.searchsorted(keys, edges)))
    return firsts[firsts < len(keys)]


def _bin_edges(percentiles: Array, max_levels: int) -> Floats:
    """Return where each of `max_levels` bins starts, given the 0, 0.1, 99.9 and 100 percentiles.

    Bins are even between the inner two and widen geometrically outside, so that hot pixels neither
    coarsen the signal's bins nor share them.
    """
    lowest, low, high, highest = map(float, percentiles)
    if low == high:
        low, high = lowest, highest
    tail = max_levels // 16
    even = max_levels - 2 * tail
    width = high / even - low / even

    def widening(reach: float) -> Array:
        reach = min(reach, sys.float_info.max / 2)
        if reach <= tail * width or width == 0:
            return np.linspace(0, tail * width, tail, endpoint=False)
        return np.geomspace(width, reach, tail, endpoint=False) - width

    with np.errstate(over="ignore"):  # an infinite edge lies beyond every key, as it should
        below, above = low - widening(low - lowest), high + widening(highest - high)
    inside = 2 * (low / 2 + width / 2 * np.arange(1, even))
    return np.sort(np.concatenate([below, inside, above]))
