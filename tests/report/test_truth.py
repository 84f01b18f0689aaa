import json
from itertools import permutations

import numpy as np
import pytest

from fcmseg.report.truth import Confusion, score
from tests.cli.helpers import report, save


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


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([True, False], bool), ([-0.5, 0.25], np.float16), ([2**64 - 1, 2**64 - 2], np.uint64)],
)
def test_values_of_any_type_come_back_exactly(values, dtype):
    assert scored([1, 2], values, dtype)["matched"] == values


def test_spare_and_empty_classes_have_no_partner():
    result = scored([1, 1, 3, 4, 4], [5, 5, 5, 6, 6])
    assert result["matched"] == [5, None, None, 6]
    assert result["dice"] == [0.8, 0, 0, 1]


def test_a_truth_with_a_value_for_each_pixel():
    result = scored(np.arange(100_000) % 1024 + 1, np.arange(100_000))
    assert result["accuracy"] == 1024 / 100_000
    assert result["missed"] == 100_000 - 1024


def test_windows_add_up_to_the_whole():
    rng = np.random.default_rng(0)
    labels, truth = rng.integers(0, 5, 900, np.uint8), rng.integers(-3, 3, 900)
    labels[:300] = 0
    parts = [Confusion.of(labels[at : at + 300], truth[at : at + 300]) for at in (0, 300, 600)]

    assert Confusion.merged(parts).score(4) == score(labels, truth)


def test_classes_above_the_highest_label_are_scored_too():
    result = Confusion.of(np.uint8([1, 1]), np.uint8([5, 5])).score(3)
    assert (result["matched"], result["dice"]) == ([5, None, None], [1, 0, 0])


def test_colours_are_classes_even_with_equal_sums(tmp_path):
    save(tmp_path / "a.png", np.uint8([[10, 20], [30, 30]]))
    save(tmp_path / "truth.png", np.uint8(255) * np.eye(3, dtype=np.uint8)[[[1, 0], [2, 2]]])
    result = report(tmp_path / "a.png", "-c", 3, "--truth", tmp_path / "truth.png")["truth"]

    assert (result["matched"], result["accuracy"]) == ([0x00FF00, 0xFF0000, 0x0000FF], 1)


def test_another_grid_is_refused(tmp_path):
    save(tmp_path / "a.png", np.ones((2, 3), np.uint8))
    save(tmp_path / "truth.png", np.ones((3, 2), np.uint8))

    refusal = report(tmp_path / "a.png", "--truth", tmp_path / "truth.png", status=1)
    assert "the image's grid" in refusal["error"]
