"""Compiles a .cu file into a host library, which the stand-in driver loads as its cubin.

It runs as a script, once for each module, so it imports little.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

# The precompiled header is built with these too.
FLAGS = [
    "-std=c++17",
    "-O1",
    "-fPIC",
    "-fvisibility-inlines-hidden",
    "-fno-gnu-unique",  # Or modules would share the __shared__ arrays of their templates.
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-fno-exceptions",
    "-fsanitize=bounds-strict,alignment",
    "-fno-sanitize-recover=all",
    "-D__CUDACC__",
]
WATCH_EVERY_ACCESS = ["-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"]

# Launch bounds may hold brackets of their own, so the preprocessor fences them.
MARKERS = ["-D__global__=@kernel", "-D__launch_bounds__(...)=@{__VA_ARGS__@}"]
KERNEL = re.compile(
    r'extern\s+"C"\s+@kernel\s+(?:void\s+)?(?:@\{(?P<bounds>[^@]*)@\}\s*)?(?:void\s+)?(?P<name>\w+)'
)


def parse(arguments):
    parser = argparse.ArgumentParser(prog="stand-in NVRTC", allow_abbrev=False)
    parser.add_argument("home", type=Path)
    parser.add_argument("mode", choices=["plain", "sanitize"])
    parser.add_argument("source", type=Path)
    parser.add_argument("output")
    parser.add_argument("-arch", required=True)
    parser.add_argument("-std", choices=["c++17"])
    parser.add_argument("-ftz", choices=["true", "false"], default="false")
    parser.add_argument("-default-device", action="store_true")
    parser.add_argument("-D", action="append", default=[], dest="defines")
    return parser.parse_args(arguments)


def describe_kernels(preprocessed, ftz):
    """C++ that exports each kernel's signature and launch bound to the driver."""
    for kernel in KERNEL.finditer(preprocessed):
        name, bounds = kernel["name"], kernel["bounds"]
        details = ", ".join(filter(None, [name, f'"{name}"', ftz, bounds]))
        yield (
            f'extern "C" const standin::Kernel standin_kernel_{name} ='
            f" standin::describe<{name}>({details});"
        )


def compile_module(options):
    home, sanitize = options.home, options.mode == "sanitize"
    compiler = [
        "g++",
        *FLAGS,
        f"-D__CUDA_ARCH__={options.arch.removeprefix('sm_')}0",
        *(f"-D{define}" for define in options.defines),
        "-xc++",
    ]
    preprocessed = subprocess.check_output(
        [*compiler, *MARKERS, "-E", "-P", options.source], text=True
    )
    module = [
        f'#include "{options.source.resolve()}"',
        *describe_kernels(preprocessed, options.ftz),
    ]
    subprocess.run(
        [
            *compiler,
            *(WATCH_EVERY_ACCESS if sanitize else []),
            *("-include", home / "include/device.h", "-Winvalid-pch", "-pipe", "-"),
            *("-shared", "-Wl,-Bsymbolic,--no-undefined", "-o", options.output),
            # The driver answers the sanitizers' calls, in place of their own libraries.
            *("-nodefaultlibs", f"-L{home / 'lib'}", "-l:libcuda.so.1", "-lm", "-lc", "-lgcc"),
        ],
        input="\n".join(module),
        text=True,
        check=True,
    )


if __name__ == "__main__":
    try:
        compile_module(parse(sys.argv[1:]))
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
