"""How far apart centers lie, against the noise."""

import math

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.core.solver import least_gap

# Centers this many deviations of the noise apart can be told apart by value alone.
WELL_SEPARATED = 4.5


def are_separated(centers: Floats, noise_variance: float) -> bool:
    return least_gap(centers) > WELL_SEPARATED * math.sqrt(noise_variance)


def squared_distances(centers: Floats, values: Floats) -> Floats:
    """(centers, values)."""
    lengths = np.square(centers).sum(axis=1, keepdims=True) + np.square(values).sum(axis=1)
    return np.asarray(np.maximum(lengths - 2 * centers @ values.T, 0))
