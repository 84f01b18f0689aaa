"""Builds the stand-in's driver, header and NVRTC, once for each version of their sources."""

import fcntl
import hashlib
import importlib.util
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.standin import compiler

SOURCES = Path(__file__).resolve().parent
BUILD = SOURCES.parent.parent / "build" / "standin"
DRIVER_FLAGS = [
    *("-std=c++17", "-O2", "-fPIC", "-shared", "-Wall", "-Wextra", "-Werror"),
    "-Wno-deprecated-declarations",
    "-fcf-protection=none",  # A shadow stack would forbid the fibers' jumps.
    "-fno-semantic-interposition",
]


def pycuda_extension():
    """PyCUDA's compiled module, or None. Importing it would load a driver."""
    package = importlib.util.find_spec("pycuda")
    return package and next(Path(package.origin).parent.glob("_driver*.so"), None)


def cuda_header():
    """The cuda.h of NVIDIA's wheel, or None."""
    package = importlib.util.find_spec("nvidia")
    roots = package.submodule_search_locations if package else []
    # That of CUDA 12, in cuda_runtime/, comes before cu13/: PyCUDA is built on it too.
    return max(
        (path for root in roots for path in Path(root).glob("*/include/cuda.h")), default=None
    )


def build():
    """The folder that holds lib/libcuda.so.1, and an NVRTC for each mode of compiler.py."""
    home = BUILD / _fingerprint()
    home.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "built").exists():
            _build_driver(home, cuda_header().parent)
            _precompile_header(home)
            for mode in "plain", "sanitize":
                _build_nvrtc(home, mode)
            (home / "built").touch()
    return home


def _fingerprint():
    sources = [*SOURCES.glob("driver/*"), *SOURCES.glob("include/*"), *SOURCES.glob("*.cpp")]
    digest = hashlib.sha256(f"{sys.executable} {SOURCES}".encode())
    for path in [*sorted(sources), Path(__file__), Path(compiler.__file__), pycuda_extension()]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def _stubs():
    """A refusal for each driver call that PyCUDA imports. Being weak, it yields to a real one."""
    imports = subprocess.check_output(["nm", "-D", "-u", pycuda_extension()], text=True)
    return "int standin_not_supported(void);\n" + "".join(
        f"__attribute__((weak)) int {name}(void) {{ return standin_not_supported(); }}\n"
        for name in re.findall(r"\bcu[A-Z]\w+", imports)
    )


def _build_driver(home, headers):
    (home / "lib").mkdir(exist_ok=True)
    (home / "stubs.c").write_text(_stubs())
    # As one unit, the standard headers are parsed once.
    parts = sorted(SOURCES.glob("driver/*.cpp"))
    (home / "driver.cpp").write_text("".join(f'#include "{part}"\n' for part in parts))
    subprocess.run(["gcc", "-fPIC", "-c", "stubs.c"], cwd=home, check=True)
    inputs = ["-isystem", headers, "driver.cpp", "stubs.o", "-ldl", "-pthread"]
    inputs += ["-Wl,-soname,libcuda.so.1"]
    subprocess.run(["g++", *DRIVER_FLAGS, *inputs, "-o", "lib/libcuda.so.1"], cwd=home, check=True)


def _precompile_header(home):
    shutil.copytree(SOURCES / "include", home / "include", dirs_exist_ok=True)
    subprocess.run(
        ["g++", *compiler.FLAGS, "-w", "-xc++-header", home / "include/device.h"], check=True
    )


def _build_nvrtc(home, mode):
    command = shlex.join([sys.executable, "-I", "-S", compiler.__file__, str(home), mode])
    inputs = [f"-DCOMMAND={json.dumps(command, ensure_ascii=False)}", SOURCES / "nvrtc.cpp"]
    subprocess.run(["g++", *DRIVER_FLAGS, *inputs, "-o", f"{mode}.so"], cwd=home, check=True)
