"""The loop that takes one set of centers to a fixed point."""

import math
from dataclasses import dataclass

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.solver.acceleration import QuasiNewton
from fcmseg.solver.update import CENTER_NOISE, Update

# What float32 leaves uncertain of an objective.
OBJECTIVE_NOISE = 2e-7
MOST_RATIO = 0.99
# If this many accelerated passes gain nothing, the steps that remain are float32's rounding.
STALLED_PASSES = 100


@dataclass(frozen=True)
class Solution:
    centers: Floats
    history: tuple[float, ...]  # the objective after each pass
    converged: bool


@dataclass(frozen=True)
class Stop:
    """When the centers move less than `tol` of the data's range."""

    tol: float
    max_iter: int
    span: float
    pixels: int
    # Without the summary's curvature, the way to go may be this many plain steps and not show.
    slowness: float

    def spread(self, objective: float) -> float:
        """About how far a sample is from its center."""
        return max(math.sqrt(abs(objective) / self.pixels), 1e-7 * self.span)

    def reach(self, objective: float) -> float:
        """The longest move. With many classes, centers must travel far beyond their spread."""
        return max(self.spread(objective), self.span / 16)

    def allowance(self, objective: float) -> float:
        # A fill value far from the signal stretches the range; the classes' spread does not.
        return self.tol * min(self.span, 32 * self.spread(objective))


def solve(
    update: Update, centers: Floats, stop: Stop, accelerator: QuasiNewton | None = None
) -> Solution:
    history: list[float] = []
    plain, extrapolated, last_movement = centers, False, math.inf
    while len(history) < stop.max_iter:
        (moved,), (objective,), (pull,) = update(centers[np.newaxis])
        if extrapolated and not objective <= history[-1] + OBJECTIVE_NOISE * abs(history[-1]):
            history.append(history[-1])
            centers, extrapolated, accelerator = plain, False, QuasiNewton()
            continue
        history.append(float(objective))
        plain, step = moved, moved - centers
        movement = float((np.abs(step) - CENTER_NOISE * np.abs(moved)).max())
        if movement <= 0:
            break
        if not pull.all():  # a center has jumped, so what was learnt no longer holds
            move, accelerator = step, accelerator and QuasiNewton()
        else:
            move = accelerator.propose(step, pull, stop.reach(objective)) if accelerator else step
        # Where convergence is slow, the plain step is far shorter than the way still to go.
        if update.m is not None and accelerator and not _stalled(history, STALLED_PASSES):
            slowness = stop.slowness if accelerator.newton is None else 1
            movement = max(slowness * movement, float(np.abs(move - step).max()))
        elif update.m is not None and accelerator:
            # At a high m, rounding alone can keep even the plain step above the allowance.
            if _stalled(history, 2 * STALLED_PASSES) and movement <= stop.tol * stop.span:
                break
        elif update.m is not None:
            # Steps that shrink by a steady ratio add up to a geometric series.
            ratio, last_movement = min(movement / last_movement, MOST_RATIO), movement
            movement /= 1 - ratio
        if movement <= stop.allowance(objective):
            break
        centers, extrapolated = centers + move, bool(accelerator and accelerator.extrapolates)
    else:
        return Solution(plain, tuple(history), converged=False)
    # The last step is taken only if the objective, which is known before it, would not show it.
    unnoticed = (pull * step**2).sum() <= OBJECTIVE_NOISE * abs(objective)
    return Solution(plain if unnoticed else centers, tuple(history), converged=True)


def _stalled(history: list[float], passes: int) -> bool:
    if len(history) <= passes:
        return False
    return history[-1 - passes] - history[-1] <= OBJECTIVE_NOISE * abs(history[-1])
