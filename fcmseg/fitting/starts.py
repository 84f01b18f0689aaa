"""The starting centers for each `--init`, in feature space."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.fitting.problem import Problem
from fcmseg.model import Entropy
from fcmseg.samples.chunks import Chunk
from fcmseg.samples.collect import merge
from fcmseg.seeding.distance import distance_seeds
from fcmseg.seeding.firefly import firefly_cuts
from fcmseg.seeding.plus_plus import plus_plus_seeds
from fcmseg.seeding.pso import pso_seeds
from fcmseg.seeding.random import random_seeds
from fcmseg.solver.race import race
from fcmseg.solver.update import Update
from fcmseg.thresholds.exact import kmeans_cuts
from fcmseg.thresholds.levels import Levels

MOST_STARTS = 16
# In points x centers x columns. Many classes get fewer starts, and gain little from more.
RACE_WORK = 8_000_000
SWARM_LEVELS = 256


class Start(NamedTuple):
    centers: Floats
    entropy: Entropy | None = None


def choose_start(problem: Problem) -> Start:
    start = _SEEDINGS[problem.options.seeding](problem)
    if missing := problem.clusters - len(start.centers):
        # Too few levels or values to give them all: the solver reseeds centers that stay empty.
        extra = _plus_plus_starts(problem, 1)[0, :missing]
        return start._replace(centers=np.concatenate([start.centers, extra]))
    return start


def _best_of_many(problem: Problem) -> Start:
    summary, clusters = problem.coarse, problem.clusters
    work = len(summary.points) * clusters * (problem.channels + 1)
    starts = _plus_plus_starts(problem, max(1, min(MOST_STARTS, RACE_WORK // work)))
    if problem.channels == 1 and len(summary.points) > clusters:
        levels = Levels.of(summary.points[:, 0], summary.weights, most=len(summary.points))
        optimum = levels.class_means(kmeans_cuts(levels.levels, levels.weights, clusters))
        starts[0, : len(optimum)] = optimum
    return Start(race(Update(summary.sums, problem.options.m), starts))


def _plus_plus_starts(problem: Problem, starts: int) -> Floats:
    summary, clusters = problem.coarse, problem.clusters
    # With few classes, the race between many starts does more than greedy trials would.
    trials = 1 if clusters <= 8 and starts > 1 else 2 + int(math.log(clusters))
    return plus_plus_seeds(summary.points, summary.weights, clusters, starts, trials, problem.rng)


def _plus_plus(problem: Problem) -> Start:
    return Start(_plus_plus_starts(problem, 1)[0])


def _random(problem: Problem) -> Start:
    rows = problem.survey.samples.distinct or problem.survey.draw.chunk()
    seeds = random_seeds(rows.values, rows.counts(), problem.clusters, problem.rng)
    return Start(problem.space.map.to_features(seeds))


def _distance(problem: Problem) -> Start:
    survey, space = problem.survey, problem.space
    rows = survey.samples.distinct or merge(Chunk(survey.draw.values, survey.draw.repeats))
    radius = problem.options.radius * space.level
    return Start(
        distance_seeds(rows.values, rows.weights, problem.clusters, radius, space.map.to_features)
    )


def _firefly(problem: Problem) -> Start:
    options, levels = problem.options, problem.levels(SWARM_LEVELS)
    cuts, entropy = firefly_cuts(
        levels.weights,
        problem.clusters,
        problem.rng,
        fireflies=options.fireflies,
        iterations=options.swarm_iterations,
        beta0=options.beta0,
        gamma=options.gamma,
        alpha=options.alpha,
    )
    centers = problem.space.map.to_features(levels.points[cuts])
    return Start(centers, Entropy(entropy, levels.highest[cuts]))


def _particle_swarm(problem: Problem) -> Start:
    summary, space = problem.coarse, problem.space

    def objectives(centers: Floats) -> Floats:
        return summary.sums(centers, problem.options.m).unpack()[2]

    return Start(pso_seeds(objectives, space.low, space.high, problem.clusters, problem.rng))


_SEEDINGS: dict[str, Callable[[Problem], Start]] = {
    "auto": _best_of_many,
    "distance": _distance,
    "firefly": _firefly,
    "pso": _particle_swarm,
    "kmeans++": _plus_plus,
    "random": _random,
}
