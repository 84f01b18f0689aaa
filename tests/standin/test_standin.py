"""The stand-in gives CUDA's answers for sound kernels, and an error for each kind of fault."""

import ctypes
import os
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fcmseg.backends.cuda.nvrtc import compiled
from tests import standin
from tests.data import ROOT

PROBES = Path(__file__).with_name("probes.cu")


@pytest.fixture(scope="module")
def driver(standin_only):
    import pycuda.driver as driver

    driver.init()
    context = driver.Device(0).retain_primary_context()
    context.push()
    yield driver
    context.pop()
    context.detach()


def load_probes(driver, sanitize):
    options = ["-arch=sm_75", "-ftz=true", "-DEXTRA=0"]
    with compiled(standin.nvrtc(sanitize), PROBES, options) as program:
        return driver.module_from_buffer(program.part("CUBIN"))


@pytest.fixture(scope="module")
def plain(driver):
    return load_probes(driver, sanitize=False)


@pytest.fixture(scope="module")
def sanitized(driver):
    return load_probes(driver, sanitize=True)


@pytest.fixture
def run(driver):
    """Launches a kernel on a copy of an array and some integers, and returns the copy."""

    def launch(module, name, array, *integers, blocks=1, threads=1):
        memory = driver.to_device(array)
        kernel = module.get_function(name).prepare("P" + "i" * len(integers))
        kernel.prepared_call((blocks, 1), (threads, 1, 1), memory, *integers)
        return driver.from_device_like(memory, array)

    return launch


def apply_line(module, memory, count, slope, offset, grid=(1, 1), threads=64, stream=None):
    kernel = module.get_function("apply_line").prepare("i4x16sP")
    line = struct.pack("fd", slope, offset)
    kernel.prepared_async_call(grid, (threads, 1, 1), stream, count, line, memory)


def test_the_device_says_that_it_is_no_gpu(driver):
    assert "not a GPU" in driver.Device(0).name()


def test_struct_parameters_and_a_grid_of_two_axes(driver, plain):
    values = np.arange(300, dtype=np.float32)
    memory = driver.to_device(values)
    apply_line(plain, memory, len(values), 2, 5, grid=(3, 2))
    assert_array_equal(driver.from_device_like(memory, values), 2 * values + 5)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="subnormals are flushed on x86 only")
def test_subnormals_are_flushed_in_the_kernel_only(driver, plain):
    tiny = np.float32([1e-30])
    memory = driver.to_device(tiny)
    apply_line(plain, memory, 1, 1e-10, 0)
    assert driver.from_device_like(memory, tiny) == 0
    assert tiny * np.float32(1e-10) > 0


@pytest.mark.parametrize("reverse", ["0", "1"])
def test_warp_collectives(run, plain, monkeypatch, reverse):
    monkeypatch.setenv("FCMSEG_STANDIN_REVERSE", reverse)
    thread = np.arange(64)
    expected = [
        np.where(thread % 32 < 29, thread + 3, thread),
        np.where(thread % 8 >= 3, thread - 3, thread),
        thread ^ 5,
        thread // 16 * 16 + 2,
        np.full(64, 0b111),
        np.where(thread % 2, 0xAAAAAAAA, 0x55555555),
        thread // 32 * 32 + thread % 2,
    ]
    found = run(plain, "collectives", np.zeros((64, 7), np.uint32), threads=64)
    assert_array_equal(found.T, expected)


@pytest.mark.parametrize(("omitted", "is_right"), [(0, True), (1, False), (2, False)])
def test_a_missing_barrier_spoils_the_result(run, plain, omitted, is_right):
    values = np.arange(128, dtype=np.int32)
    found = run(plain, "mirror_twice", values, omitted, blocks=2, threads=64)
    assert np.array_equal(found, values) == is_right


@pytest.mark.parametrize(("reverse", "lucky_blocks"), [("0", 2), ("1", 0), ("", 1)])
def test_threads_run_forward_in_reverse_or_by_turns(run, plain, monkeypatch, reverse, lucky_blocks):
    monkeypatch.setenv("FCMSEG_STANDIN_REVERSE", reverse)
    found = run(plain, "broadcast", np.zeros((2, 64), np.int32), blocks=2, threads=64)
    assert (found == 7).all(axis=1).sum() == lucky_blocks


def test_fresh_memory_is_poisoned(driver, run, plain):
    assert np.isnan(driver.from_device(driver.mem_alloc(12), 3, np.float32)).all()
    assert np.isnan(run(plain, "read_fresh_shared", np.zeros(3, np.float32), blocks=3)).all()


@pytest.mark.parametrize(
    ("name", "integers", "threads", "reason"),
    [
        ("copy_byte", (36, 0), 1, "outside an allocation"),
        ("copy_byte", (-1, 0), 1, "outside an allocation"),
        ("copy_byte", (0, 48), 1, "outside an allocation"),
        ("copy_byte", (500_000, 0), 1, "outside an allocation"),
        ("index_shared", (4,), 1, r"outside an array at .*probes.cu:\d+"),
        ("load_vector", (1,), 1, "misaligned"),
        ("deadlock", (), 32, "deadlock"),
        ("copy_byte", (0,), 1, "takes 16 bytes of parameters, not 12"),
        ("count", (1,), 1025, "launch bound"),
        ("count", (1,), 0, "empty"),
    ],
)
def test_a_fault_is_an_error_and_the_next_kernel_runs(
    driver, run, plain, name, integers, threads, reason
):
    with pytest.raises(driver.Error, match=reason):
        run(plain, name, np.zeros(9, np.int32), *integers, threads=threads)
    assert run(plain, "count", np.zeros(1, np.uint32), 1, blocks=3, threads=50) == 150


@pytest.mark.parametrize(
    ("name", "sound", "faulty", "blocks", "threads", "reason"),
    [
        ("mirror_twice", (0,), (1,), 2, 64, "race on shared"),
        ("mirror_twice", (0,), (2,), 2, 64, "race on shared"),
        ("swap_neighbours", (1,), (0,), 1, 32, "race on shared"),
        ("count", (1,), (0,), 1, 2, "race on global"),
        ("count", (1,), (0,), 2, 1, "race on global"),
        ("copy_byte", (0, 515), (0, 516), 1, 1, "outside an allocation"),
    ],
)
def test_the_sanitizer_tells_faulty_from_sound(
    driver, run, sanitized, name, sound, faulty, blocks, threads, reason
):
    values = np.zeros(129, np.int32)
    run(sanitized, name, values, *sound, blocks=blocks, threads=threads)
    with pytest.raises(driver.Error, match=reason):
        run(sanitized, name, values, *faulty, blocks=blocks, threads=threads)


def test_launch_bounds_and_pointers_are_checked(driver, plain):
    memory = driver.mem_alloc(4)
    apply_line(plain, memory, 1, 1, 0, threads=128)
    with pytest.raises(driver.Error, match="launch bound"):
        apply_line(plain, memory, 1, 1, 0, threads=129)
    with pytest.raises(driver.Error, match="pointer argument"):
        apply_line(plain, np.zeros(1).ctypes.data, 1, 1, 0)


def test_a_copy_must_stay_inside_its_allocation(driver):
    with pytest.raises(driver.Error, match="outside every allocation"):
        driver.memcpy_htod(driver.mem_alloc(8), np.zeros(9, np.uint8))


def test_results_arrive_only_when_the_host_waits(driver, plain):
    stream, memory = driver.Stream(), driver.mem_alloc(16)
    host = driver.pagelocked_zeros(4, np.float32)
    start = driver.Event().record(stream)
    driver.memset_d32_async(memory, 0, 4, stream)
    apply_line(plain, memory, 4, 1, 3, stream=stream)
    driver.memcpy_dtoh_async(host, memory, stream)
    end = driver.Event().record(stream)
    start.synchronize()
    assert_array_equal(host, 0)
    end.synchronize()
    assert_array_equal(host, 3)
    assert end.time_since(start) > 0


def test_each_thread_needs_its_own_current_context(driver, run, plain):
    def mirror_in_context(values):
        context = driver.Device(0).retain_primary_context()
        context.push()
        try:
            return run(plain, "mirror_twice", values, 0, threads=64)
        finally:
            context.pop()

    rows = np.arange(8 * 64, dtype=np.int32).reshape(8, 64)
    with ThreadPoolExecutor(3) as pool:
        with pytest.raises(driver.Error, match="no current context"):
            pool.submit(driver.mem_get_info).result()
        assert_array_equal(list(pool.map(mirror_in_context, rows)), rows)


def test_little_memory(driver, monkeypatch):
    free, total = driver.mem_get_info()
    monkeypatch.setenv("FCMSEG_STANDIN_MEMORY", str(total - free + 1000))
    memory = driver.mem_alloc(600)
    assert driver.mem_get_info()[0] == 400
    with pytest.raises(driver.MemoryError):
        driver.mem_alloc(600)
    memory.free()
    assert driver.mem_get_info()[0] == 1000


def test_a_failed_launch(driver, run, plain, monkeypatch):
    monkeypatch.setenv("FCMSEG_STANDIN_FAIL_LAUNCH", "1")
    with pytest.raises(driver.LaunchError):
        run(plain, "count", np.zeros(1, np.uint32), 1)


def test_no_device(standin_only, monkeypatch):
    monkeypatch.setenv("FCMSEG_STANDIN_NO_DEVICE", "1")
    assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 100


def test_what_the_stand_in_lacks_is_refused(driver):
    with pytest.raises(driver.Error, match="lacks this call"):
        driver.Device(0).pci_bus_id()


def test_gpu_tests_refuse_the_stand_in(standin_only):
    command = [sys.executable, "-m", "tests.standin", sys.executable, "-m", "pytest", "--gpu"]
    finished = subprocess.run([*command, __file__], cwd=ROOT, capture_output=True, text=True)
    assert finished.returncode == pytest.ExitCode.USAGE_ERROR
    assert "the driver is the stand-in" in finished.stderr
