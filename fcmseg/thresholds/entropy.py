"""Kapur's criterion: the sum of the classes' own entropies, in nats."""

import numpy as np

from fcmseg.arrays import Array, Floats


class Entropy:
    """Entropies of runs of levels in a histogram whose weights are all positive."""

    def __init__(self, weights: Array) -> None:
        weights = weights.astype(np.float64)
        self._mass = np.cumulative_sum(weights, include_initial=True)
        self._information = np.cumulative_sum(weights * np.log(weights), include_initial=True)

    def of_class(self, start: Array, stop: Array) -> Floats:
        """Of the levels from `start` to before `stop`. The two broadcast."""
        mass = self._mass[stop] - self._mass[start]
        information = self._information[stop] - self._information[start]
        return np.asarray(np.log(mass) - information / mass)

    def of_cuts(self, cuts: Array) -> Floats:
        """(...) from (..., k) rising indices, each the last level of a lower class."""
        bounds = np.zeros((*cuts.shape[:-1], cuts.shape[-1] + 2), np.intp)
        bounds[..., 1:-1] = cuts + 1
        bounds[..., -1] = len(self._mass) - 1
        return np.asarray(self.of_class(bounds[..., :-1], bounds[..., 1:]).sum(axis=-1))


def kapur_entropy(weights: Array, cuts: Array) -> Floats:
    """The entropy of each set of cuts along the last axis."""
    return Entropy(weights).of_cuts(cuts)
