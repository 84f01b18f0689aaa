"""The CUDA back end: its histogram, its single sweeps and its spatial passes."""

import math
import weakref
from collections import defaultdict

import numpy as np
import pycuda.driver as cuda
from numpy.typing import DTypeLike

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends.cuda import kernels
from fcmseg.backends.cuda.gpu import Memory, open_gpu
from fcmseg.backends.cuda.points import CudaPoints
from fcmseg.backends.cuda.store import Store
from fcmseg.backends.host import HostSweeps, key_bits
from fcmseg.backends.protocol import BUCKET, KERNEL_DTYPES, Buffer, Points
from fcmseg.threads import Threads, blocks

# The host sweeps fewer values than this in less time than it takes to load a kernel.
MIN_SWEPT_VALUES = 1 << 22
# Hash sampling's winners hold their row in 32 bits.
MAX_ROWS = 1 << 32
# Tables and samples of the same few sizes recur in every update, and the driver allocates slowly.
MAX_REUSED_BYTES = 2 << 20


class CudaBackend(HostSweeps):
    """The `Backend` of one GPU. It sweeps only the samples that the passes will want there."""

    def __init__(self, index: int, threads: Threads) -> None:
        super().__init__(threads)
        self.gpu = open_gpu(index)
        self.store = Store(self.gpu, threads)
        self.name = f"cuda:{index} ({self.gpu.card.name})"

    def load(self, points: Points) -> CudaPoints:
        return CudaPoints(points, self.store)

    def spatial(self) -> "CudaDevice":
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

    def bounds(self, rows: Array) -> Array:
        if not (values := self._on_card(rows)):
            return super().bounds(rows)
        limits = np.iinfo(np.int32)
        keys = np.array([[limits.max], [limits.min]], np.int32).repeat(rows.shape[1], axis=1)
        with self.gpu.active():
            found = self.store.upload(keys)
            kernel, _ = kernels.survey(rows.dtype.name, rows.shape[1])
            self.gpu.launch(kernel, self._channel_blocks(kernel, rows), values, len(rows), found)
            self.store.download(keys, found)
        if rows.dtype.kind == "f":
            return np.where(keys < 0, keys ^ limits.max, keys).view(np.float32)
        return keys.astype(rows.dtype)

    def hash_sample(self, rows: Array, weights: Floats | None, buckets: int) -> Array:
        if buckets != kernels.HASH_BUCKETS or not (values := self._on_card(rows, weights)):
            return super().hash_sample(rows, weights, buckets)
        counts, winners = np.zeros(buckets, np.uint32), ~np.zeros(buckets, np.uint64)
        with self.gpu.active():
            tallies = self.store.upload(counts), self.store.upload(winners)
            _, kernel = kernels.survey(rows.dtype.name, rows.shape[1])
            self.gpu.launch_over(kernel, len(rows), values, len(rows), *tallies)
            self.store.download(counts, tallies[0])
            self.store.download(winners, tallies[1])
        records = np.empty(buckets, BUCKET)
        records["weight"] = counts
        records["rank"] = np.where(counts > 0, winners >> 32, np.inf)
        records["row"] = np.where(counts > 0, winners % MAX_ROWS, 0)
        return records

    def class_moments(
        self, rows: Array, weights: Floats | None, labels: Array, references: Floats, scale: float
    ) -> Floats:
        if not (values := self._on_card(rows, weights, labels.nbytes)):
            return super().class_moments(rows, weights, labels, references, scale)
        gpu, channels = self.gpu, rows.shape[1]
        kernel = kernels.class_moments(rows.dtype.name, channels, labels.dtype.name)
        moments = np.empty((len(references), 1 + 2 * channels))
        slots = kernels.MOMENT_CLASSES * moments.shape[1]
        with gpu.active():
            grid = self._channel_blocks(kernel, rows)
            classes, centers = self.store.upload(labels), self.store.upload(references)
            partials, totals = gpu.allocate(8 * slots * grid), gpu.allocate(8 * slots)
            for span in blocks(len(references), kernels.MOMENT_CLASSES):
                some = span.start + 1, int(centers) + references[: span.start].nbytes
                gpu.launch(kernel, grid, values, classes, len(rows), *some, scale, partials)
                gpu.add_partials(partials, grid, slots, totals)
                self.store.download(moments[span], totals)
        return moments

    def _list(self, counts: Memory, like: Array) -> tuple[Array, Floats]:
        """Return the rows whose count on the card is not zero, ascending, and their counts."""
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

    def _on_card(self, rows: Array, weights: Floats | None = None, spare: int = 0) -> Memory | None:
        """Return the rows' copy on the card, or None where the host should sweep them.

        Weighted rows are distinct values, which are few and were made on the host.
        """
        suits = weights is None and rows.dtype in KERNEL_DTYPES and len(rows) < MAX_ROWS
        return self.store.whole(rows, spare) if suits and rows.size >= MIN_SWEPT_VALUES else None

    def _channel_blocks(self, kernel: kernels.Kernel, rows: Array) -> int:
        """Return a grid that has a thread for each channel at least."""
        min_blocks = -(-rows.shape[1] // kernels.THREADS)
        return max(self.gpu.blocks_for(kernel, rows.size), int(min_blocks))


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
        self._launch(kernels.spatial_sweep(name, len(arguments)), arguments, sites)

    def update(self, arguments: bytes, sites: int, clusters: int) -> None:
        self._launch(kernels.spatial_update(len(arguments), clusters), arguments, sites)

    def _launch(self, kernel: kernels.Kernel, arguments: bytes, sites: int) -> None:
        with self._gpu.active():
            self._gpu.launch_over(kernel, sites, arguments)
            cuda.Context.synchronize()  # the caller may now drop the pass's buffers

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
