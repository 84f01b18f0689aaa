"""The spatial passes on every instruction set and on CUDA, against float64 NumPy."""

import itertools

import numpy as np
import pytest
from scipy import ndimage, special

from fcmseg import segment
from fcmseg.backends import choose_backend
from fcmseg.backends._native import instruction_sets
from fcmseg.backends.cpu import CpuBackend
from fcmseg.backends.lattice import Lattice
from fcmseg.backends.spatial_passes import OWN_WEIGHT, GainTerms, Planes
from fcmseg.bench import phantoms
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


@pytest.mark.parametrize("shaded", [False, True])
def test_encode_finds_the_bins_of_corrected_features(scene, shaded):
    edges = np.sort(scene.random.uniform(-2, 2, (2, 16)))
    edges[1, 11:] = np.inf
    values, gain = scene.values, None
    if shaded:
        *rows, width = scene.lattice.shape
        uniform = scene.random.uniform
        gain = GainTerms(
            uniform(-1, 1, (*rows[1:], 3)), uniform(-1, 1, (3, width)), uniform(size=2)
        )
        field = np.broadcast_to(2 ** (gain.rows @ gain.columns), scene.lattice.shape)
        black = gain.black.reshape(2, *[1] * len(scene.shape))
        values = (values - black) / scene.lattice.restore(field) + black
    codes = scene.planes.zeros(2, np.uint16)
    scene.planes.encode(scene.features, edges, gain, codes)
    expected = [np.searchsorted(e[1:], v, "right") for e, v in zip(edges, values, strict=True)]
    np.testing.assert_array_equal(scene.images(codes), expected * scene.mask)


def update_at_random(scene, clusters, bins, strength):
    """Runs an update. Returns what went in, as images, and what came out."""
    random = scene.random
    codes = random.integers(bins, size=(2, *scene.shape))
    costs = random.uniform(0, 6, (2, clusters, bins))
    shares = np.moveaxis(random.dirichlet(np.full(clusters, 0.2), scene.shape), -1, 0)
    previous = np.rint(255 * shares) * scene.mask
    classes = scene.planes.zeros(1, np.uint16)
    memberships = scene.planes.zeros(clusters, np.uint8)
    tally = scene.planes.update(
        scene.lattice.stencil(),
        strength,
        costs,
        *(scene.buffer(codes, np.uint16), scene.buffer(previous, np.uint8), memberships, classes),
    )
    return (codes, costs, previous), (scene.images(memberships), scene.images(classes)[0], tally)


def check_update(scene, clusters, bins, strength=7.0):
    (codes, costs, previous), (memberships, classes, tally) = update_at_random(
        scene, clusters, bins, strength
    )
    mask, support = scene.mask, scene.around(previous / 255)
    scores = strength * support - costs[0][:, codes[0]] - costs[1][:, codes[1]]
    expected = 255 * special.softmax(scores, axis=0) * mask
    np.testing.assert_allclose(memberships, expected, atol=1)

    def of_winner(planes):
        return np.take_along_axis(planes, classes[np.newaxis].astype(int), 0)[0]

    assert (scores.max(axis=0) - of_winner(scores))[mask].max() < 0.01
    counts = np.zeros(costs.shape, int)
    for channel in range(2):
        np.add.at(counts[channel], (classes[mask], codes[channel][mask]), 1)
    np.testing.assert_array_equal(tally.counts, counts)
    assert tally.changed == np.count_nonzero(classes)
    assert tally.potts_penalty == pytest.approx(
        (support.sum(axis=0) - of_winner(support))[mask].sum(), 1e-3
    )


def test_update_matches_the_reference(scene):
    check_update(scene, clusters=3, bins=256)


def test_update_with_more_counts_than_shared_memory_holds(device):
    check_update(Scene(device, LAYOUTS["picture"]), clusters=300, bins=64)


@pytest.mark.parametrize("isa", instruction_sets())
def test_update_is_the_same_on_any_number_of_threads(isa):
    outcomes = []
    for threads in 1, 2, 5:
        scene = Scene(CpuBackend(Threads(threads), isa).spatial(), ((400, 400), "YX", None))
        memberships, classes, tally = update_at_random(scene, 3, 16, 7.0)[1]
        outcomes.append((memberships, classes, tally.counts, tally.changed, tally.potts_penalty))
    np.testing.assert_equal(outcomes[1:], outcomes[:1] * 2)


@pytest.mark.parametrize("bias", [False, True])
def test_a_whole_fit_on_cuda_agrees_with_the_cpu(cuda, bias):
    pixels = phantoms.gaussian(phantoms.grey(phantoms.blobs((12, 20, 24), 3, 4)), 0.02)
    cpu, gpu = (segment(pixels, 3, algo="sfcm", bias=bias, device=d) for d in ("cpu", "cuda"))
    assert gpu.device.startswith("cuda")
    assert np.mean(gpu.labels == cpu.labels) > 0.998
    assert np.abs(gpu.memberships() - cpu.memberships()).mean() < 0.002
