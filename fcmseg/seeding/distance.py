"""The distance-matrix seeding of Li, Yang and He's improved FCM.

Take the midpoint of the nearest two samples, drop every sample within a radius of it, repeat.
Equal samples are at distance 0, so repeated values come first and need no matrix.
"""

from collections.abc import Callable, Iterator

import numpy as np

from fcmseg.arrays import Array, Floats

ToPoints = Callable[[Array], Floats]

BATCH = 4096
MATRIX_SIDE = 512
MOST_LONE_SAMPLES = 1 << 16
MOST_HALVINGS = 24
# A sample exactly one radius away is dropped, however the feature map rounds.
RADIUS_SLACK = 1 + 1e-9


def distance_seeds(
    values: Array, weights: Array | None, clusters: int, radius: float, to_points: ToPoints
) -> Floats:
    """Distinct seeds in the order picked: `clusters`, or fewer if the points are fewer.

    `values` (n, d) are distinct rows in lexicographic order with their counts in `weights`, or
    any rows without. `to_points` maps rows to the space of the radius and of the seeds.
    """
    radii = [radius / 2**halvings for halvings in range(MOST_HALVINGS)] if radius else []
    for reach in [*radii, 0.0]:
        seeds = _Seeds(clusters, reach * RADIUS_SLACK, to_points(values[:1]).shape[1])
        if weights is not None:
            for batch in _repeated_by_frequency(weights):
                seeds.take_in_order(to_points(values[batch]))
                if not seeds.missing:
                    return seeds.found
        lone = np.arange(len(values)) if weights is None else np.flatnonzero(weights < 2)
        if reach:  # the last attempt must overlook no sample
            lone = lone[:: len(lone) // MOST_LONE_SAMPLES + 1]
        _take_nearest_pairs(seeds, lone, lambda rows: to_points(values[rows]))
        if not seeds.missing:
            break
    return seeds.found


class _Seeds:
    """The seeds picked so far at one radius."""

    def __init__(self, clusters: int, radius: float, dimensions: int) -> None:
        self._points = np.empty((clusters, dimensions))
        self.missing = clusters
        self.squared_radius = radius * radius

    @property
    def found(self) -> Floats:
        return self._points[: len(self._points) - self.missing]

    def add(self, seed: Floats, points: Floats) -> Array:
        """Add a seed, and tell which of the points it leaves."""
        self._points[-self.missing] = seed
        self.missing -= 1
        return _squared_distances(seed[None], points).ravel() > self.squared_radius

    def remaining(self, points: Floats) -> Floats:
        """The points that no seed has dropped."""
        found = self.found
        for first in range(0, len(found), 16):
            nearest = _squared_distances(found[first : first + 16], points).min(axis=0)
            points = points[nearest > self.squared_radius]
            if not len(points):
                break
        return points

    def take_in_order(self, points: Floats) -> None:
        points = self.remaining(points)
        while self.missing and len(points):
            points = points[self.add(points[0], points)]


def _repeated_by_frequency(weights: Array) -> Iterator[Array]:
    """Batches of the indices with a count above 1: most frequent first, lowest on a tie.

    A few frequent values usually give every seed, so the rest are sorted only when asked for.
    """
    ceiling = int(weights.max())
    while ceiling > 1:
        floor = max(ceiling // 4, 1)
        tier = np.flatnonzero((weights > floor) & (weights <= ceiling))
        tier = tier[np.argsort(ceiling - weights[tier], kind="stable")]
        for first in range(0, len(tier), BATCH):
            yield tier[first : first + BATCH]
        ceiling = floor


def _take_nearest_pairs(seeds: _Seeds, lone: Array, points_at: ToPoints) -> None:
    """Pick from a bounded pool of the remaining samples, topped up evenly as it drains."""
    stride = len(lone) // (MATRIX_SIDE // 2) + 1 if len(lone) > MATRIX_SIDE else 1
    batches = [lone[offset::stride] for offset in range(stride) if len(lone)]
    unseen = len(lone)
    pool = seeds.found[:0]
    while seeds.missing and (batches or len(pool)):
        while batches and len(pool) < MATRIX_SIDE // 2:
            batch = batches.pop()
            unseen -= len(batch)
            pool = np.concatenate([pool, seeds.remaining(points_at(batch))])
        pool = _drain(seeds, pool, unseen)


def _drain(seeds: _Seeds, pool: Floats, unseen: int) -> Floats:
    """Pick seeds until the pool needs topping up, and return what is left of it."""
    matrix = _squared_distances(pool, pool)
    np.fill_diagonal(matrix, np.inf)
    left = np.ones(len(pool), bool)
    while seeds.missing and (count := left.sum()) > (MATRIX_SIDE // 8 if unseen else 0):
        pair = list(divmod(int(matrix.argmin()), len(pool)))
        too_few_for_pairs = count + unseen < 2 * seeds.missing
        # A pair on opposite sides of an earlier seed would give that seed again.
        if too_few_for_pairs or not len(seeds.remaining(pool[pair].mean(axis=0, keepdims=True))):
            pair = [int(left.argmax())]
        dropped = left & ~seeds.add(pool[pair].mean(axis=0), pool)
        dropped[pair] = True
        matrix[dropped] = matrix[:, dropped] = np.inf
        left &= ~dropped
    return pool[left]


def _squared_distances(rows: Floats, columns: Floats) -> Floats:
    distances = np.zeros((len(rows), len(columns)))
    for row, column in zip(rows.T, np.ascontiguousarray(columns.T), strict=True):
        difference = row[:, None] - column
        distances += np.square(difference, out=difference)
    return distances
