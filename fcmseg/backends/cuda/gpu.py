"""One GPU for the whole process: its context, its loaded kernels, launches and copies."""

import atexit
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import pycuda.driver as cuda

from fcmseg import driver
from fcmseg.backends.cuda import cubins, nvrtc
from fcmseg.backends.cuda.kernels import (
    ADD_PARTIALS,
    REGISTER_STEP,
    RESERVED_SHARED_BYTES,
    SHARED_STEP,
    THREADS,
    WARP,
    Kernel,
)
from fcmseg.backends.cuda.transfers import Transfers
from fcmseg.errors import DeviceError
from fcmseg.threads import FORK_LOCK, round_up

MODULES_OF_A_RUN = 6


class Memory:
    """Bytes on the card, which last as long as this object. `int` gives their address."""

    def __init__(self, address: int, size: int, owner: object = None) -> None:
        self._address, self.size, self._owner = address, size, owner

    def __int__(self) -> int:
        return self._address


class Gpu:
    """A card and its context. Its methods may be called only inside `active()`."""

    def __init__(self, index: int) -> None:
        self.index, self.card = index, driver.cards()[index]
        self.cubins = cubins.Cubins(self.card.capability, nvrtc.library_for(self.card))
        self.device = cuda.Device(index)
        self.multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")
        self.transfers = Transfers()
        # The primary context is the one that CuPy and PyTorch share.
        self._context = self.device.retain_primary_context()
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._closed = False
        self._modules: dict[Path, Any] = {}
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
        """Return a kernel's PyCUDA function, compiled and loaded on first use."""
        if kernel not in self._functions:
            if (entry := self.cubins.entry(kernel)) not in self._modules:
                with _remembered(entry):
                    self._modules[entry] = cuda.module_from_buffer(self.cubins.code(kernel))
            self.cubins.note_use(kernel)
            function = self._modules[entry].get_function(kernel.name)
            self._functions[kernel] = function.prepare(kernel.parameters)
        return self._functions[kernel]

    def load_last_used(self) -> None:
        """Load the kernels of the last run, which the next one of a shell loop will want too."""
        for entry in self.cubins.last_used(MODULES_OF_A_RUN):
            if entry not in self._modules and (code := cubins.read(entry)):
                self._modules[entry] = cuda.module_from_buffer(code)

    def wave(self, kernel: Kernel) -> int:
        """Return how many blocks the card runs at once. Whole waves leave none of it idle."""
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
        """Return a grid with a thread for each item, up to so many waves; threads then stride."""
        return max(1, min(-(-items // THREADS), waves * self.wave(kernel)))

    def launch(self, kernel: Kernel, grid: int, *arguments: object, stream: Any = None) -> None:
        plain = (int(value) if isinstance(value, Memory) else value for value in arguments)
        self.function(kernel).prepared_async_call((int(grid), 1), (THREADS, 1, 1), stream, *plain)

    def launch_over(
        self, kernel: Kernel, items: int, *arguments: object, stream: Any = None
    ) -> None:
        self.launch(kernel, self.blocks_for(kernel, items), *arguments, stream=stream)

    def wait(self) -> None:
        """Return once the card has done all its work, that of other libraries too."""
        cuda.Context.synchronize()

    def add_partials(self, partials: Memory, rows: int, slots: int, totals: Memory) -> None:
        """Start the kernel that adds up `rows` rows of `slots` partial sums."""
        warp_a_slot = -(-slots * WARP // THREADS)
        self.launch(ADD_PARTIALS, warp_a_slot, partials, rows, slots, totals)

    def time(self, launch: Callable[[], object]) -> float:
        """Return the seconds that the card spends on what `launch` starts."""
        start, end = cuda.Event(), cuda.Event()
        start.record()
        launch()
        end.record()
        end.synchronize()
        return float(end.time_since(start)) / 1000

    def copy(self, target: Memory, source: Memory) -> None:
        cuda.memcpy_dtod_async(int(target), int(source), source.size)

    def clear(self, memory: Memory, size: int | None = None, byte: int = 0) -> None:
        cuda.memset_d8(int(memory), byte, size or memory.size)

    def filled(self, size: int, byte: int = 0) -> Memory:
        """Return new memory in which every byte is the same."""
        memory = self.allocate(size)
        self.clear(memory, byte=byte)
        return memory

    def peak_instructions(self) -> float:
        """Return the thread instructions that the card can issue a second, at four warps an SM."""
        kilohertz = self._attribute("CLOCK_RATE")
        return float(self.multiprocessors * 4 * WARP * kilohertz * 1000)

    def _attribute(self, name: str) -> int:
        return int(self.device.get_attribute(getattr(cuda.device_attribute, name)))

    def _release(self, allocation: Any) -> None:
        """Free an allocation, or leave it to the thread that is using the card.

        The garbage collector may call this on any thread.
        """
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
        """Detach from the context at exit, since PyCUDA's own clean-up can abort the process."""
        if os.getpid() == self._process:  # a fork may have copied the lock while it was held
            with self._lock:
                self._closed = True
        self._context.detach()


_gpu_at = cache(Gpu)
_failures: dict[object, str] = {}


def open_gpu(index: int) -> Gpu:
    """Return the process's one `Gpu` with this index, opening it on first use."""
    with FORK_LOCK, _remembered(index):
        return _gpu_at(index)


@contextmanager
def _remembered(task: object) -> Iterator[None]:
    """Raise the error that a task has met before, so that a batch does not wait for each repeat."""
    if task in _failures:
        raise DeviceError(_failures[task])
    try:
        with _as_device_error():
            yield
    except DeviceError as error:
        _failures[task] = str(error)
        raise


@contextmanager
def _as_device_error() -> Iterator[None]:
    try:
        yield
    except cuda.Error as error:
        raise DeviceError(f"CUDA failed: {error}.") from error
