"""Files of one plane make a volume, and bands of several resolutions one scene."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
from rasterio.transform import Affine

from fcmseg.errors import InputError
from fcmseg.io.formats.png import PngReader
from fcmseg.io.input import open_input
from fcmseg.io.tiling import Windows
from tests.cli.conftest import in_empty_folder
from tests.cli.helpers import report, reports, save, segment
from tests.io.helpers import kept, noise, selection
from tests.io.test_geotiff import geotiff

__all__ = ["in_empty_folder"]

VOLUME = noise(12, 40, 50)


def slices(folder, volume, suffix=".png", write=save):
    Path(folder).mkdir()
    paths = [Path(folder, f"z{z + 1}{suffix}") for z in range(len(volume))]
    for path, plane in zip(paths, volume, strict=True):
        write(path, plane)
    return paths


@pytest.mark.parametrize("memory", ["1GB", "20kB"])
@pytest.mark.parametrize(("suffix", "write"), [(".png", save), (".tif", tifffile.imwrite)])
def test_slices_give_what_their_stack_does(suffix, write, memory):
    paths = slices("rock", VOLUME, suffix, write)
    tifffile.imwrite("stack.tif", VOLUME)
    expected = report("stack.tif", "-c", 3, "--labels")
    found = report("rock", "--slices", "-c", 3, "--labels", "--memory", memory)
    assert found["inputs"] == list(map(str, paths))
    assert ("chunks" in found["device"]) == (memory == "20kB")
    labels = [tifffile.imread(each["outputs"]["labels"]) for each in (found, expected)]
    assert np.array_equal(*labels)
    again = segment(
        *sorted(Path("rock").glob(f"z*{suffix}")), "--slices", "-c", 3, "--skip-existing"
    )
    assert "skipped" in again.stdout


def test_a_window_decodes_only_its_own_slices(monkeypatch):
    colours = noise(4, 6, 8, 4)
    colours[..., 3] = 255
    colours[2, 0, :, 3] = 0
    calls, decode = [], PngReader.decode
    monkeypatch.setattr(PngReader, "decode", lambda self: calls.append(1) or decode(self))
    opened = open_input(selection(*slices("a", colours), slices=True))
    part = opened.read((slice(1, 3), slice(0, 4), slice(2, 8)))
    assert (opened.held_bytes, len(calls)) == (0, 2)
    assert np.array_equal(part.pixels, colours[1:3, :4, 2:, :3])
    assert np.array_equal(part.valid, colours[1:3, :4, 2:, 3] > 0)


@pytest.mark.parametrize(
    ("plane", "message"),
    [
        (VOLUME[0, :30], "30 x 50 pixels"),
        (VOLUME[0].astype(np.uint16), "of uint16"),
        (VOLUME, "is no slice"),
    ],
)
def test_a_slice_that_is_unlike_the_others_is_named(plane, message):
    tifffile.imwrite(slices("a", VOLUME, ".tif")[4], plane)
    error = report("a", "--slices", status=1)["error"]
    assert error.startswith("a/z5.tif has")
    assert message in error


def test_a_damaged_slice_is_named():
    path = slices("a", VOLUME)[7]
    path.write_bytes(path.read_bytes()[:900])
    assert report("a", "--slices", status=1)["error"].startswith("Cannot read a/z8.png")


@pytest.mark.parametrize(("step", "size"), [({"spacing": 3}, 0.75), ({}, None)])
def test_slices_have_a_volume_only_if_they_give_their_distance(step, size):
    def write(path, plane):
        tifffile.imwrite(
            path, plane, imagej=True, resolution=(2, 2), metadata={"unit": "um"} | step
        )

    slices("a", VOLUME, ".tif", write)
    found = report("a", "--slices", "-c", 2)
    for each in found, report(found["outputs"]["image"], "-c", 2):
        assert each["classes"][0]["size"] == (size and pytest.approx(size * each["counts"][0]))
    assert ["how far apart" in text for text in found["warnings"]] == [True] * (size is None)


def test_each_folder_is_a_volume_of_a_joint_fit_and_a_mask_may_be_slices():
    slices("a", VOLUME)
    slices("b", VOLUME[:5])
    first, second = reports("a", "b", "--slices", "--joint", "-c", 2)
    assert (first["shape"][0], second["shape"][0], first["centers"]) == (12, 5, second["centers"])
    slices("masks", VOLUME > 99)
    masked = report("a", "--slices", "--mask", "masks", "-c", 3)
    assert sum(masked["counts"]) == np.count_nonzero(VOLUME > 99)
    assert "Give one of them" in segment("a", "--slices", "--stack", status=2).stderr


@pytest.mark.parametrize("shape", [(6, 6, 6), (5, 6, 7)])
def test_x_meets_x_between_a_scan_and_a_tiff(shape):
    volume = noise(*shape)
    nibabel.Nifti1Image(volume, np.eye(4)).to_filename("a.nii")
    tifffile.imwrite("named.tif", volume.T // 128, metadata={"axes": "ZYX"})
    tifffile.imwrite("bare.tif", volume // 128)
    for mask in "named.tif", "bare.tif":
        image = open_input(selection(Path("a.nii"), mask=Path(mask))).read()
        assert np.array_equal(image.valid, volume >= 128)


def band(name, values, metres, corner=(500_000, 4_000_000), **options):
    transform = Affine(metres, 0, corner[0], 0, -metres, corner[1])
    return geotiff(Path(name), values[np.newaxis], transform=transform, **options)


@pytest.mark.parametrize("driver", ["GTiff", "ENVI"])
def test_coarser_bands_are_repeated_on_the_finest_grid(driver):
    planes = {metres: noise(360 // metres, 540 // metres, seed=metres) for metres in (60, 10, 20)}
    planes[60][0, 0] = 0
    paths = [band(f"b{m}", plane, m, nodata=0, driver=driver) for m, plane in planes.items()]
    expected = np.dstack([np.kron(plane, np.ones((m // 10,) * 2)) for m, plane in planes.items()])
    opened = open_input(selection(*paths))
    for window in Windows((36, 54), (16, 25)):
        assert np.array_equal(opened.read(window).pixels, expected[window])
    assert np.array_equal(opened.read().gaps, expected == 0)
    found = report(*paths, "--stack", "-c", 2, "--labels")
    assert sum(row["size"] for row in found["classes"]) == 360 * 540
    assert [each["name"] for each in found["bands"]] == ["b60", "b10", "b20"]
    assert found["notes"][0] == "Repeated the pixels of b60 on the finer grid of 36 x 54."
    with rasterio.open(found["outputs"]["labels"]) as written, rasterio.open("b10") as finest:
        assert (written.transform, written.shape) == (finest.transform, finest.shape)


def test_a_coarser_mask_goes_by_its_place_on_the_ground():
    classes = noise(3, 4, top=4)
    clouds = band("scl.tif", classes, 20, corner=(499_990, 4_000_000))
    image = open_input(selection(band("a.tif", noise(6, 7), 10), mask=clouds)).read()
    assert kept(image).all()
    found = report("a.tif", "--exclude", "scl.tif=3", "-c", 2, "--labels")
    hidden = np.kron(classes == 3, np.ones((2, 2)))[:, 1:]
    assert np.array_equal(tifffile.imread(found["outputs"]["labels"]) == 0, hidden)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((3, 4), {"corner": (500_020, 4_000_000)}, "do not cover one area"),
        ((3, 3), {}, "do not cover one area"),
        ((3, 6), {}, "do not cover one area"),
        ((3, 4), {"crs": "EPSG:32619"}, "EPSG:32619"),
    ],
)
def test_bands_of_another_area_are_refused(shape, options, message):
    paths = band("a.tif", noise(6, 8), 10), band("b.tif", noise(*shape), 20, **options)
    with pytest.raises(InputError, match=message):
        open_input(selection(*paths)).load()
