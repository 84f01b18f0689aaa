"""The fit of an image in memory, from its pixels to a model, labels and memberships."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fcmseg import algorithms
from fcmseg.algorithms.spatial.mean_field import MeanFieldFit, SpatialMemberships
from fcmseg.algorithms.spatial.probe import Probe, squared_distances
from fcmseg.algorithms.spatial.start import are_separated, find_start
from fcmseg.arrays import Array, Floats
from fcmseg.backends.cpu import CpuBackend
from fcmseg.backends.lattice import Lattice
from fcmseg.backends.protocol import Backend, Buffer
from fcmseg.backends.spatial_passes import Planes
from fcmseg.core.chunks import Chunk, Held
from fcmseg.core.features import FeatureMap
from fcmseg.core.rules.fuzzy import FuzzyRule
from fcmseg.core.samples import Samples, collect
from fcmseg.core.solver import least_gap
from fcmseg.core.space import choose_space
from fcmseg.image import Image
from fcmseg.model import ClassHistograms, Fit, Model, PixelType, SpatialTerm
from fcmseg.options import Options
from fcmseg.threads import Threads

# The first centers need only be near.
START_TOL = 1e-3
SCALE_ROWS = 8192
# A class has dwindled if it holds less than this share of the pixels nearest to its center.
DWINDLED = 0.05


class SpatialFit(NamedTuple):
    """What the fit of an image in memory finds."""

    model: Model
    labels: Array  # flat
    memberships: SpatialMemberships


def fit_spatially(
    image: Image, pixels: Chunk, survey: Samples, options: Options, backend: Backend
) -> SpatialFit | None:
    """Fit and label `pixels`, the rows of `image`. Return None where plain FCM is the answer."""
    lattice = Lattice.of(image.shape, image.axes, image.spacing)
    if lattice.rank == 0 or not can_smooth(survey, options):
        return None
    thin = survey.distinct is None and options.metric == "euclidean" and not options.clip
    features = choose_space(_thinned(survey) if thin else survey, options, image.peak)[1].pixel_map
    probe = draw_probe(lattice, pixels, features, options.seed, backend)
    fitted = fit_field(probe, options, black_level(features) if options.bias else None)
    if fitted is None:
        return None
    model, order = build_model(fitted, image, features, survey, options)
    memberships = fitted.field.output(order, options.fuzziness, backend.threads.count)
    return SpatialFit(model, memberships.labels, memberships)


def can_smooth(survey: Samples, options: Options) -> bool:
    """Return whether the values differ, and the options ask for more than plain FCM."""
    is_flat = (survey.extent.low == survey.extent.high).all()
    return not is_flat and (options.smoothing != 0 or options.bias)


def black_level(features: FeatureMap) -> Floats:
    """Return the features of the value zero, which no gain changes."""
    zero = np.zeros((1, len(features.offset)))
    return np.asarray(replace(features, clamp=None).to_features(zero)[0])


def load_features(planes: Planes, pixels: Chunk, features: FeatureMap, threads: Threads) -> Buffer:
    """Return the pixels' features as planes on the device, and mark the valid sites."""
    shape = planes.lattice.image_shape
    values, _, offset, scale = features.points(pixels, threads)
    mask = None if pixels.valid is None else pixels.valid.reshape(shape)
    return planes.spread(values.reshape(*shape, -1), mask, offset, scale)


def draw_probe(
    lattice: Lattice,
    pixels: Chunk,
    features: FeatureMap,
    seed: int,
    backend: Backend,
    *,
    lean: bool = False,
) -> Probe:
    """Load the pixels' features on the device, and return a probe of them."""
    planes = Planes(backend.spatial(), lattice)
    mask = None if pixels.valid is None else pixels.valid.reshape(lattice.image_shape)
    loaded = load_features(planes, pixels, features, backend.threads)
    return Probe.draw(planes, loaded, mask, seed, lean=lean)


def fit_field(probe: Probe, options: Options, black: Floats | None = None) -> MeanFieldFit | None:
    """Return the fit, with a bias field if `black` is given, or None where plain FCM is best."""
    cluster = partial(_kmeans, options)
    start = find_start(probe, options, cluster, black)
    if start is None:
        return None
    fitted = MeanFieldFit(start, options)
    automatic = options.smoothing == "auto" and not options.bias
    return None if automatic and _erased_a_class(fitted, cluster) else fitted


def build_model(
    fitted: MeanFieldFit, header: Image, features: FeatureMap, survey: Samples, options: Options
) -> tuple[Model, Array]:
    """Return the model of a fit's non-empty classes, and the class that each label stands for."""
    centers = features.to_values(fitted.centers)
    if not options.bias:
        centers = centers.clip(survey.extent.low, survey.extent.high)
    filled = np.flatnonzero(fitted.sizes)
    order = filled[algorithms.label_order(centers[filled])]
    warnings = []
    if options.clusters != "auto" and len(order) < options.clusters:
        found = f"{len(order)} of the {options.clusters} classes"
        warnings.append(f"The image's regions give only {found}.")
    if not fitted.converged:
        warnings.append(options.unconverged())
    model = Model(
        algo=options.algo,
        rule=FuzzyRule(options.fuzziness),
        pixel_type=PixelType.of(header.pixels),
        gray=options.space == "gray",
        features=features,
        centers=centers[order],
        feature_centers=fitted.centers[order],
        spatial=SpatialTerm(fitted.strength, options.bias, histograms_of(fitted, order)),
        fit=Fit(
            tuple(fitted.history),
            fitted.converged,
            warnings=tuple(warnings),
            strength=fitted.strength,
        ),
    )
    return model, order


def histograms_of(fitted: MeanFieldFit, order: Array) -> ClassHistograms:
    """Return the stored form of the histograms that a fit's last update used."""
    start = fitted.start
    counts = fitted.histograms[:, order]
    return ClassHistograms(fitted.bins.levels, counts, start.noise.redundancy, start.filters)


def _erased_a_class(fitted: MeanFieldFit, cluster: Callable[[Floats, int], Floats]) -> bool:
    """Return whether a class has dwindled or repeats another, though values show each clearly."""
    centers, values = fitted.centers, fitted.start.features.probed()
    nearest = np.bincount(squared_distances(centers, values).argmin(axis=0), minlength=len(centers))
    kept = fitted.sizes / fitted.sizes.sum() > DWINDLED * nearest / len(values)
    if kept.all() and least_gap(centers) > fitted.start.noise.robust_deviation:
        return False
    by_value = cluster(values, len(centers))
    variance = squared_distances(by_value, values).min(axis=0).mean()
    return len(by_value) == len(centers) and are_separated(by_value, variance)


def _thinned(survey: Samples) -> Samples:
    """Return a few of the samples and their extremes: enough to choose an offset and a scale."""
    extent = survey.extent
    rows = survey.source.map(lambda chunk: chunk.values[:: extent.pixels // SCALE_ROWS + 1])
    few = Chunk(np.vstack([*rows, extent.low, extent.high]))
    return Samples(Held([few]), survey.backend)


def _kmeans(options: Options, values: Floats, count: int | None) -> Floats:
    """Return k-means centers of the probed values, on the CPU: they are too few for a GPU."""
    if count == 1:
        return np.asarray(values.mean(axis=0, keepdims=True))
    plain = Options(
        algo="kmeans",
        clusters=count or options.clusters,
        init=options.init,
        seed=options.seed,
        tol=START_TOL,
    )
    rows, backend = Held([Chunk(np.ascontiguousarray(values, np.float32))]), CpuBackend(Threads(1))
    return algorithms.fit(collect(rows, backend), plain).centers
