"""Estimates each input's bias field for `--bias`, from the pixels inside its regions."""

import itertools
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander

from fcmseg.algorithms.spatial import halo, sample_size
from fcmseg.algorithms.spatial.correction import GAIN, HAZE, BiasField, corrected_rows
from fcmseg.algorithms.spatial.guides import denoised, kmeans
from fcmseg.algorithms.spatial.probe import Probe, class_means, nearest, residuals
from fcmseg.algorithms.spatial.sampling import Input, lattice_of, overview
from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends.protocol import Backend
from fcmseg.core.features import FeatureMap
from fcmseg.core.solver import least_gap
from fcmseg.image import whole
from fcmseg.model import Model
from fcmseg.options import Options

# A flexible field can pass anatomy off as shading. So each term has a ridge of this stiffness times
# the square of its curvature, and a field is taken only if it leaves this share of the variance.
DEGREE, STIFFNESS, MAX_VARIANCE_SHARE = 5, 0.05, 0.8
# A field is fitted in so many steps, to so many pixels from this smoothest share of each class.
STEPS, FIT_PIXELS, INNER_SHARE = 6, 4096, 0.3
# A residual of this many deviations is scaled by half.
OUTLIER = 2.0
# No gain, and no image's brightness against a model's, is beyond this factor or its inverse.
MAX_GAIN = 2.0
# Of values that are about 1. It keeps the equations of a clean image well conditioned.
MIN_VARIANCE = 1e-8
# An image of one class fits any of the model's, so of equal fits the least change must win.
BRIGHTNESS_PRIOR = 1e-3


def estimate_fields(
    inputs: Sequence[Input], model: Model, reference: Floats | None, backend: Backend
) -> tuple[list[BiasField], Floats]:
    """Return each input's bias field, from one pass over it, and the classes that they lead to.

    The fields bring all inputs to the brightness of the `reference` classes, or else to their mean.
    """
    shadings = [_estimate(source, model, backend) for source in inputs]
    if reference is None:
        # An input that lacks a class has halved another, so its centers lie close.
        fullest = max(
            shadings, key=lambda each: (len(each.centers), least_gap(each.centers / each.unit))
        )
        level = np.log([each.brightness(fullest.centers) for each in shadings]).mean()
        reference = fullest.centers * np.exp(level)
    return [
        replace(each.field, brightness=each.brightness(reference)) for each in shadings
    ], reference


class _Shading(NamedTuple):
    """One input's bias field, and the classes that were found with it."""

    field: BiasField
    centers: Floats
    sizes: Array
    unit: float  # about the largest value

    def brightness(self, centers: Floats) -> float:
        """Return the factor that best takes `centers` to this input's classes."""
        if not self.sizes.any():
            return 1.0
        own, target = self.centers / self.unit, centers / self.unit

        def fit(ratio: float) -> tuple[float, float]:
            matched = target[nearest(ratio * target, own.T)]
            ratio = self.sizes @ (own * matched).sum(axis=1)
            ratio = ratio / (self.sizes @ np.square(matched).sum(axis=1) or 1) or 1
            ratio = min(max(ratio, 1 / MAX_GAIN), MAX_GAIN)
            prior = BRIGHTNESS_PRIOR * np.square(np.log(ratio) * own)
            return self.sizes @ (np.square(own - ratio * matched) + prior).sum(axis=1), ratio

        # The second start suits an input that has every class, and the first one that does not.
        return float(
            min(fit(1), fit(float(np.linalg.norm(own) / (np.linalg.norm(target) or 1))))[1]
        )


class _Fit(NamedTuple):
    """A field's coefficients, and the classes that it leaves in the sampled pixels."""

    variance: float  # within the classes, pooled: a tight one alone must not justify a field
    coefficients: Floats  # (2, terms)
    centers: Floats
    labels: Array


@dataclass(frozen=True)
class _Interior:
    """Some pixels inside regions, to which a field is fitted."""

    denoised: Floats  # (channels, pixels), which decide the classes
    brightness: Floats  # the mean of each pixel's own channels, which no blur has mixed
    is_clipped: Mask  # whether a channel that varies is at an end of its range
    basis: Floats  # (pixels, terms), each with a mean of 0
    ridge: Floats  # for each term
    cells: Array  # (axes, pixels): where each lies on a grid about as fine as the field

    def best_fit(self, options: Options) -> _Fit:
        """Return no field, a gain, a haze or both: the simplest that explains the pixels well."""
        zeros = np.zeros((2, len(self.ridge)))
        flat, singles = self._alternate(zeros, [], kmeans(self.denoised, options)), []
        for part in GAIN, HAZE:
            start = zeros.copy()
            start[part] = self._from_pairs(part)
            centers = kmeans(self._corrected(self.fields(start)), options)
            singles.append(self._alternate(start, [part], centers))
        single = min(singles, key=lambda fit: fit.variance)
        if single.variance >= MAX_VARIANCE_SHARE * flat.variance:
            return flat
        both = self._alternate(single.coefficients, [GAIN, HAZE], single.centers)
        return both if both.variance < MAX_VARIANCE_SHARE * single.variance else single

    def fields(self, coefficients: Floats) -> Floats:
        """Return the logarithm of the gain, and the haze, at each pixel."""
        fields = coefficients @ self.basis.T
        fields[GAIN] = fields[GAIN].clip(-math.log(MAX_GAIN), math.log(MAX_GAIN))
        return fields

    def _corrected(self, fields: Floats) -> Floats:
        return np.asarray((self.denoised - fields[HAZE]) * np.exp(-fields[GAIN]))

    def _variances(self, squares: Floats, labels: Array) -> Floats:
        """Return the variance of each pixel's class, from the squares of the residuals.

        With a shared one, the field would bend a tight background in order to even out objects of
        unlike brightness. Clipped pixels show no spread of their own, so they take the image's.
        """
        counted = ~self.is_clipped
        own = np.bincount(labels, squares * counted) / np.bincount(labels, counted).clip(min=1)
        return np.asarray(np.where(counted, own[labels], squares.mean()) + MIN_VARIANCE)

    def _from_pairs(self, part: int) -> Floats:
        """Return the coefficients of a gain or a haze that explain how nearby pixels differ.

        That needs no classes, which strong shading would get wrong. Pairs across edges lose weight.
        """
        shuffled = np.random.default_rng(0).permutation(len(self.basis))
        order = shuffled[np.lexsort(self.cells[:, shuffled])]
        values = self.denoised.mean(axis=0)[order]
        slopes, differences = np.diff(self.basis[order], axis=0), np.diff(values)
        if part == GAIN:
            slopes *= (values[:-1] + differences / 2)[:, np.newaxis]
        coefficients = np.zeros(len(self.ridge))
        for _ in range(STEPS if len(slopes) else 0):
            squares = np.square(differences - slopes @ coefficients)
            scales = _robust_scales(squares, np.median(squares) + MIN_VARIANCE)
            coefficients = _ridge_step(
                slopes * scales[:, np.newaxis], differences * scales, self.ridge, 0.0
            )
        return coefficients

    def _alternate(self, coefficients: Floats, parts: list[int], centers: Floats) -> _Fit:
        """Label the pixels and take a Gauss-Newton step on these parts, a few times in turn."""
        coefficients, ridge = coefficients.copy(), np.tile(self.ridge, len(parts))
        for steps_left in range(STEPS if parts else 0, -1, -1):
            fields = self.fields(coefficients)
            corrected, gain = self._corrected(fields), np.exp(fields[GAIN])
            labels = nearest(centers, corrected)
            centers = class_means(corrected, labels, centers)
            squares = np.square(gain * residuals(corrected, labels, centers)).mean(axis=0)
            if not steps_left:
                break
            lit = gain * centers.mean(axis=1)[labels]
            scales = _robust_scales(squares, self._variances(squares, labels))
            factors = [scales * lit if part == GAIN else scales for part in parts]
            slopes = np.hstack([self.basis * each[:, np.newaxis] for each in factors])
            # What a change of the centers can do as well is taken out of the slopes.
            members = (labels == np.unique(labels)[:, np.newaxis]) * gain * scales
            members /= np.linalg.norm(members, axis=1, keepdims=True)
            slopes -= members.T @ (members @ slopes)
            errors = (self.brightness - lit - fields[HAZE]) * scales
            step = _ridge_step(slopes, errors, ridge, coefficients[parts].ravel())
            coefficients[parts] += step.reshape(len(parts), -1)
        return _Fit(float(squares.mean()) + MIN_VARIANCE, coefficients, centers, labels)


def _estimate(source: Input, model: Model, backend: Backend) -> _Shading:
    """Return the field of an input, fitted to the pixels inside the regions of its overview."""
    header, clusters = source.header, len(model.centers)
    space = np.array(halo(header, 1))
    polynomials = np.zeros((2, *(DEGREE * space + 1)))
    image, steps = overview(source, sample_size(header, clusters))
    if not space.any() or not np.any(image.valid):
        flat = BiasField(np.zeros((len(space), 2)), polynomials, np.zeros((2, 2)))
        return _Shading(flat, model.centers[:1], np.zeros(1), 1.0)
    rows = corrected_rows(image, whole(image.shape), None, model.gray, backend.threads)
    largest = float(np.abs(rows.compacted().values, dtype=np.float64).max())
    scale = np.full(rows.values.shape[1], 1 / max(largest, sys.float_info.min))
    options = Options(clusters=max(clusters, 2))
    probe = Probe(lattice_of(image), rows, FeatureMap(0 * scale, scale), options.seed, backend)
    values, inner = _find_interior(probe, options)
    top = float(np.abs(values).max()) or 1.0  # which no hot pixel has set
    unit = top / scale[0]

    places = np.array(np.unravel_index(probe.pixels, image.shape)) * np.c_[list(steps)]
    box = np.stack([places.min(axis=1), places.max(axis=1)], axis=1)
    scaled = np.array(
        [np.interp(at, ends, (-1, 1)) for at, ends in zip(places[:, inner], box, strict=True)]
    )
    every = np.indices(polynomials.shape[1:]).reshape(len(space), -1)
    powers = every[:, every.sum(axis=0) <= DEGREE][:, 1:]
    basis = math.prod(legvander(at, DEGREE)[:, own] for at, own in zip(scaled, powers, strict=True))
    means = np.mean(basis, axis=0)
    own, lowest, highest = probe.values[:, inner].T, probe.values.min(1), probe.values.max(1)
    interior = _Interior(
        values / top,
        own.mean(axis=1, dtype=np.float64) / top,
        ((own == lowest) != (own == highest)).any(axis=1),
        basis - means,
        STIFFNESS * powers.sum(axis=0) ** 4,
        np.floor((scaled + 1) * np.c_[space] * (DEGREE + 1) / 2),
    )
    fit, units = interior.best_fit(options), np.array([[1], [unit]])
    polynomials[:, *powers] = fit.coefficients * units
    polynomials.reshape(2, -1)[:, 0] = -(fit.coefficients * units) @ means
    # Beyond what the pixels showed, a polynomial would run away.
    fields = interior.fields(fit.coefficients) * units
    field = BiasField(box, polynomials, np.stack([fields.min(axis=1), fields.max(axis=1)], axis=1))
    return _Shading(
        field, fit.centers * unit, np.bincount(fit.labels, None, len(fit.centers)), unit
    )


def _find_interior(probe: Probe, options: Options) -> tuple[Floats, Array]:
    """Return the denoised values and the indices of some probed pixels that lie inside regions.

    They are the smoothest of each class. Pixels at boundaries mix two, which looks like shading.
    """
    steps, least = probe.planes.lattice.stencil(1).offsets, math.inf
    for stage in itertools.islice(denoised(probe), 1, None):
        error = float(np.square(stage.blind - probe.values).mean())
        if error >= least:
            break
        least, values = error, stage.values
        around = (probe.clipped(stage.features, step) for step in (*steps, *-steps))
        roughness = np.sum([np.square(each - values).sum(axis=0) for each in around], axis=0)
    labels = nearest(kmeans(values, options), values)
    is_inner = np.zeros(len(labels), bool)
    for label in np.flatnonzero(np.bincount(labels)):
        own = roughness[labels == label]
        is_inner[labels == label] = own <= np.quantile(own, INNER_SHARE)
    inner = np.flatnonzero(is_inner)
    inner = inner[:: math.ceil(len(inner) / FIT_PIXELS)]
    return values[:, inner].astype(np.float64), inner


def _robust_scales(squares: Floats, variances: Floats) -> Floats:
    """Return the factors that standardise residuals with these squares, and damp the large ones."""
    return np.asarray(variances**-0.5 / (1 + squares / (OUTLIER**2 * variances)))


def _ridge_step(slopes: Floats, errors: Floats, ridge: Floats, start: Floats | float) -> Floats:
    """Return the step from `start` that minimises the mean squared error plus the ridge's term."""
    normal = slopes.T @ slopes / len(errors) + np.diag(ridge)
    return np.asarray(
        np.linalg.solve(normal, slopes.T @ errors / len(errors) - ridge * start), np.float64
    )
