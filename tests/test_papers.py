"""The two papers' methods, through the public API."""

from functools import cache

import ckwrap
import imageio.v3 as iio
import numpy as np
import pytest

import fcmseg
from fcmseg.bench import textbook
from fcmseg.options import INITS
from tests.data import KAPUR_ON_CAMERAMAN, SAMPLE_IMAGES, outside_data

SAMPLES = sorted(path.name for path in SAMPLE_IMAGES.glob("*.png"))


@pytest.fixture(scope="module")
def cameraman():
    return iio.imread(outside_data("classic/cameraman256.png"))


@cache
def sample(name):
    return iio.imread(SAMPLE_IMAGES / name)


def deep(name):
    """A 16-bit version of a sample image, with tens of thousands of levels."""
    pixels = sample(name)[::2, ::2].astype(np.uint16)
    return pixels * 256 + np.random.default_rng(0).integers(0, 256, pixels.shape, np.uint16)


@pytest.mark.parametrize(
    ("clusters", "optimum", "least"),
    [(3, 24.3995, 24.39), (4, 26.0686, 25.95), (7, 30.7637, 30.70)],
)
def test_kmeans_and_firefly_on_cameraman(cameraman, clusters, optimum, least):
    assert fcmseg.segment(cameraman, clusters, algo="kmeans").psnr == pytest.approx(
        optimum, abs=5e-5
    )
    for seed in range(5):
        assert fcmseg.segment(cameraman, clusters, algo="firefly", seed=seed).psnr >= least


@pytest.mark.parametrize(("thresholds", "nats"), KAPUR_ON_CAMERAMAN)
def test_kapur_on_cameraman(cameraman, thresholds, nats):
    result = fcmseg.segment(cameraman, len(thresholds) + 1, algo="kapur")
    assert list(result.thresholds) == thresholds
    assert result.model.fit.entropy == pytest.approx(nats, abs=5e-5)
    assert (result.labels == np.digitize(cameraman, thresholds, right=True) + 1).all()


@pytest.mark.parametrize("accelerate", [True, False])
def test_ifcm_on_cameraman(cameraman, accelerate):
    result = fcmseg.segment(cameraman, 8, algo="ifcm", accelerate=accelerate)
    centers = [13.08, 40.20, 73.35, 108.43, 130.04, 150.84, 166.20, 183.05]
    assert result.centers.ravel() == pytest.approx(centers, abs=0.02)
    assert result.psnr == pytest.approx(31.082, abs=1e-3)


def assert_starts_from(image, seeds):
    """One plain iteration lands where the textbook's does from these seeds."""
    result = fcmseg.segment(image, len(seeds), algo="ifcm", accelerate=False, max_iter=1)
    expected, _ = textbook.step(image.reshape(-1, 1), np.c_[sorted(seeds)], 2)
    assert result.centers == pytest.approx(expected, abs=0.01)


def test_ifcm_seeds_on_cameraman(cameraman):
    assert_starts_from(cameraman, [14, 162, 183, 130, 108, 43, 64, 85])


@pytest.mark.parametrize("name", ["camera.png", "cell.png"])
def test_ifcm_seeds_are_the_commonest_levels_over_twenty_apart(name):
    counts, seeds = np.bincount(sample(name).ravel()), []
    for _ in range(6):
        seeds.append(counts.argmax())
        counts[max(seeds[-1] - 20, 0) : seeds[-1] + 21] = 0
    assert_starts_from(sample(name), seeds)


@pytest.mark.parametrize("clusters", [2, 6])
def test_kmeans_on_16_bits_equals_ckwrap(clusters):
    image = deep("camera.png")
    levels, inverse, counts = np.unique(image, return_inverse=True, return_counts=True)
    theirs = ckwrap.ckmeans(levels.astype(float), clusters, weights=counts.astype(float))
    ours = fcmseg.segment(image, clusters, algo="kmeans")
    assert (ours.labels == theirs.labels[inverse] + 1).all()
    assert ours.centers.ravel() == pytest.approx(theirs.centers, abs=0.01)


@pytest.mark.parametrize(
    ("algo", "name"),
    [("kapur", "camera.png"), ("firefly", "camera.png"), ("firefly", "astronaut.png")],
)
def test_entropy_methods_bin_deep_images_to_much_the_same_classes(algo, name):
    shallow = fcmseg.segment(sample(name)[::2, ::2], 3, algo=algo)
    for image in deep(name), deep(name) * 1e-9:
        assert np.mean(fcmseg.segment(image, 3, algo=algo).labels == shallow.labels) > 0.97


def test_kapur_splits_colour_by_luma():
    image = sample("astronaut.png")
    labels = fcmseg.segment(image, 3, algo="kapur").labels
    luma = image @ [0.299, 0.587, 0.114]
    for label in 1, 2:
        assert luma[labels == label].max() < luma[labels == label + 1].min() + 0.01


@pytest.mark.parametrize("init", INITS)
@pytest.mark.parametrize("algo", ["fcm", "ifcm", "kmeans"])
@pytest.mark.parametrize("name", ["camera.png", "coffee.png"])
def test_every_seeding_leads_every_algorithm_to_a_fixed_point(name, algo, init):
    image = sample(name)[::4, ::4]
    points = image.reshape(np.prod(image.shape[:2]), -1)
    result = fcmseg.segment(image, 4, algo=algo, init=init)
    if algo == "kmeans":
        moved = [points[result.labels.ravel() == label].mean(axis=0) for label in range(1, 5)]
    else:
        moved, _ = textbook.step(points, result.centers, 2)
    assert result.converged
    assert result.centers == pytest.approx(np.array(moved), abs=0.02)


@pytest.mark.parametrize("algo", ["fcm", "kmeans"])
@pytest.mark.parametrize("name", SAMPLES)
def test_auto_is_as_good_as_fifty_random_starts(name, algo):
    image = sample(name)[::4, ::4]
    for clusters in range(3, 13, 3):
        best = min(
            fcmseg.segment(image, clusters, algo=algo, init="random", seed=seed).objective
            for seed in range(50)
        )
        assert fcmseg.segment(image, clusters, algo=algo).objective <= 1.005 * best


def test_auto_kmeans_does_not_depend_on_a_lucky_seed():
    image = sample("astronaut.png")
    objectives = [
        fcmseg.segment(image, 11, algo="kmeans", seed=seed).objective for seed in range(8)
    ]
    assert max(objectives) <= 1.005 * min(objectives)


def test_plain_iteration_stops_as_near_the_fixed_point_as_accelerated():
    fits = [
        fcmseg.segment(sample("camera.png"), algo="ifcm", accelerate=on) for on in (True, False)
    ]
    assert fits[1].centers == pytest.approx(fits[0].centers, abs=0.01)
