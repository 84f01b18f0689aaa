"""The fit of an image in memory, from its pixels to a model, labels and memberships."""

from dataclasses import replace
from functools import partial

import numpy as np

from fcmseg import algorithms
from fcmseg.algorithms.spatial.bias import Cluster
from fcmseg.algorithms.spatial.mean_field import MeanFieldFit, SpatialMemberships
from fcmseg.algorithms.spatial.probe import Probe, squared_distances
from fcmseg.algorithms.spatial.start import are_separated, find_start
from fcmseg.arrays import Array, Floats
from fcmseg.backends.cpu import CpuBackend
from fcmseg.backends.lattice import Lattice
from fcmseg.backends.protocol import Backend
from fcmseg.core.chunks import Chunk, Held
from fcmseg.core.features import FeatureMap
from fcmseg.core.rules.fuzzy import FuzzyRule
from fcmseg.core.samples import Samples, collect
from fcmseg.core.solver import least_gap
from fcmseg.core.space import choose_space
from fcmseg.image import Image
from fcmseg.model import Fit, Model, PixelType, SpatialTerm
from fcmseg.options import Options
from fcmseg.threads import Threads

# The first centers need only be near.
START_TOL = 1e-3
SCALE_ROWS = 8192
# A class has dwindled if it holds less than this share of the pixels nearest to its center.
DWINDLED = 0.05


def fit_spatially(
    image: Image, pixels: Chunk, survey: Samples, options: Options, backend: Backend
) -> tuple[Model, SpatialMemberships] | None:
    """Fit and label `pixels`, the rows of `image`. Return None where plain FCM is the answer."""
    lattice = Lattice.of(image.shape, image.axes, image.spacing)
    if lattice.rank == 0 or not can_smooth(survey, options):
        return None
    thin = survey.distinct is None and options.is_euclidean and not options.clip
    features = choose_space(_thinned(survey) if thin else survey, options, image.peak)[1].pixel_map
    probe = Probe(lattice, pixels, features, options.seed, backend, lean=False)
    fitted = fit_field(probe, options, black_level(features) if options.bias else None)
    if fitted is None:
        return None
    model, order = build_model(fitted, image, features, survey, options)
    return model, SpatialMemberships(fitted.field, order, options.m, backend.threads.count)


def can_smooth(survey: Samples, options: Options) -> bool:
    """Return whether the values differ, and the options ask for more than plain FCM."""
    is_flat = (survey.extent.low == survey.extent.high).all()
    return not is_flat and (options.smoothing != 0 or options.bias)


def black_level(features: FeatureMap) -> Floats:
    """Return the features of the value zero, which no gain changes."""
    zero = np.zeros((1, len(features.offset)))
    return np.asarray(replace(features, clamp=None).to_features(zero)[0])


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
    warnings: tuple[str, ...] = ()
    if options.clusters != "auto" and len(order) < options.clusters:
        found = f"{len(order)} of the {options.clusters} classes"
        warnings += (f"The image's regions give only {found}.",)
    if not fitted.converged:
        warnings += (options.unconverged(),)
    fit = Fit(tuple(fitted.history), fitted.converged, warnings=warnings, strength=fitted.strength)
    model = Model(
        algo=options.algo,
        rule=FuzzyRule(options.m),
        pixel_type=PixelType.of(header.pixels),
        gray=options.space == "gray",
        features=features,
        centers=centers[order],
        feature_centers=fitted.centers[order],
        spatial=SpatialTerm(fitted.strength, options.bias, fitted.histograms(order)),
        fit=fit,
    )
    return model, order


def _erased_a_class(fitted: MeanFieldFit, cluster: Cluster) -> bool:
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
    clusters, init, seed = count or options.clusters, options.init, options.seed
    plain = Options(algo="kmeans", clusters=clusters, init=init, seed=seed, tol=START_TOL)
    rows, backend = Held([Chunk(np.ascontiguousarray(values, np.float32))]), CpuBackend(Threads(1))
    return algorithms.fit(collect(rows, backend), plain).centers
