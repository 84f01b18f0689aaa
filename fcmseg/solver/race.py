"""Advances many starts together on a summary, and keeps the best."""

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.solver.update import Update

# A step minimises a quadratic bound on the objective, so any multiple below 2 still descends.
OVERSHOOT = 1.8
ROUND_STEPS = 10


def advance(update: Update, starts: Floats, steps: int) -> tuple[Floats, Floats]:
    """The (sets, c, d) centers after some steps, and their objectives before the last."""
    for _ in range(steps - 1):
        starts = starts + OVERSHOOT * (update(starts).moved - starts)
    return update(starts)[:2]


def race(update: Update, starts: Floats) -> Floats:
    """The worse two thirds drop out after each round."""
    while len(starts) > 1:
        starts, objectives = advance(update, starts, ROUND_STEPS)
        starts = starts[np.argsort(objectives, kind="stable")[: -(-len(starts) // 3)]]
    best: Floats = starts[0]
    return best
