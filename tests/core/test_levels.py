import numpy as np
import pytest

from fcmseg.core.levels import Levels


def test_few_distinct_keys_are_kept_and_merged():
    points = np.array([[4, 0], [1, 1], [0, 8], [3, 3]], np.uint8)
    found = Levels.of(np.array([7, 2, 7, 200], np.uint8), np.array([1, 5, 3, 2]), 3, points=points)
    assert found.levels.tolist() == found.highest.tolist() == [2, 7, 200]
    assert found.weights.tolist() == [5, 4, 2]
    assert found.points.tolist() == [[1, 1], [1, 6], [3, 3]]
    assert found.class_means(np.array([0])).tolist() == [[1, 1], [10 / 6, 5]]


@pytest.mark.parametrize("max_levels", [2, 16, 256, 4096])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32])
def test_bins_describe_the_keys_in_them(max_levels, dtype):
    keys = (np.random.default_rng(0).standard_t(5, 50_000) * 1000).astype(dtype)
    found = Levels.of(keys, np.ones(len(keys)), max_levels)
    assert max_levels / 2 < len(found) <= max_levels
    assert np.isin(found.highest, keys).all()
    level = np.searchsorted(found.highest, keys)
    assert found.weights.tolist() == np.bincount(level).tolist()
    assert found.levels == pytest.approx(np.bincount(level, keys) / found.weights)


def test_hot_pixels_get_their_own_bins_and_leave_the_rest_fine():
    keys = np.r_[-1e30, np.linspace(100, 600, 20_000), 65535]
    found = Levels.of(keys, np.ones(len(keys)), 256)
    assert found.levels[[0, -1]].tolist() == [-1e30, 65535]
    assert np.diff(found.highest[1:-1]).max() < 2.5


def test_too_few_occupied_bins_fall_back_to_distinct_keys():
    keys = np.r_[np.linspace(0, 1, 1000), np.linspace(1e6, 1e6 + 1, 1000)]
    assert len(Levels.of(keys, np.ones(len(keys)), 256)) == 256
    assert len(Levels.of(np.arange(5000.0), np.ones(5000), 256, minimum=1024)) == 1024


def test_one_dominant_key_does_not_hide_the_others():
    found = Levels.of(np.arange(1000.0), np.r_[1e9, np.ones(999)], 256)
    assert 200 < len(found) <= 256
