"""One GPU for the whole process: its context, its loaded kernels, and launches."""

import atexit
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import pycuda.driver as cuda

from fcmseg.backends.cuda import compiler
from fcmseg.backends.cuda.kernels import THREADS, WARP, Kernel
from fcmseg.backends.cuda.transfer import Transfers
from fcmseg.errors import DeviceError

Buffer = Any  # PyCUDA's DeviceAllocation

_opened: dict[int, "Gpu"] = {}
_opening = threading.Lock()


def open_gpu(index: int) -> "Gpu":
    with _opening, _as_device_error():
        if index not in _opened:
            _opened[index] = Gpu(index)
        return _opened[index]


class Gpu:
    """Use it, and free its buffers, only inside `active()`."""

    def __init__(self, index: int) -> None:
        cuda.init()
        self.device = cuda.Device(index)
        self.name: str = self.device.name()
        self.architecture = "sm_{}{}".format(*self.device.compute_capability())
        self.multiprocessors: int = self.device.get_attribute(
            cuda.device_attribute.MULTIPROCESSOR_COUNT
        )
        self.transfers = Transfers()
        # The primary context is the one that CuPy and PyTorch share.
        self._context = self.device.retain_primary_context()
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._modules: dict[object, Any] = {}
        self._functions: dict[Kernel, Any] = {}
        atexit.register(self._close)

    @contextmanager
    def active(self) -> Iterator[ExitStack]:
        """Make the context this thread's. Gives a stack that unwinds while it still is."""
        if os.getpid() != self._process:
            raise DeviceError("CUDA does not survive a fork. Start workers with 'spawn'.")
        with self._lock, _as_device_error():
            self._context.push()
            try:
                with ExitStack() as scope:
                    yield scope
            finally:
                cuda.Context.pop()

    def allocate(self, size: int, scope: ExitStack) -> Buffer:
        """Memory that is freed when `scope` closes."""
        buffer = cuda.mem_alloc(max(size, 1))
        scope.callback(buffer.free)
        return buffer

    def free_bytes(self) -> int:
        return int(cuda.mem_get_info()[0])

    def function(self, kernel: Kernel) -> Any:
        if kernel not in self._functions:
            unit = kernel.source, kernel.constants
            if unit not in self._modules:
                code = compiler.cubin(kernel.source, dict(kernel.constants), self.architecture)
                self._modules[unit] = cuda.module_from_buffer(code)
            function = self._modules[unit].get_function(kernel.name)
            self._functions[kernel] = function.prepare(kernel.parameters)
        return self._functions[kernel]

    def blocks_for(self, items: int, per_multiprocessor: int = 32) -> int:
        """A thread for each item, up to a grid that fills the card; the threads then stride."""
        return max(1, min(-(-items // THREADS), self.multiprocessors * per_multiprocessor))

    def launch(self, kernel: Kernel, blocks: int, *arguments: object) -> None:
        self.function(kernel).prepared_call((int(blocks), 1), (THREADS, 1, 1), *arguments)

    def time(self, launch: Callable[[], object]) -> float:
        """The seconds that the card spends on what `launch` starts."""
        start, end = cuda.Event(), cuda.Event()
        start.record()
        launch()
        end.record()
        end.synchronize()
        return float(end.time_since(start)) / 1000

    def copy(self, target: int, source: int, size: int) -> None:
        cuda.memcpy_dtod_async(target, source, size)

    def peak_instructions(self) -> float:
        """How many a second the card can issue, counted by thread: four warps a multiprocessor."""
        kilohertz = self.device.get_attribute(cuda.device_attribute.CLOCK_RATE)
        return float(self.multiprocessors * 4 * WARP * kilohertz * 1000)

    def _close(self) -> None:
        """PyCUDA can release these only where their context is current."""
        if os.getpid() != self._process:
            return
        with suppress(DeviceError):  # a failed context has been reported already
            with self.active():
                self._functions.clear()
                self._modules.clear()
                self.transfers.close()
            self._context.detach()


@contextmanager
def _as_device_error() -> Iterator[None]:
    try:
        yield
    except cuda.Error as error:
        raise DeviceError(f"CUDA failed: {error}.") from error
