"""The back ends that do the per-sample work, and the choice between them."""

import os
from collections.abc import Callable
from contextlib import closing, suppress
from importlib.util import find_spec
from threading import Thread
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np

from fcmseg import driver
from fcmseg.backends._native import instruction_sets
from fcmseg.backends.cpu import CpuBackend
from fcmseg.backends.protocol import Backend, Points, RuleKernel
from fcmseg.errors import DeviceError
from fcmseg.options import check_device, gpu_index
from fcmseg.threads import FORK_LOCK, Threads, one_blas_thread, usable_cores

if TYPE_CHECKING:
    from fcmseg.backends.cuda.backend import CudaBackend

Value = TypeVar("Value")


class Ran(NamedTuple, Generic[Value]):
    """What some work returned, the device that did it, and why a GPU did not."""

    value: Value
    device: str
    warnings: tuple[str, ...] = ()


def choose_backend(device: str | None = None, threads: int | None = None) -> Backend:
    """Return a device's back end. Under "auto" it is CUDA if that is usable, or else the CPU."""
    return run_on(device, threads, lambda backend: backend).value


@one_blas_thread()
def run_on(device: str | None, threads: int | None, work: Callable[[Backend], Value]) -> Ran[Value]:
    """Do `work` on the device. Under "auto", a GPU that cannot do it hands it to the CPU."""
    device = check_device(device or os.environ.get("FCMSEG_DEVICE") or "auto")
    pool = Threads(threads)
    warnings: tuple[str, ...] = ()
    if device.startswith("cuda") or (device == "auto" and driver.cards()):
        try:
            backend = open_cuda(gpu_index(device), pool)
            return Ran(work(backend), backend.name)
        except DeviceError as error:
            if device != "auto":
                raise DeviceError(f"{error} To do without the GPU, use --device cpu.") from error
            warnings = (f"The CPU ran in place of the GPU. {error}",)
    cpu = CpuBackend(pool)
    return Ran(work(cpu), cpu.name, warnings)


def warm_up(index: int, start: Thread) -> None:
    """Open a GPU and load its likely kernels on another thread, after `driver.start_early`."""

    def load() -> None:
        start.join()
        with suppress(DeviceError):  # which the first use will meet again
            gpu = open_cuda(index, Threads(1)).gpu
            with gpu.active():
                gpu.load_last_used()

    Thread(target=load, name="fcmseg-kernels").start()


def describe_devices() -> dict[str, str]:
    """Return a line about each device, for `fcmseg info`."""
    widest, *others = instruction_sets()
    also = f" (also {', '.join(others)})" if others else ""
    rows = {"cpu": f"{usable_cores()} cores, {widest}{also}"}
    gpus = range(len(driver.cards()))
    rows |= {f"cuda:{index}": driver.cards()[index].name for index in gpus}
    for index in gpus or [0]:
        try:
            verdict = f"usable, with {tried_cuda(index).gpu.cubins.compiler}"
        except DeviceError as error:
            verdict = f"not usable. {error}"
        if verdict != rows.setdefault("cuda", verdict):
            rows[f"cuda:{index}"] += f", {verdict}"
    return rows


def tried_cuda(index: int) -> "CudaBackend":
    """Return a GPU's back end once it has run a pass correctly, or raise DeviceError."""
    backend, one = open_cuda(index, Threads(1)), np.ones(1, np.float32)
    points = Points(np.array([[1], [2], [9]], np.float32), None, 0 * one, one)
    with closing(backend.load(points)) as loaded:
        sums = loaded.sums(RuleKernel("hard", 2), np.array([[[0.0], [8.0]]]))
    # Each class's sum and size, and the squared error.
    if sums.tolist() != [[3, 2, 9, 1, 6]]:
        raise DeviceError("A trial kernel gave a wrong result. Check the card with nvidia-smi.")
    return backend


def open_cuda(index: int, threads: Threads) -> "CudaBackend":
    """Return a GPU's back end, or raise DeviceError with what is missing and the remedy."""
    if reason := driver.why_missing(index):
        raise DeviceError(reason)
    with FORK_LOCK:
        from fcmseg.backends.cuda.nvrtc import REMEDY

        if find_spec("pycuda") is None:
            raise DeviceError(f"PyCUDA is not installed. {REMEDY}")
        try:
            from fcmseg.backends.cuda.backend import CudaBackend
        except ImportError as error:  # such as a function that only a newer driver has
            raise DeviceError(
                f"PyCUDA cannot be loaded: {error}. Uninstall it. {REMEDY}"
            ) from error
    return CudaBackend(index, threads)
