"""Finds small, distinct classes: moves the least useful center to the worst-served points.

Descent alone never takes a center from a flat class that has two to a far class that has none.
"""

from functools import partial

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.core.chunks import Chunk
from fcmseg.core.features import FeatureMap
from fcmseg.core.growth import merge_cheapest, squared_errors
from fcmseg.core.problem import Problem
from fcmseg.core.rules.hard import partition
from fcmseg.core.solver import Solution, Update, advance
from fcmseg.core.summary import Summary
from fcmseg.threads import CACHE_VALUES, blocks

# So many points are drawn, by their squared error, as places for a center.
PLACES = 16
# The share of the objective that a move must gain. The papers' seedings stand unless far off.
MIN_GAIN, GROSS_GAIN = 0.01, 0.4
# A move is tried, for so many steps, if with hard classes it wins back this share of its loss.
TRIAL_STEPS, TRIAL_RATIO = 4, 0.75
# A summary has missed a class if the samples' objective is this many times its own.
MISSED = 1.1


def on_summary(problem: Problem, state: Floats, min_gain: float) -> Floats:
    """Return the state after every move that takes that share off the summary's objective."""
    summary = problem.fine
    update = Update(summary.loaded.sums, problem.rule)
    for _ in range(len(state) - 1):
        errors, loss, moved = _least_useful(summary, state[:, : problem.channels])
        place, gain = _best_place(summary, errors)
        if not gain > TRIAL_RATIO * loss + MIN_GAIN * (summary.weights @ errors):
            break
        trials = np.array([state, problem.rule.state(np.vstack([moved, place]))])
        trials, objectives = advance(update, trials, TRIAL_STEPS)
        if not objectives[1] < (1 - min_gain) * objectives[0]:
            break
        state = trials[1]
    return state


def on_samples(problem: Problem, solution: Solution) -> tuple[Problem, Floats] | None:
    """Return a better state with a center on the worst-served sample, if a draw has missed that.

    It comes with the problem whose summary has the new class, which would else seem empty.
    """
    summary, state, rule = problem.fine, solution.state, problem.rule
    # The cells of a grid miss nothing.
    if summary.complete or summary.cell_width or len(state) < 2 or not solution.converged:
        return None
    if solution.history[-1] <= MISSED * rule.objective(summary.loaded, state):
        return None
    centers = state[:, : problem.channels]
    farthest = problem.samples.source.map(partial(_farthest, problem.space.map, centers))
    _, place = max(farthest, key=lambda found: found[0])
    trial = rule.state(np.vstack([_least_useful(summary, centers)[2], place]))
    (trial,), (objective,) = advance(Update(problem.full_pass, rule), trial[None], TRIAL_STEPS)
    if not objective < (1 - MIN_GAIN) * solution.history[-1]:
        return None
    centers = trial[:, : problem.channels]
    weights = np.append(summary.weights, partition(problem.full_pass, centers)[0][-1])
    points = np.vstack([summary.points, centers[-1]])
    return problem.unprojected(Summary(points, weights, summary.threads)), trial


def _least_useful(summary: Summary, centers: Floats) -> tuple[Floats, float, Floats]:
    """Return each point's squared error, Ward's cost of the cheapest merge, and its centers."""
    labels, errors = squared_errors(summary, centers)
    merged, cost = merge_cheapest(centers, np.bincount(labels, summary.weights, len(centers)), 1)
    return errors, cost, merged


def _best_place(summary: Summary, errors: Floats) -> tuple[Floats, float]:
    """Return the point at which one more center would save the most error, and that saving."""
    points, running = summary.points, np.cumsum(errors * summary.weights)
    drawn = running.searchsorted((np.arange(PLACES) + 0.5) / PLACES * running[-1])
    places = points[[*drawn, errors.argmax()]]
    savings = 2 * places @ points.T
    savings += errors - np.einsum("ij,ij->i", points, points)
    savings -= np.square(places).sum(axis=1, keepdims=True)
    gains = savings.clip(min=0, out=savings) @ summary.weights
    return places[gains.argmax()], float(gains.max())


def _farthest(features: FeatureMap, centers: Floats, chunk: Chunk) -> tuple[float, Floats]:
    """Return the largest squared error in a chunk, and the features of its sample."""
    found = 0.0, centers[0]
    for span in blocks(len(chunk.values), CACHE_VALUES // max(centers.shape)):
        points = features.to_features(chunk.values[span])
        nearest = (np.square(centers).sum(axis=1)[:, None] - 2 * centers @ points.T).min(axis=0)
        errors = nearest + np.einsum("ij,ij->i", points, points)
        if errors.max() > found[0]:
            found = float(errors.max()), points[errors.argmax()]
    return found
