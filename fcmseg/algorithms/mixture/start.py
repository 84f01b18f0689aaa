"""The classes that a mixture starts from: those of k-means, of given centers, or of marks."""

from dataclasses import replace

import numpy as np

from fcmseg.algorithms.mixture.em import expectation_maximisation
from fcmseg.algorithms.starts import choose_start
from fcmseg.arrays import Floats
from fcmseg.core.marks import MarkedClasses, Moments
from fcmseg.core.problem import Problem
from fcmseg.core.rules.gaussian import SHRINKAGE, GaussianRule
from fcmseg.core.rules.hard import nearest_center
from fcmseg.core.seeding import plus_plus_seeds
from fcmseg.core.solver import Update, advance
from fcmseg.core.summary import Summary
from fcmseg.model import Fit

LLOYD_STEPS, SEED_TRIALS = 10, 3
# Rival starts are compared after at most this many steps.
RACE_STEPS = 30
# Real classes are not quite Gaussian, so likelihood alone often prefers worse ones. A class that
# was split in two also shows in the memberships' entropy, by at least this many nats a pixel.
MIN_ENTROPY_DROP = 0.05
# Merging takes time in the cube of the count, and one misplaced class among more matters little.
MAX_MERGED_CLUSTERS = 16
# For a trained class, the classes' average covariance counts as this many marked pixels.
PRIOR_MARKS = 10


def first_state(problem: Problem, rule: GaussianRule) -> tuple[Floats, Fit]:
    """Return the state that EM starts from, and what its search has to report.

    K-means, which is the problem's own rule, splits a large class rather than part two small ones.
    So its classes race those that are left of twice as many when the most alike are merged.
    """
    summary, options = problem.fine, problem.options
    if summary.complete and len(summary.points) <= problem.clusters and not options.fixed:
        return _from_partition(rule, summary, summary.points), Fit()
    centers, fit = choose_start(problem)
    if problem.start is not None:
        return _from_partition(rule, summary, centers), fit
    centers, count = _settled(problem, centers), problem.clusters
    state, coarse = _from_partition(rule, summary, centers), problem.coarse
    if not (options.races and count <= MAX_MERGED_CLUSTERS and 2 * count < len(coarse.points)):
        return state, fit
    (seeds,) = plus_plus_seeds(
        coarse.points, coarse.weights, 2 * count, 1, SEED_TRIALS, problem.rng
    )
    many = _settled(problem, seeds)
    # The worst-served point joins them, for a class that is too rare to have drawn a center.
    errors = summary.points - many[nearest_center(summary.loaded, many) - 1]
    many = np.vstack([many, summary.points[np.square(errors).sum(axis=1).argmax()]])
    merged = _merged(_from_partition(rule, summary, many), count)
    # Plain EM lets a class reach out to a few far pixels, where a sharper one would shrink first.
    plain = replace(rule, sharpness=1)
    usual, rival = (
        expectation_maximisation(plain, summary.loaded.sums, each, options.tolerance, RACE_STEPS)
        for each in (state, merged)
    )
    doubt, rival_doubt = (
        rule.partition_sums(summary.loaded, each.state)[1] for each in (usual, rival)
    )
    is_crisper = doubt - rival_doubt > MIN_ENTROPY_DROP * summary.weights.sum()
    return (rival if is_crisper and rival.history[-1] < usual.history[-1] else usual).state, fit


def _settled(problem: Problem, centers: Floats) -> Floats:
    """Return the centers after a few of Lloyd's steps on the summary."""
    lloyd = Update(problem.fine.loaded.sums, problem.rule, spare_points=problem.fine)
    return np.asarray(advance(lloyd, centers[np.newaxis], LLOYD_STEPS)[0][0])


def _merged(state: Floats, count: int) -> Floats:
    """Return `count` classes, by merging the pair that costs least classification likelihood."""

    def cost(weights: Floats, covariances: Floats) -> Floats:
        return np.asarray(weights * (np.linalg.slogdet(covariances)[1] / 2 - np.log(weights)))

    while len(state) > count:
        means, weights, covariances = GaussianRule.unpack(state)
        first, second = np.triu_indices(len(state), 1)
        sums, gaps = weights[first] + weights[second], means[second] - means[first]
        shares = (weights[second] / sums)[:, None, None]
        widened = covariances[first] + shares * gaps[:, :, None] * gaps[:, None, :]
        spreads = (1 - shares) * widened + shares * covariances[second]
        alone = cost(weights, covariances)
        best = np.argmin(cost(sums, spreads) - alone[first] - alone[second])
        joined = GaussianRule.pack(means[first] + shares[:, 0] * gaps, sums, spreads)[best]
        state = np.vstack([np.delete(state, [first[best], second[best]], axis=0), joined])
    return state


def _from_partition(rule: GaussianRule, summary: Summary, centers: Floats) -> Floats:
    """Return the state of classes at these centers, sized and spread as their nearest points."""
    labels = nearest_center(summary.loaded, centers)
    members = (labels == label for label in range(1, len(centers) + 1))
    moments = (Moments.of(summary.points[own], summary.weights[own]) for own in members)
    sizes, means, covariances = map(np.array, zip(*moments, strict=True))
    # A class that is to move starts from its mean, and so within its own spread of its points.
    is_held = rule.holds_means | (sizes[:, None] == 0)
    return rule.estimate(np.where(is_held, centers, means), sizes, covariances)


def from_marks(rule: GaussianRule, marked: MarkedClasses) -> Floats:
    """Return the state of classes of equal weight: how much is marked says nothing of their sizes.

    The fewer marks a class has, the more it takes of the average covariance, and of a round one.
    """
    counts, size = marked.sizes[:, None, None], marked.means.shape[1]
    unbiased = marked.covariances * counts / (counts - 1).clip(min=1)
    shrinkage = (PRIOR_MARKS / (PRIOR_MARKS + counts - 1)).clip(min=SHRINKAGE)
    state = rule.estimate(marked.means, np.ones(len(counts)), unbiased, shrinkage)
    means, weights, covariances = rule.unpack(state)
    variances = covariances.diagonal(axis1=1, axis2=2) - rule.floor
    roundness = variances.mean(axis=1)[:, None, None] * np.eye(size)
    return rule.pack(means, weights, covariances + roundness / counts)
