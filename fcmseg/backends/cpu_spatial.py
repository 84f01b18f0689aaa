"""The spatial passes on the CPU."""

import numpy as np
from numpy.typing import DTypeLike

from fcmseg.arrays import Array
from fcmseg.backends import _native
from fcmseg.backends.lattice import ROW_ALIGNMENT
from fcmseg.backends.protocol import Buffer
from fcmseg.threads import Threads, split

SPAN_SITES = 1 << 15
# More spans than threads, since a mask leaves some with little to do.
SPANS_PER_THREAD = 4


class CpuDevice:
    def __init__(self, isa: str, threads: Threads) -> None:
        self._isa, self._threads = isa, threads

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        return self.upload(np.zeros(shape, dtype))

    def upload(self, array: Array) -> Buffer:
        return Buffer(array.ctypes.data, array.shape, array.dtype, array)

    def download(self, buffer: Buffer) -> Array:
        return np.asarray(buffer.owner)

    def take(self, planes: Buffer, sites: Array) -> Array:
        return self.download(planes).take(sites, axis=1)

    def sweep(self, name: str, arguments: bytes, sites: int) -> None:
        self._run(name, arguments, sites, 0)

    def update(self, arguments: bytes, sites: int, clusters: int, slots: int) -> Array:
        first, *rest = self._run("update", arguments, sites, slots)
        return sum(rest, first)

    def _run(self, name: str, arguments: bytes, sites: int, slots: int) -> list[Array]:
        def partial(span: slice) -> Array:
            sums = np.zeros(slots, np.int64)
            start, stop = span.start * ROW_ALIGNMENT, span.stop * ROW_ALIGNMENT
            _native.spatial_pass(self._isa, name, arguments, start, stop, sums)
            return sums

        least = max(SPAN_SITES, slots) // ROW_ALIGNMENT
        spans = split(sites // ROW_ALIGNMENT, least, SPANS_PER_THREAD * self._threads.count)
        return self._threads.map(partial, spans)
