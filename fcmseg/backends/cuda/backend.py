"""The CUDA back end: uploads, and the histogram."""

from contextlib import ExitStack

import numpy as np
import pycuda.driver as cuda

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends.cuda import kernels
from fcmseg.backends.cuda.gpu import open_gpu
from fcmseg.backends.cuda.points import CudaPoints
from fcmseg.backends.cuda.spatial import CudaDevice
from fcmseg.backends.protocol import Points, key_bits
from fcmseg.threads import Threads, blocks

COUNT_BITS = 40  # of an entry that list_keys writes
PIECE_PIXELS = 1 << 26


class CudaBackend:
    def __init__(self, index: int, threads: Threads) -> None:
        self.gpu = open_gpu(index)
        self.threads = threads
        self.name = f"cuda:{index} ({self.gpu.name})"

    def load(self, points: Points) -> CudaPoints:
        return CudaPoints(points, self.gpu, self.threads)

    def spatial(self) -> CudaDevice:
        return CudaDevice(self.gpu, self.threads)

    def upload(self, array: Array, scope: ExitStack) -> int:
        """The address of a copy that lasts as long as `scope`."""
        address = int(self.gpu.allocate(array.nbytes, scope))
        self.gpu.transfers.upload(address, array, self.threads)
        return address

    def histogram(self, pixels: Array, valid: Mask | None) -> tuple[Array, Floats]:
        gpu, keys = self.gpu, 1 << key_bits(pixels)
        count_keys, list_keys = kernels.histogram(pixels.dtype.name, pixels.shape[1])
        with gpu.active() as scope:
            counts = gpu.allocate(8 * keys, scope)
            cuda.memset_d32(counts, 0, 2 * keys)
            for span in blocks(len(pixels), PIECE_PIXELS):
                with ExitStack() as piece:
                    size = span.stop - span.start
                    rows = self.upload(pixels[span], piece)
                    mask = 0 if valid is None else self.upload(valid[span], piece)
                    gpu.launch(count_keys, gpu.blocks_for(size, 16), rows, mask, size, counts)
            found = np.zeros(1, np.uint32)
            tally = self.upload(found, scope)
            listed = gpu.allocate(8 * min(keys, len(pixels)), scope)
            gpu.launch(list_keys, gpu.blocks_for(keys), counts, listed, tally)
            cuda.memcpy_dtoh(found, tally)
            entries = np.empty(found[0], "<u8")
            if len(entries):
                gpu.transfers.download(entries, int(listed), self.threads)
        entries.sort()
        return _unpack_keys(entries, pixels), (entries & (2**COUNT_BITS - 1)).astype(np.float64)


def _unpack_keys(entries: Array, like: Array) -> Array:
    rows = np.empty((len(entries), like.shape[1]), like.dtype)
    for place, channel in enumerate(rows.T[::-1]):
        channel[:] = entries >> (COUNT_BITS + 8 * place)
    return rows
