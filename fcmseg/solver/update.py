"""One step of fuzzy c-means or of Lloyd's k-means, for several sets of centers at once."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.solver.summary import Summary
from fcmseg.solver.workspace import Pass


class Step(NamedTuple):
    moved: Floats  # the next (sets, c, d) centers
    objectives: Floats  # at the centers given
    pull: Floats  # (sets, c, 1): the denominators


@dataclass(frozen=True)
class Update:
    full_pass: Pass
    m: float | None  # None for hard classes
    separation: float = 0.0
    spare_points: Summary | None = None  # where a center that attracts nothing is moved to

    def __call__(self, centers: Floats) -> Step:
        pulled, pull, objectives = self.full_pass(centers, self.m).unpack()
        if self.separation and self.m is not None and centers.shape[1] > 1:
            repulsion, distances = _repulsion(centers, pull, self.separation, self.m)
            pulled = pulled - repulsion @ centers
            pull = pull - repulsion.sum(axis=2, keepdims=True)
            objectives = objectives - (repulsion * distances**2).sum(axis=(1, 2))
        if pull.all():
            return Step(pulled / pull, objectives, pull)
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
    errors = np.square(summary.points - others[summary.loaded.labels(others) - 1]).sum(axis=1)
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


def _repulsion(centers: Floats, pull: Floats, strength: float, m: float) -> tuple[Floats, Floats]:
    """The weights e_ij of the improved FCM's separation term, and the centers' distances."""
    clusters = centers.shape[1]
    distances = center_distances(centers)
    itself = np.eye(clusters, dtype=bool)
    nearest = np.where(itself, np.inf, distances).min(axis=2)
    widest = distances.max(axis=(1, 2), keepdims=True).clip(min=np.finfo(float).tiny)
    eta = np.minimum(nearest[:, :, None], nearest[:, None, :]) / widest
    repulsion = np.where(itself, 0, eta**m) * (strength / (clusters * (clusters - 1)))
    # On a tiny image the term could outweigh the data, and turn the denominator negative.
    total = repulsion.sum(axis=2, keepdims=True)
    room = np.divide(pull / 2, total, out=np.ones_like(total), where=total > pull / 2)
    return repulsion * room, distances
