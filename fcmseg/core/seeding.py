"""The ways to choose starting centers, as functions of NumPy arrays."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from fcmseg.arrays import Array, Floats, Random
from fcmseg.core.solver import squared_distances
from fcmseg.threads import blocks

ToPoints = Callable[[Array], Floats]

PARTICLES = 30
MAX_SWARM_STEPS = 100
# Clerc and Kennedy's constriction, under which the swarm settles without a speed limit.
INERTIA, ACCELERATION = 0.7298, 1.4962
# The solver finishes the descent, so the swarm stops once it gains this little in this long.
MIN_GAIN, PATIENCE = 1e-3, 15

BATCH = 4096
MATRIX_SIDE = 512
MAX_LONE_SAMPLES = 1 << 16
MAX_HALVINGS = 24
# A sample exactly one radius away is dropped, however the feature map rounds.
RADIUS_SLACK = 1 + 1e-9
# Sorting counts takes 40 bytes each, so a tier of more than this many is narrowed.
MAX_TIER = 1 << 18


def random_seeds(values: Array, weights: Floats, clusters: int, rng: Random) -> Array:
    """Return distinct rows, each drawn in proportion to its weight."""
    arrivals = rng.standard_exponential(len(values))
    arrivals /= weights
    first = np.argpartition(arrivals, clusters - 1)[:clusters]
    return values[first[np.argsort(arrivals[first])]]


def plus_plus_seeds(
    points: Floats,
    weights: Floats,
    clusters: int,
    starts: int,
    trials: int,
    rng: Random,
) -> Floats:
    """Return (starts, clusters, d) greedy k-means++ seeds, each the best of `trials` drawn."""
    count = len(points)
    norms = np.square(points).sum(axis=1, keepdims=True)
    ones = np.ones_like(norms)
    # The product of these gives weighted squared distances; float64 can bear the cancellation.
    left = np.hstack([-2 * points, norms, ones])
    right = (np.hstack([points, ones, norms]) * weights[:, None]).T.copy()
    rows = np.arange(starts)
    chances = np.broadcast_to(weights, (starts, count))
    picks = np.empty((starts, clusters), np.intp)
    for seed in range(clusters):
        tries = trials if seed else 1
        running = np.cumsum(chances, axis=1)
        marks = rng.random((starts, tries)) * running[:, -1:]
        drawn = (running[:, np.newaxis] >= marks[..., np.newaxis]).argmax(axis=2)
        errors = np.abs(left[drawn.ravel()] @ right).reshape(starts, tries, count)
        if seed:
            np.minimum(errors, chances[:, None], out=errors)
        best = errors.sum(axis=2).argmin(axis=1)
        picks[:, seed], chances = drawn[rows, best], errors[rows, best]
    return points[picks]


def pso_seeds(
    objective: Callable[[Floats], Floats],
    low: Floats,
    high: Floats,
    clusters: int,
    rng: Random,
) -> Floats:
    """Return the best (clusters, d) centers that a particle swarm finds from `low` to `high`.

    `objective` scores (s, clusters, d) sets of centers at once; lower is better.
    """
    shape = (PARTICLES, clusters, len(low))
    positions = rng.uniform(low, high, shape)
    # Ordered alike, so that particles which attract each other pair up similar centers.
    order = positions.sum(axis=2).argsort(axis=1)
    positions = np.take_along_axis(positions, order[..., None], axis=1)
    velocities = np.zeros(shape)
    best, scores = positions.copy(), objective(positions).copy()
    history = [scores.min()]
    for _ in range(MAX_SWARM_STEPS):
        own, social = ACCELERATION * rng.random((2, *shape))
        leader = best[scores.argmin()]
        velocities = INERTIA * velocities + own * (best - positions) + social * (leader - positions)
        moved = positions + velocities
        outside = (moved < low) | (moved > high)
        # Clipping would pile centers onto one wall, and equal centers never part.
        positions = np.where(outside, (positions + np.clip(moved, low, high)) / 2, moved)
        velocities[outside] = 0
        latest = objective(positions)
        improved = latest < scores
        best[improved], scores[improved] = positions[improved], latest[improved]
        history.append(scores.min())
        if len(history) > PATIENCE and history[-1] >= (1 - MIN_GAIN) * history[-1 - PATIENCE]:
            break
    return np.asarray(best[scores.argmin()])


def distance_seeds(
    values: Array, weights: Array, clusters: int, radius: float, to_points: ToPoints
) -> Floats:
    """Return up to `clusters` distinct seeds by Li, Yang and He's distance-matrix method.

    It takes the midpoint of the nearest two samples, drops every sample within the radius of it,
    and repeats. Equal samples are at distance 0, so repeated values come first and need no matrix.

    `values` (n, d) are distinct rows in lexicographic order with their counts in `weights`.
    `to_points` maps rows to the space of the radius and of the seeds.
    """
    radii = [radius / 2**halvings for halvings in range(MAX_HALVINGS)] if radius else []
    for reach in [*radii, 0.0]:
        seeds = _Seeds(clusters, reach * RADIUS_SLACK, to_points(values[:1]).shape[1])
        for batch in _repeated_by_frequency(weights):
            seeds.take_in_order(to_points(values[batch]))
            if not seeds.missing:
                return seeds.found
        lone = np.flatnonzero(weights < 2)
        if reach:  # the last attempt must overlook no sample
            lone = lone[:: len(lone) // MAX_LONE_SAMPLES + 1]
        _take_nearest_pairs(seeds, lone, lambda rows: to_points(values[rows]))
        if not seeds.missing:
            break
    return seeds.found


class _Seeds:
    """The seeds picked so far at one radius."""

    def __init__(self, clusters: int, radius: float, dimensions: int) -> None:
        self.found = np.empty((0, dimensions))
        self.missing = clusters
        self.squared_radius = radius * radius

    def add(self, seed: Floats, points: Floats) -> Array:
        """Add a seed, and return which of the points it leaves."""
        self.found = np.vstack([self.found, seed])
        self.missing -= 1
        return squared_distances(seed[None], points).ravel() > self.squared_radius

    def remaining(self, points: Floats) -> Floats:
        """Return the points that no seed has dropped."""
        for span in blocks(len(self.found), 16):
            nearest = squared_distances(self.found[span], points).min(axis=0)
            points = points[nearest > self.squared_radius]
            if not len(points):
                break
        return points

    def take_in_order(self, points: Floats) -> None:
        """Make a seed of each point in turn that the seeds before it leave."""
        points = self.remaining(points)
        while self.missing and len(points):
            points = points[self.add(points[0], points)]


def _repeated_by_frequency(weights: Array) -> Iterator[Array]:
    """Yield batches of the indices with a count above 1: most frequent first, lowest on a tie.

    A few frequent values usually give every seed, so the rest are sorted only when asked for.
    """
    ceiling = math.ceil(weights.max())
    while ceiling > 1:
        floor = max(ceiling // 4, 1)
        while True:
            inside = (weights > floor) & (weights <= ceiling)
            if floor + 1 == ceiling or np.count_nonzero(inside) <= MAX_TIER:
                break
            floor = (floor + ceiling) // 2
        tier = np.flatnonzero(inside)
        if floor + 1 < ceiling:
            tier = tier[np.argsort(ceiling - weights[tier], kind="stable")]
        yield from (tier[span] for span in blocks(len(tier), BATCH))
        ceiling = floor


def _take_nearest_pairs(seeds: _Seeds, lone: Array, points_at: ToPoints) -> None:
    """Pick seeds from a bounded pool of the remaining samples, topped up evenly as it drains."""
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
    matrix = squared_distances(pool, pool)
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
