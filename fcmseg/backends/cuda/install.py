"""Installs what the GPU needs beside its driver: NVRTC, and PyCUDA built on NVIDIA's headers."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from fcmseg import driver
from fcmseg.backends.cuda import nvrtc
from fcmseg.errors import DeviceError

PYCUDA = "pycuda==2026.1"
# Built on CUDA 12's headers, PyCUDA calls only what every driver from then on has.
HEADERS = "nvidia-cuda-runtime-cu12==12.9.79", "nvidia-cuda-profiler-api-cu12==12.9.79"


def install(say: Callable[[str], object]) -> None:
    """Add to this Python whatever it lacks: the NVRTC for each GPU, and PyCUDA."""
    if reason := driver.why_missing(0):
        raise DeviceError(reason)
    for card in driver.cards():
        releases = nvrtc.releases_for(card)
        if not any(map(nvrtc.Release.library, releases)):
            say(f"Installing NVRTC {releases[0].cuda} for the {card.name}.")
            _pip("install", releases[0].requirement)
    if find_spec("pycuda") is None:
        with TemporaryDirectory() as folder:
            _pip("install", build_pycuda(Path(folder), say))


def build_pycuda(folder: Path, say: Callable[[str], object]) -> Path:
    """Return a PyCUDA wheel for this Python, built into a folder with no toolkit, driver or GPU."""
    say("Building PyCUDA. This takes a few minutes, once.")
    with TemporaryDirectory() as scratch:
        work = Path(scratch)
        # Linking needs only the driver's name. The real one is found when PyCUDA is imported.
        empty = "-shared", f"-Wl,-soname,{driver.LIBRARY}", "-xc", os.devnull
        _run(*shlex.split(os.environ.get("CXX", "c++")), *empty, "-o", work / "libcuda.so")
        _pip("install", "--no-deps", "--target", work, *HEADERS)
        _pip("download", "--no-deps", "--no-binary", "pycuda", "--dest", work, PYCUDA)
        _run("tar", "-xzf", *work.glob("pycuda-*.tar.gz"), "-C", work)
        (source,) = filter(Path.is_dir, work.glob("pycuda-*"))
        settings = {
            "CUDA_INC_DIR": [str(each) for each in work.glob("nvidia/*/include")],
            "CUDA_ENABLE_CURAND": False,
            "CUDADRV_LIB_DIR": [scratch],
        }
        lines = (f"{name} = {value!r}\n" for name, value in settings.items())
        (source / "siteconf.py").write_text("".join(lines))
        # Without the flag, the linker drops a library that defines nothing.
        _pip("wheel", "--no-deps", "--wheel-dir", work, source, LDFLAGS="-Wl,--no-as-needed")
        (wheel,) = work.glob("pycuda-*.whl")
        folder.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(wheel, folder))


def _pip(*arguments: str | Path, **environment: str) -> None:
    _run(
        sys.executable, "-m", "pip", "-q", "--disable-pip-version-check", *arguments, **environment
    )


def _run(*command: str | Path, **environment: str) -> None:
    try:
        subprocess.run(command, check=True, env=os.environ | environment)
    except (OSError, subprocess.CalledProcessError) as error:
        raise DeviceError(
            f"`{shlex.join(map(str, command))}` failed. The installation needs pip, a network, "
            "a C++ compiler and Python's headers."
        ) from error
