"""The loop that takes one set of centers to a fixed point."""

import math
from dataclasses import dataclass

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.solver.acceleration import Anderson
from fcmseg.solver.update import Update

# What float32 leaves uncertain: of an objective, and of a center's distance from the origin.
OBJECTIVE_NOISE = 2e-7
CENTER_NOISE = 5e-7
MOST_RATIO = 0.99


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

    def spread(self, objective: float) -> float:
        """About how far a sample is from its center."""
        return max(math.sqrt(abs(objective) / self.pixels), 1e-7 * self.span)

    def allowance(self, objective: float) -> float:
        # A fill value far from the signal stretches the range; the classes' spread does not.
        return self.tol * min(self.span, 32 * self.spread(objective))


def solve(
    update: Update, centers: Floats, stop: Stop, anderson: Anderson | None = None
) -> Solution:
    history: list[float] = []
    plain, extrapolated, last_movement = centers, False, math.inf
    while len(history) < stop.max_iter:
        (moved,), (objective,) = update(centers[np.newaxis])
        if anderson and extrapolated and not objective <= _with_noise(history[-1]):
            anderson.forget()
            history.append(history[-1])
            centers, extrapolated = plain, False
            continue
        history.append(float(objective))
        plain, step = moved, moved - centers
        movement = float((np.abs(step) - CENTER_NOISE * np.abs(moved)).max())
        if movement <= 0:
            return Solution(plain, tuple(history), converged=True)
        proposal = anderson.propose(centers, step) if anderson else plain
        if update.m is not None:
            # Where convergence is slow, the plain step is far shorter than the way still to go.
            movement = max(movement, float(np.abs(proposal - plain).max()))
            if anderson is None:
                # Steps that shrink by a steady ratio add up to a geometric series.
                ratio, last_movement = min(movement / last_movement, MOST_RATIO), movement
                movement /= 1 - ratio
        if movement <= stop.allowance(objective):
            return Solution(plain, tuple(history), converged=True)
        centers, extrapolated = proposal, anderson is not None
    return Solution(plain, tuple(history), converged=False)


def _with_noise(objective: float) -> float:
    return objective + OBJECTIVE_NOISE * abs(objective)
