"""Ways to need fewer passes. The solver rejects any proposal that raises the objective.

The plain step times each class's weight is minus half the objective's gradient, so the fixed point
can be sought as a minimum. Unlike a search for a zero of the step, that is not drawn to saddles,
which abound where classes are many.
"""

import math
from collections.abc import Callable
from itertools import cycle

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.core.rules import Step

MEMORY = 30
# A move that finds less than this share of the curvature expected, or none, counts as finding that.
MIN_CURVATURE = 0.2
# A move that promises less than this share of the plain step's gain shows the memory to be stale.
MIN_GAIN = 0.1
# The slope costs a pass over the summary for each coordinate, and a cubic solve.
MAX_NEWTON_COORDINATES = 200
# With more classes, the summary's slope is too rough to help.
MAX_NEWTON_CLASSES = 32
# Slower modes than this are beyond what a summary can estimate.
MAX_CONTRACTION = 0.98


class QuasiNewton:
    """Limited-memory BFGS with Powell's damping, starting from `newton` or from the plain step."""

    def __init__(self, newton: Floats | None = None) -> None:
        self.newton = newton
        self._last: tuple[Floats, Floats, Floats] | None = None  # a move, and its step and weights
        self._memory: _Memory | None = None
        self._stretch = 1.0

    @property
    def extrapolates(self) -> bool:
        return self.newton is not None or self._memory is not None

    def propose(self, step: Floats, weights: Floats, reach: float = math.inf) -> Floats:
        """Return the next move, given the plain `step` from where the last move led."""
        shape = step.shape
        step, weights = step.ravel(), weights.repeat(shape[-1])

        def first_guess(downhill: Floats) -> Floats:
            return (
                self._stretch * downhill / weights
                if self.newton is None
                else self.newton @ downhill
            )

        if self._last is not None:
            self._learn(*self._last, step)
        downhill = weights * step
        move = self._memory.refine(first_guess, downhill) if self._memory else first_guess(downhill)
        # A longer move could leap into another optimum's basin.
        if (length := np.abs(move).max()) > reach:
            move *= min(1, max(reach, np.abs(step).max()) / length)
        if self._memory and not move.dot(downhill) > MIN_GAIN * step.dot(downhill):
            self.newton, self._memory, self._stretch, move = None, None, 1.0, step
        self._last = move, step, weights
        return move.reshape(shape)

    def _learn(self, move: Floats, last_step: Floats, weights: Floats, step: Floats) -> None:
        """Remember a move, and the damped change of the gradient over it."""
        expected, left = weights * last_step, weights * step
        modelled, remaining = move.dot(expected), move.dot(left)
        if not modelled > 0:  # only by rounding
            return
        if remaining > (limit := (1 - MIN_CURVATURE) * modelled):
            left, remaining = left * (limit / remaining), limit
        change, curvature = expected - left, modelled - remaining
        self._memory = self._memory or _Memory(len(move))
        self._memory.add(move, change, curvature)
        self._stretch = max(1.0, curvature / change.dot(change / weights))


class _Memory:
    """The last moves and the gradient's change over each, in a ring."""

    def __init__(self, size: int) -> None:
        self._moves, self._changes = np.zeros((2, MEMORY, size))
        self._curvatures = np.zeros(MEMORY)
        # The inverse of the triangle of moves times later changes does BFGS's two loops at once.
        self._inverse = np.zeros((MEMORY, MEMORY))
        self._slots = cycle(range(MEMORY))

    def add(self, move: Floats, change: Floats, curvature: float) -> None:
        slot, inverse = next(self._slots), self._inverse
        inverse[slot] = 0  # the oldest pair has no other entry
        inverse[:, slot] = inverse.dot(self._moves.dot(change)) / -curvature
        inverse[slot, slot] = 1 / curvature
        self._moves[slot], self._changes[slot], self._curvatures[slot] = move, change, curvature

    def refine(self, first_guess: Callable[[Floats], Floats], downhill: Floats) -> Floats:
        """Return the inverse Hessian, which starts as `first_guess`, times `downhill`."""
        shares = self._inverse.dot(self._moves.dot(downhill))
        move = first_guess(downhill - shares.dot(self._changes))
        mismatch = self._curvatures * shares - self._changes.dot(move)
        move += mismatch.dot(self._inverse).dot(self._moves)
        return move


def newton_matrix(update: Callable[[Floats], Step], state: Floats, nudge: float) -> Floats | None:
    """Return the objective's inverse Hessian on a summary, by central differences of the update.

    The samples' curvature is nearly the summary's, so this turns their gradient into a move that
    lands almost on their fixed point.
    """
    size = state.size
    if size > MAX_NEWTON_COORDINATES or len(state) > MAX_NEWTON_CLASSES:
        return None
    nudges = nudge * np.eye(size).reshape(size, *state.shape)
    moved, _, weights = update(np.concatenate([state + nudges, state - nudges]))
    if not weights.all():
        return None
    # Scaled by the roots of the weights, the slope is symmetric.
    roots = np.sqrt(weights.mean(axis=0)).repeat(state.shape[1])[:, None]
    slope = (moved[:size] - moved[size:]).reshape(size, size).T / (2 * nudge) * roots / roots.T
    rates, modes = np.linalg.eigh((slope + slope.T) / 2)
    modes /= roots
    return np.asarray((modes / (1 - MAX_CONTRACTION * rates.clip(0, 1))) @ modes.T)
