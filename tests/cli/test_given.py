"""`--train` and `--centers`, from their files to every output."""

import csv
from pathlib import Path

import numpy as np
import pytest
import tifffile

from tests.cli.helpers import COLOURS, files, load, photo, report, reports, save, segment, stripes

NUMBERS = np.array([40, 7, 300], np.uint16)
MARKS = "--train", "{dir}/{stem}_marks.png"


def marked(name, classes=(0, 1, 2), seed=0):
    """Write a photo, and beside it the marks of some classes in its first two rows."""
    photo(f"{name}.png", seed)
    marks = NUMBERS[stripes()] * np.isin(stripes(), classes)
    marks[2:] = 0
    save(f"{name}_marks.png", marks)


def test_every_output_has_the_marked_numbers():
    marked("a")
    save("truth.png", NUMBERS[stripes()])
    extras = "--labels", "--html", "--memberships", "--preview", "--csv", "all.csv"
    found = report("a.png", "--algo", "gmm", *MARKS, *extras, "--truth", "truth.png")
    assert np.array_equal(load("a_gmmtrained_labels.png"), NUMBERS[stripes()])
    assert [each["label"] for each in found["classes"]] == found["truth"]["matched"] == [7, 40, 300]
    rows = csv.DictReader(Path("all.csv").read_text().splitlines())
    assert [row["class"] for row in rows] == ["7", "40", "300"]
    page = Path("a_gmmtrained.html").read_text()
    assert "</i>300</td>" in page
    assert "</i>300</label>" in page
    photo("b.png", 1)
    segment("b.png", "--model", "a_gmmtrained.json", "--labels", "-o", "b_out.png")
    assert np.array_equal(load("b_out_labels.png"), NUMBERS[stripes()])


def test_a_folder_resumes_and_redoes_the_input_whose_marks_changed():
    marked("in/a")
    marked("in/b")
    command = "in", *MARKS, "--skip-existing", "--csv", "all.csv"
    assert [each["input"] for each in reports(*command)] == ["in/a.png", "in/b.png"]
    before = files("in")
    save("in/b_marks.png", load("in/b_marks.png") % 300)
    assert [each["clusters"] for each in reports(*command)] == [3, 2]
    assert files("in")["a_fcmtrained.json"] == before["a_fcmtrained.json"]


def test_a_joint_fit_pools_the_marks():
    marked("a", (0, 1))
    marked("b", (2,), seed=1)
    segment("a.png", "b.png", "--joint", "--algo", "gmm", *MARKS, "--labels")
    for name in "ab":
        assert np.array_equal(load(f"{name}_gmmtrained_labels.png"), NUMBERS[stripes()])


def test_an_image_in_windows_is_trained_as_the_whole_is():
    truth = stripes((600, 900))
    noise = np.random.default_rng(0).integers(-9, 10, (*truth.shape, 3))
    tifffile.imwrite("a.tif", (COLOURS[truth] + noise).astype(np.uint8), tile=(64, 64))
    tifffile.imwrite("marks.tif", NUMBERS[truth] * (noise[..., 0] == 0), tile=(64, 64))
    command = "a.tif", "--algo", "gmm", "--train", "marks.tif", "--labels", "--force"
    whole, windowed = report(*command), report(*command, "--memory", "2MB")
    assert "chunks" in windowed["device"]
    np.testing.assert_allclose(windowed["centers"], whole["centers"])
    assert np.array_equal(tifffile.imread("a_gmmtrained_labels.tif"), NUMBERS[truth])


def test_marks_and_centers_are_never_replaced():
    marked("a")
    Path("centers.csv").write_text("1,2,3\n200,200,200\n")
    before = files()
    segment("a.png", *MARKS, "-o", "a_marks.png", "--force", status=1)
    segment("a.png", "--centers", "centers.csv", "--csv", "centers.csv", "--force", status=1)
    assert files() == before


@pytest.mark.parametrize("given", ["200,60,60;30,40,50", "#c83c3c,#1e2832", "centers.csv"])
def test_centers_are_listed_or_filed(given):
    photo("a.png")
    Path("centers.csv").write_text("r,g,b\n200,60,60\n30,40,50\n")
    found = report("a.png", "--centers", given, "--fixed")
    assert found["centers"] == [[200, 60, 60], [30, 40, 50]]
    assert found["outputs"]["image"] == "a_fcm2.png"
    assert report("a.png", "--model", "a_fcm2.json", "--tag", "b")["counts"] == found["counts"]


def test_each_input_may_have_its_own_centers_and_fails_alone_without():
    for name in "abc":
        photo(f"{name}.png")
    fitted = report("a.png", "-c", 3, "--csv", "a.csv", "--out-dir", "first")
    Path("b.csv").write_text("#000000\n#ffffff\n")
    command = "a.png", "b.png", "c.png", "--centers", "{stem}.csv", "--fixed", "--skip-existing"
    a, b, c = reports(*command, status=1)
    assert (a["centers"], b["clusters"]) == (fitted["centers"], 2)
    assert "Cannot open c.csv" in c["error"]
    Path("b.csv").write_text("#000000\n#ffffff\n#ff0000\n")
    again, b, _ = reports(*command, status=1)
    assert (again["seconds"], b["clusters"]) == (a["seconds"], 3)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--fixed"], 2, "--centers"),
        ([*MARKS, "--algo", "kapur"], 2, "takes no --train"),
        ([*MARKS, "--centers", "1,2"], 2, "one of them"),
        (["--centers", "1,2", "--model", "a.json"], 2, "one of them"),
        (["--centers", "{stem}.csv", "--joint"], 2, "one file"),
        (["--centers", "1,2,3"], 1, "has 3 channels"),
        (["--centers", "1,x"], 1, "10,80,200"),
        ([*MARKS, "-c", 5], 1, "asks for 5"),
        (["--train", "a.png"], 1, "not a picture in colours"),
    ],
)
def test_bad_requests_write_nothing(arguments, status, message):
    marked("a")
    assert message in " ".join(segment("a.png", *arguments, status=status).stderr.split())
    assert len(files()) == 2
