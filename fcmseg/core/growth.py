"""Places many centers: grows more classes than are wanted, and merges the cheapest again.

Descent moves a center only a little way, so a start must give each part of the data its share of
them. Merging takes them from where they are crowded, which k-means++ cannot undo.
"""

import math

import numpy as np

from fcmseg.arrays import Array, Floats, Random
from fcmseg.core.rules import Rule
from fcmseg.core.rules.hard import nearest_center
from fcmseg.core.solver import Update, advance
from fcmseg.core.summary import Summary
from fcmseg.records import record

# The count first overshoots by this share, and by that one in each later round.
FIRST_EXCESS, EXCESS = 0.5, 0.25
ROUNDS = 3
# Between descents, the count grows by at most this share, and falls by at most that one.
GROWTH, SHRINKAGE = 0.5, 0.12
GROWING_STEPS, MERGING_STEPS, FINAL_STEPS = 2, 3, 6


@record
class Growth:
    """Adds and merges the centers of a Euclidean rule, on a summary."""

    summary: Summary
    rule: Rule
    rng: Random

    def from_seeds(self, seeds: Floats, count: int) -> Floats:
        """Return `count` centers, starting from a few."""
        return self._merged(self._grown(seeds, math.ceil(count * (1 + FIRST_EXCESS))), count)

    def improved(self, centers: Floats) -> Floats:
        """Return the best centers after a few rounds of adding some and merging as many."""
        count = len(centers)
        centers, objective = self._settled(centers, FINAL_STEPS)
        for _ in range(ROUNDS):
            many = self._grown(centers, math.ceil(count * (1 + EXCESS)))
            rival, rival_objective = self._settled(self._merged(many, count), FINAL_STEPS)
            if rival_objective < objective:
                centers, objective = rival, rival_objective
        return centers

    def _grown(self, centers: Floats, count: int) -> Floats:
        """Return `count` centers, by adding points at even steps of the classes' running error."""
        summary = self.summary
        while len(centers) < count:
            added = min(count - len(centers), math.ceil(GROWTH * len(centers)))
            labels, errors = squared_errors(summary, centers)
            order = labels.astype(np.uint16).argsort(kind="stable")
            running = (errors * summary.weights)[order].cumsum()
            marks = (np.arange(added) + self.rng.random()) / added * running[-1]
            points = summary.points[order[running.searchsorted(marks)]]
            centers, _ = self._settled(np.vstack([centers, points]), GROWING_STEPS)
        return centers

    def _merged(self, centers: Floats, count: int) -> Floats:
        while len(centers) > count:
            states = self._settled(centers, MERGING_STEPS - 1)[0][np.newaxis]
            (centers,), _, (sizes,) = self.rule.step(self.summary.loaded.sums, states)
            pairs = min(len(centers) - count, math.ceil(SHRINKAGE * len(centers)))
            centers, _ = merge_cheapest(centers, sizes[:, 0], pairs)
        return centers

    def _settled(self, centers: Floats, steps: int) -> tuple[Floats, float]:
        update = Update(self.summary.loaded.sums, self.rule)
        (moved,), (objective,) = advance(update, centers[np.newaxis], steps)
        return moved, float(objective)


def squared_errors(summary: Summary, centers: Floats) -> tuple[Array, Floats]:
    """Return each point's nearest center, from 0, and its squared distance from that."""
    labels = nearest_center(summary.loaded, centers).astype(np.intp) - 1
    residuals = centers.take(labels, axis=0)
    residuals -= summary.points
    return labels, np.einsum("ij,ij->i", residuals, residuals)


def merge_cheapest(centers: Floats, sizes: Array, pairs: int) -> tuple[Floats, float]:
    """Return the centers with up to so many pairs merged, and the error that this adds.

    The pairs are those of least Ward's cost, among classes that are each other's cheapest.
    """
    sizes = sizes + np.finfo(float).tiny ** 0.5
    # About their median, or the product below would cancel.
    shifted = centers - np.sort(centers, axis=0)[len(centers) // 2]
    norms = np.einsum("ij,ij->i", shifted, shifted)
    costs = np.add.outer(norms, norms) - 2 * shifted @ shifted.T
    costs /= np.add.outer(1 / sizes, 1 / sizes)
    np.fill_diagonal(costs, np.inf)
    own, partners = np.arange(len(centers)), costs.argmin(axis=1)
    least = costs[own, partners]
    first = np.flatnonzero((partners[partners] == own) & (own < partners))
    first = first[least[first].argsort(kind="stable")[:pairs]] if len(first) else least.argmin()
    second, merged = partners[first], centers.copy()
    shares = sizes[second] / (sizes[first] + sizes[second])
    merged[first] += shares[..., np.newaxis] * (centers[second] - centers[first])
    return np.delete(merged, second, axis=0), float(least[first].sum())
