import io
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tifffile
from skimage.metrics import peak_signal_noise_ratio

from fcmseg.options import ALGORITHMS
from tests.cli.helpers import COMMAND, files, load, photo, report, reports, save, segment, stripes
from tests.data import SAMPLE_IMAGES


def test_main_job_writes_the_image_and_its_report():
    original = save("img.png", load(SAMPLE_IMAGES / "astronaut.png")[::2, ::2])
    run = segment("img.png", "--algo", "ifcm", "--clusters", 8)
    assert list(files()) == ["img.png", "img_ifcm8.json", "img_ifcm8.png"]
    stored = json.loads(Path("img_ifcm8.json").read_text())
    written = load("img_ifcm8.png", "RGB")
    assert stored["psnr"] == pytest.approx(peak_signal_noise_ratio(original, written), abs=1e-6)
    assert {*map(tuple, written.reshape(-1, 3))} == {*map(tuple, np.rint(stored["centers"]))}
    assert f"{stored['psnr']:.2f} dB" in run.stdout
    assert run.stderr == ""


def test_json_is_the_stored_report():
    photo("a.png")
    printed = report("a.png", "-c", 3)
    assert printed == json.loads(Path("a_fcm3.json").read_text())
    assert printed["outputs"] == {"image": "a_fcm3.png", "report": "a_fcm3.json"}
    assert (printed["format"], printed["shape"], printed["channels"]) == (1, [12, 18], 3)
    assert (printed["dtype"], printed["counts"]) == ("uint8", [72, 72, 72])
    assert list(printed["seconds"]) == ["read", "fit", "label", "write", "total"]
    assert printed["device"].startswith("cpu")


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_algorithm_finds_the_stripes(algo):
    save("a.png", photo("a.png")[..., 0].copy())
    found = report("a.png", "--algo", algo, "-c", 3, "--labels")
    assert found["algo"] == algo
    assert len(found.get("thresholds", [])) == (0 if algo in ("sfcm", "gmm", "regions") else 2)
    assert ("entropy" in found) == (algo in ("kapur", "firefly"))
    assert ("validity" in found) == ALGORITHMS[algo].has_memberships
    if algo != "kapur":  # entropy does not seek gaps
        assert np.array_equal(load(f"a_{algo}3_labels.png"), np.array([1, 3, 2])[stripes()])


def test_extras_take_the_folder_and_stem_of_the_output():
    photo("a.png")
    extras = "--labels", "--memberships", "--preview", "--html"
    found = report("a.png", "-c", 3, "-o", "out/b.tif", *extras)
    assert found["outputs"] == {
        "image": "out/b.tif",
        "labels": "out/b_labels.png",
        "memberships": "out/b_memberships.tif",
        "preview": "out/b_preview.png",
        "html": "out/b.html",
        "report": "out/b.json",
    }
    assert set(files()) == {"a.png", *found["outputs"].values()}
    labels = load("out/b_labels.png")
    assert np.array_equal(labels, stripes() + 1)
    assert np.array_equal(tifffile.imread("out/b.tif"), np.rint(found["centers"])[labels - 1])
    assert len(np.unique(load("out/b_preview.png", "RGB").reshape(-1, 3), axis=0)) == 3
    assert f"{found['psnr']:.2f}" in Path("out/b.html").read_text()


@pytest.mark.parametrize("algo", ["fcm", "ifcm", "sfcm"])
def test_memberships_sum_to_one_and_agree_with_the_labels(algo):
    photo("a.png")
    found = report("a.png", "--algo", algo, "-c", 3, "--memberships", "--labels")
    with tifffile.TiffFile(found["outputs"]["memberships"]) as file:
        axes, maps = file.series[0].axes, file.asarray()
    axis = axes.replace("S", "C").index("C")
    assert maps.dtype == np.float32
    assert np.allclose(maps.sum(axis), 1, atol=1e-5)
    assert np.array_equal(maps.argmax(axis) + 1, load(found["outputs"]["labels"]))


def test_the_thread_count_does_not_change_the_bytes():
    source = SAMPLE_IMAGES / "coffee.png"
    for threads in 1, 3:
        segment(source, "--threads", threads, "-o", f"{threads}.png")
    assert Path("1.png").read_bytes() == Path("3.png").read_bytes()


def test_standard_input_and_output_work_in_a_pipe():
    photo("a.png")
    run = segment("-", "-c", 3, "-o", "-", input=Path("a.png").read_bytes())
    assert list(files()) == ["a.png"]
    assert "PSNR" in run.stderr
    segment("a.png", "-c", 3)
    assert run.stdout_bytes == Path("a_fcm3.png").read_bytes()
    assert load(io.BytesIO(run.stdout_bytes), "RGB").shape == (12, 18, 3)


def test_standard_input_is_named_stdin():
    photo("a.png")
    found = report("-", input=Path("a.png").read_bytes())
    assert (found["input"], found["outputs"]["image"]) == ("-", "stdin_fcm8.png")


def test_a_mask_is_honoured_in_the_fit_the_labels_and_the_psnr():
    pixels = photo("a.png")
    save("mask.png", (stripes() < 2).astype(np.uint8))
    save("crop.png", pixels[:, :12])
    masked = report("a.png", "-c", 2, "--mask", "mask.png", "--labels")
    cropped = report("crop.png", "-c", 2)
    assert np.allclose(masked["centers"], cropped["centers"], atol=0.02)
    assert masked["psnr"] == pytest.approx(cropped["psnr"])
    assert np.array_equal(load("a_fcm2_labels.png"), (stripes() + 1) % 3)
    assert np.array_equal(load("a_fcm2.png", "RGBA")[..., 3] == 0, stripes() == 2)


@pytest.mark.parametrize(
    ("nodata", "counts"), [("-9999", [2, 2]), ("none", [1, 4]), ("nan", [1, 4])]
)
def test_nodata(nodata, counts):
    np.save("a.npy", np.array([[-9999, 1, 2, np.nan, 50, 51]], np.float32))
    assert report("a.npy", "-c", 2, "--nodata", nodata)["counts"] == counts


def test_stack_and_bands_choose_the_channels():
    pixels = photo("a.png")
    for band in range(3):
        save(f"b{band}.png", pixels[..., band].copy())
    stacked = report("b2.png", "b0.png", "--stack", "-c", 3)
    chosen = report("a.png", "--bands", "3,1", "-c", 3)
    assert stacked["inputs"] == ["b2.png", "b0.png"]
    assert stacked["centers"] == chosen["centers"]
    assert tifffile.imread(chosen["outputs"]["image"]).size == 12 * 18 * 2


def test_gray_space_writes_one_channel():
    photo("a.png")
    assert load(report("a.png", "--space", "gray")["outputs"]["image"], "L").shape == (12, 18)


@pytest.mark.parametrize(
    ("axis", "shape"), [("auto", [5, 6]), ("0", [6, 3]), ("-2", [5, 3]), ("none", [5, 6, 3])]
)
def test_channel_axis(axis, shape):
    np.save("a.npy", np.random.default_rng(0).random((5, 6, 3)))
    assert report("a.npy", "--channel-axis", axis)["shape"] == shape
    assert np.load("a_fcm8.npy").shape == (5, 6, 3)


def test_series_chooses_among_unrelated_images():
    with tifffile.TiffWriter("a.tif") as file:
        for side in 6, 9:
            file.write(np.arange(side * 7, dtype=np.uint8).reshape(side, 7))
    assert "--series" in segment("a.tif").stderr
    assert report("a.tif", "--series", 2, "--force")["shape"] == [9, 7]


def test_peak_shifts_the_psnr():
    photo("a.png")
    usual, given = report("a.png"), report("a.png", "--peak", 2550, "--force")
    assert given["psnr"] == pytest.approx(usual["psnr"] + 20)


def test_fewer_values_than_classes_is_a_warning():
    save("a.png", np.array([[0, 0, 255, 255]], np.uint8))
    run = segment("a.png", "-c", 3)
    stored = json.loads(Path("a_fcm3.json").read_text())
    assert (stored["clusters"], stored["psnr"]) == (2, None)
    assert stored["warnings"][0] in run.stderr


def test_the_whole_command_runs_on_cuda(cuda):
    photo("a.png")
    photo("b.png", seed=1)
    common = "a.png", "b.png", "--algo", "ifcm", "-c", 3, "--labels", "--memberships"
    on_cpu = reports(*common, "--out-dir", "cpu")
    on_cuda = reports(*common, "--out-dir", "cuda", "--device", "cuda")
    for ours, theirs in zip(on_cuda, on_cpu, strict=True):
        assert ours["device"].startswith("cuda")
        assert np.allclose(ours["centers"], theirs["centers"], atol=0.02)
        assert np.array_equal(load(ours["outputs"]["labels"]), load(theirs["outputs"]["labels"]))


def test_several_processes_share_a_cold_kernel_cache(cuda):
    save("a.png", photo("a.png")[..., 0].copy())
    cold = os.environ | {"FCMSEG_CACHE": str(Path("cache").absolute())}
    command = [*COMMAND, "segment", "a.png", "-c", "3", "--device", "cuda", "-q", "--tag"]
    processes = [subprocess.Popen([*command, tag], env=cold) for tag in "abc"]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert len({Path(f"a_fcm3_{tag}.png").read_bytes() for tag in "abc"}) == 1
    assert files("cache")
