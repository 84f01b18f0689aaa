import numpy as np
import pytest

from fcmseg.core.growth import merge_cheapest


@pytest.mark.parametrize("far", [0, 1e9])
def test_the_cheapest_pairs_become_their_means(far):
    centers = np.array([[0.0], [1], [10], [12], [30], [100 + far]])
    sizes = np.array([3, 1, 1, 1, 50, 1])
    merged, cost = merge_cheapest(centers, sizes, 2)
    assert merged.ravel().tolist() == [0.25, 11, 30, 100 + far]
    assert cost == pytest.approx(0.75 + 2)
    assert merge_cheapest(centers, sizes, 1)[0].ravel().tolist()[:3] == [0.25, 10, 12]


def test_an_empty_class_is_merged_for_nothing():
    merged, cost = merge_cheapest(np.array([[0.0], [1], [50]]), np.array([4, 4, 0]), 1)
    assert sorted(merged.ravel()) == pytest.approx([0, 1])
    assert cost == pytest.approx(0)
