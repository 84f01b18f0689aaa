"""K-means: the nearest center takes a sample's whole weight, and the first wins a tie."""

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.protocol import Loaded, RuleKernel
from fcmseg.core.rules import Rule
from fcmseg.core.workspace import Pass


class HardRule(Rule):
    """Lloyd's update."""

    def kernel(self, state: Floats) -> RuleKernel:
        return RuleKernel("hard", state.shape[-1] + 1)


def nearest_center(loaded: Loaded, centers: Floats) -> Array:
    """Return the number, from 1, of the center that is nearest to each loaded sample."""
    return loaded.labels(HardRule().kernel(centers), centers)


def partition(full_pass: Pass, centers: Floats) -> tuple[Floats, float]:
    """Return the weight of the samples that are nearest to each center, and their squared error."""
    _, (error,), sizes = HardRule().step(full_pass, centers[np.newaxis])
    return sizes.ravel(), float(error)
