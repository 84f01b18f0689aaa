"""Masks, exclusions and truths beside an input, and stacks in a joint fit."""

import numpy as np
import pytest
import tifffile

import fcmseg
from tests.cli.helpers import load, photo, report, reports, save, segment, stripes
from tests.pipeline.helpers import TIGHT
from tests.pipeline.screening.scenes import regions, save_map, scene

ROWS, COLUMNS = np.indices((12, 18), np.uint8)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--mask rows.png --mask columns.png", (ROWS > 0) & (COLUMNS > 0)),
        ("--exclude rows.png", ROWS == 0),
        ("--mask rows.png=0,4,5", np.isin(ROWS, [0, 4, 5])),
        (
            "--exclude {dir}/rows.png=3 --exclude columns.png=1,2",
            (ROWS != 3) & ~np.isin(COLUMNS, [1, 2]),
        ),
        ("--mask rows.png --exclude rows.png=11", (ROWS > 0) & (ROWS < 11)),
        ("--exclude clouds.tif=-1,7", (ROWS > 0) & (ROWS != 8)),
        ("--mask clouds.tif=0", ROWS == 1),
        ("--mask named=2", COLUMNS > 0),
    ],
)
def test_a_pixel_counts_if_every_mask_has_it_and_no_exclusion(arguments, expected, tmp_path):
    photo("a.png")
    save("rows.png", ROWS)
    save("columns.png", COLUMNS)
    (tmp_path / "named=2").write_bytes((tmp_path / "columns.png").read_bytes())
    save_map("clouds.tif", ROWS[..., None].astype("i2") - 1, nodata=-1)
    found = report("a.png", "-c", 2, "--labels", *arguments.split())
    assert np.array_equal(load(found["outputs"]["labels"]) > 0, expected)


def test_values_that_are_not_whole_numbers_are_refused():
    photo("a.png")
    assert "whole numbers" in segment("a.png", "--mask", "a.png=4-6", status=2).stderr


def test_the_api_excludes_too():
    pixels = photo("a.png")
    result = fcmseg.segment(pixels, 2, mask=ROWS, exclude=COLUMNS == 4)
    assert np.array_equal(result.labels > 0, (ROWS > 0) & (COLUMNS != 4))
    with pytest.raises(fcmseg.InputError, match="has shape"):
        fcmseg.segment(pixels, 2, exclude=ROWS.T)


def test_other_values_or_another_role_make_another_run():
    photo("in/a.png")
    save("in/a_rows.png", ROWS)
    counts = []
    for option, values in (
        ("--mask", "=1"),
        ("--mask", "=1,2"),
        ("--exclude", "=1,2"),
        ("--exclude", ""),
    ):
        found = report("in", "-c", 2, option, "{dir}/{stem}_rows.png" + values, "--skip-existing")
        counts.append(sum(found["counts"]) // 18)
    assert counts == [1, 2, 10, 1]


@pytest.mark.parametrize("memory", [(), TIGHT])
@pytest.mark.parametrize(("dtype", "nodata"), [("u1", 0), ("u1", 255), ("f4", np.nan)])
def test_what_the_truth_leaves_unlabelled_is_not_scored(dtype, nodata, memory):
    pixels, truth = scene([100, 200, 300], 5, "u2", (150, 190))
    sparse = np.where(np.indices(truth.shape)[0] % 10, nodata, truth).astype(dtype)
    arguments = save_map("a.tif", pixels), "-c", 3, "--force", *memory
    arguments += "--truth", save_map("t.tif", sparse[..., None], nodata=nodata)
    scores = report(*arguments)["truth"]
    assert (scores["accuracy"], scores["pixels"], scores["unlabelled"]) == (1, 15 * 190, 135 * 190)
    assert "on the 2,850 labelled pixels" in segment(*arguments).stdout
    assert report(*arguments, "--truth-as", "classes")["truth"]["pixels"] == truth.size


def test_a_truth_that_labels_nothing_is_refused():
    photo("a.png")
    truth = save_map("t.tif", np.zeros((12, 18, 1), "u1"), nodata=0)
    assert "labels none" in report("a.png", "--truth", truth, status=1)["error"]


@pytest.mark.parametrize("memory", [(), TIGHT])
@pytest.mark.parametrize("count", [2, 30])
def test_a_truth_that_numbers_each_object_is_foreground_and_background(count, memory):
    rows, columns = np.indices((150, 190))
    numbers = (rows // 30 * 7 + columns // 30 + 1) * ((rows % 30 > 9) & (columns % 30 > 9))
    numbers[numbers > count] = 0
    tifffile.imwrite("a.tif", np.uint16(numbers > 0) * 900)
    tifffile.imwrite("t.tif", np.uint16(numbers))
    arguments = "a.tif", "-c", 2, "--truth", "t.tif", "--force", *memory
    scores = report(*arguments)["truth"]
    assert (scores["dice"], scores["objects"]) == ([1, 1], len(np.unique(numbers)) - 1)
    assert "objects as one foreground" in segment(*arguments).stdout
    assert report(*arguments, "--truth-as", "classes")["truth"]["accuracy"] < 1


def test_a_truth_with_more_classes_than_were_asked_for_is_not_taken_for_objects():
    photo("a.png", shape=(60, 90))
    save("t.png", np.uint8(regions((60, 90), 5) - 1))
    scores = report("a.png", "-c", 2, "--truth", "t.png")["truth"]
    assert (scores["objects"], scores["missed"]) == (None, 3)
    assert report("a.png", "--truth", "t.png", "--truth-as", "objects")["truth"]["objects"] == 4


def test_the_table_shows_classes_that_were_paired_out_of_order():
    photo("a.png")
    save("t.png", np.uint8(stripes()))
    save("swapped.png", np.uint8([7, 9, 8])[stripes()])
    assert "Truth " not in segment("a.png", "-c", 3, "--truth", "t.png").stdout.split("PSNR")[0]
    shown = segment("a.png", "-c", 3, "--truth", "swapped.png", "--force").stdout
    assert [line.split()[-2] for line in shown.splitlines()[2:6]] == ["Truth", "7", "9", "8"]
    assert "paired out of order" in shown


def two_dates():
    names = []
    for date, seed in ("may", 0), ("june", 1):
        for band, plane in enumerate(np.moveaxis(photo("scene.png", seed), -1, 0)):
            save(name := f"{date}/b{band}.png", plane)
            names.append(name)
    return names


def test_with_joint_each_folder_is_one_stack():
    for inputs in two_dates(), ["may", "june"]:
        may, june = reports(*inputs, "--stack", "--joint", "-c", 3, "--force")
        assert (may["channels"], may["inputs"]) == (3, [f"may/b{band}.png" for band in range(3)])
        assert may["centers"] == june["centers"]
        assert may["psnr"] != june["psnr"]


@pytest.mark.parametrize("chosen", [[0, 1, 2], [0, 1, 3], [0, 3]])
def test_files_that_are_not_several_like_stacks_are_refused_with_joint(chosen):
    inputs = np.take(two_dates(), chosen)
    assert "leave out --joint" in segment(*inputs, "--stack", "--joint", status=2).stderr.replace(
        "\n", " "
    )
