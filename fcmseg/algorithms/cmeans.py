"""Fuzzy c-means, its improved form and k-means: descent from a start to a fixed point."""

import math
from dataclasses import replace

import numpy as np

from fcmseg.algorithms import Classes, label_order, relocation
from fcmseg.algorithms.auto import MAX_SAFE_CHANNELS, are_apart
from fcmseg.algorithms.starts import is_searched, searched_start
from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends.cpu import MAX_FIXED_CHANNELS
from fcmseg.backends.protocol import RuleKernel
from fcmseg.core import solver
from fcmseg.core.cuts import kmeans_cuts
from fcmseg.core.growth import Growth
from fcmseg.core.ladder import pass_length
from fcmseg.core.problem import MANY_CLASSES, MAX_EXACT_CLUSTERS, MAX_LEVELS, MAX_LOSS, Problem
from fcmseg.core.rules import Step
from fcmseg.core.rules.hard import nearest_center, partition
from fcmseg.core.solver import Penalty, QuasiNewton, Solution, Stop, Update, center_distances, solve
from fcmseg.core.summary import Summary
from fcmseg.core.workspace import Pass
from fcmseg.options import USUAL_FUZZINESS
from fcmseg.records import record

# The summary's own fixed point is about this far from the samples', as a share of the range.
SUMMARY_TOL = 3e-4
SUMMARY_MAX_ITER = 500
# The more classes there are, the slower the slowest mode.
MIN_SLOWNESS = 20
MAX_RESEEDS = 3
# Newton's step shows how far the fixed point is, so by default a hundredth of a level will do.
NEWTON_TOL = 4e-5
# It saves about so many passes. Under this many samples x classes x channels, its own cost is nil.
SAVED_PASSES, SMALL_WORK = 4, 20_000_000
# Unless they are dear, so many passes are made before a small gain is believed.
PATIENCE = 5
# A summary may leave this share of what the fit may.
SUMMARY_LOSS = 0.1
# Rival centers are compared on so many points a class: fewer would favour those that fit noise.
JUDGED = 500
# Centers closer than this share of a class's radius split their samples by rounding errors.
COINCIDENT = 3e-3
# Those closer than this share of their classes' means may be on their way to that.
MIN_GAP = 0.25
# The separation term's largest shares: of the objective at unit strength, and of a class's weight.
MAX_OBJECTIVE_SHARE, MAX_WEIGHT_SHARE = 0.01, 0.25


def c_means(problem: Problem, penalty: Penalty | None = None) -> Classes:
    """Return the classes at the fixed point of the problem's rule that its start leads to."""
    if problem.options.fixed and problem.start is not None:
        return Classes(problem.rule, problem.to_values(problem.start), problem.start)
    distinct = problem.samples.distinct
    if distinct is not None and len(distinct.values) <= problem.clusters:
        return _resolvable(problem, distinct.values.astype(np.float64))
    centers, fit = searched_start(problem)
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


@record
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
    solution = _descend(problem, state, penalty)
    if not problem.is_free:
        return solution
    if not problem.options.races:
        state = relocation.on_summary(problem, solution.state, relocation.GROSS_GAIN)
        if state is not solution.state:
            problem = problem.unprojected(problem.fine) if problem.projection else problem
            solution = _descend(problem, state, penalty)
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
    twins = _twins(problem, centers, error)
    return np.flatnonzero((sizes == 0) | (twins & (sizes != 0)).any(axis=1))


def _twins(problem: Problem, centers: Floats, error: float) -> Mask:
    """Return which earlier centers each one repeats, given the squared error of their classes."""
    radius = min(math.sqrt(error / problem.samples.extent.weight), problem.space.span)
    return np.tril(center_distances(centers) < COINCIDENT * radius, -1)


def _converge(problem: Problem, state: Floats, penalty: Penalty | None) -> Solution:
    """Iterate to convergence: on summaries first, so that passes over all the samples are few."""
    options, summary, newton = problem.options, problem.fine, None
    update = Update(_in_label_order(problem), problem.rule, penalty, summary)
    span, weight = problem.space.span, problem.samples.extent.weight
    slowness, loss = max(MIN_SLOWNESS, len(state) / 2), problem.allowed_loss
    patience = 1 if loss == MAX_LOSS else PATIENCE
    stop = Stop(options.tolerance, options.max_iter, span, weight, slowness, loss, patience)
    if not options.accelerate:
        return solve(update, state, stop)
    if projection := problem.projection:
        basis = projection.basis
        state = _climb(problem.projected, state @ basis, None, stop).state @ basis.T
    elif loss:
        state = _climb(problem, state, penalty, stop).state
    elif not summary.complete:
        rough = _climb(problem, state, penalty, stop)
        # Hard classes move in jumps, so their slope shows only over a wider nudge.
        nudge = stop.spread(rough.history[-1]) * (0.02 if problem.rule.is_fuzzy else 0.25)
        state, on_summary = rough.state, Update(summary.loaded.sums, problem.rule, penalty)
        if _newton_pays(problem):
            newton = solver.newton_matrix(on_summary, state, nudge)
        if newton is not None and options.tol == "auto" and problem.rule.is_fuzzy:
            stop = replace(stop, tol=NEWTON_TOL)
    return solve(update, state, stop, QuasiNewton(newton))


def _newton_pays(problem: Problem) -> bool:
    """Return whether the summary's slope costs less than the full passes that it saves."""
    size = problem.clusters * problem.channels
    rows = 2 * size * len(problem.fine.weights)
    return rows * size <= SMALL_WORK or rows <= SAVED_PASSES * pass_length(problem.samples)


def _in_label_order(problem: Problem) -> Pass:
    """Return the full pass with hard classes sorted as a model's, so that its labels serve that."""
    if problem.rule.is_fuzzy or problem.channels <= MAX_FIXED_CHANNELS:
        return problem.full_pass

    def run(kernel: RuleKernel, centers: Floats) -> Floats:
        order = label_order(problem.to_values(centers[0]))
        sums = problem.full_pass(kernel, centers[:, order])
        rows = sums[0, :-1].reshape(len(order), -1)
        rows[order] = rows.copy()
        return sums

    return run


def _climb(problem: Problem, state: Floats, penalty: Penalty | None, final: Stop) -> Solution:
    """Converge on each summary of the ladder in turn. `final` is the test of the full passes."""
    ladder, tol, loss = problem.ladder, max(final.tol, SUMMARY_TOL), final.loss * SUMMARY_LOSS
    stop = replace(
        final, tol=tol, max_iter=SUMMARY_MAX_ITER, slowness=1, loss=loss, patience=PATIENCE
    )
    judge = next((each for each in ladder if len(each.weights) >= JUDGED * len(state)), ladder[-1])
    for summary in ladder:
        if summary is judge:
            state = _regrown(problem, summary, state)
        update = Update(summary.loaded.sums, problem.rule, penalty, problem.fine)
        solution = solve(update, state, stop, QuasiNewton())
        # Centers that are drawn together gain almost nothing by meeting, but are one class.
        if loss and _are_drawn_together(problem, summary, solution.state):
            to_end = replace(final, max_iter=SUMMARY_MAX_ITER, loss=0)
            solution = solve(update, solution.state, to_end, QuasiNewton())
            _, error = partition(summary.loaded.sums, solution.state)
            if _twins(problem, solution.state, error).any():  # and so will be moved or dropped
                break
        state = solution.state
    return solution


def _are_drawn_together(problem: Problem, summary: Summary, centers: Floats) -> bool:
    is_safe = problem.channels <= MAX_SAFE_CHANNELS and problem.options.m <= USUAL_FUZZINESS
    return problem.rule.is_fuzzy and not is_safe and not are_apart(summary, centers, MIN_GAP)


def _regrown(problem: Problem, summary: Summary, state: Floats) -> Floats:
    """Return the best of a few rivals to many classes."""
    # On a grid, a race between few fuzzy classes is won by the best.
    most = MAX_EXACT_CLUSTERS if problem.rule.is_fuzzy and summary.cell_width else MANY_CLASSES
    if problem.clusters <= most or not is_searched(problem):
        return state
    return Growth(summary, problem.rule, problem.rng).improved(state)
