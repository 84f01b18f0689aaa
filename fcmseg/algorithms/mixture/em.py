"""Takes a Gaussian mixture to a fixed point of EM, in few passes."""

import math

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.core.rules.gaussian import GaussianRule
from fcmseg.core.solver import Solution
from fcmseg.core.workspace import Pass

# A step that gains less than this, in nats a pixel, is float32's rounding.
MIN_GAIN = 1e-11
# A leap changes no class by more than this share of its weight or spread, so both stay positive.
MAX_LEAP = 0.5


def expectation_maximisation(
    rule: GaussianRule,
    full_pass: Pass,
    state: Floats,
    goal: float,
    max_iter: int,
    enough: float = 0.0,
    *,
    accelerate: bool = True,
) -> Solution:
    """Return the state from which an EM step gains at most `goal` nats a pixel.

    A fit that runs out of passes has still converged if its gain is at most `enough`. Shrinkage
    leaves EM no objective that must fall, so leaps are bounded in length rather than tested.
    """
    history: list[float] = []
    earlier = state
    while True:
        (moved,), (objective,), _ = rule.step(full_pass, state[np.newaxis])
        history.append(float(objective))
        metric = _FisherMetric(state)
        gain = metric.length(moved - state) ** 2 / 2
        if gain <= max(goal, MIN_GAIN) or len(history) == max_iter:
            return Solution(state, tuple(history), gain <= max(goal, enough, MIN_GAIN))
        if accelerate and len(history) % 2 == 0:
            moved = _leap(earlier, state, moved, metric)
        earlier, state = state, moved


class _FisherMetric:
    """Measures a state's changes: half a squared length is about their divergence in nats."""

    def __init__(self, state: Floats) -> None:
        _, self._weights, covariances = GaussianRule.unpack(state)
        self._whitening = np.linalg.inv(np.linalg.cholesky(covariances))

    def squares(self, change: Floats) -> Floats:
        """Return the squared length of each class's change, relative to its weight and spread."""
        means, weights, covariances = GaussianRule.unpack(change)
        shifts = self._whitening @ means[..., None]
        stretches = self._whitening @ covariances @ self._whitening.swapaxes(1, 2)
        squares = np.square(shifts).sum(axis=(1, 2)) + np.square(stretches).sum(axis=(1, 2)) / 2
        return np.asarray(squares + np.square(weights / self._weights))

    def length(self, change: Floats) -> float:
        """Return the length of a change, with each class counted by its weight."""
        return math.sqrt(self._weights @ self.squares(change))


def _leap(first: Floats, second: Floats, third: Floats, metric: _FisherMetric) -> Floats:
    """Return where three successive states lead, by Varadhan and Roland's SQUAREM."""
    step, bend = second - first, third - 2 * second + first
    factor = metric.length(step) / max(metric.length(bend), MIN_GAIN)
    while factor > 1:
        state = first + 2 * factor * step + factor**2 * bend
        if metric.squares(state - second).max() <= MAX_LEAP**2:
            return state
        factor /= 2
    return third
