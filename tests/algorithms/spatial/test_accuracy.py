"""What sfcm achieves with its defaults, on outside images and on those made here."""

import imageio.v3 as iio
import nibabel
import numpy as np
import pytest

from fcmseg import segment
from fcmseg.bench import phantoms
from fcmseg.bench.phantoms import as_bytes, gaussian, grey, salt_and_pepper, shaded, speckle
from tests.algorithms.spatial.scoring import accuracy
from tests.data import SAMPLE_IMAGES, outside_data

TARGETS = [
    (gaussian, 0.03, 99.89),
    (gaussian, 0.05, 99.82),
    (gaussian, 0.10, 99.6),
    (gaussian, 0.15, 99.4),
    (salt_and_pepper, 0.3, 99.89),
]


@pytest.mark.parametrize(("spoil", "amount", "target"), TARGETS)
@pytest.mark.parametrize("seed", range(5))
def test_published_phantom(spoil, amount, target, seed):
    truth = iio.imread(outside_data("classic/phantom3.bmp"))
    assert accuracy(as_bytes(spoil(truth / 255, amount, seed)), truth) >= target


@pytest.mark.parametrize(("depth", "bias", "target"), [(0, False, 91.0), (0.2, True, 92.3)])
def test_brain_volume(depth, bias, target):
    t1, mask, truth = (
        np.asarray(nibabel.load(outside_data(f"mri/{name}.nii.gz")).dataobj)
        for name in ("t1", "mask", "labels")
    )
    assert accuracy(shaded(t1, depth) if depth else t1, truth, mask=mask > 0, bias=bias) >= target


@pytest.mark.parametrize(
    ("spoil", "amount", "target"),
    [
        (gaussian, 0.03, 99.8),
        (gaussian, 0.15, 99),
        (salt_and_pepper, 0.3, 99.8),
        (speckle, 0.2, 99.8),
    ],
)
@pytest.mark.parametrize("seed", range(5))
def test_large_regions_under_heavy_noise(spoil, amount, target, seed):
    truth = phantoms.shapes()
    assert accuracy(as_bytes(spoil(grey(truth, 0, 2 / 3), amount, seed)), truth) >= target


@pytest.mark.parametrize("seed", range(5))
def test_impulses_on_an_image_that_has_no_other_values(seed):
    truth = phantoms.shapes()
    assert accuracy(as_bytes(salt_and_pepper(grey(truth, 0, 1), 0.3, seed)), truth) >= 99.8


def test_colour():
    truth = phantoms.blobs((128, 128), 5, 8)
    assert accuracy(as_bytes(gaussian(phantoms.COLOURS[truth], 0.05)), truth) >= 97.5


def test_grey_saved_as_colour_is_not_three_times_the_evidence():
    truth = phantoms.shapes()
    pixels = as_bytes(gaussian(grey(truth), 0.05))
    as_colour = accuracy(np.stack([pixels] * 3, axis=-1), truth)
    assert as_colour == pytest.approx(accuracy(pixels, truth), abs=0.05)


def test_fine_structure_with_mixed_boundary_pixels_gets_a_weak_pull():
    from scipy.ndimage import gaussian_filter

    depth = gaussian_filter(np.random.default_rng(1).standard_normal((40, 40, 40)), 1.2)
    truth = np.digitize(depth, np.quantile(depth, [0.2, 0.65]))
    pixels = gaussian(gaussian_filter(grey(truth), 0.5), 0.005)
    automatic = accuracy(pixels, truth)
    assert automatic > accuracy(pixels, truth, algo="fcm") + 1
    assert automatic > accuracy(pixels, truth, smoothing=20) + 3


@pytest.mark.parametrize("variance", [0, 1e-4, 1e-3, 2e-3])
def test_one_pixel_lines_survive(variance):
    truth = phantoms.lines()
    pixels = as_bytes(gaussian(grey(truth), variance))
    assert accuracy(pixels, truth) >= max(accuracy(pixels, truth, algo="fcm"), 99.95)


def test_clean_lines_and_dots_survive_in_a_volume():
    truth, along = np.zeros((40, 40, 40), int), np.arange(40)
    truth[20:] = 1
    truth[along, along, along] = truth[along, 3, 30] = truth[5, 30, along] = truth[30, 9, 20] = 2
    assert accuracy(as_bytes(grey(truth)), truth) == 100


@pytest.mark.parametrize("truth", [phantoms.shapes(128), phantoms.blobs((32, 40, 40), 3, 4)])
def test_bias_removes_shading(truth):
    pixels = gaussian(shaded(grey(truth, 0.3, 0.6), 0.4), 0.002)
    assert accuracy(pixels, truth) < 90
    assert accuracy(pixels, truth, bias=True) >= 98.5


@pytest.mark.parametrize("smoothing", ["auto", 0])
def test_bias_keeps_clean_thin_lines(smoothing):
    truth = phantoms.lines()
    pixels = as_bytes(shaded(grey(truth, 0.2, 0.7), 0.3))
    assert accuracy(pixels, truth, bias=True, smoothing=smoothing) == 100


@pytest.mark.parametrize("name", ["camera.png", "astronaut.png"])
def test_a_photo_keeps_classes_of_like_values(name):
    pixels = iio.imread(SAMPLE_IMAGES / name)[::2, ::2]
    spatial, plain = (segment(pixels, 5, algo=algo) for algo in ("sfcm", "fcm"))
    assert len(spatial.centers) == 5
    assert spatial.psnr > plain.psnr - 1
