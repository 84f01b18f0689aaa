"""Kinds of fault that other clustering tools have had, on every algorithm and device concerned."""

import tracemalloc
from functools import partial

import numpy as np
import pytest

import fcmseg
from fcmseg.backends._native import instruction_sets
from fcmseg.bench import textbook
from fcmseg.options import CLUSTERINGS

pytestmark = pytest.mark.filterwarnings("error")

every_algorithm = pytest.mark.parametrize("algo", CLUSTERINGS)
fuzzy = pytest.mark.parametrize("algo", ["fcm", "ifcm", "sfcm"])
# Entropy gives rare levels a class by design, and sees only luma.
by_distance = pytest.mark.parametrize("algo", ["fcm", "ifcm", "kmeans", "sfcm"])


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture
def segment(algo, device):
    return partial(fcmseg.segment, algo=algo, device=device)


def row(values, dtype=np.uint8):
    return np.array([values], dtype)


def stripes(count, shape):
    """Labels from 1 to `count`, from left to right."""
    return np.broadcast_to(np.arange(shape[1]) * count // shape[1] + 1, shape)


def assert_same_partition(labels, truth):
    pairs = np.unique([labels.ravel(), truth.ravel()], axis=1)
    assert pairs.shape[1] == len(np.unique(labels)) == len(np.unique(truth))


@fuzzy
@pytest.mark.parametrize("m", [1.001, 50])
def test_extreme_fuzziness_finds_the_obvious_classes(segment, m):
    result = segment(row([10, 11, 200, 201]), 2, fuzziness=m)
    assert result.labels.tolist() == [[1, 1, 2, 2]]
    assert result.centers.ravel() == pytest.approx([10.5, 200.5], abs=0.51)
    assert result.converged
    assert result.memberships().sum(axis=-1) == pytest.approx(1, abs=1e-5)


@fuzzy
@pytest.mark.parametrize("m", [1, 0.8, float("nan")])
def test_fuzziness_of_one_or_less_points_to_kmeans(algo, m):
    with pytest.raises(fcmseg.OptionError, match='algo="kmeans"'):
        fcmseg.segment(row([1, 2, 3]), 2, algo, fuzziness=m)


@fuzzy
@pytest.mark.parametrize("m", [2, 1.5])
def test_a_pixel_on_a_center_has_membership_one(segment, m):
    result = segment(row([10, 10, 200, 200]), 2, fuzziness=m)
    assert result.memberships() == pytest.approx(np.eye(2)[[[0, 0, 1, 1]]], abs=1e-6)
    assert result.warnings == []


@every_algorithm
@pytest.mark.parametrize(
    "image", [row([0, 0, 255, 255]), np.full((5, 5), 7, np.uint8), row([9])], ids=str
)
def test_fewer_values_than_classes(segment, image):
    result = segment(image, 3)
    assert result.centers.ravel().tolist() == np.unique(image).tolist()
    assert np.array_equal(result.image, image)
    assert result.psnr is None
    (warning,) = result.warnings
    assert f"only {len(result.centers)} of the 3 classes" in warning


@every_algorithm
def test_close_floats_keep_their_own_classes(segment):
    image = row([0, 0.0007, 0.1257], np.float32)
    result = segment(image, 3)
    assert result.labels.tolist() == [[1, 2, 3]]
    assert np.array_equal(result.image, image)


@every_algorithm
def test_tight_classes_have_their_true_objective(segment, algo):
    result = segment(row([-1.0001, -0.9999, 0.9999, 1.0001], np.float64), 2)
    assert result.labels.tolist() == [[1, 1, 2, 2]]
    objective = 4e-8 - 4e-10 * (algo == "ifcm")
    if algo == "gmm":  # each pixel is one deviation from its mean, in a class of weight 1/2
        deviation = 1e-4 * result.model.features.scale[0]
        objective = 4 * (np.log(2 * np.sqrt(2 * np.pi) * deviation) + 0.5)
    assert result.objective == pytest.approx(objective, rel=2e-3, abs=0)


@every_algorithm
@pytest.mark.parametrize("hole", [np.nan, np.inf, -np.inf])
def test_a_non_finite_pixel_is_left_out(segment, hole):
    result = segment(row([0, 1, hole, 9, 10], np.float32), 2)
    assert result.labels.tolist() == [[1, 1, 0, 2, 2]]
    assert result.centers.ravel() == pytest.approx([0.5, 9.5], abs=0.01)
    assert result.counts.tolist() == [2, 2]


@every_algorithm
def test_an_image_with_every_pixel_left_out_is_refused(segment):
    with pytest.raises(fcmseg.InputError, match="Every pixel is left out"):
        segment(np.full((3, 3), np.nan, np.float32), 2)
    with pytest.raises(fcmseg.InputError, match="Every pixel is left out"):
        segment(row([1, 2, 3]), 2, mask=[[0, 0, 0]])


@pytest.mark.parametrize("algo", [algo for algo in CLUSTERINGS if algo != "kapur"])
def test_257_colours_fill_256_classes(segment):
    codes = np.random.default_rng(0).choice(1 << 24, 257, replace=False)
    colours = (codes[:, None] >> [0, 8, 16]).astype(np.uint8)
    result = segment(np.tile(colours.repeat(2, axis=0), (2, 1, 1)), 256)
    assert np.unique(result.labels).tolist() == list(range(1, 257))
    assert result.converged


def test_kapur_fills_256_classes_from_257_levels():
    result = fcmseg.segment(row(range(257), np.uint16), 256, "kapur")
    assert np.unique(result.labels).tolist() == list(range(1, 257))


@by_distance
def test_25_blobs_in_8_channels_get_a_center_each(segment):
    rng = np.random.default_rng(0)
    truth, means = stripes(25, (8, 200)), rng.uniform(0, 100, (25, 8))
    image = (means[truth - 1] + rng.standard_normal((*truth.shape, 8))).astype(np.float32)
    result = segment(image, 25, channel_axis=-1)
    assert_same_partition(result.labels, truth)
    assert np.abs(result.centers[result.labels - 1] - means[truth - 1]).max() < 0.6


@by_distance
def test_200_bands_give_distinct_accurate_centers(segment):
    rng = np.random.default_rng(0)
    truth, means = stripes(3, (16, 36)), np.sort(rng.uniform(0, 10, (3, 200)), axis=0)
    image = (means[truth - 1] + 0.3 * rng.standard_normal((*truth.shape, 200))).astype(np.float32)
    result = segment(image, 3, channel_axis=-1)
    assert np.array_equal(result.labels, truth)
    assert result.centers == pytest.approx(means, abs=0.1)


@every_algorithm
def test_a_hot_pixel_costs_the_other_classes_no_accuracy(segment, algo):
    truth = stripes(3, (60, 60))
    noise = np.random.default_rng(0).integers(-40, 41, truth.shape)
    clean = (np.array([0, 140, 350, 560])[truth] + noise).astype(np.uint16)
    hot = clean.copy()
    hot[0, 0] = 65535
    expected = segment(clean, 3)
    if algo in ("kapur", "sfcm"):  # which are to give no lone pixel a class
        result = segment(hot, 3, outliers="keep" if algo == "kapur" else "ignore")
        assert np.mean(result.labels == expected.labels) > 0.99
        if algo == "sfcm":  # the others' centers are means by definition
            assert result.centers == pytest.approx(expected.centers, abs=0.1)
    else:
        centers = segment(hot, 4, outliers="keep").centers.ravel()
        assert centers == pytest.approx([*expected.centers.ravel(), 65535], abs=0.1)


@every_algorithm
def test_a_class_of_over_2_to_the_24_pixels(algo):
    # Equal pixels are counted once, so float32 holds the odd count only if nothing rounds it.
    image = np.full((4099, 4099), 100, np.uint8)
    image[:, 1::2], image[:2, :2047], image[:2, 2047:] = 101, 200, 201
    result = fcmseg.segment(image, 2, algo)
    dark = image < 150
    assert result.counts.tolist() == [4099 * 4097, 4099 * 2]
    assert result.centers.ravel() == pytest.approx([100.5, 200.5], abs=0.01)
    assert np.array_equal(result.labels == 1, dark)


@pytest.mark.parametrize("algo", ["fcm", "kmeans"])
@pytest.mark.parametrize("isa", instruction_sets())
def test_over_2_to_the_24_samples_that_do_not_collapse(algo, isa, monkeypatch):
    monkeypatch.setenv("FCMSEG_ISA", isa)
    rng = np.random.default_rng(0)
    values = 100 + rng.random(2**24 + 1001, np.float32)
    values[:1000] += 500
    result = fcmseg.segment(values, 2, algo)
    assert result.counts.tolist() == [2**24 + 1, 1000]
    means = [part.mean(dtype=np.float64) for part in (values[1000:], values[:1000])]
    assert result.centers.ravel() == pytest.approx(means, abs=2e-4)


@every_algorithm
def test_a_16_bit_ramp_takes_few_passes_and_little_memory(algo):
    ramp = np.arange(1 << 16, dtype=np.uint16).reshape(256, 256)
    fcmseg.segment(ramp[::8, ::8], 6, algo)  # imports are not the fit's memory
    tracemalloc.start()
    result = fcmseg.segment(ramp, 6, algo)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6
    assert result.iterations <= 30
    centers = result.centers.ravel() / 65536
    if algo == "gmm":  # whose outer classes are narrower, to follow the ramp's ends
        assert centers == pytest.approx(1 - centers[::-1], abs=0.002)
        assert result.counts.min() > 65536 / 10
    else:
        assert centers == pytest.approx((np.arange(6) + 0.5) / 6, abs=0.02)


@every_algorithm
def test_16_bit_values_are_not_cut_to_8(segment):
    result = segment(row([0, 256, 30000, 65535], np.uint16), 4)
    assert result.centers.ravel().tolist() == [0, 256, 30000, 65535]
    assert result.labels.tolist() == [[1, 2, 3, 4]]


@every_algorithm
def test_psnr_does_not_wrap_around(segment):
    image = np.random.default_rng(0).integers(0, 256, (20, 20), np.uint8)
    result = segment(image, 2)
    errors = image.astype(float) - result.image
    assert errors.min() <= -16 <= 16 <= errors.max()
    assert result.psnr == pytest.approx(10 * np.log10(255**2 / np.mean(errors**2)), abs=1e-9)


@every_algorithm
def test_label_numbers_do_not_depend_on_the_seed(segment):
    truth = stripes(3, (12, 18))
    noise = np.random.default_rng(0).integers(0, 9, truth.shape)
    image = (np.array([0, 200, 20, 110])[truth] + noise).astype(np.uint8)
    for seed in range(4):
        assert np.array_equal(segment(image, 3, seed=seed).labels, np.array([0, 3, 1, 2])[truth])


@every_algorithm
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_what_lies_outside_a_mask_counts_nowhere(segment, algo, dtype):
    truth = stripes(2, (24, 24))
    image = (60 * truth + np.random.default_rng(0).integers(0, 20, truth.shape)).astype(dtype)
    mask = np.zeros(truth.shape, np.uint8)
    mask[4:20] = 7
    image[mask == 0] = 255
    result, alone = segment(image, 2, mask=mask), segment(image[4:20], 2)
    assert np.array_equal(result.labels, np.where(mask, truth, 0))
    assert result.counts.tolist() == alone.counts.tolist()
    assert result.centers == pytest.approx(alone.centers, abs=1e-3)
    assert result.psnr == pytest.approx(alone.psnr, abs=1e-4)
    if algo == "fcm":
        expected = textbook.step(image[4:20].reshape(-1, 1), result.centers, 2)[1]
        assert result.objective == pytest.approx(expected, rel=1e-5)


@every_algorithm
def test_labels_rise_with_the_mean_of_the_channels(segment):
    # Neither the first channel nor luma puts these in the same order, nor in its reverse.
    colours = np.array([[[10, 80, 0], [0, 0, 120], [100, 0, 50]]], np.uint8)
    assert segment(colours, 3).labels.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("algo", ["fcm", "ifcm", "kmeans"])
def test_a_signal_keeps_its_classes_beside_a_huge_fill_value(segment):
    truth = stripes(3, (12, 18))
    signal = np.where(truth == 1, -1e9, 10 * truth + np.random.default_rng(0).random(truth.shape))
    result = segment(signal.astype(np.float32), 3, nodata=None)
    assert np.array_equal(result.labels, truth)
    assert result.centers[1:, 0] == pytest.approx([20.5, 30.5], abs=0.1)


@pytest.mark.parametrize("algo", ["fcm", "kmeans"])
def test_a_small_signal_on_a_large_offset_loses_nothing(segment):
    signal = np.random.default_rng(0).integers(0, 20, (12, 18)).astype(np.float32)
    near, far = (segment(signal + offset, 3, metric="diagonal") for offset in (0, 16e6))
    assert far.centers - 16e6 == pytest.approx(near.centers, abs=1e-3)
    assert far.objective == pytest.approx(near.objective, rel=1e-5)


def test_pixels_on_their_centers_have_no_objective():
    assert fcmseg.segment(np.array([[0, 1e20]]), 2).objective == 0
