"""Builds the stand-in's driver, header and nvcc, once for each version of their sources."""

import fcntl
import hashlib
import importlib.util
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.standin import nvcc

SOURCES = Path(__file__).resolve().parent
BUILD = SOURCES.parent.parent / "build" / "standin"
DRIVER_FLAGS = [
    *("-std=c++17", "-O2", "-fPIC", "-shared", "-Wall", "-Wextra", "-Werror"),
    "-Wno-deprecated-declarations",
    "-fcf-protection=none",  # A shadow stack would forbid the fibers' jumps.
    "-fno-semantic-interposition",
    "-Wl,-soname,libcuda.so.1",
]


def pycuda_extension():
    """PyCUDA's compiled module, or None. Importing it would load a driver."""
    package = importlib.util.find_spec("pycuda")
    return package and next(Path(package.origin).parent.glob("_driver*.so"), None)


def build(real_nvcc):
    """The folder that holds bin/nvcc and lib/libcuda.so.1."""
    home = BUILD / _fingerprint()
    home.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "bin/nvcc").exists():
            _build_driver(home, _toolkit_headers(real_nvcc, home))
            _precompile_header(home)
            _write_nvcc(home)
    return home


def _fingerprint():
    sources = [*SOURCES.glob("driver/*"), *SOURCES.glob("include/*"), SOURCES / "nvcc.py"]
    digest = hashlib.sha256(f"{sys.executable} {SOURCES}".encode())
    for path in [*sorted(sources), Path(__file__), pycuda_extension()]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def _toolkit_headers(real_nvcc, home):
    probe = home / "probe.cu"
    probe.write_text("#include <cuda.h>\n")
    headers = subprocess.check_output([real_nvcc, "-M", probe], text=True)
    return re.search(r"(\S+)/cuda\.h\b", headers)[1]


def _stubs():
    """A refusal for each driver call that PyCUDA imports. Being weak, it yields to a real one."""
    imports = subprocess.check_output(["nm", "-D", "-u", pycuda_extension()], text=True)
    return "int standin_not_supported(void);\n" + "".join(
        f"__attribute__((weak)) int {name}(void) {{ return standin_not_supported(); }}\n"
        for name in re.findall(r"\bcu[A-Z]\w+", imports)
    )


def _build_driver(home, toolkit_headers):
    (home / "lib").mkdir(exist_ok=True)
    (home / "stubs.c").write_text(_stubs())
    # As one unit, the standard headers are parsed once.
    parts = sorted(SOURCES.glob("driver/*.cpp"))
    (home / "driver.cpp").write_text("".join(f'#include "{part}"\n' for part in parts))
    subprocess.run(["gcc", "-fPIC", "-c", "stubs.c"], cwd=home, check=True)
    inputs = ["-isystem", toolkit_headers, "driver.cpp", "stubs.o", "-ldl", "-pthread"]
    subprocess.run(["g++", *DRIVER_FLAGS, *inputs, "-o", "lib/libcuda.so.1"], cwd=home, check=True)


def _precompile_header(home):
    shutil.copytree(SOURCES / "include", home / "include", dirs_exist_ok=True)
    subprocess.run(
        ["g++", *nvcc.FLAGS, "-w", "-xc++-header", home / "include/device.h"], check=True
    )


def _write_nvcc(home):
    command = shlex.join([sys.executable, "-I", "-S", str(SOURCES / "nvcc.py"), str(home)])
    draft = home / "nvcc"
    draft.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    draft.chmod(0o755)
    (home / "bin").mkdir(exist_ok=True)
    draft.rename(home / "bin/nvcc")
