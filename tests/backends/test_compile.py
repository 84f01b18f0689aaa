"""What only NVIDIA's compiler can tell, and needs no GPU for: resources and parameter lists."""

import itertools
import os
import re
import struct
import subprocess

import numpy as np
import pytest

import fcmseg
from fcmseg.backends.cuda import compiler, kernels
from fcmseg.backends.cuda.kernels import Shape
from fcmseg.backends.protocol import RuleKernel
from tests.standin import real_nvcc

ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"]
NO_LOCAL_MEMORY = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"
PTX_TYPES = {"P": "u64", "q": "u64", "i": "u32", "f": "f32", "d": "f64"}


@pytest.fixture(scope="module")
def compile_for_real(cuda, tmp_path_factory):
    """Gives a kernel's line of local memory use, and the types of its PTX parameters."""
    folder, results = tmp_path_factory.mktemp("nvcc"), {}
    known = subprocess.check_output([real_nvcc(), "--list-gpu-code"], text=True).split()

    def compile_kernel(kernel, architecture):
        if architecture not in known and os.environ.get("FCMSEG_REQUIRE_CUDA") != "1":
            pytest.skip(f"this nvcc is too old for {architecture}")
        source = compiler.kernel_folder() / kernel.source
        command = (real_nvcc(), *compiler.arguments(dict(kernel.constants), architecture), source)
        if command not in results:
            checks = ["--keep", "--resource-usage", "--Werror=all-warnings"]
            run = subprocess.run([*command, *checks], cwd=folder, capture_output=True, text=True)
            assert run.returncode == 0, run.stderr
            results[command] = run.stderr, (folder / f"{source.stem}.ptx").read_text()
        log, ptx = results[command]
        usage = re.search(rf"Function properties for {kernel.name}\n\s*(.*)", log)[1]
        return usage, ptx_parameters(ptx, kernel.name)

    return compile_kernel


def ptx_parameters(ptx, name):
    """Such as ["b8[48]", "u64", "u32"]."""
    parameters = re.search(rf"\.entry {name}\(([^)]*)\)", ptx)[1]
    return ["".join(parts) for parts in re.findall(r"\.([usfb]\d+) [^,[]*(\[\d+])?", parameters)]


def prepared_parameters(kernel):
    codes = re.findall(r"\d+s|\D", kernel.parameters)
    return [PTX_TYPES.get(code) or f"b8[{struct.calcsize(code)}]" for code in codes]


@pytest.fixture(scope="module")
def launched(cuda):
    """One of each kernel, as real jobs launch it."""
    from fcmseg.backends.cuda.gpu import Gpu

    found, load = {}, Gpu.function

    def record(gpu, kernel):
        found[kernel.name] = kernel
        return load(gpu, kernel)

    image = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Gpu, "function", record)
        fcmseg.segment(image[..., 0], 3, algo="sfcm", bias=True, device="cuda")
        fcmseg.segment(image[..., 0], 48, max_iter=1, device="cuda")
        fcmseg.segment(image[..., 0], 8, device="cuda").memberships()
        patch.setattr("fcmseg.backends.cuda.sweeps.LEAST_VALUES", 1)
        fcmseg.segment(np.random.default_rng(0).random((99, 99, 2), np.float32), 2, device="cuda")
    return list(found.values())


def test_the_jobs_here_launch_every_kernel(launched):
    text = "".join(path.read_text() for path in compiler.kernel_folder().glob("*.cu"))
    declared = re.findall(r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)", text)
    assert sorted(kernel.name for kernel in launched) == sorted(declared)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_kernel_compiles_and_takes_what_it_is_given(compile_for_real, launched, architecture):
    for kernel in launched:
        expected = NO_LOCAL_MEMORY, prepared_parameters(kernel)
        assert compile_for_real(kernel, architecture) == expected, kernel


def common_shapes():
    """Each rule at 1 to 4 channels, with the other choices taken in turn to keep the compiles few.

    FCMSEG_TEST_EVERY_SHAPE=1 takes every c from 2 to 16 on every architecture.
    """
    others = itertools.cycle(itertools.product([True, False], kernels.VALUE_TYPES))
    architectures = itertools.cycle(ARCHITECTURES)
    every_shape = os.environ.get("FCMSEG_TEST_EVERY_SHAPE") == "1"
    for channels, name in itertools.product(range(1, 5), ["hard", "quadratic", "power"]):
        kind = RuleKernel(name, channels + 1)
        if every_shape:
            cases = itertools.product(range(2, 17), ARCHITECTURES)
        else:
            cases = zip([3 * channels + 1, 16], architectures, strict=False)
        for clusters, architecture in cases:
            weighted, dtype = next(others)
            title = f"{dtype}x{channels}-c{clusters}-{kind.name}-{weighted=}-{architecture}"
            yield pytest.param(
                Shape(dtype, channels, clusters), kind, weighted, architecture, id=title
            )


@pytest.mark.parametrize(("shape", "kind", "weighted", "architecture"), list(common_shapes()))
def test_common_shapes_stay_in_registers(compile_for_real, shape, kind, weighted, architecture):
    assert shape.fits_registers
    is_hard = kind.name == "hard"
    for kernel in (
        kernels.membership_sums(shape, kind, weighted),
        kernels.label_samples(shape) if is_hard else kernels.map_memberships(shape, kind),
    ):
        expected = NO_LOCAL_MEMORY, prepared_parameters(kernel)
        assert compile_for_real(kernel, architecture) == expected, kernel


@pytest.mark.parametrize(("channels", "clusters"), [(8, 9), (13, 6), (43, 2)])
def test_many_bands_stay_in_registers(compile_for_real, channels, clusters):
    shape = Shape("float32", channels, clusters)
    assert shape.fits_registers
    kernel = kernels.membership_sums(shape, RuleKernel("quadratic", channels + 1), weighted=False)
    assert compile_for_real(kernel, "sm_90")[0] == NO_LOCAL_MEMORY


def test_a_shape_too_large_for_registers_is_seen_to_spill(compile_for_real):
    kernel = kernels.membership_sums(
        Shape("float32", 15, 17), RuleKernel("quadratic", 16), weighted=False
    )
    forced = kernel._replace(source="membership.cu", name="membership_sums")
    assert compile_for_real(forced, "sm_75")[0] != NO_LOCAL_MEMORY
