"""Splits a histogram into runs of levels: exactly by dynamic programming, or by a firefly swarm.

Levels are distinct and ascending, and weights are positive. A cut is the index of the last level
of a lower class. With no more levels than classes, each level is a class of its own.
"""

from collections.abc import Callable

import numpy as np

from fcmseg.arrays import Array, Floats, Random
from fcmseg.options import Options

# A gain scores the class of levels from `start` to before `stop`. Their sum is maximised.
Gain = Callable[[Array, Array], Floats]

CACHED_PAIRS = 1 << 14
# Up to here, trying every start takes less time than the calls that bisection needs.
MAX_LEVELS_TO_TRY_ALL = 512
# A firefly's random step shrinks to this share of alpha: half a level of 256 at alpha = 0.5.
LAST_STEP = 0.003


class KapurCriterion:
    """Kapur's criterion on a histogram: the sum of the classes' own entropies, in nats."""

    def __init__(self, weights: Array) -> None:
        weights = weights.astype(np.float64)
        self._mass = np.cumulative_sum(weights, include_initial=True)
        self._information = np.cumulative_sum(weights * np.log(weights), include_initial=True)

    def of_class(self, start: Array, stop: Array) -> Floats:
        """Return the entropy of the levels from `start` to before `stop`, which broadcast."""
        mass = self._mass[stop] - self._mass[start]
        information = self._information[stop] - self._information[start]
        return np.asarray(np.log(mass) - information / mass)

    def of_cuts(self, cuts: Array) -> Floats:
        """Return the entropy of each set of rising cuts along the last axis."""
        bounds = np.zeros((*cuts.shape[:-1], cuts.shape[-1] + 2), np.intp)
        bounds[..., 1:-1] = cuts + 1
        bounds[..., -1] = len(self._mass) - 1
        return np.asarray(self.of_class(bounds[..., :-1], bounds[..., 1:]).sum(axis=-1))


def kmeans_cuts(levels: Array, weights: Array, classes: int) -> Array:
    """Return the cuts with the least squared error, which are also those of multi-level Otsu."""
    count = len(levels)
    if count <= classes:
        return np.arange(count - 1)
    weights = weights.astype(np.float64)
    positions = _well_scaled(levels.astype(np.float64), weights, classes)
    mass = np.cumulative_sum(weights, include_initial=True)
    moment = np.cumulative_sum(weights * positions, include_initial=True)

    def explained(start: Array, stop: Array) -> Floats:
        squares: Floats = moment[stop] - moment[start]
        squares *= squares
        squares /= mass[stop] - mass[start]
        return squares

    search = _try_all_starts if count <= MAX_LEVELS_TO_TRY_ALL else _bisect_starts
    return _trace_back(search(explained, count, classes))


def kapur_cuts(weights: Array, classes: int) -> Array:
    """Return the cuts with the highest Kapur entropy, in a time quadratic in the levels."""
    count = len(weights)
    if count <= classes:
        return np.arange(count - 1)
    return _trace_back(_try_all_starts(KapurCriterion(weights).of_class, count, classes))


def firefly_cuts(weights: Array, count: int, rng: Random, options: Options) -> tuple[Array, float]:
    """Return the `count` cuts of highest entropy that Yang's firefly algorithm finds, and that.

    A histogram of `count` levels or fewer gives one cut fewer than it has levels.
    """
    count = min(count, len(weights) - 1)
    entropy = KapurCriterion(weights)
    slots, fireflies = len(weights) - count, options.fireflies

    def cuts_at(positions: Floats) -> Array:
        # Adding its rank to each cut leaves no class empty, wherever a firefly is.
        return np.minimum((positions * slots).astype(np.intp), slots - 1) + np.arange(count)

    # On a unit axis: over 256 levels, gamma = 1 would leave no attraction.
    positions = np.sort(rng.random((fireflies, count)), axis=1)
    light = entropy.of_cuts(cuts_at(positions))
    for step in options.alpha * np.geomspace(1, LAST_STEP, options.swarm_iterations):
        order = np.argsort(-light, kind="stable")
        positions, light = positions[order], light[order]
        brighter = (rng.random(fireflies) * np.arange(fireflies)).astype(np.intp)
        toward = positions[brighter] - positions
        squares = np.square(toward).sum(axis=1, keepdims=True)
        attraction = options.beta0 * np.exp(-options.gamma * squares)
        moved = positions + attraction * toward + step * (rng.random(positions.shape) - 0.5)
        moved = np.sort(np.clip(moved, 0, 1), axis=1)
        moved_light = entropy.of_cuts(cuts_at(moved))
        no_dimmer = moved_light >= light
        positions[no_dimmer], light[no_dimmer] = moved[no_dimmer], moved_light[no_dimmer]
    brightest = light.argmax()
    return cuts_at(positions[brightest]), float(light[brightest])


def _well_scaled(levels: Floats, weights: Floats, classes: int) -> Floats:
    """Return levels with the same optimum, whose running sums keep their precision.

    No class of the optimum spans a gap that alone costs more than some whole split does. So such
    a gap, as before a hot pixel, can be narrowed to where that is still true.
    """
    gaps = np.diff(levels / 2)  # halved, since a difference of finite floats can overflow
    widest = np.argpartition(-gaps, classes - 1)[:classes]
    cuts = np.sort(widest[:-1])
    unit = gaps[widest[-1]] or 1.0  # distinct wide integers can be equal as floats
    inner = gaps.copy()
    inner[cuts] = 0
    closed = np.cumulative_sum(inner / unit, include_initial=True)
    label = np.searchsorted(cuts, np.arange(len(levels)))
    means = np.bincount(label, weights * closed) / np.bincount(label, weights)
    error = (weights * (closed - means[label]) ** 2).sum() + weights.min()
    too_wide = np.sqrt(2 * error * (1 / weights[:-1] + 1 / weights[1:]))
    with np.errstate(over="ignore"):
        positions = np.cumulative_sum(np.minimum(gaps / unit, too_wide), include_initial=True)
    return np.asarray(positions - np.average(positions, weights=weights))


def _table_of_starts(count: int, classes: int) -> Array:
    """Return an empty table of where class k starts in the best split that it ends at `stop`."""
    return np.zeros((classes, count + 1), np.min_scalar_type(count - 1))


def _trace_back(starts: Array) -> Array:
    """Return the cuts that a filled table of starts gives."""
    stop = starts.shape[1] - 1
    cuts = []
    for row in starts[:0:-1]:
        stop = int(row[stop])
        cuts.append(stop - 1)
    return np.array(cuts[::-1], np.intp)


def _try_all_starts(gain: Gain, count: int, classes: int) -> Array:
    """Return the table of starts for any gain, filled a cache-sized block of stops at a time."""
    starts = _table_of_starts(count, classes)
    best = np.full(starts.shape, -np.inf)
    block = max(CACHED_PAIRS // count, 16)
    spare = count - classes
    for first in range(1, count + 1, block):
        end = min(first + block, count + 1)
        start, stop = np.arange(end - 1), np.arange(first, end)[:, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            gains = gain(start, stop)
        gains[start >= stop] = -np.inf
        best[0, first:end] = gains[:, 0]
        rows = np.arange(end - first)
        # Class k must leave a level for each class before it and after it.
        for k in range(max(1, first - spare - 1), min(classes, end - 1)):
            totals = gains + best[k - 1, : end - 1]
            starts[k, first:end] = chosen = totals.argmax(axis=1)
            best[k, first:end] = totals[rows, chosen]
    return starts


def _bisect_starts(gain: Gain, count: int, classes: int) -> Array:
    """Return the table of starts for a gain whose best start never falls as stop or class rises.

    Each stop is then bracketed by two that are solved, and all those of one stride are solved in
    one sweep: O(n log n) a class.
    """
    starts = _table_of_starts(count, classes)
    best = np.append(-np.inf, gain(np.zeros(count, np.intp), np.arange(1, count + 1)))
    for k in range(1, classes):
        last = count - (classes - 1 - k)
        before, best = best, np.full(count + 1, -np.inf)
        found = np.zeros(count + 1, np.intp)
        found[k] = k
        # The last class ends at the last level, so only that stop matters.
        strides = [1 << bit for bit in reversed(range((last - k).bit_length()))]
        for stride in strides if k < classes - 1 else [last - k]:
            stop = np.arange(k + stride, last + 1, 2 * stride)
            high = stop - 1
            bracketed = stop + stride <= last
            high[bracketed] = np.minimum(high[bracketed], found[stop[bracketed] + stride])
            low = np.maximum(found[np.maximum(stop - stride, k)], starts[k - 1, stop])
            found[stop], best[stop] = _best_between(gain, before, np.minimum(low, high), high, stop)
        starts[k] = found
    return starts


def _best_between(
    gain: Gain, before: Floats, low: Array, high: Array, stop: Array
) -> tuple[Array, Floats]:
    """Return each stop's best start from `low` to `high`, and the total that it gives."""
    widths = high - low + 1
    offsets = np.cumsum(widths) - widths
    owner = np.repeat(np.arange(len(stop)), widths)
    start = np.arange(len(owner)) + (low - offsets)[owner]
    totals = gain(start, stop[owner])
    totals += before[start]
    best = np.full(len(stop), -np.inf)
    np.maximum.at(best, owner, totals)
    winners = np.flatnonzero(totals == best[owner])
    if len(winners) > len(stop):
        winners = winners[np.searchsorted(winners, offsets)]
    return start[winners], best
