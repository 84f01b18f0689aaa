"""A histogram of bounded size over one value per sample."""

import math
import sys
from dataclasses import dataclass
from typing import Self

import numpy as np

from fcmseg.arrays import Array, Floats

TAIL_SHARE = 0.001


@dataclass(frozen=True)
class Levels:
    """The occupied levels, ascending. Each is one distinct key, or a bin of them."""

    levels: Floats  # the mean key
    weights: Floats
    highest: Array  # the highest key, in the keys' dtype: the threshold for a cut at this level
    points: Floats  # (n, d): the mean point
    exact: bool  # whether each distinct key has its own level

    @classmethod
    def of(
        cls,
        keys: Array,
        weights: Array | None = None,
        points: Array | None = None,
        *,
        most: int,
        least: int = 2,
    ) -> Self:
        """At most `most` levels, and at least `least` if there are that many distinct keys.

        `keys` are finite, in any order, and may repeat. `points` (n, d) default to the keys.
        """
        keys, weights, points = _ascending(keys, weights, points)
        firsts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        most = max(most, least)
        exact = len(firsts) <= most
        if not exact:
            binned = _bin_firsts(keys, weights, most)
            too_few = len(binned) < max(least, most // 16)
            firsts = firsts[np.arange(most) * len(firsts) // most] if too_few else binned
        mass = np.add.reduceat(weights, firsts)
        highest = keys[np.append(firsts[1:], len(keys)) - 1]
        # Clipped, since rounding must not carry a mean into the next level.
        levels = np.clip(_means(keys, weights, firsts), keys[firsts], highest)
        means = levels[:, None] if points is None else _means(points.T, weights, firsts).T
        return cls(levels, mass, highest, means, exact)

    def __len__(self) -> int:
        return len(self.levels)

    def class_means(self, cuts: Array) -> Floats:
        """(len(cuts) + 1, d): the mean point of each class."""
        return _means(self.points.T, self.weights, np.append(0, cuts + 1)).T


def _means(values: Array, weights: Floats, firsts: Array) -> Floats:
    """Of the runs along the last axis that start at `firsts`."""
    # Scaled by a power of two, which rounds nothing, so that no sum overflows.
    shares = weights * math.ldexp(1, -math.frexp(weights.sum())[1])
    sums = np.add.reduceat(np.multiply(values, shares, order="C"), firsts, axis=-1)
    with np.errstate(over="ignore"):  # the largest float can round up; callers clip
        return np.asarray(sums / np.add.reduceat(shares, firsts))


def _ascending(
    keys: Array, weights: Array | None, points: Array | None
) -> tuple[Array, Floats, Array | None]:
    if weights is None and points is None:
        return np.sort(keys), np.ones(len(keys)), None
    order = np.argsort(keys)
    weights = np.ones(len(keys)) if weights is None else weights[order].astype(np.float64)
    return keys[order], weights, None if points is None else points.take(order, axis=0)


def _bin_firsts(keys: Array, weights: Floats, most: int) -> Array:
    """Return the index of the first of the ascending keys in each occupied bin."""
    running = np.cumsum(weights)
    ranks = np.searchsorted(running, running[-1] * np.array([TAIL_SHARE, 1 - TAIL_SHARE]))
    edges = bin_edges(keys[[0, *ranks, -1]], most)
    firsts = np.unique(np.append(0, np.searchsorted(keys, edges)))
    return firsts[firsts < len(keys)]


def bin_edges(percentiles: Array, most: int) -> Floats:
    """Return where each of `most` bins starts, given the 0, 0.1, 99.9 and 100 percentiles.

    Bins are even between the inner two and widen geometrically outside, so that hot pixels neither
    coarsen the signal's bins nor share them.
    """
    lowest, low, high, highest = map(float, percentiles)
    if low == high:
        low, high = lowest, highest
    tail = most // 16
    even = most - 2 * tail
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
