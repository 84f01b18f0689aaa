"""One GPU for the whole process: its context, its loaded kernels, and launches."""

import atexit
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pycuda.driver as cuda

from fcmseg.backends.cuda import compiler
from fcmseg.backends.cuda.kernels import ADD_PARTIALS, THREADS, WARP, Kernel
from fcmseg.backends.cuda.transfer import Transfers
from fcmseg.errors import DeviceError
from fcmseg.threads import FORK_LOCK, round_up

# A multiprocessor deals out registers and shared memory in these steps, and keeps some of the
# latter for each block.
REGISTER_STEP, SHARED_STEP, RESERVED_SHARED_BYTES = 8, 256, 1024

_opened: dict[int, "Gpu"] = {}


def open_gpu(index: int) -> "Gpu":
    with FORK_LOCK, _as_device_error():
        if index not in _opened:
            _opened[index] = Gpu(index)
        return _opened[index]


class Memory:
    """Bytes on the card, until the last reference to this goes. `int` gives their address."""

    def __init__(self, address: int, size: int) -> None:
        self._address, self.size = address, size

    def __int__(self) -> int:
        return self._address


class Gpu:
    """Use it only inside `active()`."""

    def __init__(self, index: int) -> None:
        cuda.init()
        self.device = cuda.Device(index)
        self.name: str = self.device.name()
        self.architecture = "sm_{}{}".format(*self.device.compute_capability())
        self.multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")
        self.transfers = Transfers()
        # The primary context is the one that CuPy and PyTorch share.
        self._context = self.device.retain_primary_context()
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._closed = False
        self._modules: dict[object, Any] = {}
        self._functions: dict[Kernel, Any] = {}
        self._waves: dict[Kernel, int] = {}
        self._spent: list[Any] = []
        atexit.register(self._close)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make the context this thread's, and keep other threads off the card."""
        if os.getpid() != self._process:
            raise DeviceError("CUDA does not survive a fork. Start workers with 'spawn'.")
        with self._lock, _as_device_error():
            if self._closed:
                raise DeviceError("CUDA has shut down, as the program is ending.")
            self._context.push()
            try:
                yield
                self._free_spent()
            finally:
                cuda.Context.pop()

    def allocate(self, size: int) -> Memory:
        allocation = cuda.mem_alloc(max(size, 1))
        memory = Memory(int(allocation), size)
        weakref.finalize(memory, self._release, allocation)
        return memory

    def free_bytes(self) -> int:
        self._free_spent()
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

    def wave(self, kernel: Kernel) -> int:
        """How many blocks the card runs at once. A grid of whole waves leaves none of it idle."""
        if kernel not in self._waves:
            function = self.function(kernel)
            registers = THREADS * round_up(function.num_regs, REGISTER_STEP)
            shared = round_up(function.shared_size_bytes + RESERVED_SHARED_BYTES, SHARED_STEP)
            needs = {
                "MAX_THREADS_PER_MULTIPROCESSOR": THREADS,
                "MAX_REGISTERS_PER_MULTIPROCESSOR": registers,
                "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": shared,
            }
            resident = min(self._attribute(limit) // need for limit, need in needs.items())
            self._waves[kernel] = self.multiprocessors * resident
        return self._waves[kernel]

    def blocks_for(self, kernel: Kernel, items: int, waves: int = 1) -> int:
        """A thread for each item, up to a grid that fills the card; the threads then stride."""
        return max(1, min(-(-items // THREADS), waves * self.wave(kernel)))

    def launch(self, kernel: Kernel, blocks: int, *arguments: object) -> None:
        plain = (int(value) if isinstance(value, Memory) else value for value in arguments)
        self.function(kernel).prepared_call((int(blocks), 1), (THREADS, 1, 1), *plain)

    def launch_over(self, kernel: Kernel, items: int, *arguments: object) -> None:
        self.launch(kernel, self.blocks_for(kernel, items), *arguments)

    def add_partials(self, partials: Memory, rows: int, slots: int, totals: Memory) -> None:
        warp_a_slot = -(-slots * WARP // THREADS)
        self.launch(ADD_PARTIALS, warp_a_slot, partials, rows, slots, totals)

    def time(self, launch: Callable[[], object]) -> float:
        """The seconds that the card spends on what `launch` starts."""
        start, end = cuda.Event(), cuda.Event()
        start.record()
        launch()
        end.record()
        end.synchronize()
        return float(end.time_since(start)) / 1000

    def copy(self, target: Memory, source: Memory) -> None:
        cuda.memcpy_dtod_async(int(target), int(source), source.size)

    def clear(self, memory: Memory) -> None:
        cuda.memset_d8(int(memory), 0, memory.size)

    def peak_instructions(self) -> float:
        """How many a second the card can issue, counted by thread: four warps a multiprocessor."""
        kilohertz = self._attribute("CLOCK_RATE")
        return float(self.multiprocessors * 4 * WARP * kilohertz * 1000)

    def _attribute(self, name: str) -> int:
        return int(self.device.get_attribute(getattr(cuda.device_attribute, name)))

    def _release(self, allocation: Any) -> None:
        """The collector may call this on any thread, so it leaves the work to a busy one."""
        self._spent.append(allocation)
        if self._lock.acquire(blocking=False):
            try:
                # After a failure or a fork the context is gone, and its memory with it.
                with suppress(DeviceError), self.active():
                    self._free_spent()
            finally:
                self._lock.release()

    def _free_spent(self) -> None:
        while self._spent:
            self._spent.pop().free()

    def _close(self) -> None:
        """Once detached, PyCUDA leaves all to the driver. Its own clean-up can abort a process."""
        if os.getpid() == self._process:  # a fork may have copied the lock while it was held
            with self._lock:
                self._closed = True
        self._context.detach()


@contextmanager
def _as_device_error() -> Iterator[None]:
    try:
        yield
    except cuda.Error as error:
        raise DeviceError(f"CUDA failed: {error}.") from error
