"""The spatial passes on the GPU. The planes stay there; only tables, sums and samples travel."""

import math
import weakref
from collections import defaultdict

import numpy as np
import pycuda.driver as cuda
from numpy.typing import DTypeLike

from fcmseg.arrays import Array
from fcmseg.backends.cuda import kernels
from fcmseg.backends.cuda.gpu import Gpu, Memory
from fcmseg.backends.protocol import Buffer
from fcmseg.threads import Threads

# Each block clears and hands in a table of counts, so an update uses few of them.
UPDATE_BLOCKS_PER_MULTIPROCESSOR = 16
# Tables and samples of the same few sizes recur in every update, and the driver allocates slowly.
MOST_REUSED_BYTES = 2 << 20


class CudaDevice:
    def __init__(self, gpu: Gpu, threads: Threads) -> None:
        self._gpu, self._threads = gpu, threads
        self._idle: defaultdict[int, list[Memory]] = defaultdict(list)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        with self._gpu.active():
            buffer = self._allocate(shape, dtype)
            cuda.memset_d8(buffer.address, 0, math.prod(shape) * buffer.dtype.itemsize)
        return buffer

    def upload(self, array: Array) -> Buffer:
        with self._gpu.active():
            buffer = self._allocate(array.shape, array.dtype)
            self._gpu.transfers.upload(buffer.address, array, self._threads)
        return buffer

    def download(self, buffer: Buffer) -> Array:
        array = np.empty(buffer.shape, buffer.dtype)
        with self._gpu.active():
            self._gpu.transfers.download(array, buffer.address, self._threads)
        return array

    def take(self, planes: Buffer, sites: Array) -> Array:
        count, stride = planes.shape
        if len(sites) == 0:
            return np.empty((count, 0), planes.dtype)
        with self._gpu.active():
            chosen = self.upload(np.asarray(sites, np.int64))
            taken = self._allocate((count, len(sites)), planes.dtype)
            self._gpu.launch(
                kernels.TAKE_SITES,
                self._gpu.blocks_for(count * len(sites)),
                *(planes.address, stride, planes.dtype.itemsize),
                *(chosen.address, len(sites), count, taken.address),
            )
            return self.download(taken)

    def sweep(self, name: str, arguments: bytes, sites: int) -> None:
        with self._gpu.active():
            kernel = kernels.spatial_sweep(name, len(arguments))
            self._gpu.launch(kernel, self._gpu.blocks_for(sites), arguments)
            cuda.Context.synchronize()  # the caller may now drop the pass's buffers

    def update(self, arguments: bytes, sites: int, clusters: int, slots: int) -> Array:
        with self._gpu.active():
            sums = self.zeros((slots,), np.int64)
            blocks = self._gpu.blocks_for(sites, UPDATE_BLOCKS_PER_MULTIPROCESSOR)
            kernel = kernels.spatial_update(len(arguments), clusters, slots)
            self._gpu.launch(kernel, blocks, arguments, sums.address)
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
