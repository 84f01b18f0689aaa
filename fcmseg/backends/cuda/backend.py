"""The CUDA back end, and its histogram."""

import numpy as np

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends.cuda import kernels
from fcmseg.backends.cuda.gpu import Memory, open_gpu
from fcmseg.backends.cuda.points import CudaPoints
from fcmseg.backends.cuda.spatial import CudaDevice
from fcmseg.backends.cuda.store import Store
from fcmseg.backends.cuda.sweeps import CudaSweeps
from fcmseg.backends.keys import key_bits
from fcmseg.backends.protocol import Points
from fcmseg.threads import Threads


class CudaBackend:
    def __init__(self, index: int, threads: Threads) -> None:
        self.gpu = open_gpu(index)
        self.threads = threads
        self.store = Store(self.gpu, threads)
        self.name = f"cuda:{index} ({self.gpu.name})"

    def load(self, points: Points) -> CudaPoints:
        return CudaPoints(points, self.store)

    def sweeps(self) -> CudaSweeps:
        return CudaSweeps(self.store)

    def spatial(self) -> CudaDevice:
        return CudaDevice(self.store)

    def histogram(self, pixels: Array, valid: Mask | None) -> tuple[Array, Floats]:
        gpu, store, keys = self.gpu, self.store, 1 << key_bits(pixels)
        with gpu.active():
            counts = gpu.allocate(8 * keys)
            gpu.clear(counts)
            if whole := store.whole(pixels, spare=len(pixels)):
                self._count(pixels, whole, valid, counts)
            else:
                for span in store.spans(len(pixels), pixels[0].nbytes + 1):
                    some = None if valid is None else valid[span]
                    self._count(pixels[span], store.upload(pixels[span]), some, counts)
            return self._list(counts, pixels)

    def _list(self, counts: Memory, like: Array) -> tuple[Array, Floats]:
        gpu, store = self.gpu, self.store
        _, list_keys = kernels.histogram(like.dtype.name, like.shape[1])
        sizes = np.empty((1 << key_bits(like)) // kernels.KEY_STRETCH, np.uint32)
        places, threads = gpu.allocate(sizes.nbytes), kernels.WARP * len(sizes)
        gpu.launch_over(list_keys, threads, counts, places, 0, 0)
        store.download(sizes, places)
        ends = sizes.cumsum(dtype=np.uint32)
        store.upload(ends - sizes, places)
        rows, totals = np.empty((ends[-1], like.shape[1]), like.dtype), np.empty(ends[-1])
        listed = gpu.allocate(rows.nbytes), gpu.allocate(totals.nbytes)
        gpu.launch_over(list_keys, threads, counts, places, *listed)
        store.download(rows, listed[0])
        store.download(totals, listed[1])
        return rows, totals

    def _count(self, pixels: Array, copy: Memory, valid: Mask | None, counts: Memory) -> None:
        count_keys, _ = kernels.histogram(pixels.dtype.name, pixels.shape[1])
        mask = 0 if valid is None else self.store.upload(valid)
        self.gpu.launch_over(count_keys, len(pixels), copy, mask, len(pixels), counts)
