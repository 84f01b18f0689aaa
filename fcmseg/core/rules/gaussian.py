"""A Gaussian mixture: each class has a weight, a mean and a covariance, and EM updates them."""

import math
from dataclasses import replace
from functools import cache
from typing import Any, Self

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.protocol import RuleKernel
from fcmseg.core.features import FeatureMap, finite_array
from fcmseg.core.rules import Rule, Step
from fcmseg.core.workspace import Pass
from fcmseg.records import record

# The share of each covariance that is replaced by the classes' average one. It keeps a class from
# collapsing onto a clipped value, or from handing its tail to a wider neighbour.
SHRINKAGE = 0.075
# The E step raises likelihoods to this power. Plain EM lets overlapping classes slide into each
# other, to fit the shape of a class that is not quite Gaussian.
SHARPNESS = 1.1
# This share of the average variances is added too, so that bands may repeat each other.
RIDGE = 1e-4
# Sums in float32 are off by less than this share.
ROUNDING = 1e-5
# A class that attracts less has sums that underflow. It keeps this weight, for a finite cost.
MIN_WEIGHT = 1e-20


@record(eq=False)
class GaussianRule(Rule):
    """The EM update with shrinkage. A state's row is a mean, a weight and a flat covariance."""

    floor: Floats | float = 0.0  # added to each feature's variance, for classes that are flat
    holds_means: bool = False
    sharpness: float = SHARPNESS
    weights: Floats | None = None  # (c,), once fitted
    covariances: Floats | None = None  # (c, k, k) in feature space, once fitted
    is_fuzzy = True
    has_distances = False

    @classmethod
    def from_dict(cls, stored: dict[str, Any], shape: tuple[int, int]) -> Self:
        weights = finite_array(stored["weights"], shape[:1])
        covariances = finite_array(stored["covariances"], (*shape, shape[1]))
        if weights.min() <= 0 or np.linalg.eigvalsh(covariances).min() <= 0:
            raise ValueError("its weights or its covariances are not positive")
        return cls(weights=weights, covariances=covariances)

    def to_dict(self) -> dict[str, Any]:
        arrays = {"weights": self.weights, "covariances": self.covariances}
        return {"rule": "gaussian"} | {key: np.asarray(arrays[key]).tolist() for key in arrays}

    @staticmethod
    def pack(means: Floats, weights: Floats, covariances: Floats) -> Floats:
        """Return the state, or the stack of states, of classes with these parameters."""
        flat = covariances.reshape(*weights.shape, -1)
        return np.concatenate([means, weights[..., None], flat], axis=-1)

    @staticmethod
    def unpack(state: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the means, the weights and the covariances in a state or a stack of states."""
        size = math.isqrt(state.shape[-1] - 1)
        covariances = state[..., size + 1 :].reshape(*state.shape[:-1], size, size)
        return state[..., :size], state[..., size], covariances

    def kernel(self, state: Floats) -> RuleKernel:
        return RuleKernel("gaussian", math.comb(math.isqrt(state.shape[-1] - 1) + 2, 2))

    def parameters(self, state: Floats) -> Floats:
        means, weights, covariances = self.unpack(state)
        inverse = np.linalg.inv(np.linalg.cholesky(2 * covariances))
        log_scales = np.log(math.sqrt(math.pi) / inverse.diagonal(axis1=-2, axis2=-1))
        base = log_scales.sum(axis=-1) - np.log(weights)
        rows, columns = _triangle(means.shape[-1])
        return np.concatenate([means, inverse[..., rows, columns], base[..., None]], axis=-1)

    def state(self, centers: Floats) -> Floats:
        assert self.weights is not None
        assert self.covariances is not None
        return self.pack(centers, self.weights, self.covariances)

    def fitted(self, state: Floats, order: Array) -> Self:
        _, weights, covariances = self.unpack(state[order])
        return replace(self, weights=weights, covariances=covariances)

    def step(self, full_pass: Pass, states: Floats) -> Step:
        parameters, size = self.parameters(states), self.unpack(states)[0].shape[-1]
        parameters[..., size:-1] *= math.sqrt(self.sharpness)
        parameters[..., -1] *= self.sharpness
        sums = full_pass(self.kernel(states), parameters)
        rows = sums[:, :-1].reshape(*states.shape[:2], -1)
        return Step(self.update(states, rows), sums[:, -1] / self.sharpness, rows[..., -1:])

    def update(self, states: Floats, rows: Floats) -> Floats:
        """Return the M step's states, from each class's sums as the kernel lays them out."""
        means = self.unpack(states)[0].astype(np.float32)  # as the kernel has centered them
        size, sizes = means.shape[-1], rows[..., -1]
        moments = rows / np.where(sizes > MIN_WEIGHT, sizes, np.inf)[..., None]
        shifts = moments[..., :size]
        scatters = moments[..., size + _triangle_places(size)]
        rounding = ROUNDING * scatters.max(axis=-3, keepdims=True)
        if self.holds_means:
            return self.estimate(self.unpack(states)[0], sizes, scatters, rounding=rounding)
        scatters -= shifts[..., :, None] * shifts[..., None, :]
        return self.estimate(means + shifts, sizes, scatters, rounding=rounding)

    def estimate(
        self,
        means: Floats,
        sizes: Floats,
        scatters: Floats,
        shrinkage: Floats | float = SHRINKAGE,
        rounding: Floats | float = 0.0,
    ) -> Floats:
        """Return the state of classes with these means, sizes and sample covariances.

        The ridge is at least their `rounding`, so that no covariance is left negative.
        """
        # Each class counts alike, or a large background would lend its spread to all the others.
        average = scatters.mean(axis=-3, keepdims=True)
        ridge = np.maximum(RIDGE * average, rounding) + self.floor
        shared = shrinkage * average + ridge * np.eye(means.shape[-1])
        weights = (sizes / sizes.sum(axis=-1, keepdims=True)).clip(min=MIN_WEIGHT)
        return self.pack(means, weights, (1 - shrinkage) * scatters + shared)

    def reported(self, objective: float, features: FeatureMap) -> float:
        return objective

    def boundaries(self, centers: Floats) -> None:
        """Return None: a wide class can win on both sides of a narrow one."""


@cache
def _triangle(size: int) -> tuple[Array, ...]:
    """Return the rows and the columns of a lower triangle's entries, row by row."""
    return np.tril_indices(size)


@cache
def _triangle_places(size: int) -> Array:
    """Return where each entry of a symmetric matrix lies among those of its lower triangle."""
    places = np.empty((size, size), np.intp)
    places[_triangle(size)] = places.T[_triangle(size)] = np.arange(size * (size + 1) // 2)
    return places
