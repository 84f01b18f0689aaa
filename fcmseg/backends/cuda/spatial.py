"""The planes of smoothing on the GPU, and the passes over them."""

import math
import weakref
from collections import defaultdict

import numpy as np
from numpy.typing import DTypeLike

from fcmseg.arrays import Array
from fcmseg.backends.cuda import kernels
from fcmseg.backends.cuda.array import CardArray
from fcmseg.backends.cuda.gpu import Memory
from fcmseg.backends.cuda.store import Store
from fcmseg.backends.protocol import Buffer

# Tables and samples of the same few sizes recur in every update, and the driver allocates slowly.
MAX_REUSED_BYTES = 2 << 20


class CudaDevice:
    """The `SpatialDevice` of a GPU. The planes stay there; only tables, sums and samples travel."""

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
        place = {"shape": planes.shape, "typestr": planes.dtype.str, "data": (planes.address, True)}
        return CardArray.of(self._gpu, planes, place).take(sites, axis=1)

    def sweep(self, name: str, arguments: bytes, sites: int) -> None:
        self._launch(kernels.spatial_sweep(name, len(arguments)), arguments, sites)

    def update(self, arguments: bytes, sites: int, clusters: int) -> None:
        self._launch(kernels.spatial_update(len(arguments), clusters), arguments, sites)

    def _launch(self, kernel: kernels.Kernel, arguments: bytes, sites: int) -> None:
        with self._gpu.active():
            self._gpu.launch_over(kernel, sites, arguments)
            self._gpu.wait()  # the caller may now drop the pass's buffers

    def _allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        """Return memory that is freed, or kept for another of its size, when the buffer goes."""
        kind = np.dtype(dtype)
        size = math.prod(shape) * kind.itemsize
        idle = self._idle[size]
        memory = idle.pop() if idle else self._gpu.allocate(size)
        buffer = Buffer(int(memory), shape, kind, memory)
        if size <= MAX_REUSED_BYTES:
            weakref.finalize(buffer, idle.append, memory)
        return buffer
