"""`clusters="auto"` and `fuzziness="auto"`, on generated images whose classes are known."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import pdist

import fcmseg
from fcmseg.options import AUTO_CLUSTERS, CLUSTERINGS
from tests.photos import photo
from tests.pipeline.screening.scenes import assert_found, scene

DEVIATION = 4


def generated(seed, channels):
    """2 to 8 classes in sizes up to 4 to 1, the nearest two just 6 standard deviations apart."""
    rng, count = np.random.default_rng([seed, channels]), 2 + seed % 7
    if channels == 1:
        means = np.cumsum(rng.uniform(1, 1.3, (count, 1)), axis=0)
    else:
        means = rng.random((count, channels))
        while pdist(means).min() < np.ptp(means) / 9:  # or they would not fit into 8 bits
            means = rng.random((count, channels))
    means = 14 + (means - means.min()) * 6 * DEVIATION / pdist(means).min()
    sizes = rng.permutation([1, 4, *rng.uniform(1, 4, count - 2)])
    classes = rng.choice(count, (128, 128), p=sizes / sizes.sum())
    image = means[classes] + DEVIATION * rng.standard_normal((128, 128, channels))
    return image.astype(np.float32) if seed % 2 else image.round().clip(0, 255).astype("u1"), count


@pytest.mark.parametrize("channels", [1, 3])
def test_the_true_count_is_found_in_95_percent_of_images(channels):
    cases = [generated(seed, channels) for seed in range(210)]
    found = [len(fcmseg.segment(image, "auto").centers) == count for image, count in cases]
    assert np.mean(found) >= 0.95


def test_grey_saved_as_colour_gets_the_same_count():
    for seed in range(7):
        image, count = generated(seed, 1)
        result = fcmseg.segment(image.repeat(3, axis=2), "auto")
        assert (len(result.centers), result.warnings) == (count, [])


def test_the_best_score_is_chosen_and_all_are_kept():
    result = fcmseg.segment(generated(3, 3)[0], "auto")
    scores = result.model.fit.scores
    assert list(scores) == list(AUTO_CLUSTERS)
    assert max(scores, key=scores.get) == len(result.centers) == 5


@pytest.mark.parametrize("channels", [1, 3])
def test_plain_noise_is_one_class(channels):
    noise = np.random.default_rng(0).standard_normal((128, 128, channels))
    result = fcmseg.segment(noise, "auto")
    assert result.counts.tolist() == [128 * 128]
    assert "one class" in result.warnings[0]


@pytest.mark.parametrize("count", [2, 3, 7])
def test_flat_colours_get_a_class_each(count):
    image = np.random.default_rng(0).integers(0, 256, (1, count, 3), np.uint8).repeat(9, axis=0)
    assert np.array_equal(fcmseg.segment(image, "auto").image, image)


def test_overlapping_classes_on_a_continuum_are_a_few_and_not_the_most():
    for name in "astronaut", "coffee", "camera":
        assert 3 <= len(fcmseg.segment(photo(name), "auto").centers) <= 6


def test_long_classes_side_by_side_are_told_apart():
    rng, classes = np.random.default_rng(0), np.arange(600) % 3
    along, across = rng.normal(0, 2, 600), 6 * classes + rng.normal(0, 0.6, 600)
    table = np.stack([along + across, along - across, along + rng.normal(0, 0.5, 600)], axis=1)
    assert len(fcmseg.segment(table, "auto", channel_axis=-1).centers) == 3


@pytest.mark.parametrize("algo", CLUSTERINGS)
@pytest.mark.parametrize("well", ["dark", "clipped", "shaded"])
def test_an_empty_well_is_one_class(well, algo):
    rng, radii = np.random.default_rng(0), np.hypot(*(np.indices((150, 150)) / 75 - 1))
    pixels = {
        "dark": rng.poisson(0.8, radii.shape).astype("u1"),
        "clipped": rng.normal(0, 9, radii.shape).clip(min=0).astype("f4"),
        "shaded": rng.normal(500 - 20 * radii**2, 12).astype("u2"),
    }[well]
    result = fcmseg.segment(pixels, "auto", algo)
    assert result.counts.tolist() == [pixels.size]
    assert result.centers.item() == pytest.approx(pixels.mean(), rel=0.01)
    assert "one class" in result.warnings[0]


def test_regions_whose_values_run_together_are_not_one_class():
    smooth = gaussian_filter(np.random.default_rng(0).normal(size=(150, 150)), 4)
    result = fcmseg.segment(smooth, "auto")
    assert len(result.centers) > 1
    assert "No number of classes stands out" in result.warnings[0]


@pytest.mark.parametrize("algo", ["fcm", "ifcm", "sfcm"])
@pytest.mark.parametrize(("bands", "clusters", "gap"), [(40, 4, 1.2), (100, 6, 0.9), (250, 3, 0.5)])
def test_m_is_lowered_until_noisy_bands_keep_their_classes(bands, clusters, gap, algo):
    means = np.random.default_rng(1).normal(0, gap, (clusters, bands))
    pixels, truth = scene(means, 1, "f4", (24, 60))
    result = fcmseg.segment(pixels, clusters, algo, channel_axis=-1)
    assert_found(result.labels, truth)
    if algo == "fcm":
        assert 1 < result.fuzziness < 2
        assert f"Lowered m to {result.fuzziness:g}" in result.notes[-1]
        named = fcmseg.segment(pixels, clusters, channel_axis=-1, fuzziness=result.fuzziness)
        assert np.array_equal(named.centers, result.centers)


def test_m_stays_2_for_grey_colour_and_distinct_bands():
    bands = scene(np.random.default_rng(0).normal(0, 9, (4, 8)), 1, "f4")[0]
    for image, clusters in (np.atleast_3d(photo("camera")), 16), (photo("coffee"), 16), (bands, 4):
        assert fcmseg.segment(image, clusters, channel_axis=-1).fuzziness == 2


def test_whitened_bands_keep_their_classes():
    pixels, _ = scene(np.random.default_rng(0).normal(0, 9, (4, 12)), 1, "f4")
    assert len(fcmseg.segment(pixels, 4, channel_axis=-1, metric="mahalanobis").centers) == 4


@pytest.mark.parametrize("count", [7, 10, 12])
@pytest.mark.parametrize("gap", [4, 6])
def test_many_evenly_spaced_classes_are_all_found(count, gap):
    pixels, _ = scene(np.arange(count) * gap, 1, "f4", (128, 128))
    assert len(fcmseg.segment(pixels, "auto").centers) == count
