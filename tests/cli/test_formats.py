import csv
import json
import subprocess
from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
import tifffile

from fcmseg.io.input import read_image
from tests.cli.helpers import COMMAND, report, reports, save, stripes
from tests.data import outside_data
from tests.io.helpers import read_labels


def test_ordinary_files_give_their_expected_values(subtests):
    """Class means, weighted by their counts, give back the mean of what was read."""
    folder = outside_data("formats")
    with (folder / "expected.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    assert len(rows) == 139
    for number, row in enumerate(rows):
        with subtests.test(row["file"]):
            check_row(folder / row["file"], row, Path(str(number)))


def check_row(path, row, out_dir):
    arguments = "--algo", "kmeans", "-c", 2, "--labels", "--out-dir", out_dir
    if row["valid_pixels"] == "0":
        assert "left out" in report(path, *arguments, status=1)["error"]
        assert not out_dir.exists()
        return
    # The table's means take a nodata value in only some bands for a value, as `--gaps keep` does.
    found = report(path, *arguments)
    assert sum(found["counts"]) == int(row["valid_pixels"])
    if found["screening"]["incomplete"]:
        check_means_of_the_bands(path, found)
        found = report(path, *arguments, "--gaps", "keep", "--force")
    assert "x".join(map(str, found["shape"])) == row["shape"]
    assert (found["channels"], found["dtype"]) == (int(row["channels"]), row["dtype"])
    assert sum(found["counts"]) == int(row["valid_pixels"])
    mean = sum(each["share"] * np.mean(each["mean"]) for each in found["classes"])
    assert mean == pytest.approx(float(row["mean"]), **tolerance(row))
    written = read_image(Path(found["outputs"]["image"]))
    labels = read_labels(Path(found["outputs"]["labels"]), written)
    assert list(written.shape) == found["shape"]
    painted = np.array(found["centers"])[labels[labels > 0] - 1]
    rounding = 0.5 if "int" in row["dtype"] else 0
    assert np.allclose(written.pixels[labels > 0], painted, atol=rounding, rtol=1e-6)
    assert written.pixels.dtype.name == row["dtype"]
    check_upper_left(path, row, found, out_dir)


def check_means_of_the_bands(path, found):
    """A class's mean in a band is that of its pixels for which GDAL has a value there."""
    with rasterio.open(path) as source, rasterio.open(found["outputs"]["labels"]) as written:
        bands, labels = source.read(masked=True), written.read(1)
    for each in found["classes"]:
        assert each["mean"] == pytest.approx(
            bands[:, labels == each["label"]].mean(axis=1).tolist()
        )


def check_upper_left(path, row, found, out_dir):
    """A mask on that quarter shows that the image was upright."""
    if row["upper_left_mean"] == "-":
        return
    *_, height, width = found["shape"]
    mask = np.zeros(found["shape"], np.uint8)
    mask[..., : height // 2, : width // 2] = 1
    np.save(out_dir / "mask.npy", mask)
    arguments = "--mask", out_dir / "mask.npy", "--out-dir", out_dir, "--force", "--gaps", "keep"
    quarter = report(path, "--algo", "kmeans", "-c", 2, *arguments)
    mean = sum(each["share"] * np.mean(each["mean"]) for each in quarter["classes"])
    assert mean == pytest.approx(float(row["upper_left_mean"]), **tolerance(row))


def tolerance(row):
    lossy = any(word in row["file"] for word in ("jpg", "jpeg", "mpo", "webp", "avif", "Lab"))
    return {"abs": 0.5 if lossy else 1e-3, "rel": 1e-5}


def test_rasterio_reads_the_outputs_on_the_inputs_grid():
    bands = np.stack([stripes() * 100.0 + band for band in range(5)]).astype(np.float32)
    bands[:, 0] = -9999
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}
    layout = {"width": 18, "height": 12, "count": 5, "dtype": "float32", "nodata": -9999}
    with rasterio.open("a.tif", "w", **grid, **layout) as file:
        file.write(bands)
    found = report("a.tif", "-c", 3, "--labels", "--memberships")
    for kind in "image", "labels", "memberships":
        with rasterio.open(found["outputs"][kind]) as file:
            assert (file.crs, file.transform) == (grid["crs"], grid["transform"])
            assert np.array_equal(file.dataset_mask() == 0, bands[0] == -9999)
    assert found["size_unit"] == "m^2"
    assert [each["size"] for each in found["classes"]] == [66 * 100] * 3


def test_nibabel_reads_the_outputs_on_the_inputs_grid():
    volume = (stripes((4, 5, 6)) * 100).astype(np.int16)
    affine = np.diag([-1.0, 2, 3, 1])
    nibabel.save(nibabel.Nifti1Image(volume, affine), "t1.nii.gz")
    (found,) = reports("t1.nii.gz", "-c", 2, "--labels")
    assert found["outputs"]["image"] == "t1_fcm2.nii.gz"
    for kind, values in ("image", volume), ("labels", volume // 100):
        written = nibabel.load(found["outputs"][kind])
        assert np.array_equal(written.affine, affine)
        assert np.array_equal(written.get_fdata(), values)
    assert "--nodata none" in found["notes"][0]
    assert found["size_unit"] == "mm^3"
    assert [each["size"] for each in found["classes"]] == [40 * 6] * 2
    assert report("t1.nii.gz", "-c", 3, "--nodata", "none")["counts"] == [40] * 3


@pytest.mark.parametrize(("timing", "unit"), [({}, "s"), ({"tunit": "min"}, "min")])
def test_an_imagej_film_keeps_its_frame_interval_in_chunks(timing, unit):
    film = np.stack([stripes().astype(np.uint8)] * 40)
    metadata = {"axes": "TYX", "finterval": 2.5, **timing}
    tifffile.imwrite("a.tif", film, imagej=True, metadata=metadata)
    found = report("a.tif", "-c", 2, "--memory", film.nbytes - 1)
    calibration = read_image(Path(found["outputs"]["image"])).metadata.calibration
    assert calibration == {"TimeIncrement": "2.5", "TimeIncrementUnit": unit}


@pytest.mark.parametrize("memory", ["1GB", "40kB"])
def test_a_fill_value_in_some_bands_is_passed_over(memory):
    bands = np.stack([stripes((120, 180)).astype(np.int16) + 1] * 3, axis=-1)
    bands[0, :5] = bands[1, :4, 0] = bands[-1, -3:, 0] = -9999
    np.save("a.npy", bands)
    arguments = "a.npy", "-c", 2, "--nodata", -9999, "--force", "--memory", memory
    found = report(*arguments)
    assert ("chunks" in found["device"]) == (memory == "40kB")
    assert found["screening"]["incomplete"] == 7
    assert np.min(found["centers"]) > 0
    assert report(*arguments, "--bands", "2,3")["screening"]["incomplete"] == 0


@pytest.mark.parametrize("budget", [100, 2])
@pytest.mark.parametrize(
    "dtype", ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
)
def test_every_dtype_goes_to_every_format_that_can_hold_it(dtype, budget):
    pixels = (stripes((48, 60)) > 0).astype(dtype)
    tifffile.imwrite("a.tif", pixels, photometric="minisblack")
    source = read_image(Path("a.tif")).pixels
    memory = budget * source.nbytes
    for suffix in "png", "tif", "ome.tif", "nii", "nii.gz", "npy", "zarr", "ome.zarr":
        arguments = "a.tif", "-c", 2, "-o", f"o.{suffix}", "--force", "--memory", memory
        if (suffix == "png" and dtype not in ("?", "u1", "u2")) or (
            "nii" in suffix and dtype == "f2"
        ):
            assert "cannot hold" in report(*arguments, status=1)["error"]
        else:
            report(*arguments)
            written = read_image(Path(f"o.{suffix}")).pixels
            # NIfTI has X first.
            expected = source.swapaxes(0, 1) if "nii" in suffix else source
            np.testing.assert_array_equal(written, expected, strict=True)


@pytest.mark.parametrize("options", [(), ("--joint",), ("--memory", "1kB")])
@pytest.mark.parametrize("fault", ["ImportError", "AttributeError"])
def test_a_library_that_does_not_load_fails_only_its_own_inputs(fault, options):
    Path("tifffile.py").write_text(f"raise {fault}('broken')")  # It shadows the real one.
    tifffile.imwrite("a.tif", stripes().astype(np.uint8))
    save("b.png", stripes().astype(np.uint8))
    command = [*COMMAND, "segment", "a.tif", "b.png", "-c", "2", "--json", *options]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "Traceback" not in run.stdout + run.stderr
    errors = {each["input"]: each.get("error") for each in map(json.loads, run.stdout.splitlines())}
    assert "broken" in errors["a.tif"]
    assert (errors["b.png"], run.returncode) == (None, 1)
