"""The suite `accuracy` on true regions."""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from skimage.metrics import variation_of_information

from fcmseg.bench.partitions import Agreement
from tests.algorithms.regions.scenes import painted, shapes
from tests.cli.helpers import invoke, save

TRUTH = shapes()
BENCH = "bench", "a.png", "--suite", "accuracy", "--json", "--truth"


@pytest.fixture(autouse=True)
def photo_in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("a.png", painted(TRUTH))


def rows(*arguments):
    (table,) = json.loads(invoke(*BENCH, *arguments).stdout)["tables"]
    return {row["method"]: row for row in table["rows"]}


def test_the_measures_follow_their_definitions():
    ours, true = np.random.default_rng(0).integers(0, [[3], [4]], (2, 40))
    pairs = combinations(range(40), 2)
    agreed = [(ours[i] == ours[j]) == (true[i] == true[j]) for i, j in pairs]
    overlaps = [
        max(np.sum((true == t) & (ours == o)) / np.sum((true == t) | (ours == o)) for o in ours)
        for t in true
    ]
    expected = np.mean(agreed), variation_of_information(ours, true).sum(), np.mean(overlaps)
    assert Agreement.of(ours, [true]) == pytest.approx(expected)
    assert Agreement.of(ours, [true, -ours]) == pytest.approx(np.add(expected, [1, 0, 1]) / 2)


def test_each_method_is_scored_against_every_partition():
    np.savez("truth.npz", np.stack([TRUTH, TRUTH // 3]))
    found = rows("truth.npz")
    expected = Agreement.of(TRUTH, [TRUTH, TRUTH // 3])._asdict()
    assert {key: found["regions"][key] for key in expected} == pytest.approx(expected, abs=0.01)
    assert found["fcm -c 3"]["regions"] == 3
    assert found["scikit-image Felzenszwalb"]["pri"] > 0.7


def test_a_label_image_can_hold_regions():
    save("truth.png", TRUTH)
    assert rows("truth.png", "--truth-as", "regions")["regions"]["covering"] > 0.99


@pytest.mark.parametrize(
    "write", [lambda name: np.savez(name, TRUTH.T), lambda name: Path(name).write_text("text")]
)
def test_a_file_of_other_things_is_refused(write):
    write("truth.npz")
    assert "label images of 120 x 180" in invoke(*BENCH, "truth.npz", status=1).stderr
