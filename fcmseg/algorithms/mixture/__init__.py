"""The Gaussian mixture's fit: a start, then EM on a summary and on all the samples."""

from dataclasses import replace
from functools import partial

import numpy as np

from fcmseg.algorithms import Classes
from fcmseg.algorithms.mixture.em import expectation_maximisation
from fcmseg.algorithms.mixture.start import first_state, from_marks
from fcmseg.arrays import Floats
from fcmseg.core.problem import Problem
from fcmseg.core.rules.gaussian import GaussianRule
from fcmseg.core.rules.hard import HardRule

# A flat class has this spread among features whose range is near 1, which float32 still resolves.
MIN_SPREAD = 1e-6
# EM crawls where classes overlap. Steps on a summary are cheap, so they go on to this share of tol.
SUMMARY_TOL_SHARE = 1e-3
SUMMARY_MAX_ITER = 500


def gaussian_mixture(problem: Problem) -> Classes:
    """Return the classes of a Gaussian mixture, less any that is nowhere the likeliest."""
    options = problem.options
    rule = GaussianRule(variance_floor(problem), holds_means=options.fixed)
    if problem.marked is not None:
        state = from_marks(rule, problem.marked)
        return Classes(rule, problem.to_values(problem.marked.means), state)
    hard = replace(problem, rule=HardRule())
    summary = hard.fine
    # A summary's point stands for a whole cell, whose spread a class must not fall below.
    blurred = replace(rule, floor=rule.floor + summary.cell_width**2 / 12)
    state, fit = first_state(hard, blurred)
    converge = partial(expectation_maximisation, accelerate=options.accelerate)
    fine_tol = options.tolerance * SUMMARY_TOL_SHARE
    while True:
        if options.accelerate and not summary.complete:
            state = converge(blurred, summary.loaded.sums, state, fine_tol, SUMMARY_MAX_ITER).state
        goal = fine_tol if summary.complete or not options.accelerate else options.tolerance
        solution = converge(
            rule, problem.full_pass, state, goal, options.max_iter, options.tolerance
        )
        state = solution.state
        likeliest = np.unique(summary.loaded.labels(rule.kernel(state), rule.parameters(state)))
        if len(likeliest) == len(state) or options.fixed or not solution.converged:
            break
        state = state[likeliest - 1]
    fit = replace(fit, history=solution.history, converged=solution.converged)
    return Classes(rule, problem.to_values(rule.unpack(state)[0]), state, fit)


def variance_floor(problem: Problem) -> Floats:
    """Return the least variance of each feature. That of a constant one gives it no say."""
    space, extent = problem.space, problem.samples.extent
    least = MIN_SPREAD * max(1.0, MIN_SPREAD * space.reach)
    is_per_channel = space.map.whitening is None and space.map.lab_white is None
    is_constant = (extent.low == extent.high) if is_per_channel else np.zeros(problem.channels)
    return np.where(is_constant, 1.0, least) ** 2
