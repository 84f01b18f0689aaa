"""Ways to need fewer passes. The solver rejects any proposal that raises the objective."""

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.solver.update import Update

MEMORY = 6
# The slope costs a pass over the summary for each coordinate, and a cubic solve.
MOST_NEWTON_COORDINATES = 200
# Slower modes than this are beyond what a summary can estimate.
MOST_CONTRACTION = 0.98


class Anderson:
    """Extrapolates a fixed-point iteration from its last few steps."""

    def __init__(self, newton: Floats | None = None) -> None:
        self._newton = newton
        self._steps: list[Floats] = []
        self._targets: list[Floats] = []

    def propose(self, centers: Floats, step: Floats) -> Floats:
        """Where to look next, given the plain `step` from `centers`."""
        step = step.ravel() if self._newton is None else self._newton @ step.ravel()
        target = centers.ravel() + step
        memory = min(MEMORY, len(step))
        self._steps = [*self._steps[-memory:], step]
        self._targets = [*self._targets[-memory:], target]
        if len(self._steps) > 1:
            changes = step - np.array(self._steps[:-1])
            gram = changes @ changes.T
            # Without damping, nearly parallel steps would amplify float32's noise.
            gram.flat[:: len(gram) + 1] += 1e-6 * gram.diagonal() + 1e-300
            mixture = np.linalg.solve(gram, changes @ step)
            target = target - mixture @ (target - np.array(self._targets[:-1]))
        return target.reshape(centers.shape)

    def forget(self) -> None:
        self._newton = None
        self._steps, self._targets = [], []


def newton_matrix(update: Update, centers: Floats, nudge: float) -> Floats | None:
    """(I - J)^-1, with J the slope of the update on a summary, by central differences.

    The samples' slope is nearly the summary's, so this turns their plain step into one that lands
    almost on their fixed point.
    """
    size = centers.size
    if size > MOST_NEWTON_COORDINATES:
        return None
    nudges = nudge * np.eye(size).reshape(size, *centers.shape)
    moved, _ = update(np.concatenate([centers + nudges, centers - nudges]))
    slope = (moved[:size] - moved[size:]).reshape(size, size).T / (2 * nudge)
    try:
        return np.asarray(np.linalg.inv(np.eye(size) - MOST_CONTRACTION * slope), np.float64)
    except np.linalg.LinAlgError:
        return None
