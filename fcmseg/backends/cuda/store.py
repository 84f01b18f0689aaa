"""Arrays on the card. Samples are uploaded once, however many passes and sweeps read them."""

import weakref

import numpy as np

from fcmseg.arrays import Array
from fcmseg.backends.cuda.gpu import Gpu, Memory
from fcmseg.backends.cuda.kernels import SAMPLE_GROUP
from fcmseg.threads import Threads, blocks

# Samples take at most this share of the free memory. Beyond it they are streamed, a piece a time.
MEMORY_SHARE = 0.6
# A larger piece would be no quicker, and would crowd out the other images of a batch.
MAX_PIECE_BYTES = 256 << 20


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
        place = array.ctypes.data, array.nbytes
        for reference, copy in self._copies:
            if (known := reference()) is not None and (known.ctypes.data, known.nbytes) == place:
                return copy
        return None

    def whole(self, array: Array, spare: int = 0) -> Memory | None:
        """Return a copy of an array that never changes, if it and `spare` bytes have room."""
        with self.gpu.active():
            copy = self.find(array)
            if (needed := spare + (0 if copy else array.nbytes)) and needed > self.room():
                return None
            if copy is None:
                copy = self.upload(array)
                self._copies.append((weakref.ref(array), copy))
        return copy

    def upload(self, array: Array, into: Memory | None = None) -> Memory:
        with self.gpu.active():
            memory = into or self.gpu.allocate(array.nbytes)
            source = np.ascontiguousarray(array)
            self.gpu.transfers.copy(source, int(memory), self.threads, to_card=True)
        return memory

    def download(self, array: Array, memory: Memory) -> None:
        with self.gpu.active():
            self.gpu.transfers.copy(array, int(memory), self.threads, to_card=False)
