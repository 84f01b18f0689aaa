"""The CUDA back end, and its histogram."""

import numpy as np

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends.cuda import kernels
from fcmseg.backends.cuda.gpu import Memory, open_gpu
from fcmseg.backends.cuda.points import CudaPoints
from fcmseg.backends.cuda.spatial import CudaDevice
from fcmseg.backends.cuda.store import Store
from fcmseg.backends.cuda.sweeps import CudaSweeps
from fcmseg.backends.keys import key_bits, rows_of
from fcmseg.backends.protocol import Points
from fcmseg.threads import Threads

COUNT_BITS = 40  # of an entry that list_keys writes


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
        _, list_keys = kernels.histogram(pixels.dtype.name, pixels.shape[1])
        with gpu.active():
            counts, listed = gpu.allocate(8 * keys), gpu.allocate(8 * min(keys, len(pixels)))
            gpu.clear(counts)
            if whole := store.whole(pixels, spare=len(pixels)):
                self._count(pixels, whole, valid, counts)
            else:
                for span in store.spans(len(pixels), pixels[0].nbytes + 1):
                    some = None if valid is None else valid[span]
                    self._count(pixels[span], store.upload(pixels[span]), some, counts)
            found = np.zeros(1, np.uint32)
            tally = store.upload(found)
            gpu.launch_over(list_keys, keys, counts, listed, tally)
            store.download(found, tally)
            entries = np.empty(found[0], "<u8")
            store.download(entries, listed)
        entries.sort()
        keys_found, totals = entries >> COUNT_BITS, entries & (2**COUNT_BITS - 1)
        return rows_of(keys_found, pixels), totals.astype(np.float64)

    def _count(self, pixels: Array, copy: Memory, valid: Mask | None, counts: Memory) -> None:
        count_keys, _ = kernels.histogram(pixels.dtype.name, pixels.shape[1])
        mask = 0 if valid is None else self.store.upload(valid)
        self.gpu.launch_over(count_keys, len(pixels), copy, mask, len(pixels), counts)
