"""`--clusters auto`: scores every candidate count on the summary.

The score is the classification likelihood of a k-means partition, in nats a pixel: the log
likelihood of equal, round Gaussian classes with each pixel given to one of them.
"""

from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.fitting.problem import Problem
from fcmseg.options import AUTO_CLUSTERS
from fcmseg.seeding.plus_plus import plus_plus_seeds
from fcmseg.solver.race import advance
from fcmseg.solver.summary import Summary
from fcmseg.solver.update import Update

STARTS, TRIALS, STEPS = 4, 4, 12
# A count stands out if it beats one class, and the median candidate, by this many nats a pixel.
PROMINENCE = 0.1
# Where unused centers wait, so that all candidates advance in one call. No sample is as far out.
PARKED = 2.0**50


class Choice(NamedTuple):
    clusters: int
    scores: dict[int, float | None]  # None for more classes than there are values
    stands_out: bool


def choose_count(problem: Problem) -> Choice:
    summary = problem.coarse
    counts = np.array([1, *(count for count in AUTO_CLUSTERS if count <= len(summary.points))])
    centers = _partitions(summary, counts, problem.rng)
    _, sizes, errors = summary.sums(centers, None).unpack()
    pixels = summary.weights.sum()
    shares = sizes[..., 0] / pixels
    mixing = (shares * np.log(shares, out=np.zeros_like(shares), where=shares > 0)).sum(axis=1)
    rank = _dimensions(summary)
    # The summary hides the variance inside its cells, and float32 any that is smaller still.
    hidden = rank * summary.cell_width**2 / 12 + (1e-6 * problem.space.span) ** 2
    variance = (errors / pixels + hidden) / rank
    likelihood = mixing - rank / 2 * np.log(variance / variance[0])
    scores = dict(zip(counts[1:].tolist(), likelihood[1:].tolist(), strict=True))
    best = max(scores, key=scores.__getitem__, default=AUTO_CLUSTERS[0])
    rivals = [score for count, score in scores.items() if count != best]
    bar = max(0.0, float(np.median(rivals or [0.0]))) + PROMINENCE
    stands_out = best < AUTO_CLUSTERS[-1] and scores.get(best, 0.0) > bar
    return Choice(best, {count: scores.get(count) for count in AUTO_CLUSTERS}, stands_out)


def _partitions(summary: Summary, counts: Floats, rng: np.random.Generator) -> Floats:
    """The best centers for each count. The first seeds of a k-means++ start are a start too."""
    most = int(counts[-1])
    seeds = plus_plus_seeds(summary.points, summary.weights, most, STARTS, TRIALS, rng)
    used = np.arange(most) < counts[:, None]
    starts = np.where(used[:, None, :, None], seeds, PARKED)
    centers, errors = advance(Update(summary.sums, None), np.concatenate(starts), STEPS)
    winners = errors.reshape(len(counts), STARTS).argmin(axis=1)
    return np.asarray(centers.reshape(starts.shape)[np.arange(len(counts)), winners])


def _dimensions(summary: Summary) -> int:
    """How many directions the data varies in: grey saved as colour has one."""
    centered = summary.points - np.average(summary.points, axis=0, weights=summary.weights)
    variances = np.linalg.eigvalsh((centered.T * summary.weights) @ centered)
    return max(1, int(np.count_nonzero(variances > 1e-10 * variances[-1])))
