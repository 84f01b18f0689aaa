"""The gain field of `--bias`: the exponential of a polynomial in space, shared by all channels.

Values here are features measured from black, (pixels, channels), so that the gain multiplies them.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.polynomial.legendre import legvander

from fcmseg.arrays import Array, Floats
from fcmseg.backends.spatial_passes import GainTerms

# A supple field can pass anatomy off as shading, or bend to fit a wrong class in a corner. So each
# degree must leave no more than this share of the stiffest field's error.
ERROR_BY_DEGREE = {3: 1.0, 4: 0.92, 5: 0.7}
MOST_PAIRS = 8192
ALTERNATIONS, REWEIGHTINGS = 8, 8
# Holds the field flat where only black pixels, or none, could say otherwise.
RIDGE = 1e-4
MOST_LOG_GAIN = 10.0

# Centers for some values: so many of them, or with None as many as the user asked for.
Cluster = Callable[[Floats, int | None], Floats]


@dataclass(frozen=True, eq=False)
class Gain:
    factors: tuple[Array, ...]  # for each axis of space, Legendre polynomials: (extent, degrees)
    powers: Array  # (terms, rank)
    coefficients: Floats
    level: float = 0.0  # the polynomial's constant

    @classmethod
    def flat(cls, extents: tuple[int, ...], coordinates: Array, degree: int) -> Self:
        """No gain yet, in terms that span the box around `coordinates`, (rank, pixels)."""
        factors = tuple(
            legvander(np.interp(np.arange(extent), (at.min(), at.max()), (-1, 1)), degree)
            for extent, at in zip(extents, coordinates, strict=True)
        )
        every = np.array(list(itertools.product(range(degree + 1), repeat=len(extents))))
        powers = every[every.sum(axis=1) <= degree][1:]
        return cls(factors, powers, np.zeros(len(powers)))

    def basis(self, coordinates: Array) -> Floats:
        """Every term at each pixel: (pixels, terms)."""
        terms = np.ones((coordinates.shape[1], len(self.powers)))
        for factor, powers, at in zip(self.factors, self.powers.T, coordinates, strict=True):
            terms *= factor[:, powers][at]
        return terms

    def at(self, basis: Floats) -> Floats:
        """The gain at the pixels of `basis`, as a column."""
        log_gain = np.clip(basis @ self.coefficients + self.level, -MOST_LOG_GAIN, MOST_LOG_GAIN)
        return np.asarray(np.exp(log_gain)[:, np.newaxis])

    def terms(self, black: Floats) -> GainTerms:
        cube = np.zeros([factor.shape[1] for factor in self.factors])
        cube[tuple(self.powers.T)] = self.coefficients
        cube.flat[0] = self.level
        for axis, factor in enumerate(self.factors[:-1]):
            cube = np.moveaxis(np.tensordot(factor, cube, (1, axis)), 0, axis)
        return GainTerms(cube / math.log(2), self.factors[-1].T, black)

    def moved(self, step: Floats, basis: Floats) -> Self:
        """Changed by `step`, and scaled to a geometric mean of 1 over the pixels of `basis`."""
        coefficients = self.coefficients + step
        return replace(self, coefficients=coefficients, level=-float((basis @ coefficients).mean()))

    def refit(self, basis: Floats, values: Floats, labels: Array, trust: Floats) -> Self:
        """A Gauss-Newton step on `trust * |value - gain * center|^2`, with the centers free."""
        gain = self.at(basis)
        expected = gain * _centers(values, labels, gain, trust)[labels]
        weights = trust * np.square(expected).sum(axis=1)
        pulls = trust * (expected * (values - expected)).sum(axis=1)
        weighted = basis * weights[:, np.newaxis]
        # What a change of the centers can do as well is taken out of the normal equations.
        by_class = _class_sums(weighted, labels)
        class_weights = np.bincount(labels, weights)[:, np.newaxis]
        normal = weighted.T @ basis - by_class.T @ _ratio(by_class, class_weights)
        ridge = RIDGE * weights.sum()
        return self.moved(_solve(normal, basis.T @ pulls - ridge * self.coefficients, ridge), basis)


def first_gain(
    extents: tuple[int, ...], places: tuple[Array, Array], pairs: Floats, cluster: Cluster
) -> Gain:
    """The best of a few fits by value alone. `pairs` are the values at two nearby `places`.

    From a flat field, strong shading can lock in wrong classes. The ratios within pairs show its
    slope without any classes, but thin structures mislead them. So both are tried.
    """
    fits: list[tuple[float, Gain]] = []
    count = None
    stride = math.ceil(pairs.shape[1] / MOST_PAIRS)
    pairs, places = pairs[:, ::stride], (places[0][:, ::stride], places[1][:, ::stride])
    for degree, handicap in ERROR_BY_DEGREE.items():
        flat = Gain.flat(extents, places[0], degree)
        basis = flat.basis(places[0])
        sloped = flat.moved(_slopes(basis - flat.basis(places[1]), pairs), basis)
        for start in (sloped,) if fits else (sloped, flat):
            centers = cluster(pairs[0] / start.at(basis), count)
            count = len(centers)  # errors compare only at one number of classes
            error, gain = _alternate(start, basis, pairs[0], centers)
            fits.append((error / handicap, gain))
    return min(fits, key=lambda fit: fit[0])[1]


def _slopes(basis_steps: Floats, pairs: Floats) -> Floats:
    """Coefficients that explain the pairs' ratios. Pairs that span an edge are weighted down."""
    brightness = np.maximum(np.linalg.norm(pairs, axis=-1), 1e-30)
    log_ratios = np.log(brightness[0] / brightness[1])
    precision = np.square(brightness.min(axis=0))
    coefficients = np.zeros(basis_steps.shape[1])
    for _ in range(REWEIGHTINGS):
        errors = precision * np.square(log_ratios - basis_steps @ coefficients)
        usual = np.quantile(errors, 0.5, weights=precision, method="inverted_cdf")
        weights = precision / np.square(1 + errors / (4 * usual + 1e-6 * precision.mean()))
        weighted = basis_steps.T * weights
        normal = weighted @ basis_steps
        coefficients = _solve(normal, weighted @ log_ratios, RIDGE * normal.diagonal().mean())
    return coefficients


def _alternate(gain: Gain, basis: Floats, values: Floats, centers: Floats) -> tuple[float, Gain]:
    """Classify and refit in turn. Returns the squared error too."""
    trust = np.ones(len(values))
    for _ in range(ALTERNATIONS):
        corrected = values / gain.at(basis)
        labels = (np.square(centers).sum(axis=1) - 2 * corrected @ centers.T).argmin(axis=1)
        gain = gain.refit(basis, values, labels, trust)
        centers = _centers(values, labels, gain.at(basis), trust)
    return float(np.square(values - gain.at(basis) * centers[labels]).sum()), gain


def _centers(values: Floats, labels: Array, gain: Floats, trust: Floats) -> Floats:
    weights = gain * trust[:, np.newaxis]
    return _ratio(_class_sums(weights * values, labels), _class_sums(weights * gain, labels))


def _class_sums(rows: Floats, labels: Array) -> Floats:
    members = labels == np.arange(labels.max() + 1)[:, np.newaxis]
    return np.asarray(members.astype(np.float64) @ rows)


def _ratio(above: Floats, below: Array) -> Floats:
    return np.asarray(above / np.where(below > 0, below, 1))


def _solve(normal: Floats, right: Floats, ridge: float) -> Floats:
    if not ridge > 0:
        return np.zeros_like(right)
    return np.linalg.solve(normal + ridge * np.eye(len(right)), right).astype(np.float64)
