"""When the command works in windows, what it refuses, and what it leaves behind."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

from fcmseg.batch import work
from fcmseg.batch.plan import make_plan
from fcmseg.batch.request import Reading, Request, Writing
from fcmseg.batch.runner import run_plan
from fcmseg.options import Options
from tests.cli.helpers import files, python, report, reports, save, segment
from tests.pipeline.helpers import TIGHT, scene, tiled

LIST_DASK = """
import sys
from fcmseg.cli import main

main(standalone_mode=False)
print([name for name in sys.modules if name.startswith(("dask", "distributed"))])
"""
# Stops when some tiles have been written.
STALL_IN_MID_PASS = """
import signal, threading
from fcmseg.batch import outputs
from fcmseg.cli import main

def stall(takes, labelled, take_all=outputs.take_all):
    if labelled.window[0].start > 100:
        print("writing", flush=True)
        threading.Event().wait()
    return take_all(takes, labelled)

signal.signal(signal.SIGINT, signal.default_int_handler)
outputs.take_all = stall
main()
"""


@pytest.fixture(autouse=True)
def image(in_empty_folder):
    tiled("a.tif", scene())
    tiled("truth.tif", scene(channels=1) // 100)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("-o b.png", "b.png is written in one piece; use .tif, .zarr or .npy"),
        ("-o b.nii.gz", "b.nii.gz is written in one piece"),
        ("-o -", "standard output is written in one piece"),
        ("--algo sfcm -c 1024", "the smallest window"),
    ],
)
def test_what_cannot_fit_is_refused_before_any_work(options, reason, monkeypatch):
    tifffile.imwrite("huge.tif", shape=(20_000, 20_000), dtype="u1")
    monkeypatch.delattr(work, "Segmentation")
    messages = segment("huge.tif", "--memory", "50MB", *options.split(), status=1).stderr

    assert reason in messages
    assert "--memory" in messages
    assert sorted(os.listdir()) == ["a.tif", "huge.tif", "truth.tif"]  # noqa: PTH208


def test_chunks_begin_where_the_work_would_exceed_the_budget():
    assert "chunks" in report("a.tif", "--memory", 4 * scene().nbytes - 1)["device"]
    assert "chunks" not in report("a.tif", "--memory", 4 * scene().nbytes, "--force")["device"]


def test_sfcm_takes_windows_where_the_planes_of_many_bands_would_not_fit():
    np.save("bands.npy", np.tile(scene((64, 64), channels=5), 12))
    command = "bands.npy", "--channel-axis", -1, "--algo", "sfcm", "-c", 3, "--force", "--memory"
    assert "chunk" in report(*command, "2MB")["device"]
    assert "chunk" not in report(*command, "50MB")["device"]


def test_other_formats_and_huge_strips_are_refused():
    save("b.png", scene())
    assert "b.png is not a TIFF, .npy or Zarr" in segment("b.png", *TIGHT, status=1).stderr
    tifffile.imwrite("c.tif", np.ones((5000, 5000), "u1"), rowsperstrip=5000, compression="zlib")
    assert "smaller tiles" in segment("c.tif", *TIGHT, status=1).stderr


def test_a_mask_of_another_shape():
    tiled("mask.tif", np.ones((203, 330), bool))
    assert "has the shape 203 x 330" in segment("a.tif", *TIGHT, "--mask=mask.tif", status=1).stderr


def damage_a_tile(name):
    with tifffile.TiffFile(name) as tiff:
        offset = tiff.pages.first.dataoffsets[-2]
    with Path(name).open("r+b") as stream:
        stream.seek(offset)
        stream.write(b"damaged")


def test_a_damaged_tile_names_the_file_and_leaves_nothing():
    damage_a_tile("a.tif")
    before = files()
    assert "Cannot read a.tif" in segment("a.tif", *TIGHT, status=1).stderr
    assert files() == before


@pytest.mark.parametrize("algo", ["fcm", "sfcm"])
@pytest.mark.parametrize("budget", [(), TIGHT])
def test_a_damaged_input_of_a_joint_batch_fails_alone(algo, budget):
    tiled("b.tif", scene(seed=1))
    tiled("c.tif", scene(seed=2))
    arguments = "--joint", "--algo", algo, "-c", 3, *budget
    expected = reports("a.tif", "c.tif", "--tag", "alone", *arguments)[0]["centers"]
    damage_a_tile("b.tif")
    first, damaged, last = reports("a.tif", "b.tif", "c.tif", *arguments, status=1)

    assert "Cannot read b.tif" in damaged["error"]
    assert first["centers"] == last["centers"] == expected


def test_without_the_extra(monkeypatch):
    for name in "dask", "zarr":
        monkeypatch.setitem(sys.modules, name, None)
    assert "fcmseg[dask]" in segment("a.tif", "-o", "b.zarr", status=1).stderr
    assert "fcmseg[dask]" in segment("a.tif", "--scheduler", "nonsense://", status=2).stderr
    assert "chunks" in report("a.tif", *TIGHT)["device"]


@pytest.mark.parametrize("budget", [(), TIGHT])
def test_a_file_imports_no_dask(budget):
    output, _ = python(LIST_DASK, "segment", "a.tif", "-q", "-o", "b.zarr", *budget).communicate()
    assert output == "[]\n"
    assert Path("b.zarr").is_dir()


def test_a_finished_image_is_skipped():
    segment("a.tif", *TIGHT, "--labels")
    assert "skipped" in segment("a.tif", *TIGHT, "--labels", "--skip-existing").stdout


@pytest.mark.parametrize(("dtype", "fitting"), [("uint8", [1]), ("float32", range(2, 10))])
def test_each_of_the_few_passes_reports_its_progress(dtype, fitting):
    tiled("a.tif", scene(dtype=dtype), photometric="rgb")
    request = Request(
        options=Options(clusters=3), reading=Reading(), writing=Writing(), memory=10**5
    )
    seen = {}
    (outcome,) = run_plan(
        make_plan(["a.tif"], request), lambda title, *at: seen.update({title: at})
    )
    assert len(seen) - 1 in fitting
    title, (done, total) = seen.popitem()
    assert title == f"Pass {len(seen) + 1}, labelling"
    assert f"in {done} chunks" in outcome.report["device"]
    assert done == total


@pytest.mark.parametrize("output", ["b.tif", "b.zarr"])
def test_ctrl_c_in_mid_pass_leaves_the_earlier_outputs(output):
    arguments = "a.tif", "-o", output, "--labels", "--force", *TIGHT
    segment(*arguments, "-c", 2)
    before, names = files(), set(os.listdir())  # noqa: PTH208
    with python(STALL_IN_MID_PASS, "segment", *arguments) as process:
        try:
            assert process.stdout.readline() == "writing\n"
            assert {name: data for name, data in files().items() if name[0] != "."} == before
            process.send_signal(signal.SIGINT)
            _, messages = process.communicate(timeout=10)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGINT
    assert "Traceback" not in messages
    assert (files(), set(os.listdir())) == (before, names)  # noqa: PTH208
