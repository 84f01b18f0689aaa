"""The spatial passes on the GPU. The planes stay there; only tables, sums and samples travel."""

import math
import weakref
from collections import defaultdict

import numpy as np
import pycuda.driver as cuda
from numpy.typing import DTypeLike

from fcmseg.arrays import Array
from fcmseg.backends.cuda import kernels
from fcmseg.backends.cuda.gpu import Memory
from fcmseg.backends.cuda.store import Store
from fcmseg.backends.protocol import Buffer

# Tables and samples of the same few sizes recur in every update, and the driver allocates slowly.
MOST_REUSED_BYTES = 2 << 20


class CudaDevice:
    def __init__(self, store: Store) -> None:
        self._store, self._gpu = store, store.gpu
        self._idle: defaultdict[int, list[Memory]] = defaultdict(list)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        with self._gpu.active():
            buffer = self._allocate(shape, dtype)
            self._gpu.clear(buffer.owner)
        return buffer

    def upload(self, array: Array) -> Buffer:
        if copy := self._store.find(array):
            return Buffer(int(copy), array.shape, array.dtype, copy)
        with self._gpu.active():
            buffer = self._allocate(array.shape, array.dtype)
        self._store.upload(array, buffer.owner)
        return buffer

    def download(self, buffer: Buffer) -> Array:
        array = np.empty(buffer.shape, buffer.dtype)
        self._store.download(array, buffer.owner)
        return array

    def take(self, planes: Buffer, sites: Array) -> Array:
        count, stride = planes.shape
        if len(sites) == 0:
            return np.empty((count, 0), planes.dtype)
        with self._gpu.active():
            chosen = self.upload(np.asarray(sites, np.int64))
            taken = self._allocate((count, len(sites)), planes.dtype)
            self._gpu.launch_over(
                kernels.TAKE_SITES,
                count * len(sites),
                *(planes.address, stride, planes.dtype.itemsize),
                *(chosen.address, len(sites), count, taken.address),
            )
            return self.download(taken)

    def sweep(self, name: str, arguments: bytes, sites: int) -> None:
        with self._gpu.active():
            kernel = kernels.spatial_sweep(name, len(arguments))
            self._gpu.launch_over(kernel, sites, arguments)
            cuda.Context.synchronize()  # the caller may now drop the pass's buffers

    def update(self, arguments: bytes, sites: int, clusters: int, slots: int) -> Array:
        with self._gpu.active():
            sums = self.zeros((slots,), np.int64)
            kernel = kernels.spatial_update(len(arguments), clusters, slots)
            self._gpu.launch_over(kernel, sites, arguments, sums.address)
            return self.download(sums)

    def _allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        """Memory that is freed, or kept for another of its size, when the buffer goes."""
        kind = np.dtype(dtype)
        size = math.prod(shape) * kind.itemsize
        idle = self._idle[size]
        memory = idle.pop() if idle else self._gpu.allocate(size)
        buffer = Buffer(int(memory), shape, kind, memory)
        if size <= MOST_REUSED_BYTES:
            weakref.finalize(buffer, idle.append, memory)
        return buffer
