import os
from base64 import b64decode

import numpy as np
import pytest
from imageio.v3 import imread

from fcmseg.report.colours import class_colours
from tests.report.html.making import page_for, run, saved

HALVES = np.repeat(np.array([[40, 200]], np.uint8), 30, axis=1).repeat(40, axis=0)
MARKUP = "<img src=x onerror=alert(1)><!--<script>\"'&amp; {{7}} #?%41"
markup_in_names = pytest.mark.skipif(os.name == "nt", reason="Windows forbids such file names")


def canvas(tab, name):
    """A canvas's pixels, as (row, column, RGBA)."""
    tab.wait_for_selector("#stage[aria-busy=false]")
    url = tab.locator(name).evaluate("canvas => canvas.toDataURL()")
    return imread(b64decode(url.partition(",")[2]), plugin="pillow").astype(int)


def on_screen(tab):
    """The colours that a reader sees in the middle of the picture's two halves."""
    shot = imread(tab.locator("#stage").screenshot(), plugin="pillow")
    return [shot[len(shot) // 4, shot.shape[1] * k // 4, :3].tolist() for k in (1, 3)]


def drag_line(tab, share):
    box = tab.locator("#stage").bounding_box()
    y = box["y"] + box["height"] / 2
    tab.mouse.move(box["x"] + box["width"] / 2, y)
    tab.mouse.down()
    tab.mouse.move(box["x"] + box["width"] * share, y)
    tab.mouse.up()


def test_the_slider_uncovers_the_original_or_the_result(tmp_path, visit):
    tab = visit(page_for(tmp_path, HALVES, "-c", 2)[0])
    dark, light = class_colours(2).tolist()
    assert on_screen(tab) == [[40] * 3, light]
    drag_line(tab, 0.1)
    assert on_screen(tab) == [dark, light]
    drag_line(tab, 0.9)
    assert on_screen(tab) == [[40] * 3, [200] * 3]
    tab.keyboard.press("Home")
    assert on_screen(tab) == [dark, light]


def test_classes_can_be_switched_off_and_on(tmp_path, visit):
    tab = visit(page_for(tmp_path, HALVES, "-c", 2)[0])
    dark, light = class_colours(2).tolist()
    drag_line(tab, 0.1)
    tab.get_by_role("checkbox", name="2").uncheck()
    left, right = on_screen(tab)
    assert left == dark
    assert np.ptp(right) < 10  # the grey original shows through
    assert tab.locator("tr.off td:first-child").all_inner_texts() == ["2"]
    tab.get_by_role("button", name="None").click()
    assert (canvas(tab, "#overlay")[..., 3] < 255).all()
    tab.get_by_role("button", name="All").click()
    assert on_screen(tab) == [dark, light]


def test_uncertainty_is_brightest_between_two_centers(tmp_path, visit):
    ramp = np.tile(np.arange(256, dtype=np.uint8), (30, 1))
    page, report = page_for(tmp_path, ramp, "-c", 2)
    tab = visit(page)
    tab.get_by_text("Uncertainty", exact=True).click()
    brightness = canvas(tab, "#overlay")[0, :, :3].sum(axis=1)
    assert brightness.argmax() in (127, 128)
    assert brightness[round(report["centers"][0][0])] == brightness.min()
    tab.get_by_text("Segmented", exact=True).click()
    assert (
        np.unique(canvas(tab, "#overlay")[..., :3]).tolist()
        == np.rint(report["centers"]).ravel().tolist()
    )


def test_each_axis_of_a_stack_has_a_slider(tmp_path, visit):
    levels = np.arange(12).reshape(3, 4, 1, 1) * 20 + 20
    stack = np.broadcast_to(levels, (3, 4, 8, 9)).astype(np.uint8)
    tab = visit(page_for(tmp_path, stack, "-c", 12, "--algo", "kmeans")[0])
    for time, depth in (0, 3), (2, 1):
        tab.get_by_role("slider", name="Time").fill(str(time))
        tab.get_by_role("slider", name="Slice").fill(str(depth))
        assert (canvas(tab, "#original")[..., :3] == stack[time, depth, 0, 0]).all()
        assert (canvas(tab, "#overlay")[..., :3] == class_colours(12)[4 * time + depth]).all()
        assert tab.locator("output").all_inner_texts() == [str(time + 1), str(depth + 1)]
    assert tab.locator("[value=uncertainty]").count() == 0


def test_labels_above_255_keep_their_colours(tmp_path, visit):
    values = np.arange(1024, dtype=np.uint16).reshape(32, 32) * 4
    tab = visit(page_for(tmp_path, values, "-c", 1024, "--algo", "kmeans")[0])
    assert np.array_equal(canvas(tab, "#overlay")[..., :3].reshape(-1, 3), class_colours(1024))
    assert canvas(tab, "#original")[-1, -1, 0] == 255  # 12 bits would look black unstretched


def test_left_out_pixels_are_clear_on_both_sides(tmp_path, visit):
    values = HALVES.astype(np.float32)
    values[:5] = np.nan
    tab = visit(page_for(tmp_path, values, "-c", 2)[0])
    for name in "#original", "#overlay":
        assert np.array_equal(canvas(tab, name)[..., 3], np.isfinite(values) * 255)


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "drawn"),
    [
        ((50,), "f8", [], (1, 50)),
        ((1, 1), "u1", [], (1, 1)),
        ((9, 8, 2), "i2", ["--algo", "ifcm"], (9, 8)),
        ((9, 8, 3), "u2", ["--space", "gray"], (9, 8)),
        ((9, 8, 3), "u1", ["--space", "lab", "-c", "auto"], (9, 8)),
        ((9, 8, 40), "f4", ["--channel-axis", 2], (9, 8)),
        ((5, 9, 8), "u1", ["--algo", "sfcm"], (9, 8)),
        ((2, 1, 3, 9, 8), "u1", ["--algo", "kapur"], (9, 8)),
    ],
)
def test_every_kind_of_image_is_drawn(tmp_path, visit, shape, dtype, options, drawn):
    values = np.random.default_rng(0).uniform(0, 255, shape).astype(dtype)
    page, report = page_for(tmp_path, values, "-c", 3, *options)
    tab = visit(page)
    overlay = canvas(tab, "#overlay")
    assert overlay.shape[:2] == drawn
    colours = set(map(tuple, class_colours(report["clusters"])))
    assert set(map(tuple, overlay[..., :3].reshape(-1, 3))) <= colours
    assert tab.locator("#classes tbody tr").count() == report["clusters"]


def test_each_channel_has_a_histogram(tmp_path, visit):
    tab = visit(page_for(tmp_path, np.dstack([HALVES, HALVES * 20.0]), "-c", 2)[0])
    assert "3000" not in tab.locator("#histogram figure:visible").text_content()
    tab.get_by_label("Channel", exact=True).select_option("Channel 2")
    assert "3000" in tab.locator("#histogram figure:visible").text_content()


@markup_in_names
def test_a_file_name_stays_text(tmp_path, visit):
    tab = visit(page_for(tmp_path, HALVES, "-c", 2, name=MARKUP)[0])
    assert tab.locator("h1").inner_text() == f"{MARKUP}.npy"
    assert tab.locator("img").count() == 0


@markup_in_names
def test_the_index_leads_to_each_page_after_its_folder_is_moved(tmp_path, visit):
    inputs = [saved(tmp_path / f"{name}.npy", HALVES) for name in (MARKUP, "javascript:void")]
    (tmp_path / "<b>.png").write_text("no picture")
    run(*inputs, tmp_path / "<b>.png", "-c", 2, "--out-dir", tmp_path / "out", status=1)
    (index,) = (tmp_path / "out").rename(tmp_path / "moved").glob("*index*.html")
    for path in inputs:
        tab = visit(index)
        assert "<b>.png" in tab.locator(".warning").inner_text()
        assert tab.locator("img").evaluate_all("all => all.map(i => i.naturalWidth)") == [144] * 2
        tab.get_by_role("link", name=path.name).click()
        tab.wait_for_selector("#stage[aria-busy=false]")
        assert tab.locator("h1").inner_text() == path.name


def test_regions_open_as_borders_over_the_original(tmp_path, visit):
    tab = visit(page_for(tmp_path, HALVES, "--algo", "regions")[0])
    assert on_screen(tab) == [[40] * 3, [200] * 3]
    assert np.flatnonzero(canvas(tab, "#overlay")[..., 3].any(axis=0)).tolist() == [29, 30]
    tab.locator(".tabs").get_by_text("Regions").click()
    assert on_screen(tab) == class_colours(2).tolist()
