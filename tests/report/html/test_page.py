import os
import re
import sys
from base64 import b64decode
from pathlib import Path

import nibabel
import numpy as np
import pytest
from imageio.v3 import imread

from tests.report.html.making import page_for, run

NOISE = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)


def cells(page):
    """The texts of the class table, row by row."""
    rows = re.findall(r"<tr.*?</tr>", page.read_text("utf-8"), re.DOTALL)
    return [re.findall(r">([^<]+)</t[hd]>", row) for row in rows]


def test_the_page_of_twelve_megapixels_of_noise_is_under_five_megabytes(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (3000, 4000, 3), np.uint8)
    page, _ = page_for(tmp_path, noise)
    assert page.stat().st_size < 5e6


def test_the_table_gives_volumes_and_scores(tmp_path):
    truth = np.repeat(np.uint8([7, 9, 9, 9]), 25).reshape(4, 5, 5)
    for name, values in ("scan", truth * 10), ("truth", truth):
        volume = nibabel.Nifti1Image(values, np.diag([2, 2, 2, 1]))
        volume.header.set_xyzt_units("mm")
        volume.to_filename(tmp_path / f"{name}.nii")
    (report,) = run(tmp_path / "scan.nii", "-c", 2, "--truth", tmp_path / "truth.nii")
    assert cells(Path(report["outputs"]["html"])) == [
        [
            "Class",
            "Center",
            "Voxels",
            "Share",
            "Size, mm³",
            "ml",
            "Mean",
            "Spread",
            "Truth",
            "Dice",
        ],
        ["1", "70", "25", "25.0%", "200", "0.2", "70", "0", "7", "1.000"],
        ["2", "90", "75", "75.0%", "600", "0.6", "90", "0", "9", "1.000"],
    ]


def test_the_psnr_and_every_pass_are_shown(tmp_path):
    page, report = page_for(tmp_path, NOISE, "-c", 3, "--no-accelerate")
    text = page.read_text("utf-8")
    assert f"{report['psnr']:.2f} dB" in text
    assert len(re.search(r'points="(.*?)"', text)[1].split()) == report["iterations"] > 1


def test_a_saved_model_has_no_curve_and_may_leave_a_class_empty(tmp_path):
    _, report = page_for(tmp_path, np.uint8([[0, 200]]), "-c", 2)
    saved = report["outputs"]["report"]
    page, _ = page_for(tmp_path, np.uint8([[1, 3]]), "--model", saved, name="dark")
    assert cells(page)[2] == ["2", "200", "0", "0.0%", "\N{EN DASH}", "\N{EN DASH}"]
    assert "<polyline" not in page.read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "figures"), [(["--space", "gray"], 1), (["--algo", "kapur"], 4)]
)
def test_thresholds_of_a_colour_image_are_drawn_on_its_grey_values(tmp_path, options, figures):
    text = page_for(tmp_path, NOISE, "-c", 3, *options)[0].read_text("utf-8")
    first, *others = re.findall(r"<figure.*?</figure>", text, re.DOTALL)
    assert len(others) == figures - 1
    assert "Grey value" in first
    assert re.search(r'class="threshold" d="(.*?)"', first)[1].count("M") == 2
    assert "threshold" not in "".join(others)


def test_masked_values_are_not_in_the_page(tmp_path):
    inside = np.tri(20, 30, dtype=np.uint8)
    np.save(tmp_path / "mask.npy", inside)
    page, _ = page_for(tmp_path, NOISE, "-c", 2, "--mask", tmp_path / "mask.npy")
    (stored,) = re.findall(r"image/png;base64,([^\"]+)", page.read_text("utf-8"))
    assert np.array_equal(imread(b64decode(stored), plugin="pillow"), NOISE * inside[..., None])


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux allows such a file name")
def test_a_name_that_is_not_unicode_gets_a_page(tmp_path):
    page, _ = page_for(tmp_path, NOISE, "-c", 2, name=os.fsdecode(b"caf\xe9"))
    assert "<h1>caf?.npy</h1>" in page.read_text("utf-8")


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int64", "float32", "float64"])
@pytest.mark.parametrize("channels", [1, 2, 3, 5])
@pytest.mark.parametrize("space", ["native", "gray"])
def test_every_type_and_channel_count_gets_a_page(tmp_path, dtype, channels, space):
    pixels = np.random.default_rng(0).integers(0, 100, (9, 11, channels)).astype(dtype)
    page, _ = page_for(tmp_path, pixels, "--space", space, "--channel-axis", 2, "-c", 3)

    assert 'id="histogram"' in page.read_text()
