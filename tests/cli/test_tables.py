"""Tables use the words of the image's field, and the file's own bands."""

import csv
import re
import zipfile
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pytest
import rasterio

from tests.cli.helpers import load, photo, report, segment, stripes
from tests.io.test_geotiff import geotiff

NAMES = [f"band {letter}" for letter in "abcdefghi"]
NAMES[1], NAMES[6] = "=1+1", "<b>\x1b[31m"


@pytest.fixture
def scene():
    bands = np.float32([stripes() * 10 + 100 * band for band in range(1, 10)])
    bands[7] = np.nan
    with rasterio.open(geotiff(Path("a.tif"), bands), "r+") as file:
        file.descriptions = NAMES
    Path("a.tif").rename("scene.tif")
    return "scene.tif", "-c", 3, "--force"


def test_a_volume_has_voxels_and_millilitres():
    volume = np.int16(100 + 100 * stripes((10, 10, 9)))
    nibabel.Nifti1Image(volume, np.diag([1, 2, 3, 1])).to_filename("a.nii")
    printed = segment("a.nii", "-c", 3, "--html").stdout
    assert re.search(r"Voxels +Share +mm\^3 +ml\n +1 +100\S* +300 +33.3% +1,800 +1.8\n", printed)
    page = Path("a_fcm3.html").read_text()
    assert all(text in page for text in ("<th>Voxels</th>", "<th>ml</th>", "<td>1.8</td>"))


def test_a_picture_has_the_hex_colours_that_it_is_painted_in(scene):
    photo("a.png")
    printed = segment("a.png", "-c", 3, "--html").stdout
    painted = [f"#{colour.tobytes().hex()}" for colour in load("a_fcm3.png", "RGB")[0, ::6]]
    assert re.findall("#.*", printed) == painted == report("a.png", "-c", 3, "--tag", "b")["hex"]
    assert all(f"<td>{each}</td>" in Path("a_fcm3.html").read_text() for each in painted)
    assert "hex" not in report(*scene, "--bands", "1-3")


def test_chosen_bands_keep_their_numbers_and_names(scene):
    arguments = *scene, "--bands", "2-4,9-7", "--html", "--csv", "a.csv"
    found, numbers = report(*arguments), [2, 3, 4, 9, 8, 7]
    assert [band["number"] for band in found["bands"]] == numbers
    assert found["centers"][0] == [200, 300, 400, 900, None, 700]
    assert found["screening"]["empty_bands"] == [8]
    assert "Passed over band 8, which had no data." in found["notes"]

    printed = segment(*arguments).stdout
    assert "2 (=1+1), 3 (band c), 4 (band d), 9 (band i) and 2 more" in printed
    page = Path("scene_fcm3.html").read_text()
    assert "<option>Band 9 (band i)</option>" in page
    assert re.search(r"<td>7 \(&lt;b&gt;[^<]*</td><td>700</td><td>710</td><td>720</td>", page)
    with Path("a.csv").open() as table:
        row = next(csv.DictReader(table))
    assert [int(row[f"band_{place + 1}"]) for place in range(6)] == numbers
    assert (row["band_name_1"], row["band_name_2"]) == ("'=1+1", "band c")
    assert "skipped" in segment(*arguments[:3], *arguments[4:], "--skip-existing").stdout


def test_all_bands_are_printed_on_request(scene):
    printed = segment(*scene, "--all-bands").stdout
    assert re.search(r"9 \(band i\) +900\.0+ +910\.0+ +920\.0+\n", printed)
    assert "\x1b" not in printed


@pytest.mark.parametrize("bands", ["2-4,3", "0-2", "1-99999999999", "2-", "1-2-3"])
def test_bad_ranges_are_bad_usage(bands):
    assert "--bands" in segment("a.png", "--bands", bands, status=2).stderr


def test_a_refusal_names_the_real_reason():
    photo("a.png")
    for suffix in "gif", "mgz", "dcm":
        assert "does not write them" in segment("a.png", "-o", f"b.{suffix}", status=2).stderr
    assert "is lossy" in segment("a.png", "-o", "b.jpg", status=2).stderr
    deep = imagecodecs.jpeg8_encode(np.uint16(1000 * stripes()).copy(), bitspersample=12)
    Path("deep.jpg").write_bytes(deep)
    assert "a JPEG of over 8 bits" in report("deep.jpg", status=1)["error"]
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write("a.png")
    assert "is an archive" in report("a.zip", status=1)["error"]
