"""The back ends that do the per-sample work, and the choice between them."""

import os
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from fcmseg.backends._native import instruction_sets
from fcmseg.backends.cpu import CpuBackend
from fcmseg.backends.cuda import probe
from fcmseg.backends.protocol import Backend
from fcmseg.errors import DeviceError
from fcmseg.options import check_device
from fcmseg.threads import FORK_LOCK, Threads, one_blas_thread, usable_cores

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
    if device.startswith("cuda") or (device == "auto" and probe.device_names()):
        try:
            backend = _open_cuda(int(device.partition(":")[2] or 0), pool)
            return Ran(work(backend), backend.name)
        except DeviceError as error:
            if device != "auto":
                raise DeviceError(f"{error} To do without the GPU, use --device cpu.") from error
            warnings = (f"The CPU ran in place of the GPU. {error}",)
    cpu = CpuBackend(pool)
    return Ran(work(cpu), cpu.name, warnings)


def describe_devices() -> dict[str, str]:
    """Return a line about each device, for `fcmseg info`."""
    widest, *others = instruction_sets()
    also = f" (also {', '.join(others)})" if others else ""
    rows = {"cpu": f"{usable_cores()} cores, {widest}{also}"}
    rows |= {f"cuda:{index}": name for index, name in enumerate(probe.device_names())}
    obstacle = probe.obstacle()
    rows["cuda"] = f"not usable. {obstacle}" if obstacle else f"usable, with {probe.nvcc()}"
    return rows


def _open_cuda(index: int, threads: Threads) -> Backend:
    if obstacle := probe.obstacle(index):
        raise DeviceError(obstacle)
    try:
        with FORK_LOCK:
            from fcmseg.backends.cuda.backend import CudaBackend
    except ImportError as error:  # such as a function that only a newer driver has
        raise DeviceError(
            f"PyCUDA cannot be loaded: {error}. Update the driver, or rebuild PyCUDA with a "
            "toolkit that is no newer than the driver."
        ) from error
    return CudaBackend(index, threads)
