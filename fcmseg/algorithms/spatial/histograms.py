"""The likelihood term: each class's own histogram, so that no kind of noise is a special case."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fcmseg.algorithms.spatial import bin_count
from fcmseg.arrays import Array, Floats

# The chance of a value that a class has never shown. Its cost outweighs any estimated strength.
UNSEEN = 1e-6
# An outlier lies this many of its class's ranges outside it. The range omits a share at each end.
OUTLIER_RANGES, OUTLIER_SHARE = 3, 0.01


@dataclass(frozen=True, eq=False)
class Bins:
    """Rising levels for each channel. A value's code is the index of the nearest."""

    levels: Floats  # (channels, bins); the last level in use is repeated to fill a row

    @classmethod
    def covering(cls, values: Array, clusters: int) -> Self:
        """Return levels that suit `values`, (pixels, channels): exactly them, if they are few."""
        size = bin_count(clusters)
        rows = [_levels(channel, size) for channel in values.T]
        return cls(np.array([np.pad(row, (0, size - len(row)), "edge") for row in rows]))

    @property
    def edges(self) -> Floats:
        """The value at which each bin starts, or infinity for a bin that is not in use."""
        below = np.roll(self.levels, 1, axis=1)
        return np.where(below < self.levels, (self.levels + below) / 2, np.inf)

    def values(self, codes: Array) -> Floats:
        """Return the levels of `codes`, whose last axis is the channels."""
        return self.levels[np.arange(len(self.levels)), codes]

    def means(self, counts: Array) -> Floats:
        """Return the classes' means, or 0 if empty, from counts, (channels, clusters, bins)."""
        totals = np.einsum("jkb,jb->kj", counts, self.levels)
        return np.asarray(totals / np.maximum(counts.sum(axis=2).T, 1))

    def without_outliers(self, counts: Array) -> Array:
        """Return the counts less the values far outside their class, such as hot pixels."""
        running = counts.cumsum(axis=2)
        levels = self.levels[:, np.newaxis]
        low, high = (
            np.take_along_axis(levels, (running < share * running[..., -1:]).sum(2)[..., None], 2)
            for share in (OUTLIER_SHARE, 1 - OUTLIER_SHARE)
        )
        margin = OUTLIER_RANGES * (high - low)
        return np.asarray(counts * ((low - margin <= levels) & (levels <= high + margin)))

    def costs(self, counts: Array, redundancy: Floats) -> Floats:
        """Return each bin's negative log-likelihood in each class, over its channel's redundancy.

        A factor that all classes share at a bin changes no membership, so bins need no widths.
        """
        sizes = counts[0].sum(axis=1, keepdims=True)
        smooth = counts.astype(np.float64)
        for channel, last in enumerate(self.levels.argmax(axis=1)):
            # The end bins hold clipped values and impulses, which say nothing of those beside them.
            if last > 1:
                inner = smooth[channel, :, 1:last]
                inner[:] = _smoothed(inner, self.levels[channel, 1:last])
        surprise = -np.log(smooth / np.maximum(sizes, 1) + UNSEEN)
        return np.asarray(surprise / redundancy[:, np.newaxis, np.newaxis])


def _levels(values: Array, size: int) -> Floats:
    """Return up to `size` levels: half by rank, for crowded values, and half evenly spaced."""
    ordered = np.sort(values).astype(np.float64)
    distinct = ordered[np.diff(ordered, prepend=-np.inf) > 0]
    if len(distinct) <= size:
        return distinct
    by_rank = ordered[np.linspace(0, len(ordered) - 1, size // 2).astype(int)]
    return np.union1d(by_rank, np.linspace(ordered[0], ordered[-1], size // 2))


def _smoothed(counts: Floats, levels: Floats) -> Floats:
    """Return counts, (clusters, bins), under a triangular kernel of one mean absolute deviation."""
    below = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))
    moment = np.pad((counts * levels).cumsum(axis=1), ((0, 0), (1, 0)))
    means = moment[:, -1:] / np.maximum(below[:, -1:], 1)
    half_width = (counts * np.abs(levels - means)).sum() / max(counts.sum(), 1)
    if half_width <= 1e-9 * np.abs(levels).max():
        return counts

    def ramp(at: Floats) -> Floats:
        passed = np.searchsorted(levels, at)
        return np.asarray(at * below[:, passed] - moment[:, passed])

    # A triangle is the second difference of a ramp, which running sums give at any spacing.
    triangle = ramp(levels + half_width) - 2 * ramp(levels) + ramp(levels - half_width)
    return np.asarray(np.maximum(triangle / half_width, 0))
