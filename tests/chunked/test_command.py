"""When the command works in chunks, what it refuses, and what it leaves behind."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

from fcmseg.batch import chunks
from fcmseg.batch.plan import make_plan
from fcmseg.batch.request import Reading, Request, Writing
from fcmseg.batch.runner import run_plan
from fcmseg.options import Options
from tests.chunked.helpers import TIGHT, scene, tiled
from tests.cli.helpers import files, python, report, save, segment

WHOLE_ONLY = [
    ("--algo sfcm", "seams"),
    ("--html", "--html needs all the pixels"),
    ("--preview", "--preview needs all the pixels"),
    ("--truth truth.tif", "--truth needs all the pixels"),
    ("-o b.png", "use .tif, .zarr or .npy"),
    ("-o -", "give -o a file name"),
]
LIST_DASK = """
import sys
from fcmseg.cli import main

main(standalone_mode=False)
print([name for name in sys.modules if name.startswith(("dask", "distributed", "fcmseg.chunked"))])
"""
# Stops when some tiles have been written.
STALL_IN_MID_PASS = """
import signal, threading
from fcmseg.batch import chunks
from fcmseg.cli import main

def stall(labeller, encoders, block, window, labels, encode=chunks._encode):
    if window[0].start > 100:
        print("writing", flush=True)
        threading.Event().wait()
    return encode(labeller, encoders, block, window, labels)

signal.signal(signal.SIGINT, signal.default_int_handler)
chunks._encode = stall
main()
"""


@pytest.fixture(autouse=True)
def image(in_empty_folder):
    tiled("a.tif", scene())
    tiled("truth.tif", scene(channels=1) // 100)


@pytest.mark.parametrize(("options", "reason"), WHOLE_ONLY)
def test_what_needs_the_whole_image_is_refused_before_any_work(options, reason, monkeypatch):
    monkeypatch.delattr(chunks, "Segmentation")
    before = files()
    messages = segment("a.tif", *TIGHT, *options.split(), status=1).stderr
    assert reason in messages
    assert "--memory" in messages
    assert files() == before


@pytest.mark.parametrize("options", [options for options, _ in WHOLE_ONLY])
def test_and_works_as_long_as_the_pixels_fit(options):
    run = segment("a.tif", "-c", 3, "--memory", "210kB", *options.split())
    assert b"chunks" not in run.output_bytes


def test_chunks_begin_where_the_work_would_exceed_the_budget():
    assert "chunks" in report("a.tif", "--memory", 4 * scene().nbytes - 1)["device"]
    assert "chunks" not in report("a.tif", "--memory", 4 * scene().nbytes, "--force")["device"]


def test_other_formats_and_huge_strips_are_refused():
    save("b.png", scene())
    assert "b.png is not a TIFF, .npy or Zarr" in segment("b.png", *TIGHT, status=1).stderr
    tifffile.imwrite("c.tif", np.ones((5000, 5000), "u1"), rowsperstrip=5000, compression="zlib")
    assert "smaller tiles" in segment("c.tif", *TIGHT, status=1).stderr


def test_a_mask_of_another_shape():
    tiled("mask.tif", np.ones((203, 330), bool))
    assert "has the shape 203 x 330" in segment("a.tif", *TIGHT, "--mask=mask.tif", status=1).stderr


def test_a_damaged_tile_names_the_file_and_leaves_nothing():
    with tifffile.TiffFile("a.tif") as tiff:
        offset = tiff.pages.first.dataoffsets[-2]
    with Path("a.tif").open("r+b") as stream:
        stream.seek(offset)
        stream.write(b"damaged")
    before = files()
    assert "Cannot read a.tif" in segment("a.tif", *TIGHT, status=1).stderr
    assert files() == before


def test_without_the_extra(monkeypatch):
    for name in "dask", "zarr":
        monkeypatch.setitem(sys.modules, name, None)
    assert "fcmseg[dask]" in segment("a.tif", *TIGHT, status=1).stderr
    assert "fcmseg[dask]" in segment("a.tif", "-o", "b.zarr", status=1).stderr
    assert "fcmseg[dask]" in segment("a.tif", "--scheduler", "nonsense://", status=2).stderr
    segment("a.tif", "--memory", "210kB")


def test_a_small_image_imports_no_dask():
    output, _ = python(LIST_DASK, "segment", "a.tif", "-q", "-o", "b.zarr").communicate()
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
