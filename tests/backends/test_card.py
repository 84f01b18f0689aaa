"""What a real card brings: other threads, little memory, forks, and a mismatched installation."""

import os
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import fcmseg
from fcmseg.backends import choose_backend
from fcmseg.backends.cuda import kernels
from fcmseg.backends.cuda.cubins import Cubins
from fcmseg.core.rules.hard import partition
from tests.backends.test_passes import check_maps, check_sums, make_case
from tests.backends.test_sweeps import make_rows

SEGMENT = """
import atexit, os, sys, numpy, fcmseg, fcmseg.backends

def segment():
    result = fcmseg.segment(numpy.arange(99.0), 2, device="auto")
    print(result.device.split()[0], *result.warnings, flush=True)
"""


def run_script(script, **environment):
    command = [sys.executable, "-c", SEGMENT + script]
    run = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run


def test_threads_do_not_count_on_the_same_free_memory(standin_only, monkeypatch):
    from fcmseg.backends.cuda.store import Store

    cases, room = [make_case(40_000 + k, 3, 8, weighted=False) for k in range(3)], Store.room

    def slowly(store):
        found = room(store)
        time.sleep(0.02)
        return found

    monkeypatch.setattr(Store, "room", slowly)
    monkeypatch.setenv("FCMSEG_STANDIN_MEMORY", str(cases[0][0].values.nbytes * 9 // 5))
    with ThreadPoolExecutor(3) as pool:
        loads = list(pool.map(lambda case: choose_backend("cuda", 1).load(case[0]), cases))
    for loaded, (_, features, centers) in zip(loads, cases, strict=True):
        assert partition(loaded.sums, centers)[0].sum() == len(features)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_streamed_pieces_are_aligned(cuda, monkeypatch, dtype):
    backend = choose_backend("cuda", 1)
    monkeypatch.setattr(backend.store, "room", lambda: 1003)
    case = make_case(3001, 3, 8, dtype)
    check_sums(backend, *case, 2.0)
    check_maps(backend, *case, 2.0)
    monkeypatch.setattr(backend.store, "whole", lambda values, spare: backend.store.upload(values))
    check_maps(backend, *case, None)


@pytest.mark.parametrize("shape", [(18, 7), (70, 9), (20, 70)], ids=str)
def test_the_product_on_tensor_cores(standin_only, monkeypatch, shape):
    backend = choose_backend("cuda", 1)
    monkeypatch.setattr(backend.gpu, "cubins", Cubins(80, backend.gpu.cubins.compiler))
    monkeypatch.setattr(backend.gpu, "_functions", {})
    check_sums(backend, *make_case(300, *shape), 2.0)


@pytest.mark.parametrize(
    ("registers", "shared_bytes", "resident"), [(32, 0, 8), (81, 528, 5), (32, 16_000, 3)]
)
def test_a_wave_is_what_the_scarcest_resource_allows(
    standin_only, monkeypatch, registers, shared_bytes, resident
):
    gpu = choose_backend("cuda", 1).gpu
    function = SimpleNamespace(num_regs=registers, shared_size_bytes=shared_bytes)
    monkeypatch.setattr(gpu, "function", lambda kernel: function)
    kernel = kernels.Kernel("", f"{function}", "")
    assert gpu.blocks_for(kernel, 10**9, waves=3) == 3 * resident * gpu.multiprocessors


def test_a_forked_child_uses_the_cpu_and_exits_cleanly(cuda):
    run = run_script("""
segment()
if os.fork() == 0:
    sys.exit(segment())
sys.exit(os.wait()[1] != 0)
""")
    parent, child = run.stdout.splitlines()
    assert parent.startswith("cuda")
    assert child.startswith("cpu")
    assert "fork" in child


def test_memory_that_outlives_the_context_is_left_alone(cuda):
    run = run_script("""
atexit.register(segment)
kept = fcmseg.backends.choose_backend("cuda").store.upload(numpy.ones(9_000_000))
""")
    assert run.stdout.startswith("cpu")
    assert run.stderr == ""


def test_a_pycuda_that_cannot_be_loaded_hands_auto_to_the_cpu(cuda, tmp_path):
    (tmp_path / "pycuda.py").write_text("raise ImportError('undefined symbol: cuCtxCreate_v4')")
    said = run_script("segment()", PYTHONPATH=str(tmp_path)).stdout
    assert said.startswith("cpu")
    assert "cuCtxCreate_v4" in said


def test_samples_are_uploaded_once_and_their_memory_is_given_back(cuda, monkeypatch):
    from fcmseg.backends.cuda.gpu import Gpu

    rows, made, allocate = make_rows(40_000, "float32", 6), [], Gpu.allocate

    def record(gpu, size):
        made.append((size, weakref.ref(memory := allocate(gpu, size))))
        return memory

    monkeypatch.setattr("fcmseg.backends.cuda.backend.MIN_SWEPT_VALUES", 1)
    monkeypatch.setattr(Gpu, "allocate", record)
    image = rows.reshape(200, 200, 6)
    on_gpu = fcmseg.segment(image, 3, "kmeans", channel_axis=-1, max_iter=2, device="cuda")
    assert [size for size, _ in made].count(rows.nbytes) == 1
    assert all(memory() is None for _, memory in made)
    on_cpu = fcmseg.segment(image, channel_axis=-1, model=on_gpu.model)
    np.testing.assert_array_equal(on_gpu.counts, on_cpu.counts)
    assert on_gpu.psnr == pytest.approx(on_cpu.psnr, abs=1e-9)
