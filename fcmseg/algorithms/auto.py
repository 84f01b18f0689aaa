"""Chooses `--clusters auto` and `-m auto`, on a summary of the samples."""

import math
from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Array, Floats, Random
from fcmseg.core.problem import Problem
from fcmseg.core.rules.fuzzy import FuzzyRule
from fcmseg.core.rules.hard import HardRule, nearest_center
from fcmseg.core.samples import Samples
from fcmseg.core.seeding import plus_plus_seeds
from fcmseg.core.solver import Update, advance, center_gaps, least_gap
from fcmseg.core.space import choose_space
from fcmseg.core.summary import Summary
from fcmseg.options import AUTO_CLUSTERS, USUAL_FUZZINESS, Options

# The k-means runs that score each candidate of `--clusters auto`.
STARTS, TRIALS, STEPS, REASSIGNMENTS = 4, 4, 12, 3
# Unused centers wait here, beyond any sample, so that all candidates advance in one call.
PARKED = 2.0**50
# A direction in which classes vary less than this share of their widest counts as that wide.
RIDGE = 0.1
# Where values form a continuum, the score peaks near this count, with at least this weight in nats.
USUAL_COUNT, PRIOR_WEIGHT = 3.5, 0.8
# Classes are distinct if they beat one class by this many nats a pixel.
PROMINENCE = 0.15
# Classes need no prior if all are so many deviations apart. A flat continuum's parts are 3.46.
MIN_SEPARATION = 3.6

# In d channels, noise draws centers together from m = d / (d - 2), so three are always safe at 2.
MAX_SAFE_CHANNELS = 3
FUZZINESS_LADDER = USUAL_FUZZINESS, 1.7, 1.5, 1.35, 1.25, 1.15, 1.1, 1.05, 1.02, 1.01
# Centers are drawn together if they are nearer than this share of their classes' means.
MIN_GAP_SHARE = 0.7
# An m is tried for at most so many rounds, of so many steps.
GAP_ROUNDS, GAP_STEPS = 5, 5


class Count(NamedTuple):
    """The outcome of `--clusters auto`."""

    best: int
    scores: dict[int, float | None]  # None for more classes than there are values
    is_distinct: bool  # whether any count beats one class, by the values alone


def choose_count(problem: Problem) -> Count:
    """Return the number of classes that scores best, from 2 up.

    A score is the log likelihood, in nats a pixel, of a k-means partition of the summary as
    Gaussian classes with one covariance. On a continuum of values it grows without end, as a ln c.
    So `a` is measured beyond the candidates, and each class must gain its share of it.
    """
    summary, space, largest = problem.coarse, problem.space, AUTO_CLUSTERS[-1]
    counts = np.array([c for c in (1, *AUTO_CLUSTERS, 2 * largest) if c <= len(summary.points)])
    mixing, variances, means = _class_shapes(problem, counts)
    steps = (counts[:largest] - 1) / USUAL_COUNT

    def gains(resolution: float) -> tuple[Floats, bool]:
        """Return what each candidate gains beyond a continuum, and whether the best lies apart."""
        # Values hide the variance within their resolution, and float32 any that is smaller still.
        known = variances + resolution**2 / 12 + (1e-6 * space.span) ** 2
        known += RIDGE * known[:largest][-1, -1]
        likelihood = mixing - np.log(known).sum(axis=1) / 2
        own = likelihood[:largest] - likelihood[0]
        growth = max(likelihood[-1] - likelihood[:largest][-1], 0) / math.log(2)
        peak = own.argmax()
        is_apart = peak > 0 and least_gap(means[peak] / np.sqrt(known[peak])) > MIN_SEPARATION
        return own - growth * steps, bool(is_apart)

    resolution = max(summary.cell_width, _level(problem))
    # An image of so few values is flat, unless it turns out to be one class of faint noise.
    totals, is_apart = gains(resolution if len(summary.points) > largest else 0)
    if not is_apart:
        totals += PRIOR_WEIGHT * (np.log(counts[:largest]) - steps)
    scores = dict(zip(AUTO_CLUSTERS, totals[1:].tolist(), strict=False))
    best = max(scores, key=scores.__getitem__, default=AUTO_CLUSTERS[0])
    is_distinct = bool(gains(resolution)[0].max() > PROMINENCE)
    return Count(best, {c: scores.get(c) for c in AUTO_CLUSTERS}, is_distinct)


def is_one_class(samples: Samples) -> bool:
    """Return whether no number of classes describes the samples' values better than one."""
    options = Options(clusters="auto", metric="diagonal")
    samples, space = choose_space(samples, options)
    problem = Problem(
        samples, space, options, HardRule(), lambda *_: np.empty(0), options.max_classes
    )
    return not choose_count(problem).is_distinct


def _level(problem: Problem) -> float:
    """Return the step from one value to the next in feature space, or 0 if they are continuous."""
    summary, features = problem.coarse, problem.space.map
    if summary.complete and problem.channels == 1 and len(summary.points) > 3:
        return float(np.diff(np.sort(summary.points[:, 0])).min())
    is_rounded = problem.samples.extent.low.dtype.kind in "ui" and features.whitening is None
    return float(features.scale.min()) * is_rounded


def _class_shapes(problem: Problem, counts: Array) -> tuple[Floats, Floats, list[Floats]]:
    """Return each count's sum of p ln p, and its classes' variances and means on their own axes."""
    summary = problem.coarse
    shares = summary.weights / summary.weights.sum()
    centered = summary.points - shares @ summary.points
    # Class means span no more directions than there are classes. Grey saved as colour has one.
    _, sizes, directions = np.linalg.svd(centered * np.sqrt(shares)[:, None], full_matrices=False)
    rank = min(max(1, int(np.sum(sizes > 1e-5 * sizes[0]))), AUTO_CLUSTERS[-1])
    points = centered @ directions[:rank].T
    mixing, variances, all_means = [], [], []
    for centers in _partitions(summary, counts, problem.rng):
        labels = nearest_center(summary.loaded, centers)
        for _ in range(1 + REASSIGNMENTS * (rank > 1)):
            members = labels == np.flatnonzero(np.bincount(labels))[:, np.newaxis]
            weights = members @ shares
            means = (members * shares) @ points / weights[:, np.newaxis]
            residuals = points - members.T @ means
            values, vectors = np.linalg.eigh((residuals.T * shares) @ residuals)
            # K-means takes classes for round, and would miss long ones that lie side by side.
            precision = vectors / (values + 0.1 * RIDGE * values[-1] + 1e-30) @ vectors.T
            nearness = points @ (2 * precision @ means.T) - (means @ precision * means).sum(axis=1)
            labels = nearness.argmax(axis=1)
        mixing.append(weights @ np.log(weights))
        variances.append(values.clip(min=0))
        all_means.append(means @ vectors)
    return np.array(mixing), np.array(variances), all_means


def _partitions(summary: Summary, counts: Array, rng: Random) -> Floats:
    """Return the best k-means centers for each count, padded with parked ones."""
    # The first seeds of a k-means++ start are a start too.
    largest = int(counts[-1])
    seeds = plus_plus_seeds(summary.points, summary.weights, largest, STARTS, TRIALS, rng)
    used = np.arange(largest) < counts[:, None]
    starts = np.where(used[:, None, :, None], seeds, PARKED)
    centers, errors = advance(
        Update(summary.loaded.sums, HardRule()), np.concatenate(starts), STEPS
    )
    winners = errors.reshape(len(counts), STARTS).argmin(axis=1)
    return np.asarray(centers.reshape(starts.shape)[np.arange(len(counts)), winners])


def choose_fuzziness(problem: Problem) -> float:
    """Return 2, or the highest m below it at which the summary's fuzzy centers stay apart."""
    if problem.channels <= MAX_SAFE_CHANNELS or problem.clusters < 2:
        return USUAL_FUZZINESS
    problem = problem.projected
    summary, clusters = problem.fine, problem.clusters
    if len(summary.points) <= clusters:
        return USUAL_FUZZINESS
    # Its own random numbers, so that the fit is the one that naming this m would give.
    coarse, random = problem.coarse, np.random.default_rng(problem.options.seed)
    seeds = plus_plus_seeds(coarse.points, coarse.weights, clusters, 1, 2, random)
    hard = Update(summary.loaded.sums, HardRule(), spare_points=summary)
    start = advance(hard, seeds, STEPS // 2)[0]
    *ladder, lowest = FUZZINESS_LADDER
    return next((m for m in ladder if _stay_apart(summary, FuzzyRule(m), start)), lowest)


def _stay_apart(summary: Summary, rule: FuzzyRule, centers: Floats) -> bool:
    """Return whether a stack of one set of centers keeps its gaps, under a rule."""
    update, before = Update(summary.loaded.sums, rule), 1.0
    for rounds_left in reversed(range(GAP_ROUNDS)):
        centers, _ = advance(update, centers, GAP_STEPS)
        share = _gap_share(summary, centers[0])
        # A gap can recover from a poor start, so only a good trend ends the trial.
        if share - 2 * rounds_left * abs(before - share) >= MIN_GAP_SHARE:
            break
        before = share
    return share >= MIN_GAP_SHARE


def are_apart(summary: Summary, centers: Floats, share: float) -> bool:
    """Return whether each center keeps a share of the gap from its class's mean to the nearest."""
    return _gap_share(summary, centers) >= share


def _gap_share(summary: Summary, centers: Floats) -> float:
    """Return the least share that a center keeps of its class's mean's gap to the nearest."""
    (means,), _, sizes = HardRule().step(summary.loaded.sums, centers[np.newaxis])
    if not sizes.all():
        return 0.0
    if len(centers) < 2:
        return 1.0
    gaps, full_gaps = (center_gaps(each).min(axis=1) for each in (centers, means))
    return float(np.divide(gaps, full_gaps, out=np.ones_like(gaps), where=full_gaps > 0).min())
