import csv
from pathlib import Path

import numpy as np
import pytest

from fcmseg.report.table import as_text
from tests.cli.helpers import photo, save, segment, stripes


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(*arguments):
    run = segment(*arguments, "--csv", "table.csv")
    with Path("table.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file)), run.stderr


def test_a_row_for_each_file_and_class_with_empty_classes_included():
    pixels = photo("a.png")
    save("b.png", pixels[:, :6])
    rows, messages = table("a.png", "b.png", "-c", 3, "--joint")
    assert [(row["file"], row["class"], row["pixels"]) for row in rows] == [
        ("a.png", "1", "72"),
        ("a.png", "2", "72"),
        ("a.png", "3", "72"),
        ("b.png", "1", "72"),
        ("b.png", "2", "0"),
        ("b.png", "3", "0"),
    ]
    green = pixels[stripes() == 1][:, 1]
    assert float(rows[1]["mean_2"]) == pytest.approx(green.mean())
    assert float(rows[1]["spread_2"]) == pytest.approx(green.std(), rel=1e-4)
    assert (rows[4]["mean_1"], rows[4]["size"]) == ("", "")
    assert "--joint" not in messages


def test_separate_fits_are_warned_of_and_may_differ_in_channels():
    save("a.png", photo("b.png")[..., 0].copy())
    save("truth.png", stripes().astype(np.uint8))
    rows, messages = table("a.png", "b.png", "-c", 3, "--truth", "truth.png")
    assert "use --joint" in messages
    assert [bool(row["center_3"]) for row in rows] == [False] * 3 + [True] * 3
    assert {row["dice"] for row in rows} == {"1.0"}


@pytest.mark.parametrize(
    "name", ["=1+1.png", "+a.png", "-a.png", "@a.png", "\t=a.png", "1e5", "3.4"]
)
def test_a_name_that_looks_like_a_formula_or_a_number_stays_text(name):
    assert as_text(name) == f"./{name}"


@pytest.mark.parametrize("name", ["a.png", "001.png", 'é, "b";=c.png', "../a.nii.gz", "/x/=a.png"])
def test_other_names_are_unchanged(name):
    assert as_text(name) == name


def test_names_come_back_from_the_file():
    names = ["=cmd().png", 'é, "b";=c.png']
    for name in names:
        photo(name)
    rows, _ = table(*names, "-c", 2)
    assert [row["file"] for row in rows[::2]] == ["./=cmd().png", names[1]]
