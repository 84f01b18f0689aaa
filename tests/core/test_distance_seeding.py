import imageio.v3 as iio
import numpy as np
import pytest
from scipy.spatial.distance import pdist

from fcmseg.core.seeding import distance_seeds
from tests.data import SAMPLE_IMAGES, outside_data


def as_floats(rows):
    return rows.astype(float)


def seeds_of(pixels, clusters, radius):
    values, weights = np.unique(np.c_[pixels], axis=0, return_counts=True)
    return distance_seeds(values, weights, clusters, radius, as_floats)


def test_cameraman():
    pixels = iio.imread(outside_data("classic/cameraman256.png")).ravel()
    assert seeds_of(pixels, 8, 20).ravel().tolist() == [14, 162, 183, 130, 108, 43, 64, 85]


def test_repeated_values_come_by_frequency_then_value_and_pairs_after():
    pixels = [90] * 2 + [50] * 2 + [200] * 9 + [180] * 8 + [0, 10, 14, 130, 140]
    assert seeds_of(pixels, 5, 20).ravel().tolist() == [200, 50, 90, 12, 135]


def test_a_photo_gives_the_seeds_of_a_plain_sweep():
    pixels = iio.imread(SAMPLE_IMAGES / "astronaut.png")[::2, ::2].reshape(-1, 3)
    values, weights = np.unique(pixels, axis=0, return_counts=True)
    for seed in distance_seeds(values, weights, 60, 20, as_floats):
        assert seed.tolist() == values[weights.argmax()].tolist()
        weights = np.where(np.linalg.norm(values - seed, axis=1) > 20, weights, 0)


def test_a_sample_at_exactly_the_radius_is_dropped_in_any_scale():
    values, weights = np.arange(256, dtype=np.uint8)[:, None], np.arange(300, 44, -1)
    seeds = distance_seeds(values, weights, 12, 20 / 247, lambda rows: (rows - 3.3) / 247)
    assert seeds.ravel() * 247 + 3.3 == pytest.approx(21 * np.arange(12))


def test_the_radius_is_halved_when_candidates_run_out():
    assert seeds_of(np.arange(30).repeat(2), 3, 20).ravel().tolist() == [0, 11, 22]


def test_a_pair_around_a_seed_does_not_repeat_it():
    assert seeds_of([0, 50, 50, 100], 2, 20).ravel().tolist() == [50, 0]


@pytest.mark.parametrize("radius", [0, 0.2, 1e12])
@pytest.mark.parametrize(
    ("count", "channels", "clusters"),
    [(2, 1, 2), (9, 3, 8), (700, 200, 8), (80_000, 2, 16), (1100, 2, 1024)],
)
def test_unrepeated_samples_give_enough_distinct_seeds(count, channels, clusters, radius):
    values = np.random.default_rng(0).random((count, channels), np.float32)
    seeds = distance_seeds(values, np.ones(len(values)), clusters, radius, as_floats)
    assert seeds.shape == (clusters, channels)
    assert pdist(seeds).min() > 0


def test_too_few_distinct_points_give_one_seed_each():
    values = np.array([[0, 1], [0, 2], [5, 1]])
    seeds = distance_seeds(values, np.array([1, 1, 3]), 3, 20, lambda rows: 1.0 * rows[:, :1])
    assert seeds.ravel().tolist() == [5, 0]
