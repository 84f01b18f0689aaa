from itertools import combinations

import ckwrap
import imageio.v3 as iio
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import entropy
from skimage.filters import threshold_multiotsu

from fcmseg.core.cuts import KapurCriterion, kapur_cuts, kmeans_cuts
from tests.data import KAPUR_ON_CAMERAMAN, SAMPLE_IMAGES, outside_data

histograms = st.dictionaries(st.integers(0, 65535), st.integers(1, 10**6), min_size=5, max_size=9)


def split(array, cuts):
    return np.split(array, np.asarray(cuts) + 1)


def squared_error(levels, weights, cuts):
    classes = zip(split(levels, cuts), split(weights, cuts), strict=True)
    return sum(w @ (x - np.average(x, weights=w)) ** 2 for x, w in classes)


def summed_entropy(weights, cuts):
    return sum(map(entropy, split(weights, cuts)))


@settings(max_examples=60, deadline=None)
@given(histograms, st.integers(2, 5))
def test_kmeans_equals_brute_force(histogram, classes):
    levels, weights = np.array(sorted(histogram.items())).T
    every = combinations(range(len(levels) - 1), classes - 1)
    least = min(squared_error(levels, weights, cuts) for cuts in every)
    cuts = kmeans_cuts(levels, weights, classes)
    assert len(cuts) == classes - 1
    assert squared_error(levels, weights, cuts) == pytest.approx(least, rel=1e-7)


@settings(max_examples=25, deadline=None)
@given(histograms, st.integers(2, 4))
def test_kapur_equals_brute_force(histogram, classes):
    weights = np.array(list(histogram.values()))
    every = list(combinations(range(len(weights) - 1), classes - 1))
    entropies = [summed_entropy(weights, cuts) for cuts in every]
    assert KapurCriterion(weights).of_cuts(np.array(every)) == pytest.approx(entropies, abs=1e-7)
    found = summed_entropy(weights, kapur_cuts(weights, classes))
    assert found == pytest.approx(max(entropies), abs=1e-7)


def test_kapur_equals_brute_force_across_blocks():
    weights = np.random.default_rng(0).integers(1, 100, 400) ** 3
    every = np.array(list(combinations(range(399), 2)))
    assert (
        kapur_cuts(weights, 3).tolist()
        == every[KapurCriterion(weights).of_cuts(every).argmax()].tolist()
    )


@pytest.mark.parametrize(
    ("count", "classes"),
    [(256, 8), (300, 299), (512, 100), (513, 2), (600, 590), (1500, 1024), (65536, 6)],
)
def test_kmeans_equals_ckwrap(count, classes):
    rng = np.random.default_rng(count)
    levels = np.sort(rng.choice(65536, count, replace=False)).astype(float)
    weights = np.ceil(rng.exponential(30, count) * (1.1 + np.sin(levels / 3000)))
    theirs = np.flatnonzero(np.diff(ckwrap.ckmeans(levels, classes, weights=weights).labels))
    ours = kmeans_cuts(levels, weights, classes)
    assert len(ours) == classes - 1
    assert squared_error(levels, weights, ours) == pytest.approx(
        squared_error(levels, weights, theirs), rel=1e-10
    )


def test_kmeans_is_multi_otsu():
    image = iio.imread(SAMPLE_IMAGES / "camera.png")
    levels, weights = np.unique(image, return_counts=True)
    assert levels[kmeans_cuts(levels, weights, 3)].tolist() == threshold_multiotsu(image).tolist()


@pytest.mark.parametrize("count", [200, 2000])
def test_kmeans_ignores_offset_scale_and_hot_pixels(count):
    levels, weights = np.arange(float(count)), np.random.default_rng(0).integers(1, 999, count)
    cuts = kmeans_cuts(levels, weights, 5).tolist()
    for moved in levels + 1e15, levels * 1e-200, levels * 1e200:
        assert kmeans_cuts(moved, weights, 5).tolist() == cuts
    hot = kmeans_cuts(np.r_[-1e308, levels, 1e308], np.r_[1, weights, 1], 7)
    assert (hot - 1).tolist() == [-1, *cuts, count - 1]
    twice = kmeans_cuts(np.r_[levels, levels + 1e14], np.r_[weights, weights], 10)
    assert twice.tolist() == [*cuts, count - 1, *(cut + count for cut in cuts)]


@pytest.mark.parametrize("count", [1, 2, 4])
def test_few_levels_are_each_a_class(count):
    each = list(range(count - 1))
    assert kmeans_cuts(np.arange(count), np.ones(count), 4).tolist() == each
    assert kapur_cuts(np.ones(count), 4).tolist() == each


@pytest.mark.parametrize(("thresholds", "nats"), KAPUR_ON_CAMERAMAN)
def test_kapur_on_cameraman(thresholds, nats):
    image = iio.imread(outside_data("classic/cameraman256.png"))
    levels, weights = np.unique(image, return_counts=True)
    cuts = kapur_cuts(weights, len(thresholds) + 1)
    assert levels[cuts].tolist() == thresholds
    assert KapurCriterion(weights).of_cuts(cuts) == pytest.approx(nats, abs=5e-5)


@pytest.mark.parametrize("count", [256, 1 << 16])
def test_a_class_can_start_at_the_last_level_that_the_table_can_number(count):
    levels = np.r_[np.arange(count - 1), 1e12]
    assert kmeans_cuts(levels, np.ones(count), 2).tolist() == [count - 2]
