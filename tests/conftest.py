"""Chooses what the tests' CUDA code runs on: the stand-in driver, or with --gpu a real device."""

import ctypes
import os

import pytest

from tests import standin
from tests.data import ROOT


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run CUDA tests on a real GPU")


def pytest_configure(config):
    os.environ["FCMSEG_DEVICE"] = "cpu"
    os.environ["FCMSEG_CACHE"] = str(ROOT / "build" / "cache")
    if config.getoption("--gpu"):
        if reason := standin.obstacle() or _why_no_gpu():
            raise pytest.UsageError(f"--gpu needs a real GPU, but {reason}.")
    elif not standin.obstacle():
        standin.activate()


def pytest_report_header(config):
    if config.getoption("--gpu"):
        return "CUDA: a real GPU"
    reason = standin.obstacle()
    return f"CUDA: not tested, as {reason}" if reason else "CUDA: the stand-in driver, not a GPU"


def _why_no_gpu():
    try:
        if standin.is_loaded_driver():
            return "the driver is the stand-in"
    except OSError:
        return "there is no NVIDIA driver"
    status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    return f"the driver finds no usable device (error {status})" if status else None


@pytest.fixture(scope="session")
def cuda():
    """For tests that need NVRTC and PyCUDA. With FCMSEG_REQUIRE_CUDA=1 they fail, not skip."""
    if reason := standin.obstacle():
        if os.environ.get("FCMSEG_REQUIRE_CUDA") == "1":
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)


@pytest.fixture(scope="session")
def standin_only(cuda, pytestconfig):
    """For tests that use the stand-in's switches, or do what would harm a real context."""
    if pytestconfig.getoption("--gpu"):
        pytest.skip("needs the stand-in driver")
