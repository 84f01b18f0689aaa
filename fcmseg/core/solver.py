"""The loop that takes a state to a fixed point of its rule's update. It knows no device."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.core.acceleration import QuasiNewton
from fcmseg.core.rules import Rule, Step
from fcmseg.core.rules.hard import nearest_center
from fcmseg.core.summary import Summary
from fcmseg.core.workspace import Pass

# The shares that float32 leaves uncertain of a center's coordinates, and of an objective.
CENTER_NOISE, OBJECTIVE_NOISE = 5e-7, 2e-7
MAX_STEP_RATIO = 0.99
# If this many accelerated passes gain nothing, the steps that remain are float32's rounding.
STALLED_PASSES = 100
# A step minimises a quadratic bound on the objective, so any multiple below 2 still descends.
OVERRELAXATION = 1.8
ROUND_STEPS = 10

# A penalty adds a term to the objective: it returns the step that the given states then take.
Penalty = Callable[[Step, Floats], Step]


@dataclass(frozen=True)
class Update:
    """A rule's step over some samples, for a stack of states at once."""

    full_pass: Pass
    rule: Rule
    penalty: Penalty | None = None
    spare_points: Summary | None = None  # where a center that attracts nothing is moved to

    def __call__(self, states: Floats) -> Step:
        step = self.rule.step(self.full_pass, states)
        if self.penalty is not None and step.weights.all():
            return self.penalty(step, states)
        if self.spare_points is not None and not step.weights.all():
            for state, empty in zip(step.moved, step.weights[..., 0] == 0, strict=True):
                reseed(state, np.flatnonzero(empty), self.spare_points)
        return step


@dataclass(frozen=True)
class Solution:
    """Where an iteration ended."""

    state: Floats
    history: tuple[float, ...]  # the objective after each pass
    converged: bool


@dataclass(frozen=True)
class Stop:
    """The test of convergence: that centers move less than `tol` of the data's range."""

    tol: float
    max_iter: int
    span: float
    weight: float  # of all the samples
    # Without the summary's curvature, the way to go may be this many plain steps and not show.
    slowness: float

    def spread(self, objective: float) -> float:
        """Return about how far a sample is from its center."""
        return max(math.sqrt(abs(objective) / self.weight), 1e-7 * self.span)

    def reach(self, objective: float) -> float:
        """Return the longest move. With many classes, centers travel far beyond their spread."""
        return max(self.spread(objective), self.span / 16)

    def allowance(self, objective: float) -> float:
        """Return the longest move that counts as converged."""
        # A fill value far from the signal stretches the range; the classes' spread does not.
        return self.tol * min(self.span, 32 * self.spread(objective))


def solve(
    update: Update, state: Floats, stop: Stop, accelerator: QuasiNewton | None = None
) -> Solution:
    """Iterate the update from `state`, rejecting any accelerated move that raises the objective."""
    history: list[float] = []
    plain, extrapolated, last_movement = state, False, math.inf
    while len(history) < stop.max_iter:
        (moved,), (objective,), (weights,) = update(state[np.newaxis])
        if extrapolated and not objective <= history[-1] + OBJECTIVE_NOISE * abs(history[-1]):
            history.append(history[-1])
            state, extrapolated, accelerator = plain, False, QuasiNewton()
            continue
        history.append(float(objective))
        plain, step = moved, moved - state
        movement = float((np.abs(step) - CENTER_NOISE * np.abs(moved)).max())
        if movement <= 0:
            break
        if not weights.all():  # a center has jumped, so what was learnt no longer holds
            move, accelerator = step, accelerator and QuasiNewton()
        else:
            move = (
                accelerator.propose(step, weights, stop.reach(objective)) if accelerator else step
            )
        # Where convergence is slow, the plain step is far shorter than the way still to go.
        if update.rule.is_fuzzy and accelerator and not _stalled(history, STALLED_PASSES):
            slowness = stop.slowness if accelerator.newton is None else 1
            movement = max(slowness * movement, float(np.abs(move - step).max()))
        elif update.rule.is_fuzzy and accelerator:
            # At a high m, rounding alone can keep even the plain step above the allowance.
            if _stalled(history, 2 * STALLED_PASSES) and movement <= stop.tol * stop.span:
                break
        elif update.rule.is_fuzzy:
            # Steps that shrink by a steady ratio add up to a geometric series.
            ratio, last_movement = min(movement / last_movement, MAX_STEP_RATIO), movement
            movement /= 1 - ratio
        if movement <= stop.allowance(objective):
            break
        state, extrapolated = state + move, bool(accelerator and accelerator.extrapolates)
    else:
        return Solution(plain, tuple(history), converged=False)
    # The last step is taken only if the objective, which is known before it, would not show it.
    unnoticed = (weights * step**2).sum() <= OBJECTIVE_NOISE * abs(objective)
    return Solution(plain if unnoticed else state, tuple(history), converged=True)


def _stalled(history: list[float], passes: int) -> bool:
    """Return whether the last so many passes gained nothing."""
    if len(history) <= passes:
        return False
    return history[-1 - passes] - history[-1] <= OBJECTIVE_NOISE * abs(history[-1])


def advance(update: Update, starts: Floats, steps: int) -> tuple[Floats, Floats]:
    """Return a stack of states after some steps, and their objectives before the last step."""
    for _ in range(steps - 1):
        starts = starts + OVERRELAXATION * (update(starts).moved - starts)
    return update(starts)[:2]


def race(update: Update, starts: Floats) -> Floats:
    """Return the best of many states, advancing all and dropping two thirds after each round."""
    while len(starts) > 1:
        starts, objectives = advance(update, starts, ROUND_STEPS)
        starts = starts[np.argsort(objectives, kind="stable")[: -(-len(starts) // 3)]]
    best: Floats = starts[0]
    return best


def reseed(state: Floats, empty: Array, summary: Summary) -> None:
    """Move each empty center, in place, to the point that the others serve worst."""
    if not 0 < len(empty) < len(state):
        return
    centers = state[:, : summary.points.shape[1]]
    others = np.delete(centers, empty, axis=0)
    gaps = np.abs(summary.points - others[nearest_center(summary.loaded, others) - 1])
    # Or the rounding of a center on a far fill value would outweigh the whole signal.
    errors = np.square((gaps - CENTER_NOISE * np.abs(summary.points)).clip(min=0)).sum(axis=1)
    for index in empty:
        worst = np.argmax(errors * summary.weights)
        if errors[worst] == 0:
            return
        centers[index] = summary.points[worst]
        errors = np.minimum(errors, np.square(summary.points - centers[index]).sum(axis=1))


def center_distances(centers: Floats) -> Floats:
    """Return the (..., c, c) distances between (..., c, d) centers."""
    squares = np.zeros((*centers.shape[:-1], centers.shape[-2]))
    for channel in np.moveaxis(centers, -1, 0):
        squares += np.square(channel[..., None] - channel[..., None, :])
    return np.sqrt(squares)


def least_gap(centers: Floats) -> float:
    """Return the distance between the nearest two centers, or infinity if there is only one."""
    return float(center_distances(centers)[np.triu_indices(len(centers), 1)].min(initial=np.inf))
