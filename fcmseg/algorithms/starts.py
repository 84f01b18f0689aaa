"""The centers that a fit starts from: the caller's, a seeding's, or the best of a search."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fcmseg.algorithms import relocation
from fcmseg.arrays import Floats
from fcmseg.core import solver
from fcmseg.core.chunks import Chunk, merge
from fcmseg.core.cuts import firefly_cuts, kmeans_cuts
from fcmseg.core.growth import Growth
from fcmseg.core.levels import Levels
from fcmseg.core.problem import Problem
from fcmseg.core.seeding import distance_seeds, plus_plus_seeds, pso_seeds, random_seeds
from fcmseg.core.solver import Update
from fcmseg.model import Fit

MAX_STARTS = 16
# A race costs points x centers x columns a start. Many classes get fewer, and lose little by it.
RACE_WORK = 8_000_000
# More classes than this are grown, from that many seeds. Among many bands, a race is dearer
# and no better, so they are grown from there on.
MAX_RACED_CLUSTERS, FIRST_SEEDS = 32, 8
SWARM_LEVELS = 256


class Start(NamedTuple):
    """Starting centers in feature space, and what their search has to report."""

    centers: Floats
    fit: Fit = Fit()


def choose_start(problem: Problem) -> Start:
    """Return the caller's centers, or else those of the options' seeding."""
    if problem.start is not None:
        return Start(problem.start)
    start = _SEEDINGS[problem.options.seeding](problem)
    if missing := problem.clusters - len(start.centers):
        # Too few levels or values to give them all: the solver reseeds centers that stay empty.
        extra = _plus_plus_starts(problem, 1)[0, :missing]
        return start._replace(centers=np.concatenate([start.centers, extra]))
    return start


def searched_start(problem: Problem) -> Start:
    """Return the options' start, improved by a search unless the user or a paper chose it."""
    if not is_searched(problem):
        return choose_start(problem)
    narrow = problem.projected
    if problem.clusters > (FIRST_SEEDS if problem.projection else MAX_RACED_CLUSTERS):
        coarse, rng = narrow.coarse, narrow.rng
        (seeds,) = plus_plus_seeds(coarse.points, coarse.weights, FIRST_SEEDS, 1, 2, rng)
        centers = Growth(narrow.fine, problem.rule, rng).from_seeds(seeds, problem.clusters)
    else:
        centers = choose_start(narrow).centers
    centers = relocation.on_summary(narrow, centers, relocation.MIN_GAIN)
    return Start(centers @ problem.projection.basis.T if problem.projection else centers)


def is_searched(problem: Problem) -> bool:
    """Return whether the start is to be the best that can be found."""
    # On one channel, one of the racers is the k-means optimum.
    return problem.is_free and problem.options.races and problem.channels > 1


def _best_of_many(problem: Problem) -> Start:
    """Return the winner of a race between k-means++ starts on the coarse summary."""
    summary, clusters = problem.coarse, problem.clusters
    work = len(summary.points) * clusters * (problem.channels + 1)
    starts = _plus_plus_starts(problem, max(1, min(MAX_STARTS, RACE_WORK // work)))
    if problem.channels == 1 and len(summary.points) > clusters:
        levels = Levels.of(summary.points[:, 0], summary.weights, len(summary.points))
        optimum = levels.class_means(kmeans_cuts(levels.levels, levels.weights, clusters))
        starts[0, : len(optimum)] = optimum
    winner = solver.race(Update(summary.loaded.sums, problem.rule), problem.rule.state(starts))
    return Start(winner[:, : problem.channels])


def _plus_plus_starts(problem: Problem, starts: int) -> Floats:
    summary, clusters = problem.coarse, problem.clusters
    # With few classes, the race between many starts does more than greedy trials would.
    trials = 1 if clusters <= 8 and starts > 1 else 2 + int(math.log(clusters))
    return plus_plus_seeds(summary.points, summary.weights, clusters, starts, trials, problem.rng)


def _random(problem: Problem) -> Start:
    samples = problem.samples
    rows = samples.distinct or Chunk(samples.draw.values, samples.draw.weights)
    seeds = random_seeds(rows.values, rows.counts(), problem.clusters, problem.rng)
    return Start(problem.space.map.to_features(seeds))


def _distance(problem: Problem) -> Start:
    samples, to_features = problem.samples, problem.space.map.to_features
    rows = samples.distinct or merge(Chunk(samples.draw.values, samples.draw.repeats))
    radius = problem.options.radius * problem.space.level
    seeds = distance_seeds(rows.values, rows.counts(), problem.clusters, radius, to_features)
    return Start(seeds)


def _firefly(problem: Problem) -> Start:
    levels = problem.levels(SWARM_LEVELS)
    cuts, entropy = firefly_cuts(levels.weights, problem.clusters, problem.rng, problem.options)
    fit = Fit(entropy=entropy, entropy_thresholds=levels.highest[cuts])
    return Start(problem.space.map.to_features(levels.points[cuts]), fit)


def _particle_swarm(problem: Problem) -> Start:
    summary, space = problem.coarse, problem.space

    def objectives(centers: Floats) -> Floats:
        return problem.rule.step(summary.loaded.sums, problem.rule.state(centers)).objectives

    return Start(pso_seeds(objectives, space.low, space.high, problem.clusters, problem.rng))


_SEEDINGS: dict[str, Callable[[Problem], Start]] = {
    "auto": _best_of_many,
    "race": _best_of_many,
    "distance": _distance,
    "firefly": _firefly,
    "pso": _particle_swarm,
    "kmeans++": lambda problem: Start(_plus_plus_starts(problem, 1)[0]),
    "random": _random,
}
