"""One step of fuzzy c-means or of Lloyd's k-means, for several sets of centers at once."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.solver.summary import Summary
from fcmseg.solver.workspace import Pass

# What float32 leaves uncertain of a center's distance from the origin.
CENTER_NOISE = 5e-7
# The separation term's most: of the objective at unit strength, and of a center's pull at any.
MOST_OBJECTIVE_SHARE, MOST_PULL_SHARE = 0.01, 0.25


class Step(NamedTuple):
    moved: Floats  # the next (sets, c, d) centers
    objectives: Floats  # at the centers given
    pull: Floats  # (sets, c, 1): the denominators


@dataclass(frozen=True)
class Separation:
    """The improved FCM's term, which pushes centers apart."""

    strength: float
    m: float
    low: Floats  # the corners of the box that it pushes no center out of
    high: Floats

    def added_to(self, step: Step, centers: Floats) -> Step:
        means, objectives, pull = step
        weights, distances = self._weights(centers)
        terms = (weights * distances**2).sum(axis=(1, 2))
        # It does not grow with the pixel count, so on a tiny image it would outweigh the data.
        most = self.strength * MOST_OBJECTIVE_SHARE * objectives
        weights *= _fraction(most, terms)[:, None, None]
        weights *= _fraction(MOST_PULL_SHARE * pull, weights.sum(axis=2, keepdims=True))
        remaining = pull - weights.sum(axis=2, keepdims=True)
        moved = (pull * means - weights @ centers) / remaining
        moved = moved.clip(np.minimum(means, self.low), np.maximum(means, self.high))
        return Step(moved, objectives - (weights * distances**2).sum(axis=(1, 2)), remaining)

    def _weights(self, centers: Floats) -> tuple[Floats, Floats]:
        """The paper's e_ij, and the centers' distances."""
        clusters = centers.shape[1]
        distances = center_distances(centers)
        itself = np.eye(clusters, dtype=bool)
        nearest = np.where(itself, np.inf, distances).min(axis=2)
        widest = distances.max(axis=(1, 2), keepdims=True).clip(min=np.finfo(float).tiny)
        eta = np.minimum(nearest[:, :, None], nearest[:, None, :]) / widest
        pairs = clusters * (clusters - 1)
        return np.where(itself, 0, eta**self.m) * (self.strength / pairs), distances


@dataclass(frozen=True)
class Update:
    full_pass: Pass
    m: float | None  # None for hard classes
    separation: Separation | None = None
    spare_points: Summary | None = None  # where a center that attracts nothing is moved to

    def __call__(self, centers: Floats) -> Step:
        pulled, pull, objectives = self.full_pass(centers, self.m).unpack()
        if pull.all():
            step = Step(pulled / pull, objectives, pull)
            return self.separation.added_to(step, centers) if self.separation else step
        moved = np.divide(pulled, pull, out=centers.copy(), where=pull != 0)
        if self.spare_points is not None:
            for positions, empty in zip(moved, pull[..., 0] == 0, strict=True):
                reseed(positions, np.flatnonzero(empty), self.spare_points)
        return Step(moved, objectives, pull)


def reseed(centers: Floats, empty: Array, summary: Summary) -> None:
    """Move each empty center, in place, to the point that the others serve worst."""
    if not 0 < len(empty) < len(centers):
        return
    others = np.delete(centers, empty, axis=0)
    gaps = np.abs(summary.points - others[summary.loaded.labels(others) - 1])
    # Or the rounding of a center on a far fill value would outweigh the whole signal.
    errors = np.square((gaps - CENTER_NOISE * np.abs(summary.points)).clip(min=0)).sum(axis=1)
    for index in empty:
        worst = np.argmax(errors * summary.weights)
        if errors[worst] == 0:
            return
        centers[index] = summary.points[worst]
        errors = np.minimum(errors, np.square(summary.points - centers[index]).sum(axis=1))


def center_distances(centers: Floats) -> Floats:
    """(..., c, c) from (..., c, d)."""
    squares = np.zeros((*centers.shape[:-1], centers.shape[-2]))
    for channel in np.moveaxis(centers, -1, 0):
        squares += np.square(channel[..., None] - channel[..., None, :])
    return np.sqrt(squares)


def least_gap(centers: Floats) -> float:
    """The distance between the nearest two, or infinity if there is only one."""
    return float(center_distances(centers)[np.triu_indices(len(centers), 1)].min(initial=np.inf))


def _fraction(allowed: Floats, asked: Floats) -> Floats:
    return np.divide(allowed, asked, out=np.ones_like(asked), where=asked > allowed)
