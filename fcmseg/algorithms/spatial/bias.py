"""The bias field of `--bias`: a gain that is the exponential of a polynomial in space.

All channels and frames share it. It multiplies features measured from black, (pixels, channels).
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.polynomial.legendre import legvander

from fcmseg.algorithms.spatial.probe import Probe
from fcmseg.arrays import Array, Floats
from fcmseg.backends.lattice import Lattice
from fcmseg.backends.protocol import Buffer
from fcmseg.backends.spatial_passes import GainTerms
from fcmseg.image import Window

# A flexible field can pass anatomy off as shading, or bend to fit a wrong class in a corner. So
# each degree must leave no more than this share of the stiffest field's error.
ERROR_BY_DEGREE = {3: 1.0, 4: 0.92, 5: 0.7}
MAX_PAIRS, ALTERNATIONS, REWEIGHTINGS, MAX_LOG_GAIN = 8192, 8, 8, 10.0
# The ridge holds the field flat where only black pixels, or none, could say otherwise.
RIDGE = 1e-4
# How far apart the pixels of a pair can be, as a share of the image's extent.
PAIR_REACH = 1 / 16
# Pixels at boundaries mix two classes, which looks like shading. Only those count whose
# neighbours have at least this share of their weight in the same class.
MIN_AGREEMENT = 0.7

# Returns centers for some values: so many of them, or with None as many as the user asked for.
Cluster = Callable[[Floats, int | None], Floats]


@dataclass(frozen=True, eq=False)
class BiasField:
    """A sum of products of Legendre polynomials, which is the logarithm of the gain."""

    box: Array  # (rank, 2): the coordinates that map to -1 and 1; the field is constant beyond
    powers: Array  # (terms, rank)
    coefficients: Floats
    black: Floats  # the features that no gain changes
    level: float = 0.0  # the polynomial's constant

    @classmethod
    def flat(cls, coordinates: Array, degree: int, black: Floats) -> Self:
        """Return a gain of 1 whose terms span the box around `coordinates`, (rank, pixels)."""
        box = np.stack([coordinates.min(axis=1), coordinates.max(axis=1)], axis=1)
        every = np.array(list(itertools.product(range(degree + 1), repeat=len(box))))
        powers = every[every.sum(axis=1) <= degree][1:]
        return cls(box, powers, np.zeros(len(powers)), black)

    def basis(self, coordinates: Array) -> Floats:
        """Return every term at each of `coordinates`, as (pixels, terms)."""
        terms = np.ones((coordinates.shape[1], len(self.powers)))
        factors = self._factors([np.arange(at.max() + 1) for at in coordinates])
        for factor, powers, at in zip(factors, self.powers.T, coordinates, strict=True):
            terms *= factor[:, powers][at]
        return terms

    def gain(self, basis: Floats) -> Floats:
        """Return the gain at the pixels of `basis`, as a column."""
        log_gain = np.clip(basis @ self.coefficients + self.level, -MAX_LOG_GAIN, MAX_LOG_GAIN)
        return np.asarray(np.exp(log_gain)[:, np.newaxis])

    def over(self, lattice: Lattice, window: Window) -> GainTerms:
        """Return the field over a window of its image, in the kernels' separable form."""
        spans = [window[axis] for axis in lattice.order[-lattice.rank :]]
        *outer, inner = self._factors([np.arange(span.start, span.stop) for span in spans])
        cube = np.zeros([inner.shape[1]] * len(spans))
        cube[tuple(self.powers.T)] = self.coefficients
        cube.flat[0] = self.level
        for axis, factor in enumerate(outer):
            cube = np.moveaxis(np.tensordot(factor, cube, (1, axis)), 0, axis)
        return GainTerms(cube / math.log(2), inner.T, self.black)

    def moved(self, step: Floats, basis: Floats) -> Self:
        """Return the field changed by `step`, with a geometric mean of 1 over `basis`."""
        coefficients = self.coefficients + step
        return replace(self, coefficients=coefficients, level=-float((basis @ coefficients).mean()))

    def refit(self, basis: Floats, values: Floats, labels: Array, weights: Floats) -> Self:
        """Take a Gauss-Newton step on `weights * |value - gain * center|^2`, with free centers."""
        gain = self.gain(basis)
        expected = gain * _centers(values, labels, gain, weights)[labels]
        curvatures = weights * np.square(expected).sum(axis=1)
        gradients = weights * (expected * (values - expected)).sum(axis=1)
        weighted = basis * curvatures[:, np.newaxis]
        # What a change of the centers can do as well is taken out of the normal equations.
        by_class = _class_sums(weighted, labels)
        class_curvatures = np.bincount(labels, curvatures)[:, np.newaxis]
        normal = weighted.T @ basis - by_class.T @ _ratio(by_class, class_curvatures)
        ridge = RIDGE * curvatures.sum()
        step = _solve(normal, basis.T @ gradients - ridge * self.coefficients, ridge)
        return self.moved(step, basis)

    def _factors(self, coordinates: Sequence[Array]) -> list[Array]:
        """Return each axis's polynomials at its coordinates, as (coordinates, degrees)."""
        scaled = (
            np.interp(at, ends, (-1, 1)) for at, ends in zip(coordinates, self.box, strict=True)
        )
        return [legvander(at, self.powers.max()) for at in scaled]


class BiasEstimator:
    """Fits a bias field to the probed pixels, and refits it as their classes change."""

    def __init__(self, probe: Probe, guide: Buffer, black: Floats, cluster: Cluster) -> None:
        """Fit the first field by value to `guide`, which is the features or a denoised copy."""
        self._probe = probe
        self._values = probe.winsorize(probe.read(probe.features)) - black
        lattice, here = probe.planes.lattice, probe.coordinates
        extents = np.array(lattice.shape[1:])[:, np.newaxis]
        reach = np.ceil(extents * PAIR_REACH).astype(int)
        near = here.copy()
        near[1:] += np.random.default_rng(0).integers(-reach, reach + 1, here[1:].shape)
        near[1:] = near[1:].clip(0, extents - 1)
        # Where the partner is left out, the pixel pairs with itself, which shows no slope.
        near = np.where(probe.is_valid(lattice.sites_at(near) - probe.sites), near, here)
        places, offsets = np.stack([here, near]), lattice.sites_at(near) - probe.sites
        pairs = probe.winsorize(probe.read(guide, np.stack([0 * offsets, offsets]))) - black
        every = slice(None, None, math.ceil(len(offsets) / MAX_PAIRS))
        self.field = _fit_by_value(places[:, 1:, every], pairs[:, every], black, cluster)
        self._basis = self.field.basis(here[1:])

    def correct(self, probed: Floats) -> Floats:
        """Return the probed pixels' features with the field divided out."""
        return (probed - self.field.black) / self.field.gain(self._basis) + self.field.black

    def refit(self, classes: Buffer) -> None:
        """Improve the field by one step, on the probed pixels that lie inside regions."""
        probe = self._probe
        stencil = probe.planes.lattice.stencil()
        offsets = np.concatenate([stencil.offsets, -stencil.offsets])[:, np.newaxis]
        labels = probe.read(classes)[:, 0]
        alike = (probe.read(classes, offsets)[..., 0] == labels) & probe.is_valid(offsets)
        inner = np.tile(stencil.weights, 2) @ alike >= MIN_AGREEMENT * stencil.total
        self.field = self.field.refit(self._basis, self._values, labels, inner.astype(float))


def _fit_by_value(places: Array, pairs: Floats, black: Floats, cluster: Cluster) -> BiasField:
    """Return the best of a few fits to `pairs`, the values at two arrays of `places`.

    From a flat field, strong shading can lock in wrong classes. The ratios within pairs show its
    slope without any classes, but thin structures mislead them. So both starts are tried.
    """
    fits: list[tuple[float, BiasField]] = []
    (here, near), count = places, None
    for degree, handicap in ERROR_BY_DEGREE.items():
        flat = BiasField.flat(here, degree, black)
        basis = flat.basis(here)
        sloped = flat.moved(_fit_ratios(basis - flat.basis(near), pairs), basis)
        for start in (sloped,) if fits else (sloped, flat):
            centers = cluster(pairs[0] / start.gain(basis), count)
            count = len(centers)  # errors compare only at one number of classes
            error, field = _alternate(start, basis, pairs[0], centers)
            fits.append((error / handicap, field))
    return min(fits, key=lambda fit: fit[0])[1]


def _fit_ratios(basis_steps: Floats, pairs: Floats) -> Floats:
    """Return coefficients that explain the pairs' ratios, with those across edges weighted down."""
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


def _alternate(
    field: BiasField, basis: Floats, values: Floats, centers: Floats
) -> tuple[float, BiasField]:
    """Classify the values and refit the field in turn, and return the squared error and field."""
    weights = np.ones(len(values))
    for _ in range(ALTERNATIONS):
        corrected = values / field.gain(basis)
        labels = (np.square(centers).sum(axis=1) - 2 * corrected @ centers.T).argmin(axis=1)
        field = field.refit(basis, values, labels, weights)
        centers = _centers(values, labels, field.gain(basis), weights)
    return float(np.square(values - field.gain(basis) * centers[labels]).sum()), field


def _centers(values: Floats, labels: Array, gain: Floats, weights: Floats) -> Floats:
    """Return the centers that minimise `weights * |value - gain * center|^2`."""
    weights = gain * weights[:, np.newaxis]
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
