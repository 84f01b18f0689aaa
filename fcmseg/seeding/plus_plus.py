"""Greedy k-means++, for many starts at once."""

import numpy as np

from fcmseg.arrays import Floats


def plus_plus_seeds(
    points: Floats,
    weights: Floats,
    clusters: int,
    starts: int,
    trials: int,
    rng: np.random.Generator,
) -> Floats:
    """(starts, clusters, d). Each seed is the best of `trials` drawn by squared distance."""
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
        drawn = np.array([row.searchsorted(mark) for row, mark in zip(running, marks, strict=True)])
        errors = np.abs(left[drawn.ravel()] @ right).reshape(starts, tries, count)
        if seed:
            np.minimum(errors, chances[:, None], out=errors)
        best = errors.sum(axis=2).argmin(axis=1)
        picks[:, seed], chances = drawn[rows, best], errors[rows, best]
    return points[picks]
