"""The spatial passes on every instruction set and on CUDA, against float64 NumPy."""

import itertools

import numpy as np
import pytest
from scipy import ndimage, special, stats

from fcmseg import segment
from fcmseg.backends import choose_backend
from fcmseg.backends._native import instruction_sets
from fcmseg.backends.cpu import CpuBackend
from fcmseg.backends.lattice import Lattice
from fcmseg.backends.spatial_passes import OWN_WEIGHT, Planes
from fcmseg.bench import phantoms
from fcmseg.core.rules.gaussian import GaussianRule
from fcmseg.threads import Threads

LAYOUTS = {
    "picture": ((13, 37), "YX", None),
    "full rows": ((5, 32), "YX", None),
    "line": ((1, 50), "YX", None),
    "volume": ((4, 6, 19), "ZYX", (3.0, 1.0, 1.0)),
    "time last": ((17, 5, 3, 2), "XYZT", None),
}


@pytest.fixture(params=[*instruction_sets(), "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
        return choose_backend("cuda").spatial()
    return CpuBackend(Threads(2), request.param).spatial()


class Scene:
    """A masked random image on a device, and the means to see its planes as images."""

    def __init__(self, device, layout, channels=2, dtype=np.float32):
        self.shape, self.axes, self.spacing = layout
        self.random = np.random.default_rng(0)
        self.mask = self.random.random(self.shape) < 0.8
        pixels = self.random.uniform(
            -100 * (np.dtype(dtype).kind != "u"), 200, (*self.shape, channels)
        )
        pixels = pixels.astype(dtype)
        offset, scale = np.arange(channels) + 50.0, 1 / (np.arange(channels) + 64.0)
        self.values = np.moveaxis((pixels - offset) * scale, -1, 0) * self.mask
        if pixels.dtype.kind == "f":
            pixels[~self.mask] = np.nan
        self.lattice = Lattice.of(*layout)
        self.sites = self.lattice.sites_at(self.lattice.locate(np.arange(self.mask.size)))
        self.planes = Planes(device, self.lattice)
        self.features = self.planes.spread(pixels, self.mask, offset, scale)

    def images(self, buffer):
        """Also checks that nothing is written to padding or to left-out pixels."""
        images = self.planes.device.take(buffer, self.sites).reshape(-1, *self.shape)
        everything = self.planes.device.download(buffer)
        assert np.count_nonzero(everything) == np.count_nonzero(images[:, self.mask])
        return images

    def buffer(self, images, dtype):
        planes = np.zeros((len(images), self.lattice.sites), dtype)
        planes[:, self.sites] = (images * self.mask).reshape(len(images), -1)
        return self.planes.device.upload(planes)

    def weights(self, max_axes=2):
        """The neighbourhood as an array, worked out from the image's axes alone."""
        weights = np.zeros((3,) * len(self.shape))
        moves = [
            (-1, 0, 1) if a in "XYZ" and n > 1 else (0,)
            for a, n in zip(self.axes, self.shape, strict=True)
        ]
        for step in map(np.array, itertools.product(*moves)):
            if 0 < np.count_nonzero(step) <= max_axes:
                weights[tuple(step + 1)] = 1 / np.square(step * (self.spacing or 1)).sum()
        return weights / weights.sum()

    def around(self, images):
        return ndimage.correlate(images * 1.0, self.weights()[np.newaxis], mode="constant")


@pytest.fixture(params=LAYOUTS.values(), ids=LAYOUTS)
def scene(device, request):
    return Scene(device, request.param)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
def test_spread_gives_features_of_valid_pixels(device, dtype):
    scene = Scene(device, LAYOUTS["time last"], 3, dtype)
    np.testing.assert_allclose(scene.images(scene.features), scene.values, atol=1e-6)
    np.testing.assert_array_equal(scene.images(scene.planes.valid)[0], scene.mask)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_collect_renumbers_classes(scene, dtype):
    classes = scene.random.integers(3, size=(1, *scene.shape))
    numbers = np.array([2, np.iinfo(dtype).max, 1], dtype)
    labels = scene.planes.collect(scene.buffer(classes, np.uint16), numbers)
    np.testing.assert_array_equal(labels, numbers[classes[0]] * scene.mask, strict=True)


def test_despeckle_clamps_to_valid_neighbours(scene):
    target = scene.planes.zeros(2, np.float32)
    scene.planes.despeckle(scene.lattice.stencil(3), scene.features, target)
    window = {"footprint": scene.weights(3)[np.newaxis] > 0, "mode": "constant", "cval": np.inf}
    low = ndimage.minimum_filter(np.where(scene.mask, scene.values, np.inf), **window)
    high = -ndimage.minimum_filter(np.where(scene.mask, -scene.values, np.inf), **window)
    expected = np.where(scene.mask & (low <= high), scene.values.clip(low, high), scene.values)
    np.testing.assert_allclose(scene.images(target), expected, atol=1e-6)


def test_blur_averages_valid_neighbours(scene):
    target = scene.planes.zeros(2, np.float32)
    scene.planes.blur(scene.lattice.stencil(), scene.features, target)
    total = OWN_WEIGHT * scene.values + scene.around(scene.values)
    expected = total / (OWN_WEIGHT + scene.around(scene.mask[np.newaxis])) * scene.mask
    # The passes' weights are rounded to 12 bits.
    np.testing.assert_allclose(scene.images(target), expected, atol=3e-3)


def test_encode_finds_the_bins_of_features(scene):
    edges = np.sort(scene.random.uniform(-2, 2, (2, 16)))
    edges[1, 11:] = np.inf
    expected = [
        np.searchsorted(e[1:], v, "right") for e, v in zip(edges, scene.values, strict=True)
    ]
    codes = scene.planes.encode(scene.features, edges)
    np.testing.assert_array_equal(scene.images(codes), expected * scene.mask)


def check_costs(scene, kind, source, parameters, surprises):
    costs = scene.images(scene.planes.costs(kind, source, parameters, 8.0))
    steps = np.minimum((surprises - surprises.min(axis=0)) * 255 / 8, 255) * scene.mask
    assert 0 < np.median(steps[:, scene.mask]) < steps.max() == 255
    np.testing.assert_allclose(costs, steps + 0.5 * scene.mask, atol=0.51)
    np.testing.assert_array_equal(costs.argmin(axis=0), surprises.argmin(axis=0) * scene.mask)


def test_table_costs_add_the_channels_entries(scene):
    codes = scene.random.integers(16, size=(2, *scene.shape))
    tables = scene.random.uniform(0, 7, (2, 3, 16))
    surprises = tables[0][:, codes[0]] + tables[1][:, codes[1]]
    check_costs(scene, "table", scene.buffer(codes, np.uint16), tables, surprises)


def test_sphere_costs_are_scaled_squared_distances(scene):
    rows = scene.random.uniform((-1, -1, 2, 0), (1, 1, 4, 1), (3, 4))
    values = np.moveaxis(scene.values, 0, -1)
    surprises = np.array([a * np.square(values - v).sum(axis=-1) + b for *v, a, b in rows])
    check_costs(scene, "sphere", scene.features, rows, surprises)


def test_gaussian_costs_are_those_of_a_mixture(scene):
    means, weights = scene.random.uniform(-1, 1, (3, 2)), np.array([0.2, 0.5, 0.3])
    covariances = np.array([[[1, 0.5], [0.5, 1]], [[0.3, -0.2], [-0.2, 0.6]], [[2, 0], [0, 0.3]]])
    values = np.moveaxis(scene.values, 0, -1)
    densities = [stats.multivariate_normal(*each) for each in zip(means, covariances, strict=True)]
    surprises = -np.array([each.logpdf(values).reshape(scene.shape) for each in densities])
    surprises -= np.log(weights).reshape(3, *[1] * len(scene.shape))
    parameters = GaussianRule().parameters(GaussianRule.pack(means, weights, covariances))
    check_costs(scene, "gaussian", scene.features, parameters, surprises)


def update_at_random(scene, clusters, strength):
    """Runs an update. Returns what went in, as images, and what came out."""
    costs = scene.random.integers(256, size=(clusters, *scene.shape))
    shares = np.moveaxis(scene.random.dirichlet(np.full(clusters, 0.2), scene.shape), -1, 0)
    previous = np.rint(255 * shares) * scene.mask
    classes = scene.planes.zeros(1, np.uint16)
    memberships = scene.planes.zeros(clusters, np.uint8)
    scene.planes.update(
        scene.lattice.stencil(),
        strength,
        *(scene.buffer(costs, np.uint8), 9.0, scene.buffer(previous, np.uint8)),
        *(memberships, classes),
    )
    return (costs * 9 / 255, previous), (scene.images(memberships), scene.images(classes)[0])


def check_update(scene, clusters, strength=7.0):
    (costs, previous), (memberships, classes) = update_at_random(scene, clusters, strength)
    scores = strength * scene.around(previous / 255) - costs
    expected = 255 * special.softmax(scores, axis=0) * scene.mask
    np.testing.assert_allclose(memberships, expected, atol=1)
    of_winner = np.take_along_axis(scores, classes[np.newaxis].astype(int), 0)[0]
    assert (scores.max(axis=0) - of_winner)[scene.mask].max() < 0.01


def test_update_matches_the_reference(scene):
    check_update(scene, clusters=3)


def test_update_with_more_classes_than_a_byte_holds(device):
    check_update(Scene(device, LAYOUTS["picture"]), clusters=300)


@pytest.mark.parametrize("isa", instruction_sets())
def test_update_is_the_same_on_any_number_of_threads(isa):
    outcomes = []
    for threads in 1, 2, 5:
        scene = Scene(CpuBackend(Threads(threads), isa).spatial(), ((400, 400), "YX", None))
        outcomes.append(update_at_random(scene, 3, 7.0)[1])
    np.testing.assert_equal(outcomes[1:], outcomes[:1] * 2)


@pytest.mark.parametrize("bias", [False, True])
def test_a_whole_fit_on_cuda_agrees_with_the_cpu(cuda, bias):
    pixels = phantoms.gaussian(phantoms.grey(phantoms.blobs((12, 20, 24), 3, 4)), 0.02)
    cpu, gpu = (segment(pixels, 3, algo="sfcm", bias=bias, device=d) for d in ("cpu", "cuda"))
    assert gpu.device.startswith("cuda")
    assert np.mean(gpu.labels == cpu.labels) > 0.998
    assert np.abs(gpu.memberships() - cpu.memberships()).mean() < 0.002
