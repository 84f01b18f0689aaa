"""The data term: each class's own histogram, so that no kind of noise is a special case."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fcmseg.arrays import Array, Floats

LEAST_BINS, BINS_PER_CLASS = 256, 8
# The smoothing window's half width, in mean absolute deviations within a class.
WINDOW = 1.0
# The chance of a value that a class has never shown. Its cost outweighs any estimated strength.
UNSEEN = 1e-6
# A stray lies this many of its class's ranges outside it. The range omits a share at either end.
STRAY_RANGES, STRAY_SHARE = 3, 0.01


@dataclass(frozen=True, eq=False)
class Bins:
    """For each channel, rising levels. A value's bin is that of the nearest."""

    levels: Floats  # (channels, bins); the last level in use is repeated to fill a row
    used: Array

    @classmethod
    def covering(cls, values: Array, clusters: int) -> Self:
        """Levels that suit `values`, (pixels, channels): exactly them, if they are few."""
        size = max(LEAST_BINS, 1 << (BINS_PER_CLASS * clusters - 1).bit_length())
        rows = [_levels(channel, size) for channel in values.T]
        levels = np.array([np.pad(row, (0, size - len(row)), "edge") for row in rows])
        return cls(levels, np.array([len(row) for row in rows]))

    @property
    def size(self) -> int:
        return int(self.levels.shape[1])

    @property
    def edges(self) -> Floats:
        """Where each bin starts."""
        starts = (self.levels + np.roll(self.levels, 1, axis=1)) / 2
        return np.where(np.arange(starts.shape[1]) < self.used[:, np.newaxis], starts, np.inf)

    def values(self, codes: Array) -> Floats:
        """The levels of `codes`, whose last axis is the channels."""
        return self.levels[np.arange(len(self.levels)), codes]

    def means(self, counts: Array) -> Floats:
        """Each class's mean, (clusters, channels); 0 for an empty one."""
        totals = np.einsum("jkb,jb->kj", counts, self.levels)
        return np.asarray(totals / np.maximum(counts.sum(axis=2).T, 1))

    def without_strays(self, counts: Array) -> Array:
        """Less the values far outside their class, such as hot pixels that neighbours drew in."""
        running = counts.cumsum(axis=2)
        levels = self.levels[:, np.newaxis]
        low, high = (
            np.take_along_axis(levels, (running < share * running[..., -1:]).sum(2)[..., None], 2)
            for share in (STRAY_SHARE, 1 - STRAY_SHARE)
        )
        margin = STRAY_RANGES * (high - low)
        return np.asarray(counts * ((low - margin <= levels) & (levels <= high + margin)))

    def squared_distances(self, centers: Floats) -> Floats:
        """Costs, (channels, clusters, bins), under which the nearest center wins."""
        return np.square(self.levels[:, np.newaxis] - centers.T[..., np.newaxis])

    def costs(self, counts: Array, redundancy: Floats) -> Floats:
        """How surprising each bin is in each class, in nats, given the classes' `counts`.

        A factor that all classes share at a bin changes no membership, so bins need no widths.
        """
        sizes = counts[0].sum(axis=1, keepdims=True)
        smooth = counts.astype(np.float64)
        for channel, used in enumerate(self.used):
            # The end bins hold clipped values and impulses, which say nothing of those beside them.
            if used > 2:
                inner = smooth[channel, :, 1 : used - 1]
                inner[:] = _smoothed(inner, self.levels[channel, 1 : used - 1])
        surprise = -np.log(smooth / np.maximum(sizes, 1) + UNSEEN)
        return np.asarray(surprise / redundancy[:, np.newaxis, np.newaxis])


def _levels(values: Array, size: int) -> Floats:
    """Half by rank, to resolve crowded values, and half evenly spaced, for rare ones."""
    ordered = np.sort(values).astype(np.float64)
    distinct = ordered[np.diff(ordered, prepend=-np.inf) > 0]
    if len(distinct) <= size:
        return distinct
    by_rank = ordered[np.linspace(0, len(ordered) - 1, size // 2).astype(int)]
    return np.union1d(by_rank, np.linspace(ordered[0], ordered[-1], size // 2))


def _smoothed(counts: Floats, levels: Floats) -> Floats:
    """Each class's counts, (clusters, bins), summed under a triangular window at every level."""
    below = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))
    moment = np.pad((counts * levels).cumsum(axis=1), ((0, 0), (1, 0)))
    means = moment[:, -1:] / np.maximum(below[:, -1:], 1)
    half_width = WINDOW * (counts * np.abs(levels - means)).sum() / max(counts.sum(), 1)
    if half_width <= 1e-9 * np.abs(levels).max():
        return counts

    def ramp(at: Floats) -> Floats:
        passed = np.searchsorted(levels, at)
        return np.asarray(at * below[:, passed] - moment[:, passed])

    # A triangle is the second difference of a ramp, which running sums give at any spacing.
    window = ramp(levels + half_width) - 2 * ramp(levels) + ramp(levels - half_width)
    return np.asarray(np.maximum(window / half_width, 0))
