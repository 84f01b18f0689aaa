import json
from itertools import permutations

import numpy as np
import pytest

from fcmseg.errors import InputError
from fcmseg.report.truth import score


def scored(labels, truth, dtype=None):
    result = score(np.array(labels, np.uint16), np.array(truth, dtype))
    return json.loads(json.dumps(result, allow_nan=False))


def test_a_case_worked_by_hand():
    assert scored([1, 1, 1, 2, 2, 0], [255, 255, 0, 0, 0, 7]) == {
        "accuracy": 0.8,
        "dice": [0.8, 0.8],
        "matched": [255, 0],
        "missed": 0,
        "pixels": 5,
    }


def test_the_largest_overlap_is_given_up_for_a_better_total():
    result = scored([1] * 9 + [2] * 4, [10] * 5 + [20] * 4 + [10] * 4)
    assert result["matched"] == [20, 10]
    assert result["accuracy"] == 8 / 13


@pytest.mark.parametrize(("classes", "truths"), [(4, 4), (5, 3), (2, 5)])
def test_no_matching_is_better(classes, truths):
    rng = np.random.default_rng(classes)
    for _ in range(20):
        labels, truth = rng.integers(1, classes + 1, 15), rng.integers(0, truths, 15)
        best = max(
            np.mean(np.array(order)[labels - 1] == truth)
            for order in permutations(range(max(classes, truths)), classes)
        )
        assert scored(labels, truth)["accuracy"] == pytest.approx(best)


def test_colours_are_classes_even_with_equal_sums():
    red, green, blue = [255, 0, 0], [0, 255, 0], [0, 0, 255]
    result = scored([[1, 2], [3, 3]], [[green, red], [blue, blue]], np.uint8)
    assert result["matched"] == [green, red, blue]
    assert result["accuracy"] == 1


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([True, False], bool), ([-0.5, 0.25], np.float16), ([2**64 - 1, 2**64 - 2], np.uint64)],
)
def test_values_of_any_type_come_back_exactly(values, dtype):
    assert scored([1, 2], values, dtype)["matched"] == values
    assert scored([1, 2], [[value] for value in values], dtype)["matched"] == values


def test_spare_and_empty_classes_have_no_partner():
    result = scored([1, 1, 3, 4, 4], [5, 5, 5, 6, 6])
    assert result["matched"] == [5, None, None, 6]
    assert result["dice"] == [0.8, 0, 0, 1]


def test_a_truth_with_a_value_for_each_pixel():
    result = scored(np.arange(100_000) % 1024 + 1, np.arange(100_000))
    assert result["accuracy"] == 1024 / 100_000
    assert result["missed"] == 100_000 - 1024


def test_a_truth_that_is_not_finite_is_left_out():
    result = scored([1, 1, 2, 2], [3, np.nan, np.inf, 4])
    assert (result["accuracy"], result["pixels"]) == (1, 2)


def test_another_grid_is_refused():
    with pytest.raises(InputError, match="same grid"):
        scored(np.ones((2, 3)), np.ones((3, 2)))


def test_nothing_to_compare_is_refused():
    with pytest.raises(InputError, match="no value"):
        scored([0, 1], [1, np.nan])
