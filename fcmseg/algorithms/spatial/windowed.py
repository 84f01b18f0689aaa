"""Fits `sfcm` to patches of any number of inputs, and labels an input window by window."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fcmseg.algorithms.spatial import bytes_a_pixel, halo, max_halo
from fcmseg.algorithms.spatial.bias import MAX_LOG_GAIN, BiasField
from fcmseg.algorithms.spatial.fit import black_level, build_model, can_smooth, fit_field
from fcmseg.algorithms.spatial.histograms import Bins
from fcmseg.algorithms.spatial.mean_field import MeanField, MeanFieldFit, SpatialMemberships, ramped
from fcmseg.algorithms.spatial.probe import Probe, load_features, squared_distances
from fcmseg.algorithms.spatial.sampling import Input, Piece, overview, sample_patches
from fcmseg.algorithms.spatial.start import despeckle, find_start
from fcmseg.arrays import Array, Floats
from fcmseg.backends.lattice import Lattice
from fcmseg.backends.protocol import Backend
from fcmseg.core.chunks import Chunk
from fcmseg.core.features import FeatureMap, pixel_rows
from fcmseg.core.rules.fuzzy import FuzzyRule
from fcmseg.core.samples import Samples
from fcmseg.core.solver import least_gap
from fcmseg.core.space import choose_space
from fcmseg.errors import InputError
from fcmseg.image import Image, Window
from fcmseg.model import ClassHistograms, Model
from fcmseg.options import Options

# The planes of the patches, or of an overview, take at most so many bytes and pixels.
SAMPLE_BYTES, MAX_SAMPLE_PIXELS = 22_000_000, 1 << 20
# A model of centers alone learns its histograms in so few updates that its classes cannot drift.
LEARNING_UPDATES = 4
# A bias field absorbs an image's overall brightness within this factor of the model's.
MAX_BRIGHTNESS_RATIO = 2.0
# An image of one class fits any of the model's, so of equal fits the least change must win.
BRIGHTNESS_PRIOR = 1e-3
# Labelling takes more updates under a strong prior, which moves boundaries further. The strength
# is ramped up over this share of them.
MIN_UPDATES, UPDATES_PER_NAT, RAMP_SHARE = 8, 2.5, 2 / 3


def fit_sampled(
    inputs: Sequence[Input], options: Options, survey: Samples, backend: Backend
) -> Model | None:
    """Return one model for all the inputs, or None where plain FCM is the answer.

    `survey` is of all their samples. Each input is read once, or twice under `--bias`.
    """
    header = inputs[0].header
    if not can_smooth(survey, options) or not any(any(max_halo(each.header)) for each in inputs):
        return None
    features = choose_space(survey, options, header.peak)[1].pixel_map
    sampler = _Sampler(features, options, backend)
    fields = _at_one_brightness([sampler.shading(source) for source in inputs])
    probe = sampler.patches(inputs, fields, max(survey.extent.pixels, 1))
    fitted = fit_field(probe, options) if probe else None
    if fitted is None:
        return None
    # The energy is scaled from the patches to all the pixels.
    scale = survey.extent.pixels / int(fitted.sizes.sum())
    fitted.history = [energy * scale for energy in fitted.history]
    return build_model(fitted, header, features, survey, options)[0]


class Labeller:
    """Labels windows of one input by a fixed number of local passes, so that they have no seams."""

    def __init__(self, model: Model, source: Input, backend: Backend) -> None:
        """Read the input once for any bias field, and once if the model has no histograms."""
        term, header, centers = model.spatial, source.header, model.feature_centers
        assert term is not None
        options = Options(
            algo=model.algo,
            clusters=max(len(centers), 2),
            smoothing="auto" if term.strength else 0,
            bias=term.bias,
            space="gray" if model.gray else "native",
        )
        sampler = _Sampler(model.features, options, backend)
        shading = sampler.shading(source)
        bias = shading.field_for(centers) if shading else None
        histograms = term.histograms or sampler.histograms(source, bias, centers, term.strength)
        self._model, self._bias, self._bins = model, bias, Bins(histograms.levels)
        self._costs = self._bins.costs(histograms.counts, histograms.redundancy)
        # That of the whole input, so that all windows share the neighbours' weights.
        self._lattice = _lattice(header)
        passes = max(max_halo(header))
        self._filters = min(histograms.filters, passes // 2)
        wanted = max(MIN_UPDATES, round(UPDATES_PER_NAT * term.strength))
        updates = min(passes - self._filters, wanted)
        self._strengths = [ramped(term.strength, n / updates / RAMP_SHARE) for n in range(updates)]
        self.halo = halo(header, self._filters + updates)

    def label(self, image: Image, window: Window, part: Window, on: Backend) -> SpatialMemberships:
        """Return the classes of a `part` of `image`, which is the input's pixels in `window`.

        They are those of the whole input, except within `halo` of an edge that is not the input's.
        """
        model, centers, levels = self._model, self._model.feature_centers, self._bins.levels
        lattice = _resized(self._lattice, image.shape)
        stencil = lattice.stencil()
        planes, values = load_features(lattice, _rows(image, model.gray, on), model.features, on)
        gain = self._bias.over(lattice, window) if self._bias else None
        guide = despeckle(planes, values) if self._filters else values
        codes = planes.zeros(values.shape[0], np.uint16)
        planes.encode(values, self._bins.edges, gain, codes)
        for _ in range(self._filters - 1):
            planes.blur(stencil, guide, values)
            guide, values = values, guide
        # Blurred values fall between the levels, which may be few.
        between = np.linspace(centers.min(axis=0), centers.max(axis=0), levels.shape[1])
        bins = Bins.covering(np.vstack([levels.T, between]), len(centers))
        guide_codes = planes.zeros(values.shape[0], np.uint16)
        planes.encode(guide, bins.edges, gain, guide_codes)
        del values, guide  # before the memberships take their room
        field = MeanField(planes, centers, bins, guide_codes)
        for strength in self._strengths:
            field.update(stencil, strength, self._costs, codes)
        assert isinstance(model.rule, FuzzyRule)
        order = np.arange(len(centers))
        return SpatialMemberships(field, order, model.rule.m, on.threads.count, part)


class _Shading(NamedTuple):
    """One input's bias field, and the classes that were found with it."""

    field: BiasField
    centers: Floats
    sizes: Array

    def log_brightness(self, centers: Floats) -> float:
        """Return the logarithm of the factor that best takes `centers` to this input's classes."""
        own, target = self.centers - self.field.black, centers - self.field.black
        energy = np.square(target).sum(axis=1)

        def fit(ratio: float) -> tuple[float, float]:
            nearest = squared_distances(ratio * target, own).argmin(axis=0)
            products = self.sizes @ (own * target[nearest]).sum(axis=1)
            ratio = products / (self.sizes @ energy[nearest] or 1) or 1
            ratio = min(max(ratio, 1 / MAX_BRIGHTNESS_RATIO), MAX_BRIGHTNESS_RATIO)
            errors = np.square(own - ratio * target[nearest])
            prior = BRIGHTNESS_PRIOR * np.square(np.log(ratio) * own)
            return self.sizes @ (errors + prior).sum(axis=1), ratio

        # The second start suits an input that has every class, and the first one that does not.
        _, ratio = min(fit(1), fit(float(np.linalg.norm(own) / (np.linalg.norm(target) or 1))))
        return float(np.log(ratio))

    def field_for(self, centers: Floats, shift: float = 0.0) -> BiasField:
        """Return the field that brings the classes to `centers`, times `exp(shift)`."""
        return replace(self.field, level=self.field.level + self.log_brightness(centers) - shift)


def _at_one_brightness(shadings: Sequence[_Shading | None]) -> list[BiasField | None]:
    """Return the inputs' bias fields, with levels that bring all to their mean brightness."""
    found = [each for each in shadings if each]
    if not found:
        return [None] * len(shadings)
    # An input that lacks a class has halved another, so its centers lie close.
    best = max(found, key=lambda each: (len(each.centers), least_gap(each.centers))).centers
    shift = float(np.mean([each.log_brightness(best) for each in found]))
    return [each.field_for(best, shift) if each else None for each in shadings]


@dataclass(frozen=True)
class _Sampler:
    """Makes the estimates that need a pass over an input, in one model's feature space."""

    features: FeatureMap
    options: Options
    backend: Backend

    def shading(self, source: Input) -> _Shading | None:
        """Return the bias field of an input's overview, or None if it is to have none."""
        if not self.options.bias or not any(max_halo(source.header)):
            return None
        image, steps = overview(source, self._size(source.header))
        pixels = _rows(image, self.options.space == "gray", self.backend)
        if pixels.valid is None or not pixels.valid.any():
            return None
        lattice = _resized(_lattice(source.header), image.shape)
        strides = np.take(steps, lattice.order[-lattice.rank :])
        lattice = replace(lattice, spacing=tuple(strides * lattice.spacing))
        probe = Probe(lattice, pixels, self.features, self.options.seed, self.backend, lean=True)
        fitted = fit_field(probe, self.options, black_level(self.features))
        if fitted is None or (bias := fitted.start.features.bias) is None:
            return None
        field, filled = replace(bias.field, box=bias.field.box * strides[:, None]), fitted.sizes > 0
        return _Shading(field, fitted.centers[filled], fitted.sizes[filled])

    def patches(
        self, inputs: Sequence[Input], fields: Sequence[BiasField | None], valid_pixels: int = 1
    ) -> Probe | None:
        """Return a probe of patches of the inputs, with each one's bias field divided out."""

        def convert(number: int, piece: Piece) -> Array:
            header, shape = inputs[number].header, piece.valid.shape
            valid = piece.valid[..., np.newaxis]
            # A pixel that is left out may hold any value, even one whose features overflow.
            blanked = replace(header, pixels=np.where(valid, piece.pixels, False))
            rows = _rows(blanked, self.options.space == "gray", self.backend)
            values = self.features.to_features(rows.values).reshape(*shape, -1)
            if field := fields[number]:
                lattice = _resized(_lattice(header), shape)
                terms = field.over(lattice, piece.window)
                log_gain = np.broadcast_to(np.log(2) * terms.rows @ terms.columns, lattice.shape)
                gain = np.exp(lattice.restore(log_gain).clip(-MAX_LOG_GAIN, MAX_LOG_GAIN))
                values = (values - terms.black) / gain[..., np.newaxis] + terms.black
            return np.asarray(values * valid)

        image = sample_patches(inputs, self._size(inputs[0].header), convert, valid_pixels)
        if image is None:
            return None
        identity = FeatureMap.identity(image.channels)
        pixels = Chunk.of_pixels(image.pixels, image.valid)
        return Probe(_lattice(image), pixels, identity, self.options.seed, self.backend, lean=True)

    def histograms(
        self, source: Input, bias: BiasField | None, centers: Floats, strength: float
    ) -> ClassHistograms:
        """Return the histograms that the classes with these centers have in an input."""
        options = replace(self.options, smoothing=strength, max_iter=LEARNING_UPDATES)
        probe = self.patches([source], [bias])
        if probe is None:
            raise InputError("Every pixel is left out, by the mask, nodata or non-finite values.")
        start = find_start(probe, options, lambda *_: centers, None, repair=False)
        assert start is not None
        return MeanFieldFit(start, options).histograms(np.arange(len(centers)))

    def _size(self, header: Image) -> int:
        """Return how many pixels of such an image a sample may have."""
        pixel = bytes_a_pixel(len(self.features.offset), self.options.max_classes)
        pixel += header.channels * header.pixels.itemsize
        return min(SAMPLE_BYTES // pixel, MAX_SAMPLE_PIXELS)


def _rows(image: Image, gray: bool, backend: Backend) -> Chunk:
    """Return a row for each pixel, grey if asked, with those that are not finite left out."""
    return pixel_rows(image.pixels, image.valid, gray, backend.threads).finite(backend.threads)


def _lattice(header: Image) -> Lattice:
    """Return an image's lattice. One without space gets an axis of it, a pixel long."""
    lattice = Lattice.of(header.shape, header.axes, header.spacing)
    if lattice.rank:
        return lattice
    return Lattice((*header.shape, 1), (*lattice.order, len(header.shape)), (1.0,))


def _resized(lattice: Lattice, shape: tuple[int, ...]) -> Lattice:
    """Return the lattice of a window of this shape, with the same axes of space."""
    return replace(lattice, image_shape=shape + lattice.image_shape[len(shape) :])
