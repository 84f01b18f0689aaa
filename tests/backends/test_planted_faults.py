"""Faults planted in a copy of the real kernels must fail the checks, which the real ones pass."""

import os
import shutil
import subprocess
import sys

import pytest

from tests import standin
from tests.data import ROOT

# In a process of its own, since a faulty kernel ruins the context.
CHECK = """
import pathlib, sys
from fcmseg.backends import choose_backend
from fcmseg.backends.cuda import cubins
from tests.backends.test_passes import check_sums, make_case

cubins.kernel_folder = lambda: pathlib.Path(sys.argv[1])
for count in 1023, 4099:
    check_sums(choose_backend("cuda", 1), *make_case(count, 3, 8), 2.0)
"""


def run_check(folder, file="cluster/membership.cu", sound="", faulty=""):
    kernels = shutil.copytree(ROOT / "kernels", folder / "kernels")
    source = (kernels / file).read_text()
    assert sound in source
    (kernels / file).write_text(source.replace(sound, faulty))
    return subprocess.run(
        [sys.executable, "-c", CHECK, kernels],
        cwd=ROOT,
        env=os.environ | {"FCMSEG_CACHE": str(folder)},
        capture_output=True,
        text=True,
    )


def test_the_copy_passes_unchanged(standin_only, tmp_path):
    run = run_check(tmp_path)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(
    ("file", "sound", "faulty", "failure"),
    [
        ("cluster/membership.cu", "__syncthreads();", "", "AssertionError"),
        ("cluster/sample.cuh", "item < count", "item <= count", "AssertionError|CUDA failed"),
        (
            "cluster/membership.cu",
            "kSlots; slot += kThreads",
            "kSlots + 1; slot += kThreads",
            "CUDA failed",
        ),
    ],
    ids=["missing barrier", "reads past the samples", "writes past the sums"],
)
def test_a_planted_fault_fails_the_check(standin_only, tmp_path, file, sound, faulty, failure):
    run = run_check(tmp_path, file, sound, faulty)
    assert run.returncode == 1
    assert any(sign in run.stderr for sign in failure.split("|")), run.stderr


WATCHED = """
import sys
from fcmseg.backends import choose_backend
from tests.backends.test_passes import check_maps, check_sums, make_case

backend, case = choose_backend("cuda", 1), make_case(600, int(sys.argv[1]), int(sys.argv[2]))
for m in None, 2.0:
    check_sums(backend, *case, m)
check_maps(backend, *case, None)
"""


@pytest.mark.parametrize("shape", [(6, 24), (2, 1024), (18, 7), (20, 70)], ids=str)
def test_the_large_shapes_have_no_race_or_overrun(standin_only, shape):
    environment = os.environ | {"FCMSEG_NVRTC": str(standin.nvrtc(sanitize=True))}
    command = [sys.executable, "-c", WATCHED, *map(str, shape)]
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
