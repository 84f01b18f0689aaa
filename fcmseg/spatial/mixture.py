"""Mends centers where k-means has halved a large noisy class and overlooked a small one."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.spatial.separation import squared_distances

MOST_VALUES, MOST_CLASSES = 4096, 32
MOVES, SPLITS, STEPS = 4, 3, 8
# In nats a pixel: what a move must gain.
LEAST_GAIN = 0.002
# Two centers within this many deviations of the noise may be halves of one class.
SUSPECT_GAP = 3.0


class Mixture(NamedTuple):
    """Round Gaussian classes of one variance. Unlike k-means, it lets them differ in size."""

    centers: Floats
    likelihood: float


def rebalanced(values: Floats, centers: Floats, noise_variance: float) -> Floats:
    """Join the nearest two centers and split another, while that makes the values likelier."""
    values = values[:: math.ceil(len(values) / MOST_VALUES)]
    for _ in range(MOVES if 1 < len(centers) <= MOST_CLASSES else 0):
        gaps = squared_distances(centers, centers) + np.diag(np.full(len(centers), np.inf))
        if gaps.min() >= SUSPECT_GAP**2 * noise_variance:
            break
        pair = np.array(np.unravel_index(gaps.argmin(), gaps.shape))
        joined = np.vstack([np.delete(centers, pair, axis=0), centers[pair].mean(axis=0)])
        moves = [_fit(values, start) for start in _splits(values, joined)]
        best = max(moves, key=lambda move: move.likelihood)
        if best.likelihood < _fit(values, centers).likelihood + LEAST_GAIN:
            break
        centers = best.centers
    return centers


def _splits(values: Floats, centers: Floats) -> Iterator[Floats]:
    """The centers with one more: at the farthest value, or from halving a wide class."""
    distances = squared_distances(centers, values)
    labels = distances.argmin(axis=0)
    yield np.vstack([centers, values[distances.min(axis=0).argmax()]])
    sizes = np.bincount(labels, minlength=len(centers)).clip(min=1)
    widths = np.bincount(labels, distances.min(axis=0), len(centers)) / sizes
    for k in np.argsort(-widths)[:SPLITS]:
        deviations = values[labels == k] - centers[k]
        variances, axes = np.linalg.eigh(deviations.T @ deviations / sizes[k])
        # Where the means of a Gaussian's two halves lie.
        step = np.sqrt(2 / np.pi * abs(variances[-1])) * axes[:, -1]
        yield np.vstack([np.delete(centers, k, axis=0), centers[k] - step, centers[k] + step])


def _fit(values: Floats, centers: Floats) -> Mixture:
    """A few steps of expectation-maximisation."""
    distances = squared_distances(centers, values)
    shares = np.eye(len(centers)).take(distances.argmin(axis=0), axis=1)
    for _ in range(STEPS):
        sizes = shares.sum(axis=1, keepdims=True) + 1e-9
        centers = shares @ values / sizes
        distances = squared_distances(centers, values)
        variance = (shares * distances).sum() / values.size + 1e-30
        scores = np.log(sizes / len(values)) - distances / (2 * variance)
        top = scores.max(axis=0)
        shares = np.exp(scores - top)
        totals = shares.sum(axis=0)
        shares /= totals
    likelihood = (top + np.log(totals)).mean() - values.shape[1] / 2 * np.log(variance)
    return Mixture(centers, float(likelihood))
