from pathlib import Path

import numpy as np
import pytest

from tests.cli.helpers import photo, reports, save, segment, stripes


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
