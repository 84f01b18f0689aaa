"""Fuzzy c-means, its improved form and k-means: a start, then descent to a fixed point."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fcmseg.algorithms import Classes, relocation
from fcmseg.arrays import Array, Floats
from fcmseg.core import solver
from fcmseg.core.chunks import Chunk, merge
from fcmseg.core.cuts import firefly_cuts, kmeans_cuts
from fcmseg.core.levels import Levels
from fcmseg.core.problem import MAX_LEVELS, Problem
from fcmseg.core.rules import Step
from fcmseg.core.rules.hard import nearest_center, partition
from fcmseg.core.seeding import distance_seeds, plus_plus_seeds, pso_seeds, random_seeds
from fcmseg.core.solver import Penalty, QuasiNewton, Solution, Stop, Update, center_distances, solve
from fcmseg.core.summary import Summary
from fcmseg.model import Fit

# The summary's own fixed point is about this far from the samples', as a share of the range.
SUMMARY_TOL = 3e-4
SUMMARY_MAX_ITER = 500
# The more classes there are, the slower the slowest mode.
MIN_SLOWNESS = 20
MAX_RESEEDS = 3
# Centers closer than this share of a class's radius split their samples by rounding errors.
COINCIDENT = 3e-3
# The separation term's largest shares: of the objective at unit strength, and of a class's weight.
MAX_OBJECTIVE_SHARE, MAX_WEIGHT_SHARE = 0.01, 0.25
MAX_STARTS = 16
# A race costs points x centers x columns a start. Many classes get fewer, and lose little by it.
RACE_WORK = 8_000_000
SWARM_LEVELS = 256


def c_means(problem: Problem, penalty: Penalty | None = None) -> Classes:
    """Return the classes at the fixed point of the problem's rule that its start leads to."""
    if problem.options.fixed and problem.start is not None:
        return Classes(problem.rule, problem.to_values(problem.start), problem.start)
    distinct = problem.samples.distinct
    if distinct is not None and len(distinct.values) <= problem.clusters:
        return _resolvable(problem, distinct.values.astype(np.float64))
    centers, fit = choose_start(problem)
    solution = _search(problem, problem.rule.state(centers), penalty)
    history = tuple(problem.space.map.in_metric_units(value) for value in solution.history)
    values = problem.to_values(solution.state[:, : problem.channels])
    fit = replace(fit, history=history, converged=solution.converged)
    return Classes(problem.rule, values, solution.state, fit)


def improved_c_means(problem: Problem) -> Classes:
    """Return the classes of Li, Yang and He's FCM, whose objective also pushes centers apart."""
    options, space = problem.options, problem.space
    separation = Separation(options.separation, options.m, space.low, space.high)
    return c_means(problem, separation)


def k_means(problem: Problem) -> Classes:
    """Return the classes of k-means: for one channel and no given seeding, its global optimum."""
    distinct = problem.samples.distinct
    is_trivial = distinct is not None and len(distinct.values) <= problem.clusters
    is_seeded = problem.start is not None or not problem.options.races
    if problem.channels > 1 or is_trivial or is_seeded:
        return c_means(problem)
    levels = problem.levels(MAX_LEVELS)
    cuts = kmeans_cuts(levels.levels, levels.weights, problem.clusters)
    optimum = _resolvable(problem, levels.class_means(cuts))
    # Floats were binned, so Lloyd's steps on the samples polish the answer.
    return optimum if distinct is not None else c_means(replace(problem, start=optimum.state))


@dataclass(frozen=True)
class Separation:
    """The improved FCM's term, which pushes centers apart."""

    strength: float
    m: float
    low: Floats  # the corners of the box that it pushes no center out of
    high: Floats

    def __call__(self, step: Step, centers: Floats) -> Step:
        """Return the step, with the term taken from its objective and its centers pushed apart."""
        means, objectives, weights = step
        pushes, distances = self._coefficients(centers)
        terms = (pushes * distances**2).sum(axis=(1, 2))
        # It does not grow with the pixel count, so on a tiny image it would outweigh the data.
        limit = self.strength * MAX_OBJECTIVE_SHARE * objectives
        pushes *= _fraction(limit, terms)[:, None, None]
        pushes *= _fraction(MAX_WEIGHT_SHARE * weights, pushes.sum(axis=2, keepdims=True))
        remaining = weights - pushes.sum(axis=2, keepdims=True)
        moved = (weights * means - pushes @ centers) / remaining
        moved = moved.clip(np.minimum(means, self.low), np.maximum(means, self.high))
        return Step(moved, objectives - (pushes * distances**2).sum(axis=(1, 2)), remaining)

    def _coefficients(self, centers: Floats) -> tuple[Floats, Floats]:
        """Return the paper's coefficients e_ij, and the centers' distances."""
        clusters = centers.shape[1]
        distances = center_distances(centers)
        itself = np.eye(clusters, dtype=bool)
        nearest = np.where(itself, np.inf, distances).min(axis=2)
        widest = distances.max(axis=(1, 2), keepdims=True).clip(min=np.finfo(float).tiny)
        eta = np.minimum(nearest[:, :, None], nearest[:, None, :]) / widest
        pairs = clusters * (clusters - 1)
        return np.where(itself, 0, eta**self.m) * (self.strength / pairs), distances


def _fraction(allowed: Floats, asked: Floats) -> Floats:
    """Return the factor, at most 1, that brings `asked` down to `allowed`."""
    return np.divide(allowed, asked, out=np.ones_like(asked), where=asked > allowed)


def _resolvable(problem: Problem, centers: Floats) -> Classes:
    """Return the classes at these values, less those that float32 takes for an earlier one."""
    classes, count = Classes.at(problem, centers), len(centers)
    features = classes.state[:, : problem.channels]
    loaded = Summary(features, np.ones(count), problem.samples.threads).loaded
    own = nearest_center(loaded, features) == np.arange(1, count + 1)
    return Classes(classes.rule, classes.centers[own], classes.state[own])


def _search(problem: Problem, state: Floats, penalty: Penalty | None) -> Solution:
    """Descend from a start. Unless the user chose it, move centers to classes that it missed."""
    options = problem.options
    if problem.start is not None or options.init != "auto" or not options.accelerate:
        return _descend(problem, state, penalty)
    if options.races and problem.channels > 1:  # on one channel, a start was the k-means optimum
        state = relocation.on_summary(problem, state, relocation.MIN_GAIN)
    solution = _descend(problem, state, penalty)
    if not options.races:
        state = relocation.on_summary(problem, solution.state, relocation.GROSS_GAIN)
        solution = solution if state is solution.state else _descend(problem, state, penalty)
    for _ in range(len(state)):
        if (better := relocation.on_samples(problem, solution)) is None:
            break
        problem, state = better
        solution = _descend(problem, state, penalty)
    return solution


def _descend(problem: Problem, state: Floats, penalty: Penalty | None) -> Solution:
    """Return a fixed point at which each class has samples: fewer classes, if some find none."""
    reseeds, before = MAX_RESEEDS, len(state)
    while True:
        solution = _converge(problem, state, penalty if len(state) > 1 else None)
        idle = _idle_centers(problem, solution.state[:, : problem.channels])
        state = np.delete(solution.state, idle, axis=0)
        if not len(idle) or not solution.converged:
            return replace(solution, state=state)
        # A poor start is cured by moving them. Centers that the objective itself draws together
        # come back, so they are dropped, and the rest settle without them.
        reseeds = reseeds - 1 if len(idle) < before else -1
        before = len(idle)
        if reseeds >= 0:
            state = solution.state.copy()
            solver.reseed(state, idle, problem.fine)


def _idle_centers(problem: Problem, centers: Floats) -> Array:
    """Return the indices of the centers that no sample is nearest to, or that repeat another."""
    sizes, error = partition(problem.fine.loaded.sums, centers)
    if not sizes.all():  # the summary rules that out almost always
        sizes, _ = partition(problem.full_pass, centers)
    radius = min(math.sqrt(error / problem.samples.extent.weight), problem.space.span)
    twins = np.tril(center_distances(centers) < COINCIDENT * radius, -1)
    return np.flatnonzero((sizes == 0) | (twins & (sizes != 0)).any(axis=1))


def _converge(problem: Problem, state: Floats, penalty: Penalty | None) -> Solution:
    """Iterate to convergence: on the summary first, so that passes over all the samples are few."""
    options, space, summary = problem.options, problem.space, problem.fine
    update = Update(problem.full_pass, problem.rule, penalty, summary)
    slowness = max(MIN_SLOWNESS, len(state) / 2)
    stop = Stop(options.tol, options.max_iter, space.span, problem.samples.extent.weight, slowness)
    if not options.accelerate:
        return solve(update, state, stop)
    if summary.complete:
        return solve(update, state, stop, QuasiNewton())
    on_summary = replace(update, full_pass=summary.loaded.sums)
    rough_tol = max(stop.tol, SUMMARY_TOL)
    rough_stop = replace(stop, tol=rough_tol, max_iter=SUMMARY_MAX_ITER, slowness=1)
    rough = solve(on_summary, state, rough_stop, QuasiNewton())
    # Hard classes move in jumps, so their slope shows only over a wider nudge.
    nudge = stop.spread(rough.history[-1]) * (0.02 if problem.rule.is_fuzzy else 0.25)
    newton = solver.newton_matrix(replace(on_summary, spare_points=None), rough.state, nudge)
    return solve(update, rough.state, stop, QuasiNewton(newton))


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
