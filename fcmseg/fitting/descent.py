"""Takes starting centers to convergence: on the summary first, so that full passes are few."""

from dataclasses import replace

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.fitting.problem import Problem
from fcmseg.solver.acceleration import Anderson, newton_matrix
from fcmseg.solver.iterate import Solution, Stop, solve
from fcmseg.solver.update import Update, reseed
from fcmseg.solver.workspace import Pass

# The summary's own fixed point is about this far from the samples', as a share of the range.
SUMMARY_TOL = 3e-4
SUMMARY_MAX_ITER = 500
MOST_RESEEDS = 3


def descend(problem: Problem, full_pass: Pass, centers: Floats) -> Solution:
    solution = _converge(problem, full_pass, centers)
    # A fuzzy center can pull on samples and yet be nearest to none, as when two coincide.
    for _ in range(MOST_RESEEDS):
        empty = empty_classes(problem, full_pass, solution.centers)
        if not len(empty) or not solution.converged:
            break
        centers = solution.centers.copy()
        reseed(centers, empty, problem.fine)
        solution = _converge(problem, full_pass, centers)
    return solution


def empty_classes(problem: Problem, full_pass: Pass, centers: Floats) -> Array:
    """The centers that no sample is nearest to. The summary rules that out almost always."""
    if problem.fine.sums(centers[np.newaxis], None).unpack()[1].all():
        return np.empty(0, np.intp)
    return np.flatnonzero(full_pass(centers[np.newaxis], None).unpack()[1] == 0)


def _converge(problem: Problem, full_pass: Pass, centers: Floats) -> Solution:
    options, summary = problem.options, problem.fine
    separation = options.separation if options.algorithm.separated else 0.0
    update = Update(full_pass, options.m, separation, summary)
    stop = Stop(options.tol, options.max_iter, problem.space.span, problem.survey.extent.pixels)
    if not options.accelerate:
        return solve(update, centers, stop)
    if summary.complete:
        return solve(update, centers, stop, Anderson())
    on_summary = replace(update, full_pass=summary.sums)
    rough_stop = replace(stop, tol=max(stop.tol, SUMMARY_TOL), max_iter=SUMMARY_MAX_ITER)
    rough = solve(on_summary, centers, rough_stop, Anderson())
    # Hard classes move in jumps, so their slope shows only over a wider nudge.
    nudge = stop.spread(rough.history[-1]) * (0.25 if options.m is None else 0.02)
    newton = newton_matrix(replace(on_summary, spare_points=None), rough.centers, nudge)
    return solve(update, rough.centers, stop, Anderson(newton))
