"""A stand-in CUDA driver and nvcc, on which the real PyCUDA runs the real kernels without a GPU.

The host compiler builds the .cu text, and each CUDA thread becomes a fiber. Fresh device and shared
memory is poisoned. Overruns, misaligned loads, deadlocks, wrong parameter sizes and calls without
a context are errors. It says nothing of a GPU's rounding, resources, speed or order of streams.

Switches, all in the environment:

    FCMSEG_STANDIN_NO_DEVICE=1    The driver finds no device.
    FCMSEG_STANDIN_MEMORY=BYTES   The device's memory (2 GiB).
    FCMSEG_STANDIN_FAIL_LAUNCH=N  The process's Nth launch fails, and all after it.
    FCMSEG_STANDIN_REVERSE=0|1    Threads run forward, or in reverse (by turns).
    FCMSEG_STANDIN_SANITIZE=1     Modules compiled from now on check every access, to the byte,
                                  for races and overruns. They run much slower.
"""

import ctypes
import os
import shutil
import sys
from pathlib import Path

from tests.standin.build import BUILD, build, pycuda_extension


def real_nvcc():
    """NVIDIA's compiler, or None, whether or not the stand-in is ahead of it on the PATH."""
    folders = [folder for folder in os.get_exec_path() if BUILD not in Path(folder).parents]
    return shutil.which("nvcc", path=os.pathsep.join(folders))


def obstacle():
    """Why CUDA code cannot be tested here, or None."""
    if sys.platform != "linux":
        return "the CUDA tests need Linux"
    if not real_nvcc():
        return "nvcc is not on the PATH: install the CUDA toolkit"
    if not pycuda_extension():
        return "PyCUDA is not installed: run `make pycuda`"
    return None


def activate():
    """Puts the stand-in in place of the driver and nvcc, for this process and its children."""
    home = build(real_nvcc())
    for variable, folder in (("PATH", home / "bin"), ("LD_LIBRARY_PATH", home / "lib")):
        os.environ[variable] = os.pathsep.join(filter(None, [str(folder), os.getenv(variable)]))
    os.environ["FCMSEG_CACHE"] = str(home / "cache")
    # The loader has read its search path already, but reuses a library that has the right name.
    ctypes.CDLL(str(home / "lib/libcuda.so.1"))


def is_loaded_driver():
    """Whether the driver that this process gets is the stand-in. OSError if there is none."""
    return hasattr(ctypes.CDLL("libcuda.so.1"), "standin_not_supported")
