"""Screening on the outside test data: the faults to cure, and the images to spare."""

import csv
from pathlib import Path

import numpy as np
import pytest

import fcmseg
from fcmseg.io.input import read_image
from tests.cli.helpers import load, report
from tests.data import outside_data
from tests.io.helpers import read_labels

DATA = outside_data()
CASES = list(csv.DictReader((DATA / "faults/cases.tsv").read_text().splitlines(), delimiter="\t"))
CASES = {row["case"]: row["arguments"].split() for row in CASES}


@pytest.mark.parametrize("case", CASES)
def test_a_fault_is_cured_and_its_look_alike_spared(case):
    first, *others = (DATA / "faults" / word if "." in word else word for word in CASES[case])
    found = report(first, *others, "--labels", "--out-dir", ".")
    labels = read_labels(Path(found["outputs"]["labels"]), read_image(first))
    truth = np.load(DATA / f"faults/truth/{case}.npz")["truth"]
    classes = [
        np.bincount(labels[truth == k])[1:] / np.sum(truth == k) for k in range(1, truth.max() + 1)
    ]
    assert min(shares.max() for shares in classes) >= 0.93
    assert len({shares.argmax() for shares in classes}) == len(classes)
    assert not labels[truth == 0].any()
    assert found["warnings"] == []


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257), np.uint16(16)])
def test_nuclei_are_left_as_they_are(scale):
    paths = sorted(DATA.glob("truth/nuclei/n??.png"))
    assert len(paths) == 59
    for path in paths:
        result = fcmseg.segment(load(path) * scale, 2)
        assert (result.labels.all(), result.notes) == (True, []), path.name


def test_land_cover_is_found_by_default_and_scored_where_it_is_labelled():
    def run(name, clusters):
        image, truth = (DATA / f"truth/bands/{name}{end}.tif" for end in ("", "_truth"))
        return report(image, "-c", clusters, "--truth", truth, "--out-dir", ".")

    names = "jasper", "landsat", "sentinel"
    assert np.mean([run(name, 4)["truth"]["accuracy"] for name in names]) >= 0.85
    assert all(3 <= run(name, "auto")["clusters"] <= 6 for name in names)


def test_the_zeros_of_a_sentinel_tile_are_left_out():
    path = DATA / "real/sentinel2_B04_60m.jp2"
    found = report(path, "-c", 4, "--out-dir", ".")
    assert sum(found["counts"]) == np.count_nonzero(read_image(path).pixels)


def test_a_truth_that_numbers_each_nucleus_is_one_foreground():
    image, truth = DATA / "truth/nuclei/n01.png", DATA / "truth/nuclei/n01_truth.png"
    scores = report(image, "-c", 2, "--truth", truth, "--out-dir", ".")["truth"]
    assert (scores["objects"], scores["matched"]) == (27, [0, 1])
