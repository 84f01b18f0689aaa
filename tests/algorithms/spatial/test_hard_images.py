"""Kinds of image on which smoothing easily does harm, or a start easily misses a class."""

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest
from scipy.ndimage import gaussian_filter

from fcmseg import segment
from fcmseg.bench import phantoms, pictures
from fcmseg.bench.phantoms import as_bytes, gaussian, grey, salt_and_pepper
from tests.algorithms.spatial.scoring import accuracy, least_dice
from tests.photos import photo

Y, X = np.indices((96, 96))
CHANCE = np.random.default_rng(7).random(X.shape)
WITHOUT_REGIONS = {
    "chequers": (X + Y) % 2,
    "stripes": X % 2,
    "random": (3 * CHANCE).astype(int),
    "grain": phantoms.blobs(X.shape, 3, 0.55),
    "dots": (CHANCE < 0.01).astype(int),
}


@pytest.mark.parametrize("variance", [0, 0.001, 0.02])
@pytest.mark.parametrize("truth", WITHOUT_REGIONS.values(), ids=WITHOUT_REGIONS)
def test_an_image_without_regions_is_not_smoothed(truth, variance):
    pixels = as_bytes(gaussian(grey(truth), variance))
    assert accuracy(pixels, truth) >= accuracy(pixels, truth, algo="fcm")


@pytest.mark.parametrize("shape", [(24, 24), (48, 48), (128, 128), (20, 20, 20)])
@pytest.mark.parametrize("channels", [1, 3, 8])
def test_a_blur_makes_no_regions_of_classes_that_lie_at_random(shape, channels):
    for classes in range(2, 9):
        random = np.random.default_rng(classes)
        truth = random.integers(classes, size=shape)
        shades = np.linspace(0.15, 0.85, classes)
        palette = np.array([random.permutation(shades) for _ in range(channels)]).T
        pixels = as_bytes(gaussian(palette[truth], 0.01 / classes**2))
        assert accuracy(pixels, truth) >= accuracy(pixels, truth, algo="fcm") - 0.1


@pytest.mark.parametrize("variance", [0, 0.0005, 0.002])
def test_lone_pixels_that_are_a_class_of_their_own_stay(variance):
    truth = np.where(CHANCE < 0.03, 2, phantoms.blobs(X.shape, 2, 8))
    assert least_dice(as_bytes(gaussian(grey(truth), variance)), truth) > 0.98


def test_clean_strokes_that_lie_close_are_not_blurred_together():
    strokes = (X % 4 < 2) & (Y % 5 < 4) & (phantoms.blobs(X.shape, 2, 8) == 1)
    assert accuracy(as_bytes(gaussian(grey(strokes * 1), 4e-4)), strokes * 1) == 100


@pytest.mark.parametrize(("size", "classes"), [(16, 2), (22, 2), (14, 4)])
def test_small_noisy_text_is_not_blurred_away(size, classes):
    page = PIL.Image.new("L", (200, 160))
    pen = PIL.ImageDraw.Draw(page)
    pen.fontmode = "1"
    for line, top in enumerate(range(0, 150, 2 * size)):
        pen.text((3, top), "Segment of text", 1 + line % (classes - 1), font_size=size)
    truth = np.array(page, int)
    pixels = as_bytes(gaussian(gaussian_filter(grey(truth), 0.5), 0.04 / classes**2))
    assert accuracy(pixels, truth) > accuracy(pixels, truth, algo="fcm") + 0.5


@pytest.mark.parametrize("share", [0.01, 0.03])
def test_sparse_impulses_do_not_cost_thin_lines(share):
    truth = phantoms.lines()
    assert accuracy(as_bytes(salt_and_pepper(grey(truth), share)), truth) > 99


@pytest.mark.parametrize("share", [0.02, 0.05, 0.1, 0.15, 0.3])
def test_impulses_take_no_class_from_faint_regions(share):
    truth = phantoms.shapes() // 2
    assert accuracy(as_bytes(salt_and_pepper(grey(truth, 0.45, 0.55), share)), truth) > 99.5


@pytest.mark.parametrize(
    ("count", "radius", "variance", "dice"),
    [(1, 6, 0.003, 0.99), (3, 8, 0.06, 0.95), (20, 3, 0.02, 0.95), (20, 3, 0.06, 0.7)],
)
def test_small_objects_are_found_on_a_noisy_ground(count, radius, variance, dice):
    y, x = np.indices((256, 256))
    places = np.random.default_rng(0).uniform(radius, 256 - radius, (count, 2))
    truth = np.any([np.hypot(y - row, x - column) < radius for row, column in places], axis=0) * 1
    assert least_dice(as_bytes(gaussian(grey(truth, 0.3, 0.7), variance)), truth) > dice


@pytest.mark.parametrize("classes", [2, 4, 8, 12])
def test_blurred_edges_take_no_class_from_like_colours(classes):
    truth = phantoms.blobs((256, 256), classes, 10)
    palette = np.random.default_rng(classes).uniform(0.1, 0.9, (classes, 3))
    assert least_dice(as_bytes(gaussian(palette[truth], 0.02)), truth) > 0.9


def _correlated(clean, random):
    noise = gaussian_filter(random.standard_normal(clean.shape), 0.7)
    return clean + 0.15 * noise / noise.std()


NOISES = {
    "rician": (lambda x, r: np.hypot(r.normal(x - 0.2, 0.15), r.normal(0 * x, 0.15)), 99.7),
    "poisson": (lambda x, r: r.poisson(12 * x).astype(np.uint16), 99.5),
    "cauchy": (lambda x, r: x + 0.05 * r.standard_cauchy(x.shape), 99.7),
    "correlated": (_correlated, 98.5),
}


@pytest.mark.parametrize(("spoil", "target"), NOISES.values(), ids=NOISES)
def test_other_kinds_of_noise(spoil, target):
    truth = phantoms.shapes()
    assert accuracy(spoil(grey(truth), np.random.default_rng(0)), truth) > target


def test_noise_that_is_clipped_at_both_ends_is_not_taken_for_classes():
    truth = phantoms.shapes()
    assert accuracy(as_bytes(gaussian(grey(truth), 1.0)), truth) > 90


def test_a_blank_surround_does_not_strengthen_the_pull():
    pixels = gaussian(gaussian_filter(grey(phantoms.blobs((96, 96), 3, 2), 0.4, 0.8), 0.7), 0.001)
    alone = segment(pixels, 3, algo="sfcm").model.spatial.strength
    surrounded = segment(np.pad(pixels, 80), 3, algo="sfcm").model.spatial.strength
    assert surrounded == pytest.approx(alone, rel=0.01)


def test_bands_on_gradual_shades_do_not_creep():
    pixels = pictures.photo((1200, 900)).image.pixels
    spatial, plain = (segment(pixels, 8, algo=algo) for algo in ("sfcm", "fcm"))
    np.testing.assert_array_equal(spatial.centers, plain.centers)
    assert spatial.psnr > plain.psnr - 0.3


@pytest.mark.parametrize(
    ("name", "clusters", "target"), [("cell", 3, 97), ("astronaut", 4, 90), ("coffee", 4, 89)]
)
@pytest.mark.parametrize("deviation", [25, 40])
def test_a_noisy_photo_keeps_the_classes_of_the_clean_one(name, clusters, target, deviation):
    clean = photo(name)
    noisy = as_bytes(gaussian(clean / 255, (deviation / 255) ** 2))
    assert accuracy(noisy, segment(clean, clusters, "kmeans").labels) > target
