"""Starting centers from a particle swarm, as in the PSO-FFCM baseline."""

from collections.abc import Callable

import numpy as np

from fcmseg.arrays import Floats

PARTICLES = 30
MOST_ITERATIONS = 100
# Clerc and Kennedy's constriction, under which the swarm settles without a speed limit.
INERTIA, PULL = 0.7298, 1.4962
# The solver finishes the descent, so the swarm stops once it gains this little in this long.
LEAST_GAIN, PATIENCE = 1e-3, 15


def pso_seeds(
    objective: Callable[[Floats], Floats],
    low: Floats,
    high: Floats,
    clusters: int,
    rng: np.random.Generator,
) -> Floats:
    """The best (clusters, d) centers found in the box from `low` to `high`.

    `objective` scores (s, clusters, d) sets of centers at once; lower is better.
    """
    shape = (PARTICLES, clusters, len(low))
    positions = rng.uniform(low, high, shape)
    # Ordered alike, so that particles which pull on each other pair up similar centers.
    order = positions.sum(axis=2).argsort(axis=1)
    positions = np.take_along_axis(positions, order[..., None], axis=1)
    velocities = np.zeros(shape)
    best, scores = positions.copy(), objective(positions).copy()
    history = [scores.min()]
    for _ in range(MOST_ITERATIONS):
        own, social = PULL * rng.random((2, *shape))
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
        if len(history) > PATIENCE and history[-1] >= (1 - LEAST_GAIN) * history[-1 - PATIENCE]:
            break
    return np.asarray(best[scores.argmin()])
