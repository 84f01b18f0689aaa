"""One suite for every instruction set and for CUDA, against the float64 textbook FCM."""

import ctypes
import mmap
from contextlib import closing

import numpy as np
import pytest
import scipy.special

from fcmseg.backends._native import instruction_sets
from fcmseg.backends.cpu import CpuBackend
from fcmseg.backends.protocol import Points, RuleKernel
from fcmseg.bench import textbook
from fcmseg.core.rules.fuzzy import FuzzyRule
from fcmseg.core.rules.hard import HardRule, nearest_center
from fcmseg.errors import DeviceError
from fcmseg.threads import Threads

# Around the widths of a vector, a group of vectors, a warp, a block and a run.
SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 257, 511]
SIZES += [513, 1023, 1024, 1025, 1535, 1536, 1537, 4099]
# (channels, clusters), on both sides of each limit that changes the code that runs.
SHAPES = [(1, 2), (1, 44), (1, 45), (2, 9), (3, 8), (4, 16), (6, 8), (6, 24), (17, 3), (49, 9)]
SHAPES += [(200, 5), (3, 255), (3, 256), (2, 1024), (3, 1024), (16, 40), (16, 400), (20, 70)]
SHAPES += [(130, 24), (230, 64)]
RULES = [None, 2.0, 1.5]


def make_case(count, channels, clusters, dtype="float32", weighted=True):
    """Points, their features in float64, and centers that float32 holds exactly."""
    rng = np.random.default_rng([count, channels, clusters])
    low, size = {"uint8": (0, 256), "uint16": (0, 65536), "int16": (-32768, 65536)}.get(
        dtype, (1000, 64)
    )
    values = (low + size * rng.random((count, channels))).astype(dtype)
    weights = rng.integers(1, 1000, count).astype(np.float32) if weighted else None
    offset = (low + size // 2 + np.arange(channels) % 3).astype(np.float32)
    scale = (2.0 ** -(np.arange(channels) % 2) / size).astype(np.float32)
    features = (values.astype(np.float64) - offset) * scale
    centers = (rng.random((clusters, channels)) - 0.5) * scale * size
    return (
        Points(values, weights, offset, scale),
        features,
        centers.astype(np.float32).astype(float),
    )


def rule_of(m):
    return HardRule() if m is None else FuzzyRule(m)


def raw_sums(loaded, sets):
    return loaded.sums(FuzzyRule(2.0).kernel(sets), sets)


def sum_rounding(centers):
    """The relative error of a float32 sum with a term for each center."""
    return 2**-23 * len(centers) ** 0.5


def check_sums(backend, points, features, centers, m):
    with closing(backend.load(points)) as loaded:
        (means,), (objective,), (weight,) = rule_of(m).step(loaded.sums, centers[None])
    distances = textbook.squared_distances(features, centers)
    if m is None:
        shares = np.eye(len(centers))[distances.argmin(axis=1)]
    else:
        shares = textbook.memberships(distances, m) ** m
    if points.weights is not None:
        shares *= points.weights[:, None]
    expected = shares.sum(axis=0)[:, None]
    # The power magnifies a distance's rounding by m / (m - 1), and a membership's by m.
    tolerance = 3e-6 if m is None else 3e-6 * max(m, m / (m - 1)) + m * sum_rounding(centers)
    np.testing.assert_allclose(weight, expected, rtol=tolerance, atol=1e-30 * expected.max())
    assert (np.abs(means * weight - shares.T @ features) <= tolerance * expected + 1e-30).all()
    assert objective == pytest.approx((shares * distances).sum(), rel=tolerance, abs=0)


def check_maps(backend, points, features, centers, m):
    with closing(backend.load(points)) as loaded:
        found = (
            nearest_center(loaded, centers)
            if m is None
            else FuzzyRule(m).memberships(loaded, centers)
        )
    if m is None:
        assert found.dtype == (np.uint8 if len(centers) < 256 else np.uint16)
        nearest = textbook.squared_distances(features, centers).argmin(axis=1)
        np.testing.assert_array_equal(found, nearest + 1)
    else:
        assert found.dtype == np.float32
        expected = textbook.memberships(textbook.squared_distances(features, centers), m)
        tolerance = 1e-6 * max(2, 1 / (m - 1)) + sum_rounding(centers)
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("m", RULES)
@pytest.mark.parametrize("shape", [(3, 8), (6, 24), (18, 7)], ids=["registers", "striped", "tiled"])
def test_every_size(backend, shape, m):
    for count in SIZES:
        case = make_case(count, *shape)
        check_sums(backend, *case, m)
        check_maps(backend, *case, m)


@pytest.mark.parametrize("m", RULES)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_shape(backend, shape, m):
    case = make_case(2311, *shape)
    check_sums(backend, *case, m)
    check_maps(backend, *case, m)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
@pytest.mark.parametrize("shape", [(1, 5), (3, 8), (5, 20), (29, 2)], ids=str)
def test_every_value_type_without_weights(backend, dtype, shape):
    case = make_case(3001, *shape, dtype, weighted=False)
    check_sums(backend, *case, 2.0)
    check_maps(backend, *case, None)


@pytest.mark.parametrize("m", [1.001, 1.1, 3.0, 50.0])
def test_extreme_fuzziness(backend, m):
    case = make_case(1500, 3, 8)
    check_sums(backend, *case, m)
    check_maps(backend, *case, m)


@pytest.mark.parametrize("m", [2.0, 1.001, 50.0])
def test_a_sample_on_a_center_belongs_to_it_alone(backend, m):
    points, features, _ = make_case(8, 3, 8)
    with closing(backend.load(points)) as loaded:
        np.testing.assert_allclose(FuzzyRule(m).memberships(loaded, features), np.eye(8), atol=3e-7)
        weight = FuzzyRule(m).step(loaded.sums, features[None]).weights
    np.testing.assert_allclose(weight.ravel(), points.weights, rtol=1e-5)


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("m", [2.0, 1.001, 3.0])
def test_partition_sums(isa, m):
    points, features, centers = make_case(2311, 6, 9)
    centers[0] = features[0]
    found = (
        CpuBackend(Threads(2), isa)
        .load(points)
        .partition_sums(FuzzyRule(m).kernel(centers), centers)
    )
    u = textbook.memberships(textbook.squared_distances(features, centers), m)
    expected = [points.weights @ part.sum(axis=1) for part in (u**2, scipy.special.entr(u))]
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-6 * points.weights.sum())


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("m", RULES)
def test_every_width_of_a_row_and_of_a_tile(isa, m):
    backend = CpuBackend(Threads(1), isa)
    for channels in [*range(5, 35), 47, 48, 63, 64, 65]:
        case = make_case(300 + channels, channels, 8 + channels % 7)
        check_sums(backend, *case, m)
        check_maps(backend, *case, m)


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("channels", [3, 5, 16, 37])
def test_no_pass_reads_beyond_the_last_sample(isa, dtype, channels):
    memory = mmap.mmap(-1, 9 * mmap.PAGESIZE)
    pages = np.frombuffer(memory, np.uint8).reshape(9, -1)
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages[8].ctypes.data), mmap.PAGESIZE, 0)
    for count in 1, 8, 12, 15, 16, 17, 21, 24, 32, 64, 65, 128:
        points, *rest = make_case(count, channels, 16, dtype)
        values = pages[:8].ravel()[-points.values.nbytes :].view(dtype).reshape(count, channels)
        values[:] = points.values
        check_sums(CpuBackend(Threads(1), isa), points._replace(values=values), *rest, None)


@pytest.mark.parametrize("clusters", [12, 300])
def test_labels_follow_the_centers_whatever_pass_came_before(backend, clusters):
    points, features, centers = make_case(9000, 20, clusters)
    with closing(backend.load(points)) as loaded:
        for asked in centers, centers[::-1]:
            HardRule().step(loaded.sums, centers[None])
            expected = textbook.squared_distances(features, asked).argmin(axis=1) + 1
            for _ in range(2):
                labels = nearest_center(loaded, asked)
                np.testing.assert_array_equal(labels, expected)
                labels[:] = 0


def test_a_nan_spoils_no_other_sample(backend):
    points, features, centers = make_case(500, 21, 9)
    points.values[1::2] = np.nan
    with closing(backend.load(points)) as loaded:
        labels = nearest_center(loaded, centers)[::2]
    expected = textbook.squared_distances(features[::2], centers).argmin(axis=1) + 1
    np.testing.assert_array_equal(labels, expected)


def test_the_first_center_wins_a_tie(backend):
    points, _, centers = make_case(500, 3, 8)
    centers[:] = centers[0]
    with closing(backend.load(points)) as loaded:
        assert (nearest_center(loaded, centers) == 1).all()


@pytest.mark.parametrize("channels", [3, 40])
def test_sets_of_centers_are_independent(backend, channels):
    points, _, centers = make_case(2000, channels, 8)
    sets = np.stack([centers, centers / 2, centers[::-1]])
    with closing(backend.load(points)) as loaded:
        alone = [raw_sums(loaded, one[None])[0] for one in sets]
        np.testing.assert_array_equal(raw_sums(loaded, sets), alone)


def test_many_samples_stay_accurate_and_repeat_exactly(backend):
    points, features, centers = make_case(600_011, 3, 8)
    check_sums(backend, points, features, centers, 2.0)
    runs = []
    for threads in 1, 3:
        backend.threads = Threads(threads)
        with closing(backend.load(points)) as loaded:
            runs.append(raw_sums(loaded, centers[None]))
    np.testing.assert_array_equal(*runs)


def test_no_samples_give_zero_sums(backend):
    points, _, centers = make_case(0, 3, 8)
    with closing(backend.load(points)) as loaded:
        assert not raw_sums(loaded, centers[None]).any()
        assert nearest_center(loaded, centers).shape == (0,)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("dtype", "channels"), [("u1", 1), ("u1", 2), ("u1", 3), ("u2", 1)])
def test_histogram(backend, dtype, channels, masked):
    rng = np.random.default_rng(channels)
    top = np.iinfo(dtype).max
    noise = rng.integers(0, top, (20_001, channels), dtype, endpoint=True)
    # Flat stretches, with counts that are and are not multiples of 256.
    flat = [np.full((count, channels), value, dtype) for value, count in [(0, 512), (top, 70_000)]]
    pixels = np.concatenate([noise, *flat])
    valid = rng.random(len(pixels)) < 0.7 if masked else None
    values, counts = backend.histogram(pixels, valid)
    expected = np.unique(pixels[valid] if masked else pixels, axis=0, return_counts=True)
    np.testing.assert_array_equal(values, expected[0])
    np.testing.assert_array_equal(counts, expected[1])


def test_histograms_of_several_threads_merge(backend):
    pixels = np.random.default_rng(0).integers(0, 4000, (1_100_000, 1), np.uint16)
    values, counts = backend.histogram(pixels, None)
    np.testing.assert_array_equal(values[:, 0], np.arange(4000))
    np.testing.assert_array_equal(counts, np.bincount(pixels[:, 0]))


def test_colours_whose_counts_wrap_in_several_threads(backend):
    colours = np.random.default_rng(0).integers(0, 256, (700, 3), np.uint8)
    pixels = np.tile(colours, (1536, 1))  # each thread counts a multiple of 256 of each
    values, counts = backend.histogram(pixels, None)
    np.testing.assert_array_equal(values, np.unique(colours, axis=0))
    assert (counts == 1536).all()


def test_histogram_of_no_valid_pixel(backend):
    values, counts = backend.histogram(np.ones((9, 1), np.uint8), np.zeros(9, bool))
    assert values.shape == (0, 1)
    assert counts.shape == (0,)


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("m", [2.0, 1.8])
@pytest.mark.parametrize("count", [500, 1000, 3000, 9000])
def test_weights_just_under_1_add_up_as_well_on_any_vector_width(isa, m, count):
    """A float32 sum rounds each of them up. No width may lose more than 16 such sums would."""
    for gap in 2.0 ** -np.arange(7, 11, 0.25):
        values, centers = np.ones((count, 1), np.float32), np.array([[0], [1 + gap]], np.float32)
        points = Points(values, None, np.zeros(1, np.float32), np.ones(1, np.float32))
        loaded = CpuBackend(Threads(1), isa).load(points)
        found = FuzzyRule(m).step(loaded.sums, centers[None]).weights[0, 1, 0]
        weight = textbook.memberships(np.square(1 - centers.T.astype(float)), m)[0, 1] ** m
        terms = min(count, 3072) // 16  # of one sum, in a run of one channel
        lost = abs(np.full(terms, weight, np.float32).cumsum()[-1] / terms - weight)
        assert found / count == pytest.approx(weight, abs=1.15 * lost + 3e-7)


@pytest.mark.parametrize(
    ("kernel", "parameters"),
    [(RuleKernel("none", 4), 3), (RuleKernel("hard", 5), 3), (RuleKernel("hard", 4), 4)],
    ids=["name", "columns", "parameters"],
)
def test_a_rule_that_its_header_contradicts_is_refused(backend, kernel, parameters):
    refusal = pytest.raises((ValueError, DeviceError), match=r"rule|could not compile")
    with closing(backend.load(make_case(9, 3, 2)[0])) as loaded, refusal:
        loaded.sums(kernel, np.zeros((1, 2, parameters)))
