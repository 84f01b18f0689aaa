import os
import subprocess
from pathlib import Path

import nibabel
import numpy as np
import pytest

from tests.cli.helpers import COMMAND, files, photo, reports, save, segment, stripes


def inputs(*arguments, **more):
    return [each["input"] for each in reports(*arguments, **more)]


def test_a_folder_gives_its_visible_images_in_order():
    for name in "b.PNG", "a.jpg", ".hidden.png", "below/c.png", "folder.png/d.png":
        photo(f"in/{name}")
    Path("in/notes.txt").write_text("")
    Path("in/a.json").write_text('{"camera": 3}')
    assert inputs("in") == ["in/a.jpg", "in/b.PNG"]


@pytest.mark.parametrize("naming", [[], ["--tag", "x"], ["-o", "{dir}/seg-{stem}.png"]])
def test_earlier_outputs_are_not_inputs(naming):
    photo("in/a.png")
    segment("in", "--labels", "--memberships", "--preview", *naming)
    assert inputs("in", "-c", 3) == ["in/a.png"]


def test_an_output_is_known_without_its_report_but_a_lookalike_is_an_input():
    photo("in/a.png")
    photo("in/sample_fcm2.png")
    segment("in/a.png", "--labels")
    Path("in/a_fcm8.json").unlink()
    assert inputs("in", "-c", 3) == ["in/a.png", "in/sample_fcm2.png"]
    assert inputs("in/a_fcm8.png") == ["in/a_fcm8.png"]


def test_each_input_has_its_own_mask_and_masks_are_not_inputs():
    for name, classes in ("a", 2), ("b", 1):
        photo(f"in/{name}.png")
        save(f"in/{name}_mask.png", (stripes() < classes).astype(np.uint8))
    found = reports("in", "--mask", "{dir}/{stem}_mask.png")
    assert {each["input"]: sum(each["counts"]) for each in found} == {
        "in/a.png": 144,
        "in/b.png": 72,
    }


def test_one_mask_serves_a_folder():
    photo("in/a.png")
    save("in/mask.png", np.ones((12, 18), np.uint8))
    assert inputs("in", "--mask", "in/mask.png") == ["in/a.png"]


def test_an_unreadable_file_in_a_folder_is_an_error():
    photo("in/b.png")
    Path("in/a.png").symlink_to("gone.png")
    assert ["error" in each for each in reports("in", status=1)] == [True, False]


def test_a_file_named_twice_is_done_once():
    photo("in/a.png")
    assert inputs("in/a.png", "in", "./in/../in/a.png") == ["in/a.png"]


def test_a_stack_does_not_take_its_earlier_outputs_for_bands():
    for name in "b1.png", "b2.png":
        save(name, stripes().astype(np.uint8))
    segment("b1.png", "b2.png", "--stack", "-c", 2, "--labels")
    matched = sorted(path for path in Path().glob("b*") if path.suffix != ".json")
    assert len(matched) == 4
    (report,) = reports(*matched, "--stack", "-c", 3)
    assert (report["inputs"], report["channels"]) == (["b1.png", "b2.png"], 2)


def test_a_pair_is_one_input_that_changes_with_either_file():
    Path("in").mkdir()
    volume = np.arange(1, 61, dtype=np.uint8).reshape(3, 4, 5)
    for name in "a", "mask":
        nibabel.AnalyzeImage(volume, np.eye(4)).to_filename(f"in/{name}.img")
    Path("in/radiance.hdr").write_text("#?RADIANCE\n")
    arguments = "in", "--mask", "in/mask.img", "--skip-existing"
    (before,) = reports(*arguments)
    assert before["input"] == "in/a.hdr"
    Path("in/a.img").write_bytes((volume + 100).tobytes("F"))
    (after,) = reports(*arguments)
    assert np.subtract(after["centers"], before["centers"]) == pytest.approx(100, abs=0.1)


@pytest.mark.parametrize("arguments", [["."], ["a.png", "a_fcm8_day2.png", "--skip-existing"]])
def test_an_input_that_only_resembles_a_tagged_output_is_segmented(arguments):
    photo("a.png")
    photo("a_fcm8_day2.png", seed=1)

    assert inputs(*arguments) == ["a.png", "a_fcm8_day2.png"]


def test_nothing_is_passed_over_in_silence_for_its_name_alone():
    photo("a.png")
    photo("a_kmeans3.png")

    assert "a_kmeans3.png was passed over" in segment(".").stderr


@pytest.mark.parametrize(
    "naming", [[], ["--tag", "x"], ["-o", "{stem}_seg.png"], ["-o", "seg-{stem}.tif"]]
)
@pytest.mark.parametrize("event", ["none", "a changed input", "a lost report"])
def test_a_repeated_shell_pattern_does_not_segment_its_own_outputs(naming, event):
    photo("a.png")
    photo("b.png", seed=1)
    arguments = "--labels", "--preview", "--html", "--skip-existing", *naming
    first = reports("a.png", "b.png", *arguments)
    names = set(files())
    if event == "a changed input":
        photo("a.png", seed=2)
    if event == "a lost report":
        Path(first[0]["outputs"]["report"]).unlink()

    matched = sorted(name for name in files() if "index" not in name)
    assert inputs(*matched, *arguments) == ["a.png", "b.png"]
    assert set(files()) == names


def test_an_output_that_is_named_without_its_input_is_an_input():
    photo("a.png")
    segment("a.png")

    assert inputs("a_fcm8.png", "-c", 2, "--skip-existing") == ["a_fcm8.png"]


@pytest.mark.parametrize(
    ("pipe", "more", "status"),
    [
        ("b.png", [], 0),
        ("a.json", [], 0),
        ("b.hdr", [], 0),
        ("a_fcm8.json", ["--skip-existing"], 1),
        ("a_fcm8.png", ["--skip-existing"], 1),
        ("t.csv", ["--skip-existing", "--csv", "t.csv"], 1),
    ],
)
def test_a_pipe_in_a_folder_holds_nothing_up(pipe, more, status):
    photo("a.png")
    os.mkfifo(pipe)
    run = subprocess.run([*COMMAND, "segment", ".", *more], capture_output=True, timeout=60)

    assert run.returncode == status
    assert Path(pipe).is_fifo()
    assert Path("a_fcm8.png").is_file() == (status == 0)


def test_a_file_that_has_taken_an_outputs_place_is_an_input():
    photo("a.png")
    segment("a.png", "-o", "b.png")
    os.utime("b.json", (1e9, 1e9))
    assert inputs(".", "--out-dir", "first") == ["a.png"]

    photo("b.png", seed=1)
    assert inputs(".", "--out-dir", "second") == ["a.png", "b.png"]


def test_a_finished_photo_is_opened_only_to_rule_out_dicom_and_to_find_its_parts(monkeypatch):
    photo("in/a.jpg")
    photo("in/b.jpg")
    segment("in")
    opened, real = [], Path.open
    monkeypatch.setattr(
        Path, "open", lambda path, *more, **named: opened.append(path) or real(path, *more, **named)
    )
    assert segment("in", "--skip-existing", "--threads", 1).stdout.count("skipped") == 2
    assert opened.count(Path("in/a.jpg")) == 2
