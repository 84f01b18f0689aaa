"""The Gaussian mixture on every instruction set and on CUDA, against the float64 textbook EM."""

from contextlib import closing

import numpy as np
import pytest

from fcmseg import algorithms
from fcmseg.backends.protocol import Points
from fcmseg.bench.textbook import Mixture
from fcmseg.core.chunks import Chunk, Held
from fcmseg.core.rules.gaussian import RIDGE, SHARPNESS, SHRINKAGE, GaussianRule
from fcmseg.core.samples import collect
from fcmseg.errors import DeviceError
from fcmseg.options import Options
from tests.backends.test_passes import make_case

RULE = GaussianRule()
# (channels, clusters): every count of channels, in registers and tiled, and over a tile of classes.
SHAPES = [(1, 2), (1, 40), (2, 9), (3, 8), (4, 3), (5, 5), (6, 3), (7, 2), (8, 4), (8, 19), (8, 70)]


def mixture_at(centers):
    """Classes of unlike sizes, with tilted covariances."""
    rng = np.random.default_rng(centers.shape)
    roots = rng.normal(0, 0.1, (*centers.shape, 2 * centers.shape[1]))
    return Mixture(centers, rng.dirichlet(np.full(len(centers), 3)), roots @ roots.swapaxes(1, 2))


def check_passes(backend, points, features, mixture):
    state = RULE.pack(*mixture)
    with closing(backend.load(points)) as loaded:
        (moved,), (objective,), _ = RULE.step(loaded.sums, state[None])
        memberships = RULE.memberships(loaded, state)
        labels = loaded.labels(RULE.kernel(state), RULE.parameters(state))
    counts = np.ones(len(features)) if points.weights is None else points.weights.astype(float)
    posteriors, likelihoods = (
        mixture.posteriors(features)[0],
        mixture.posteriors(features, SHARPNESS)[1],
    )
    np.testing.assert_allclose(memberships, posteriors, rtol=0, atol=2e-5)
    assert (posteriors[np.arange(len(labels)), labels - 1] > posteriors.max(axis=1) - 2e-5).all()
    assert objective == pytest.approx(
        -counts @ likelihoods, abs=3e-6 * counts @ (1 + abs(likelihoods))
    )
    expected = mixture.step(features, counts, SHARPNESS, SHRINKAGE, RIDGE)
    for found, right in zip(RULE.unpack(moved), expected, strict=True):
        np.testing.assert_allclose(found, right, rtol=0, atol=1e-5 * np.abs(right).max())


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_shape(backend, shape):
    dtype = ["float32", "uint8", "uint16", "int16"][shape[0] % 4]
    points, features, centers = make_case(1237, *shape, dtype, weighted=shape[1] % 2)
    check_passes(backend, points, features, mixture_at(centers))


@pytest.mark.parametrize("channels", [1, 8], ids=["registers", "tiled"])
def test_narrow_classes_far_from_the_origin_keep_their_spread(backend, channels):
    rng = np.random.default_rng(0)
    means = np.array([[-30000.0], [30000]]).repeat(channels, axis=1)
    values = np.rint(means[rng.integers(2, size=999)] + rng.normal(0, 2, (999, channels)))
    unit = np.ones(channels, np.float32)
    points = Points(values.astype(np.int16), None, 0 * unit, unit)
    mixture = Mixture(means, np.full(2, 0.5), np.stack([np.eye(channels)] * 2))
    check_passes(backend, points, values, mixture)


def test_a_whole_fit_ends_where_the_textbook_does(backend):
    rng = np.random.default_rng(1)
    truth = Mixture(
        np.array([[100.0, 100, 100], [112, 90, 105], [130, 120, 95]]),
        np.array([0.6, 0.3, 0.1]),
        np.array([16 * np.eye(3), 20 * np.eye(3) + 15, np.diag([90, 30, 60])]),
    )
    parts = zip(*truth, strict=True)
    values = np.concatenate([rng.multivariate_normal(m, s, int(12000 * w)) for m, w, s in parts])
    samples = collect(Held([Chunk(values.astype(np.float32))]), backend)
    model = algorithms.fit(samples, Options(algo="gmm", clusters=3, tol=1e-10))
    for _ in range(100):
        truth = truth.step(values, np.ones(len(values)), SHARPNESS, SHRINKAGE, RIDGE)
    np.testing.assert_allclose(model.centers, truth.means, atol=2e-3)
    np.testing.assert_allclose(model.rule.weights, truth.weights, atol=1e-4)
    scales = np.outer(model.features.scale, model.features.scale)
    np.testing.assert_allclose(model.rule.covariances / scales, truth.covariances, atol=0.02)


def test_more_channels_than_the_header_takes_are_refused(backend):
    points, _, centers = make_case(9, 9, 2)
    refusal = pytest.raises((ValueError, DeviceError), match=r"rule|could not compile")
    with closing(backend.load(points)) as loaded, refusal:
        RULE.step(loaded.sums, RULE.pack(*mixture_at(centers))[None])
