"""Arrays on the card. Samples are uploaded once, however many passes and sweeps read them."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from fcmseg.arrays import Array, is_on_card
from fcmseg.backends.cuda.array import CardArray
from fcmseg.backends.cuda.gpu import Gpu, Memory
from fcmseg.backends.cuda.kernels import SAMPLE_GROUP
from fcmseg.threads import Threads, blocks

# Samples take at most this share of the free memory. Beyond it they are streamed, a piece a time.
MEMORY_SHARE = 0.6
# A larger piece would be no quicker, and would crowd out the other images of a batch.
MAX_PIECE_BYTES = 256 << 20
# The kernels load samples in groups of so many bytes.
ALIGNMENT = 16

# Starts a kernel on the rows at an address, which are a span of their array, in a stream.
RowSweep = Callable[[int, slice, Any], None]


class Store:
    """The copies on the card of one back end's arrays."""

    def __init__(self, gpu: Gpu, threads: Threads) -> None:
        self.gpu, self.threads = gpu, threads
        self._copies: list[tuple[weakref.ref[Array], Memory]] = []

    def room(self) -> int:
        """Return the bytes that samples may take. Use them in the same `gpu.active()`."""
        self._copies = [(array, copy) for array, copy in self._copies if array() is not None]
        with self.gpu.active():
            return int(self.gpu.free_bytes() * MEMORY_SHARE)

    def spans(self, rows: int, row_bytes: int) -> list[slice]:
        """Return pieces that there is room for, each starting where a group can be loaded."""
        groups = min(self.room(), MAX_PIECE_BYTES) // (SAMPLE_GROUP * row_bytes)
        return blocks(rows, SAMPLE_GROUP * max(groups, 1))

    def find(self, array: Array) -> Memory | None:
        """Return the copy that `whole` made of these contiguous bytes, in any shape or type."""
        if isinstance(array, CardArray):
            return array.memory(ALIGNMENT)
        place = array.ctypes.data, array.nbytes
        for reference, copy in self._copies:
            if (known := reference()) is not None and (known.ctypes.data, known.nbytes) == place:
                return copy
        return None

    def has_room(self, array: Array, spare: int = 0) -> bool:
        """Return whether `whole` would hold an array, within the same `gpu.active()`."""
        needed = 0 if is_on_card(array) else spare + (0 if self.find(array) else array.nbytes)
        return not needed or needed <= self.room()

    def whole(self, array: Array, spare: int = 0, sweep: RowSweep | None = None) -> Memory | None:
        """Return a copy of an array that never changes, if it and `spare` bytes have room.

        `sweep` is then started on all its rows, each part as soon as that is on the card.
        """
        with self.gpu.active():
            if not self.has_room(array, spare):
                return None
            copy = self.find(array)
            memory = copy or self.gpu.allocate(array.nbytes)

            def on_rows(span: slice, stream: Any) -> None:
                if sweep:
                    sweep(int(memory) + span.start * (array.nbytes // len(array)), span, stream)

            if copy:
                on_rows(slice(0, len(array)), None)
            else:
                source = np.ascontiguousarray(array)
                self.gpu.transfers.upload(source, int(memory), self.threads, sweep and on_rows)
                self._copies.append((weakref.ref(array), memory))
        return memory

    def upload(self, array: Array, into: Memory | None = None) -> Memory:
        with self.gpu.active():
            memory = into or self.gpu.allocate(array.nbytes)
            source = np.ascontiguousarray(array)
            self.gpu.transfers.upload(source, int(memory), self.threads)
        return memory

    def download(self, array: Array, memory: Memory) -> None:
        with self.gpu.active():
            self.gpu.transfers.download(array, int(memory), self.threads)
