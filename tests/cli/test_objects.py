"""--min-size, --objects and --split, with the other options of the command."""

import csv
from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
from rasterio.transform import from_origin

from tests.cli.helpers import files, load, report, reports, save, segment
from tests.objects.making import balls, patches

CENTERS = [(15, 15), (15, 31), (45, 60)]


def cells(name="a.png"):
    """Two discs that touch, one that does not, and a speck."""
    inside = balls((60, 80), CENTERS, 10)
    inside[50, 5] = True
    return save(name, (30 + 150 * inside + np.arange(80) % 3).astype(np.uint8))


def rows(name):
    with Path(name).open(newline="") as stream:
        return list(csv.DictReader(stream))


def test_objects_are_written_and_counted():
    cells()
    save("truth.png", balls((60, 80), CENTERS, 10).astype(np.uint8))
    options = "a.png", "-c", 2, "--min-size", 5, "--objects", 2, "--split", "--truth", "truth.png"
    found = report(*options, "--csv", "all.csv", "--preview", "--html")
    assert found["objects"] == 3
    assert [row["objects"] for row in found["classes"]] == [None, 3]
    assert [row["objects"] for row in rows("all.csv")] == ["", "3"]
    assert found["truth"]["accuracy"] == 1
    preview = load("a_fcm2_preview.png", "RGB")
    assert (preview[50, 5] == preview[0, 0]).all()
    numbers, table = tifffile.imread("a_fcm2_objects.tif"), rows("a_fcm2_objects.csv")
    assert [numbers[each] for each in CENTERS] == [1, 2, 3]
    assert [int(row["pixels"]) for row in table] == np.bincount(numbers.ravel())[1:].tolist()
    assert (table[2]["centroid_x"], table[2]["size"], table[2]["touches_edge"]) == ("60.0", "", "0")
    assert "Objects" in segment(*options, "--force").stdout


def test_a_map_keeps_its_place_and_gives_true_sizes():
    place = {"crs": "EPSG:32633", "transform": from_origin(500_000, 4_000_000, 10, 20)}
    with rasterio.open("m.tif", "w", "GTiff", 80, 60, 1, dtype="uint8", **place) as file:
        file.write(cells(), 1)
    report("m.tif", "-c", 2, "--objects", 2)
    with rasterio.open("m_fcm2_objects.tif") as file:
        assert (file.crs, file.transform, file.nodata) == (*place.values(), 0)
        world = file.xy(45, 60)
    row = rows("m_fcm2_objects.csv")[1]
    assert (float(row["size"]), row["size_unit"]) == (200 * int(row["pixels"]), "m^2")
    assert (float(row["world_x"]), float(row["world_y"])) == world


def test_a_scan_is_split_and_measured_by_its_voxels():
    affine = np.diag([1.0, 1, 4, 1])
    inside = balls((30, 30, 14), [(15, 15, 16), (15, 15, 36)], 11.5, (1, 1, 4))
    nibabel.Nifti1Image(inside * np.uint8(90) + np.uint8(9), affine).to_filename("v.nii")
    assert report("v.nii", "-c", 2, "--objects", 2, "--split")["objects"] == 2
    assert (nibabel.load("v_fcm2_objects.nii").affine == affine).all()
    table = rows("v_fcm2_objects.csv")
    assert sum(float(row["size"]) for row in table) == 4 * inside.sum()
    assert [float(row["world_z"]) for row in table] == pytest.approx([16, 36], abs=1)


def test_each_frame_of_a_film_has_its_own_objects_and_true_areas():
    calibration = {"axes": "TYX", "unit": "um"}
    film = np.stack([cells()] * 2)
    tifffile.imwrite("f.tif", film, imagej=True, resolution=(2, 2), metadata=calibration)
    assert report("f.tif", "-c", 2, "--min-size", 2, "--objects", 2)["objects"] == 4
    table = rows("f_fcm2_objects.csv")
    assert [row["t"] for row in table] == ["0", "0", "1", "1"]
    assert float(table[0]["size"]) == int(table[0]["pixels"]) / 4
    assert report("f_fcm2_objects.tif", "-c", 2, "--objects")["axes"] == "TYX"
    assert rows("f_fcm2_objects_fcm2_objects.csv")[0]["size_unit"] == table[0]["size_unit"]


@pytest.mark.parametrize("suffix", [".tif", ".npy"])
def test_more_objects_than_16_bits_hold(suffix):
    board = (np.indices((260, 260)).sum(axis=0) % 2 + 1).astype(np.uint8)
    {".tif": tifffile.imwrite, ".npy": np.save}[suffix](f"b{suffix}", board)
    found = report(f"b{suffix}", "-c", 2, "--objects", "--memory", "100KB")
    numbers = {".tif": tifffile.imread, ".npy": np.load}[suffix](found["outputs"]["objects"])
    assert "chunks" in found["device"]
    assert (numbers.ravel() == np.arange(1, 260**2 + 1)).all()


@pytest.mark.parametrize("shape", [(150, 170), (20, 40, 48)])
def test_windows_give_the_results_of_memory(shape):
    np.save("p.npy", patches(shape, 3, 1.5) * 60)
    np.save("mask.npy", patches(shape, 4, 5, seed=2) != 1)
    options = "p.npy", "-c", 3, "--min-size", 9, "--objects", "2-3", "--split", "--memberships"
    held = report(*options, "--mask", "mask.npy", "--out-dir", "held")
    cut = report(*options, "--mask", "mask.npy", "--out-dir", "cut", "--memory", "50KB")
    assert "chunks" in cut["device"]
    assert (cut["classes"], cut["psnr"]) == (held["classes"], held["psnr"])
    for kind in "image", "objects", "object_table", "memberships":
        assert Path(cut["outputs"][kind]).read_bytes() == Path(held["outputs"][kind]).read_bytes()


def test_a_joint_batch_and_its_model_count_alike():
    cells("study/a.png"), cells("study/b.png")
    options = "study", "-c", 2, "--min-size", 5, "--objects", 2, "--joint", "--csv", "all.csv"
    assert [each["objects"] for each in reports(*options)] == [2, 2]
    before = files()
    assert len(reports(*options, "--skip-existing")) == 2
    assert files() == before
    applied = "study/a.png", "--model", "study/a_fcm2.json", "--objects", 2, "--tag"
    assert report(*applied, "same")["objects"] == 2
    assert report(*applied, "specks", "--min-size", 0)["objects"] == 3


def test_a_table_is_not_overwritten():
    cells()
    Path("a_fcm2_objects.csv").write_text("mine")
    before = files()
    for more in (), ("--skip-existing",):
        assert "exists" in segment("a.png", "-c", 2, "--objects", *more, status=1).stderr
    segment("a.png", "-c", 2, "--objects", "--csv", "a_fcm2_objects.csv", "--force", status=2)
    assert files() == before


def test_skipping_keeps_earlier_objects_and_redoes_other_ones():
    cells()
    resumed = "a.png", "-c", 2, "--skip-existing"
    report(*resumed, "--preview")
    assert report(*resumed, "--objects", 2)["objects"] == 3
    assert report(*resumed, "--objects", 2, "--split")["objects"] == 4
    found = report(*resumed, "--labels")
    assert found["objects"] == len(rows("a_fcm2_objects.csv")) == 4
    assert {"preview", "labels", "objects", "object_table"} <= found["outputs"].keys()
    assert "objects" not in report(*resumed, "--min-size", 5)
    assert not Path("a_fcm2_objects.csv").exists()


def test_a_class_that_the_image_lacks_is_a_warning():
    save("two.png", patches((20, 20), 2))
    found = report("two.png", "-c", 3, "--objects", 3)
    assert "There is no class 3 for --objects." in found["warnings"]
    assert rows("two_fcm3_objects.csv") == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--split"], "--objects finds"),
        (["--objects", "3"], "1 to 2"),
        (["--objects", "0"], "from 1"),
        (["--objects", "b.png"], "after the inputs"),
        (["--objects", "-o", "-"], "no place"),
        (["--min-size", "-1"], "at least 0"),
    ],
)
def test_bad_usage(options, words):
    cells()
    assert words in segment("a.png", "-c", 2, *options, status=2).stderr


def test_a_sieved_joint_batch_is_skipped_when_it_is_finished():
    cells("a.png"), cells("b.png")
    command = "a.png", "b.png", "-c", 2, "--joint", "--min-size", 5, "--skip-existing"
    segment(*command)
    Path("b_fcm2.json").unlink(), Path("b_fcm2.png").unlink()
    assert "1 skipped" in segment(*command).stderr
