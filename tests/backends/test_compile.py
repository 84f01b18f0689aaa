"""What only NVIDIA's compiler can tell, and needs no GPU for: resources and parameter lists."""

import itertools
import math
import os
import re
import shutil
import struct
import subprocess
from functools import cache

import numpy as np
import pytest

import fcmseg
from fcmseg.backends.cuda import cubins, kernels, nvrtc
from fcmseg.backends.cuda.shape import Shape
from fcmseg.backends.protocol import RuleKernel
from fcmseg.driver import Card
from tests import standin
from tests.backends.test_card_arrays import Foreign

CAPABILITIES = [61, 70, 75, 80, 86, 89, 90, 100, 120]
RULES = ["hard", "quadratic", "power"]
NO_LOCAL_MEMORY = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"
PTX_TYPES = {"P": "u64", "q": "u64", "i": "u32", "f": "f32", "d": "f64"}


@pytest.fixture(scope="module")
def compile_for_real(cuda):
    """Gives a kernel's line of local memory use, and the types of its PTX parameters."""

    @cache
    def compile_file(library, source, *options):
        # NVRTC keeps its own cache in the driver, and a hit there would give no log.
        checks = "--ptxas-options=--verbose", "--no-cache"
        with nvrtc.compiled(library, source, [*options, *checks]) as program:
            # CUDA 12 warns that 13 lacks the older cards.
            assert not re.search("warning(?!: Architectures prior)", program.log), program.log
            return program.log, program.part("PTX").decode()

    def compile_kernel(kernel, capability, cuda=13):
        library = nvrtc.releases_for(Card("", capability, cuda))[0].library()
        if library is None and os.environ.get("FCMSEG_REQUIRE_CUDA") != "1":
            pytest.skip(f"the NVRTC for sm_{capability} and CUDA {cuda} is not installed")
        source = cubins.kernel_folder() / kernel.source
        log, ptx = compile_file(library, source, *kernel.options(capability))
        usage = re.search(rf"Function properties for {kernel.name}\n\D*(.*)", log)[1]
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
        halves = image[..., 0] // 2 + 100.0 * (np.arange(12) < 6)
        for algo in "sfcm", "gmm":
            fcmseg.segment(halves, 2, algo=algo, smoothing=3, device="cuda")
        fcmseg.segment(image[..., 0], 48, max_iter=1, device="cuda")
        fcmseg.segment(image[..., 0], 8, device="cuda").memberships()
        fcmseg.segment(Foreign(image[..., 0].repeat(2, axis=0)), 2)
        bands = np.random.default_rng(0).random((12, 12, 20), np.float32)
        fcmseg.segment(Foreign(bands), 8, channel_axis=-1, max_iter=1)
        patch.setattr("fcmseg.backends.cuda.backend.MIN_SWEPT_VALUES", 1)
        fcmseg.segment(np.random.default_rng(0).random((130, 130, 2), np.float32), 2, device="cuda")
    return list(found.values())


def test_the_jobs_here_launch_every_kernel(launched):
    text = "".join(path.read_text() for path in cubins.kernel_folder().rglob("*.cu"))
    declared = re.findall(r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)", text)
    assert sorted(kernel.name for kernel in launched) == sorted(declared)


@pytest.mark.parametrize("card", [*((each, 13) for each in CAPABILITIES), (86, 12)], ids=str)
def test_every_kernel_compiles_and_takes_what_it_is_given(compile_for_real, launched, card):
    for kernel in launched:
        expected = NO_LOCAL_MEMORY, prepared_parameters(kernel)
        assert compile_for_real(kernel, *card) == expected, kernel


def shape_of(dtype, channels, clusters, rule="quadratic"):
    return Shape(dtype, channels, clusters, channels, RuleKernel(rule, channels + 1))


def common_shapes():
    """Each rule at 1 to 4 channels, with the other choices taken in turn to keep the compiles few.

    FCMSEG_TEST_EVERY_SHAPE=1 takes every c from 2 to 16 on every capability.
    """
    others = itertools.cycle(itertools.product([True, False], kernels.VALUE_TYPES))
    capabilities = itertools.cycle(CAPABILITIES)
    every_shape = os.environ.get("FCMSEG_TEST_EVERY_SHAPE") == "1"
    for channels, name in itertools.product(range(1, 5), RULES):
        if every_shape:
            cases = itertools.product(range(2, 17), CAPABILITIES)
        else:
            cases = zip([3 * channels + 1, 16], capabilities, strict=False)
        for clusters, capability in cases:
            weighted, dtype = next(others)
            title = f"{dtype}x{channels}-c{clusters}-{name}-{weighted=}-sm_{capability}"
            yield pytest.param(
                shape_of(dtype, channels, clusters, name), weighted, capability, id=title
            )


@pytest.mark.parametrize(("shape", "weighted", "capability"), list(common_shapes()))
def test_common_shapes_stay_in_registers(compile_for_real, shape, weighted, capability):
    assert shape.layout == "registers"
    is_hard = shape.rule.name == "hard"
    for kernel in (
        shape.membership_sums(weighted),
        shape.label_samples() if is_hard else shape.map_memberships(),
    ):
        expected = NO_LOCAL_MEMORY, prepared_parameters(kernel)
        assert compile_for_real(kernel, capability) == expected, kernel


@pytest.mark.parametrize(("channels", "clusters"), [(8, 9), (13, 6), (43, 2)])
def test_many_bands_stay_in_registers(compile_for_real, channels, clusters):
    shape = shape_of("float32", channels, clusters)
    assert shape.layout == "registers"
    kernel = shape.membership_sums(weighted=False)
    assert compile_for_real(kernel, 90)[0] == NO_LOCAL_MEMORY


@pytest.mark.parametrize(
    ("channels", "clusters", "capability"),
    [
        (1, 29, 75),
        (2, 14, 80),
        (3, 8, 86),
        (4, 5, 89),
        (6, 3, 90),
        (7, 2, 100),
        (8, 19, 120),
    ],
)
def test_the_largest_mixtures_stay_in_registers(compile_for_real, channels, clusters, capability):
    size = math.comb(channels + 2, 2)
    shape = Shape("uint16", channels, clusters, size, RuleKernel("gaussian", size))
    assert (shape.layout == "registers") == (channels < 8)
    for kernel in shape.membership_sums(True), shape.label_samples(), shape.map_memberships():
        expected = NO_LOCAL_MEMORY, prepared_parameters(kernel)
        assert compile_for_real(kernel, capability) == expected, kernel


def large_shapes():
    """Each rule where the classes or the bands are many, with the other choices taken in turn."""
    others = itertools.cycle(itertools.product([True, False], kernels.VALUE_TYPES))
    capabilities = itertools.cycle([*CAPABILITIES, 90])
    sizes = [(1, 256), (3, 64), (3, 256), (3, 1024), (6, 24), (13, 32), (16, 64), (32, 16)]
    for size, name in itertools.product([*sizes, (200, 16), (200, 64), (224, 100)], RULES):
        (weighted, dtype), capability = next(others), next(capabilities)
        title = f"{dtype}x{size[0]}-c{size[1]}-{name}-{weighted=}-sm_{capability}"
        yield pytest.param(shape_of(dtype, *size, name), weighted, capability, id=title)


@pytest.mark.parametrize(("shape", "weighted", "capability"), list(large_shapes()))
def test_large_shapes_stay_in_registers(compile_for_real, shape, weighted, capability):
    assert shape.layout != "registers"
    for kernel in [shape.membership_sums(weighted)] + [shape.label_samples()] * (
        shape.rule.name == "hard"
    ):
        expected = NO_LOCAL_MEMORY, prepared_parameters(kernel)
        assert compile_for_real(kernel, capability) == expected, kernel


def test_a_shape_too_large_for_registers_is_seen_to_spill(compile_for_real):
    kernel = shape_of("float32", 15, 17).membership_sums(weighted=False)
    forced = kernel._replace(source="cluster/membership.cu", name="membership_sums")
    assert compile_for_real(forced, 75)[0] != NO_LOCAL_MEMORY


def test_each_header_compiles_on_its_own(standin_only, tmp_path):
    """For the GPU, and for the CPU unless it is the GPU's alone."""
    folder, source = cubins.kernel_folder(), tmp_path / "alone.cu"
    gpu_only = {"gpu.cuh", "sample.cuh", "site.cuh", "site_group.cuh", "tile.cuh", "product.cuh"}
    kernel = shape_of("uint8", 20, 8).label_samples()
    for header in folder.rglob("*.cuh"):
        source.write_text(f'#include "{header}"\n')
        group = ["-DGROUP_SITES=4"] * (header.name == "site_group.cuh")
        with nvrtc.compiled(standin.nvrtc(), source, kernel.options(90) + group) as program:
            assert program.part("CUBIN")
        if header.name not in gpu_only:
            host = ["g++", "-std=c++17", "-fsyntax-only", "-DRULE_CONSTANTS=4", "-xc++", source]
            subprocess.run(host, check=True)


def test_a_change_to_any_kernel_file_misses_the_cache(tmp_path):
    files = [path for path in cubins.kernel_folder().rglob("*.*") if path.parent.name != "cpu"]
    digests = {cubins.sources_digest(cubins.kernel_folder())}
    for number, path in enumerate(files):
        copy = shutil.copytree(cubins.kernel_folder(), tmp_path / str(number))
        (copy / path.relative_to(cubins.kernel_folder())).write_text("// changed")
        digests.add(cubins.sources_digest(copy))
    assert len(digests) == len(files) + 1 > 20
