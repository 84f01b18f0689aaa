"""--bias removes shading and haze, leaves other images alone, and gives the corrected image."""

import dask.array as da
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from fcmseg import segment
from fcmseg.bench import phantoms
from fcmseg.bench.phantoms import as_bytes, gaussian, grey, shaded
from fcmseg.errors import OptionError
from tests.algorithms.spatial.scoring import accuracy, least_dice

TRUTH = phantoms.blobs((160, 160), 3, 6)
Y, X = np.indices(TRUTH.shape) / 160
HAZE = 0.35 * np.exp(-3 * np.square(Y - 0.2) - 3 * np.square(X - 0.7))
CHANCE = np.random.default_rng(3).random(TRUTH.shape)
CLEAN = grey(TRUTH, 0.05, 0.55)
SPOILED = {"gain": shaded(CLEAN, 0.45), "haze": CLEAN + HAZE, "both": shaded(CLEAN, 0.3) + HAZE}


@pytest.mark.parametrize("algo", ["sfcm", "gmm"])
@pytest.mark.parametrize("spoiled", SPOILED.values(), ids=SPOILED)
def test_classes_are_found_under_shading_and_haze(spoiled, algo):
    pixels = gaussian(spoiled, 0.001)
    assert accuracy(pixels, TRUTH, algo="fcm") < 92
    assert accuracy(pixels, TRUTH, algo=algo, bias=True) > 99.5


@pytest.mark.parametrize("spoiled", SPOILED.values(), ids=SPOILED)
def test_the_corrected_image_is_flat_in_each_class(spoiled):
    result = segment(gaussian(spoiled, 1e-5), 3, "sfcm", bias=True)
    corrected = result.corrected()
    assert (corrected.shape, corrected.dtype) == (TRUTH.shape, np.float32)
    assert max(spoiled[label == TRUTH].std() for label in range(3)) > 0.08
    assert np.sqrt(np.square(corrected - result.centers[TRUTH, 0]).mean()) < 0.007


@pytest.mark.parametrize("algo", ["sfcm", "gmm"])
def test_an_image_without_bias_stays_as_it_is(algo):
    pixels = as_bytes(gaussian(grey(np.tile(TRUTH, (7, 7))), 0.005))
    plain, biased = (segment(pixels, 3, algo, bias=each) for each in (False, True))
    np.testing.assert_array_equal(biased.corrected(), pixels)
    np.testing.assert_array_equal(biased.centers, plain.centers)
    assert np.mean(biased.labels == plain.labels) > 0.9999


@pytest.mark.parametrize("seed", range(8))
def test_objects_of_unlike_brightness_on_black_are_not_taken_for_shading(seed):
    random, cells = np.random.default_rng(seed), np.zeros(TRUTH.shape)
    for y, x, brightness in random.uniform((0, 0, 0.4), (0.6, 1, 0.9), (3 + 2 * seed, 3)):
        cells[np.hypot(Y - y, X - x) < 0.05] = brightness
    pixels = as_bytes(gaussian(gaussian_filter(cells, 1) + HAZE / 10, 1e-4, seed))
    truth = (cells > 0) * 1
    assert least_dice(pixels, truth, bias=True) > least_dice(pixels, truth) - 0.02


@pytest.mark.parametrize("algo", ["sfcm", "gmm"])
def test_saturated_pixels_do_not_hide_the_shading(algo):
    pixels = as_bytes(gaussian(shaded(np.array([0.25, 0.5, 0.9])[TRUTH], 0.4), 4e-4))
    assert np.mean(pixels == 255) > 0.1
    assert accuracy(pixels, TRUTH, algo=algo, bias=True) > 99.5


def test_the_gain_is_bounded_where_no_field_fits():
    pixels = gaussian(np.exp(12 * X), 1.0) + 10
    ratios = segment(pixels, 2, "sfcm", bias=True).corrected() / pixels
    assert np.isfinite(ratios).all()
    assert ratios[:, -1].min() > 0.25


def test_the_corrected_image_has_the_layout_and_the_mask_of_its_input():
    pixels = gaussian(SPOILED["gain"] * np.array([1, 0.5, 0.8])[:, None, None], 1e-4)
    held, lazy = (
        segment(each, 3, "sfcm", bias=True, channel_axis=0, mask=X < 0.9).corrected()
        for each in (pixels, da.from_array(pixels, (3, 70, 90)))
    )
    np.testing.assert_array_equal(held != 0, np.broadcast_to(X < 0.9, pixels.shape))
    np.testing.assert_allclose(lazy.compute(), held, atol=1e-4)


def test_marked_pixels_are_corrected_before_they_train():
    marks = np.where((X < 0.25) & (CHANCE < 0.02), np.array([9, 4, 7])[TRUTH], 0)
    pixels = gaussian(SPOILED["haze"], 0.001)
    labels = segment(pixels, algo="gmm", train=marks, bias=True).labels
    assert np.mean(labels == np.array([9, 4, 7])[TRUTH]) > 0.995


def test_a_corrected_image_needs_a_bias_field():
    with pytest.raises(OptionError, match="bias=True"):
        segment(CLEAN, 3, "sfcm").corrected()
