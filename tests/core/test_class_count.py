"""`clusters="auto"`, on generated images whose classes are known."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist

import fcmseg
from fcmseg.options import AUTO_CLUSTERS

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
def test_plain_noise_has_no_count_that_stands_out(channels):
    noise = np.random.default_rng(0).standard_normal((128, 128, channels))
    assert "No number of classes stands out" in fcmseg.segment(noise, "auto").warnings[0]


@pytest.mark.parametrize("count", [2, 3, 7])
def test_flat_colours_get_a_class_each(count):
    image = np.random.default_rng(0).integers(0, 256, (1, count, 3), np.uint8).repeat(9, axis=0)
    assert np.array_equal(fcmseg.segment(image, "auto").image, image)
