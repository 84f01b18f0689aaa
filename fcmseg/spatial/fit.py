"""A spatial fit from end to end: pixels in; a model, labels and memberships out."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fcmseg.algorithms import fit as fit_model
from fcmseg.algorithms import label_order
from fcmseg.arrays import Array, Floats
from fcmseg.backends.cpu import CpuBackend
from fcmseg.backends.lattice import Lattice
from fcmseg.backends.protocol import Backend, label_dtype
from fcmseg.backends.spatial_passes import Planes
from fcmseg.core.chunks import Chunk, Held
from fcmseg.core.features import FeatureMap
from fcmseg.core.rules.fuzzy import FuzzyRule
from fcmseg.core.samples import Samples, collect
from fcmseg.core.space import choose_space
from fcmseg.image import Image
from fcmseg.model import Fit, Model, PixelType
from fcmseg.options import Options
from fcmseg.spatial import specks
from fcmseg.spatial.memberships import SpatialMemberships
from fcmseg.spatial.probe import Probe
from fcmseg.spatial.relax import Relaxed, relax
from fcmseg.spatial.start import start
from fcmseg.threads import Threads

# The first centers need only be near.
START_TOL = 1e-3
SCALE_ROWS = 8192


class SpatialFit(NamedTuple):
    model: Model
    fit: Fit
    labels: Array  # flat
    memberships: SpatialMemberships


def fit_spatially(
    image: Image, pixels: Chunk, survey: Samples, options: Options, backend: Backend
) -> SpatialFit | None:
    """None where the answer is plain fuzzy c-means: no smoothing, no neighbours or no noise."""
    lattice = Lattice.of(image.shape, image.axes, image.spacing)
    is_flat = (survey.extent.low == survey.extent.high).all()
    if lattice.rank == 0 or is_flat or (options.smoothing == 0 and not options.bias):
        return None
    features = _feature_map(image, pixels, survey, options, backend)
    black = replace(features, clamp=None).to_features(np.zeros((1, pixels.values.shape[1])))[0]
    probe = _load(Planes(backend.spatial(), lattice), pixels, features, survey, options.seed)
    cluster = partial(_cluster, options)
    begun = start(probe, black, options, cluster)
    if begun is None:
        return None
    relaxed = relax(begun, options)
    automatic = options.smoothing == "auto" and not options.bias
    if automatic and specks.were_a_class(begun, relaxed, cluster):
        return None

    centers = features.to_values(relaxed.centers)
    if not options.bias:
        centers = centers.clip(survey.extent.low, survey.extent.high)
    filled = np.flatnonzero(relaxed.counts)
    order = filled[label_order(centers[filled])]
    numbers = np.zeros(len(centers), label_dtype(len(order)))
    numbers[order] = np.arange(len(order)) + 1
    labels = probe.planes.collect(begun.field.classes, numbers).reshape(-1)
    fit = _account(relaxed, options)
    model = Model(
        algo=options.algo,
        rule=FuzzyRule(options.fuzziness),
        pixel_type=PixelType.of(image.pixels),
        gray=options.space == "gray",
        features=features,
        centers=centers[order],
        feature_centers=relaxed.centers[order],
        by_value=False,
        fit=fit,
    )
    fuzzy = SpatialMemberships(
        probe.planes,
        begun.field.memberships,
        order,
        labels,
        options.fuzziness,
        backend.threads.count,
    )
    return SpatialFit(model, fit, labels, fuzzy)


def _feature_map(
    image: Image, pixels: Chunk, survey: Samples, options: Options, backend: Backend
) -> FeatureMap:
    if survey.distinct is None and options.metric == "euclidean" and not options.clip:
        survey = _thinned(survey)
    return choose_space(survey, options, image.peak)[1].pixel_map


def _thinned(survey: Samples) -> Samples:
    """A few of the samples, and their extremes: enough to choose an offset and a scale."""
    extent = survey.extent
    rows = survey.source.map(lambda chunk: chunk.values[:: extent.pixels // SCALE_ROWS + 1])
    few = Chunk(np.vstack([*rows, extent.low, extent.high]))
    return Samples(Held([few]), survey.backend)


def _load(planes: Planes, pixels: Chunk, features: FeatureMap, survey: Samples, seed: int) -> Probe:
    shape = planes.lattice.image_shape
    values, _, offset, scale = features.points(pixels, survey.threads)
    mask = None if pixels.valid is None else pixels.valid.reshape(shape)
    loaded = planes.spread(values.reshape(*shape, -1), mask, offset, scale)
    return Probe.draw(planes, loaded, mask, survey.extent.pixels, seed)


def _cluster(options: Options, values: Floats, count: int | None) -> Floats:
    """K-means centers of the probed values, which are too few to be worth a GPU."""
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
    return fit_model(collect(rows, backend), plain).centers


def _account(relaxed: Relaxed, options: Options) -> Fit:
    warnings, found = [], np.count_nonzero(relaxed.counts)
    if options.clusters != "auto" and found < options.clusters:
        warnings.append(f"The image's regions give only {found} of the {options.clusters} classes.")
    if not relaxed.converged:
        warnings.append(options.unconverged())
    return Fit(
        relaxed.history, relaxed.converged, warnings=tuple(warnings), strength=relaxed.strength
    )
