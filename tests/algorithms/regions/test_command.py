"""`--algo regions` through the command."""

import csv
from pathlib import Path

import numpy as np
import pytest

from fcmseg.options import MAX_CLUSTERS
from fcmseg.report.borders import LINE_COLOUR
from tests.algorithms.regions.scenes import assert_connected, painted, shapes, wrong_pixels
from tests.cli.helpers import load, report, save, segment
from tests.pipeline.helpers import assert_agree, stored, tiled

REGIONS = "--algo", "regions"
TRUTH = shapes()


@pytest.fixture(autouse=True)
def photo_in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("a.png", painted(TRUTH))


def test_the_count_is_chosen_unless_it_is_given():
    assert "Region " in segment("a.png", *REGIONS, "--labels").stdout
    assert wrong_pixels(load("a_regionsauto_labels.png"), TRUTH) <= 5
    found = report("a.png", *REGIONS, "-c", 8)
    assert (found["clusters"], found["outputs"]["image"]) == (8, "a_regions8.png")
    assert found["model"]["rule"] == "regions"


def test_the_table_has_a_row_for_each_region_and_a_second_run_skips():
    save("b.png", painted(TRUTH[:, :90]))
    run = segment("a.png", "b.png", *REGIONS, "--csv", "t.csv")
    assert "3 regions" in run.stdout
    assert "--joint" not in run.stderr
    rows = list(csv.DictReader(Path("t.csv").read_text().splitlines()))
    assert [row["file"] for row in rows] == ["a.png"] * 4 + ["b.png"] * 3
    assert sum(int(row["pixels"]) for row in rows) == 1.5 * TRUTH.size
    assert segment(".", *REGIONS, "--skip-existing").stdout.count("skipped") == 2


@pytest.mark.parametrize("channels", [slice(None), 0])
def test_the_preview_is_the_photo_with_borders(channels):
    pixels = save("b.png", painted(TRUTH)[..., channels])
    mask = save("mask.png", np.tile(np.arange(180) > 9, (120, 1)))
    found = report("b.png", *REGIONS, "--preview", "--mask", "mask.png")
    preview = load(found["outputs"]["preview"])
    np.testing.assert_array_equal(preview[..., 3] != 0, mask)
    is_line = (preview[..., :3] == LINE_COLOUR).all(axis=-1)
    is_edge = (np.diff(TRUTH, axis=0, append=TRUTH[-1:]) != 0) & mask
    assert is_line[is_edge].mean() > 0.98
    assert is_line.mean() < 0.03
    np.testing.assert_array_equal(preview[:9, 10:, 0], np.atleast_3d(pixels)[:9, 10:, 0])


def test_windows_give_the_outputs_of_the_whole():
    truth = shapes((700, 1000))
    tiled("big.tif", painted(truth))
    tiled("mask.tif", (np.indices(truth.shape).sum(axis=0) != 777).astype(np.uint8))
    arguments = "big.tif", *REGIONS, "--mask", "mask.tif", "--labels", "--preview"
    whole = report(*arguments)
    assert_agree(whole, report(*arguments, "--tag", "cut", "--memory", "1MB"))
    assert whole["clusters"] > 4
    assert_connected(stored(whole["outputs"]["labels"]))


def test_every_output_takes_more_regions_than_there_can_be_classes():
    mask = save("mask.png", np.indices(TRUTH.shape).sum(axis=0) % 2 + (TRUTH != 1) > 0)
    found = report("a.png", *REGIONS, "--mask", "mask.png", "--labels", "--preview", "--html")
    labels = load(found["outputs"]["labels"])
    assert found["clusters"] == labels.max() > MAX_CLUSTERS
    np.testing.assert_array_equal(labels != 0, mask)


@pytest.mark.parametrize(
    "option", ["--joint", "--memberships", "--fixed", "--centers 1,2", "--train a.png"]
)
def test_options_for_classes_are_refused(option):
    run = segment("a.png", *REGIONS, *option.split(), status=2)
    assert f"{option.split()[0]} does not go with --algo regions" in run.stderr
    assert [path.name for path in Path().iterdir()] == ["a.png"]


def test_a_report_of_regions_is_no_model():
    stored_report = report("a.png", *REGIONS)["outputs"]["report"]
    run = segment("a.png", "--model", stored_report, status=2)
    assert "--model does not go with --algo regions" in run.stderr
    classes = report("a.png", "-c", 3)["outputs"]["report"]
    run = segment("a.png", *REGIONS, "--model", classes, "--tag", "again", status=2)
    assert "--model does not go with --algo regions" in run.stderr


def test_a_volume_is_refused():
    np.save("v.npy", np.arange(210).reshape(5, 6, 7))
    assert "for 2-D images" in segment("v.npy", *REGIONS, status=1).stderr


def test_the_index_of_a_batch_counts_regions():
    save("b.png", painted(TRUTH[:, :90]))
    segment("a.png", "b.png", *REGIONS, "--html")
    assert "<th>Regions</th>" in Path("regionsauto_index.html").read_text()
