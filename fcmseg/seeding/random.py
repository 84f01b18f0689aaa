"""The textbook start: the values of pixels drawn at random."""

import numpy as np

from fcmseg.arrays import Array, Floats


def random_seeds(values: Array, weights: Floats, clusters: int, rng: np.random.Generator) -> Array:
    """Distinct rows, each drawn in proportion to its weight."""
    arrivals = rng.standard_exponential(len(values)) / weights
    first = np.argpartition(arrivals, clusters - 1)[:clusters]
    return values[first[np.argsort(arrivals[first])]]
