"""Finds out, without importing PyCUDA, whether CUDA can be used, and if not, why."""

import ctypes
import os
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from fcmseg.threads import FORK_LOCK

NO_DEVICE = 100
MEMORY_CLOCK_RATE = 36


def device_names() -> tuple[str, ...]:
    return _ask_driver()[0]


def memory_kilohertz(index: int) -> int:
    """Return the peak memory clock of a GPU, or 0 if the driver reports none."""
    driver, device, rate = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
    driver.cuDeviceGet(ctypes.byref(device), index)
    failed = driver.cuDeviceGetAttribute(ctypes.byref(rate), MEMORY_CLOCK_RATE, device)
    return 0 if failed else rate.value


def nvcc() -> str | None:
    """Return the path of nvcc: on the PATH, or where the toolkit installs itself."""
    import shutil  # like subprocess, only where there is a GPU

    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    return shutil.which("nvcc") or shutil.which("nvcc", path=toolkit / "bin")


@cache
def version(compiler: str) -> str:
    import subprocess

    return subprocess.run([compiler, "--version"], capture_output=True).stdout.decode("latin-1")


def obstacle(index: int = 0) -> str | None:
    """Return what keeps a GPU from running the kernels, with the remedy, or None."""
    names, failure = _ask_driver()
    if failure:
        return failure
    if index >= len(names):
        return f"There is no cuda:{index}; the last GPU is cuda:{len(names) - 1}."
    if find_spec("pycuda") is None:
        return "PyCUDA is not installed. Run `make pycuda` in the checkout."
    if (compiler := nvcc()) is None:
        return "nvcc was not found. Install the CUDA toolkit and put nvcc on the PATH."
    return _mismatch(compiler)


def _mismatch(compiler: str) -> str | None:
    """Return an error if nvcc's major version is newer than the driver can load."""
    release, driver = re.search(r"release (\d+)", version(compiler)), ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(driver))
    newest = driver.value // 1000
    if release is None or int(release[1]) <= newest:
        return None
    return (
        f"nvcc is from CUDA {release[1]}, but the driver supports only CUDA {newest}. "
        f"Update the driver, or put the nvcc of a CUDA {newest} toolkit on the PATH."
    )


@cache
def _ask_driver() -> tuple[tuple[str, ...], str | None]:
    """Return the names of the GPUs, and an error if there are none."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return (), "No NVIDIA driver was found. CUDA needs an NVIDIA GPU and its driver."
    count = ctypes.c_int()
    with FORK_LOCK:
        status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status not in (0, NO_DEVICE):
        return (), f"The NVIDIA driver failed to start (error {status}). Check nvidia-smi."
    if count.value == 0:
        return (), "The NVIDIA driver sees no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    return tuple(_device_name(driver, index) for index in range(count.value)), None


def _device_name(driver: ctypes.CDLL, index: int) -> str:
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    driver.cuDeviceGet(ctypes.byref(device), index)
    driver.cuDeviceGetName(name, len(name), device)
    return name.value.decode()
