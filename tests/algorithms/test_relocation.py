"""The search gives a small, distinct class its center, and splits no flat one."""

import numpy as np
import pytest

import fcmseg
from tests.photos import photo
from tests.pipeline.screening.scenes import assert_found, scene


def with_accent(seed, classes, channels, dtype, side, shape=(260, 300)):
    rng = np.random.default_rng(seed)
    means = rng.permuted(np.tile(np.linspace(70, 200, classes), (channels, 1)), axis=1).T
    pixels, truth = scene(means, 1.5, dtype, shape, seed)
    patch = np.s_[100 : 100 + side, 40 : 40 + side]
    pixels[patch] = rng.normal(np.resize([245, 10], channels), 1.5, (side, side, channels))
    truth[patch] = classes + 1
    return pixels, truth


@pytest.mark.parametrize("algo", ["fcm", "ifcm", "kmeans", "firefly"])
@pytest.mark.parametrize(
    ("classes", "channels", "dtype", "side"),
    [(3, 3, "u1", 6), (5, 3, "u1", 8), (9, 3, "f4", 7), (4, 2, "u2", 6), (5, 6, "f4", 5)],
)
def test_a_small_patch_gets_a_class_on_every_seed(classes, channels, dtype, side, algo):
    for seed in range(3):
        pixels, truth = with_accent(seed, classes, channels, dtype, side)
        result = fcmseg.segment(pixels, classes + 1, algo, channel_axis=-1, seed=seed)
        assert_found(result.labels, truth)


@pytest.mark.parametrize("algo", ["fcm", "kmeans"])
def test_a_patch_that_a_draw_of_the_samples_misses(algo):
    for seed in range(3):
        pixels, truth = with_accent(seed, 4, 5, "f4", 3, (400, 500))
        pixels[truth == 5] *= 3
        assert_found(fcmseg.segment(pixels, 5, algo, channel_axis=-1).labels, truth)


def test_moves_end_no_worse_than_the_race_alone():
    for clusters in 4, 9, 20:
        moved, raced = (
            fcmseg.segment(photo("coffee"), clusters, init=each) for each in ("auto", "race")
        )
        assert moved.objective <= raced.objective * 1.002
