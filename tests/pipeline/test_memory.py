"""`--memory` holds for the whole process, whatever the algorithm and the outputs."""

import itertools
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr

from fcmseg.batch.plan import make_plan
from fcmseg.batch.request import Reading, Request, Writing
from fcmseg.options import Options
from tests.cli.helpers import python, segment
from tests.photos import photo

# The peak of this process alone: that of `getrusage` can be its parent's.
PRINT_PEAK = """
import pathlib, re
from fcmseg.cli import main

main(standalone_mode=False)
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""
EXTRAS = "--labels --preview --html --truth truth.tif"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A photo of 24 megapixels and over a million colours, and a truth for it."""
    folder = tmp_path_factory.mktemp("large")
    smooth = np.asarray(PIL.Image.fromarray(photo("astronaut")).resize((6000, 4000)))
    noise = np.random.default_rng(0).integers(0, 13, smooth.shape, np.uint8)
    tifffile.imwrite(folder / "photo.tif", smooth.clip(max=243) + noise, tile=(512, 512))
    tifffile.imwrite(folder / "truth.tif", smooth[..., 1] // 64, tile=(512, 512))
    return folder


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "options",
    [
        f"--algo fcm -c 4 --memberships {EXTRAS}",
        f"--algo ifcm --space lab --metric mahalanobis --clip 1 {EXTRAS}",
        "--algo kmeans -o out/a.png --preview",
        "--algo firefly -o out/a.zarr",
        "--algo gmm --train truth.tif --labels --memberships",
        "--algo kapur -o out/a.nii.gz",
        f"--algo sfcm -c 3 --smoothing 3 {EXTRAS}",
        "--algo gmm -c 3 --smoothing 2 --bias --corrected",
        f"--algo regions {EXTRAS}",
    ],
)
def test_24_megapixels_under_80_mb_peak_under_210(folder, tmp_path, options):
    for name in "photo.tif", "truth.tif":
        (tmp_path / name).symlink_to(folder / name)
    process = python(PRINT_PEAK, "segment", "photo.tif", "--memory=80MB", "-qq", *options.split())
    peak, messages = process.communicate()

    assert (process.returncode, messages) == (0, "")
    assert int(peak) * 1024 < 210e6


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", ["photo.png", "grey.png", "signal.npy"])
def test_a_picture_or_a_signal_that_nearly_fills_the_budget_keeps_to_it(folder, name):
    pixels = tifffile.imread(folder / "photo.tif")
    if name == "signal.npy":
        np.save(name, pixels.reshape(-1, 1)[:45_000_000])
    else:
        part = pixels[:, :4000] if name == "photo.png" else pixels[..., 1]
        PIL.Image.fromarray(part).save(name, compress_level=1)
    options = "--memory=50MB", "-qq", *["--preview"] * (name != "photo.png")
    peak, messages = python(PRINT_PEAK, "segment", name, *options).communicate()

    assert messages == ""
    assert int(peak) * 1024 < 180e6


def test_a_picture_whose_decoding_would_exceed_the_budget_is_refused():
    PIL.Image.new("RGB", (6000, 5000)).save("a.png")
    assert "The work needs 210 MB" in segment("a.png", "--memory", "100MB", status=1).stderr


def test_planning_a_million_by_a_million_pixels_takes_no_memory():
    zarr.create_array("a.zarr", shape=(10**6, 10**6), chunks=(1000, 1000), dtype="u1")
    request = Request(options=Options(), reading=Reading(), writing=Writing(), memory=50_000_000)
    (job,) = make_plan(["a.zarr"], request).jobs
    opened = job.open()
    tracemalloc.start()
    windows = job.layout(opened, request.memory).tiling.windows
    first = list(itertools.islice(windows, 3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert (len(windows) > 900_000, len(first)) == (True, 3)
    assert peak < 5e6


def test_a_fit_whose_tables_would_exceed_the_budget_is_refused():
    np.save("a.npy", np.arange(1 << 16, dtype=np.uint16).reshape(256, 256))
    np.save("small.npy", np.arange(1 << 12, dtype=np.uint16).reshape(64, 64) * 16)
    options = "--algo", "kmeans", "-c", 1024, "--memory", "50MB"

    assert "kmeans keeps tables for 1,024 classes" in segment("a.npy", *options, status=1).stderr
    assert not list(Path().glob("a_*"))
    # Few pixels have few levels, and a stored model needs no fit.
    segment("small.npy", *options)
    segment("a.npy", "--model", "small_kmeans1024.json", "--memory", "50MB")


@pytest.mark.parametrize("metric", ["euclidean", "mahalanobis"])
@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_200_bands_in_8_classes_are_planned_under_any_budget(dtype, metric):
    zarr.create_array("a.zarr", shape=(4000, 4000, 200), chunks=(8, 8, 200), dtype=dtype)
    options, reading = Options(clusters=8, metric=metric), Reading(channel_axis=2)
    request = Request(options=options, reading=reading, writing=Writing(), memory=1)
    (job,) = make_plan(["a.zarr"], request).jobs
    opened = job.open()

    assert opened.header.channels == 200
    assert job.layout(opened, 1).tiling.is_tiled


def test_200_bands_in_8_classes_run_under_one_megabyte():
    np.save("a.npy", np.random.default_rng(0).random((96, 96, 200)))
    segment("a.npy", "--channel-axis", 2, "-c", 8, "--memory", "1MB", "--max-iter", 2)
    assert Path("a_fcm8.npy").exists()
