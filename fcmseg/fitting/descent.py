"""Takes starting centers to convergence: on the summary first, so that full passes are few."""

import math
from dataclasses import replace

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.fitting.problem import Problem
from fcmseg.solver.acceleration import QuasiNewton, newton_matrix
from fcmseg.solver.iterate import Solution, Stop, solve
from fcmseg.solver.update import Separation, Update, center_distances, reseed
from fcmseg.solver.workspace import Pass

# The summary's own fixed point is about this far from the samples', as a share of the range.
SUMMARY_TOL = 3e-4
SUMMARY_MAX_ITER = 500
# The more classes there are, the slower the slowest mode.
LEAST_SLOWNESS = 20
MOST_RESEEDS = 3
# Centers closer than this share of a class's radius split their samples by rounding errors.
COINCIDENT = 3e-3


def descend(problem: Problem, full_pass: Pass, centers: Floats) -> Solution:
    """Centers that each have a class of their own: fewer than given, if the rest find none."""
    reseeds, before = MOST_RESEEDS, len(centers)
    while True:
        solution = _converge(problem, full_pass, centers)
        idle = _idle_centers(problem, full_pass, solution.centers)
        centers = np.delete(solution.centers, idle, axis=0)
        if not len(idle) or not solution.converged:
            return replace(solution, centers=centers)
        # A poor start is cured by moving them. Centers that the objective itself draws together
        # come back, so they are dropped, and the rest settle without them.
        reseeds = reseeds - 1 if len(idle) < before else -1
        before = len(idle)
        if reseeds >= 0:
            centers = solution.centers.copy()
            reseed(centers, idle, problem.fine)


def _idle_centers(problem: Problem, full_pass: Pass, centers: Floats) -> Array:
    """Those that no sample is nearest to, and those that coincide with an earlier one."""
    _, sizes, (error,) = problem.fine.sums(centers[np.newaxis], None).unpack()
    if not sizes.all():  # the summary rules that out almost always
        sizes = full_pass(centers[np.newaxis], None).unpack()[1]
    empty = sizes.ravel() == 0
    radius = min(math.sqrt(error / problem.survey.extent.pixels), problem.space.span)
    twins = np.tril(center_distances(centers) < COINCIDENT * radius, -1)
    return np.flatnonzero(empty | (twins & ~empty).any(axis=1))


def _converge(problem: Problem, full_pass: Pass, centers: Floats) -> Solution:
    options, space, summary = problem.options, problem.space, problem.fine
    separation = None
    if options.algorithm.separated and len(centers) > 1:
        separation = Separation(options.separation, options.fuzziness, space.low, space.high)
    update = Update(full_pass, options.m, separation, summary)
    slowness = max(LEAST_SLOWNESS, len(centers) / 2)
    stop = Stop(options.tol, options.max_iter, space.span, problem.survey.extent.pixels, slowness)
    if not options.accelerate:
        return solve(update, centers, stop)
    if summary.complete:
        return solve(update, centers, stop, QuasiNewton())
    on_summary = replace(update, full_pass=summary.sums)
    rough_stop = replace(
        stop, tol=max(stop.tol, SUMMARY_TOL), max_iter=SUMMARY_MAX_ITER, slowness=1
    )
    rough = solve(on_summary, centers, rough_stop, QuasiNewton())
    # Hard classes move in jumps, so their slope shows only over a wider nudge.
    nudge = stop.spread(rough.history[-1]) * (0.25 if options.m is None else 0.02)
    newton = newton_matrix(replace(on_summary, spare_points=None), rough.centers, nudge)
    return solve(update, rough.centers, stop, QuasiNewton(newton))
