"""A stand-in CUDA driver and NVRTC, on which the real PyCUDA runs the real kernels without a GPU.

The host compiler builds the .cu text, and each CUDA thread becomes a fiber. Fresh device and shared
memory is poisoned. Overruns, misaligned loads, deadlocks, wrong parameter sizes and calls without
a context are errors. It says nothing of a GPU's rounding, resources, speed or order of streams.

Switches, all in the environment:

    FCMSEG_STANDIN_NO_DEVICE=1    The driver finds no device.
    FCMSEG_STANDIN_MEMORY=BYTES   The device's memory (2 GiB).
    FCMSEG_STANDIN_FAIL_LAUNCH=N  The process's Nth launch fails, and all after it.
    FCMSEG_STANDIN_REVERSE=0|1    Threads run forward, or in reverse (by turns).
"""

import ctypes
import os
import sys

from tests.standin.build import build, cuda_header, pycuda_extension


def obstacle():
    """Why CUDA code cannot be tested here, or None."""
    if sys.platform != "linux":
        return "the CUDA tests need Linux"
    if not pycuda_extension() or not cuda_header():
        return "PyCUDA or NVIDIA's wheels are not installed: run `make test`"
    return None


def nvrtc(sanitize=False):
    """The stand-in NVRTC. Sanitized code checks every access for races and overruns, slowly."""
    return build() / ("sanitize.so" if sanitize else "plain.so")


def activate():
    """Puts the stand-in in place of the driver and NVRTC, for this process and its children."""
    home, variable = build(), "LD_LIBRARY_PATH"
    os.environ[variable] = os.pathsep.join(filter(None, [str(home / "lib"), os.getenv(variable)]))
    os.environ["FCMSEG_NVRTC"] = str(nvrtc())
    os.environ["FCMSEG_CACHE"] = str(home / "cache")
    # The loader has read its search path already, but reuses a library that has the right name.
    ctypes.CDLL(str(home / "lib/libcuda.so.1"))


def is_loaded_driver():
    """Whether the driver that this process gets is the stand-in. OSError if there is none."""
    return hasattr(ctypes.CDLL("libcuda.so.1"), "standin_not_supported")
