"""The CUDA back end: its single sweeps over the samples."""

import math
import struct
from typing import Any, cast

import numpy as np

from fcmseg.arrays import Array, Floats, Mask, is_on_card
from fcmseg.backends.cpu import CpuBackend
from fcmseg.backends.cuda import kernels
from fcmseg.backends.cuda.array import CardArray
from fcmseg.backends.cuda.gpu import Memory, open_gpu
from fcmseg.backends.cuda.points import CudaPoints
from fcmseg.backends.cuda.spatial import CudaDevice
from fcmseg.backends.cuda.store import RowSweep, Store
from fcmseg.backends.host import HostSweeps, key_bits, label_table
from fcmseg.backends.protocol import BUCKET, KERNEL_DTYPES, Grid, Points
from fcmseg.threads import Threads, blocks

# The host sweeps fewer values than this in less time than it takes to load a kernel.
MIN_SWEPT_VALUES = 1 << 22
# Hash sampling's winners hold their row in 32 bits.
MAX_ROWS = 1 << 32
# Sums of features, in fixed point, may reach this. The rest of their 63 bits is for the fraction.
MAX_CELL_SUM = 2.0**44


class CudaBackend(HostSweeps):
    """The `Backend` of one GPU. It sweeps only the samples that the passes will want there."""

    def __init__(self, index: int, threads: Threads) -> None:
        super().__init__(threads)
        self.gpu = open_gpu(index)
        self.store = Store(self.gpu, threads)
        self.name = f"cuda:{index} ({self.gpu.card.name})"

    def load(self, points: Points) -> CudaPoints:
        return CudaPoints(points, self.store)

    def spatial(self) -> CudaDevice:
        return CudaDevice(self.store)

    def adopt(self, array: object, interface: dict[str, Any]) -> CardArray:
        """Return another library's array on this GPU, once the work that fills it is done."""
        with self.gpu.active():
            self.gpu.wait()
        return CardArray.of(self.gpu, array, interface)

    def histogram(self, pixels: Array, valid: Mask | None) -> tuple[Array, Floats]:
        gpu, store = self.gpu, self.store
        count_keys = kernels.sweep("count_keys", pixels)

        def counter(mask: Mask | None) -> RowSweep:
            marks = None if mask is None else store.upload(mask)

            def count(rows: int, span: slice, stream: Any) -> None:
                size, some = span.stop - span.start, int(marks) + span.start if marks else 0
                gpu.launch_over(count_keys, size, rows, some, size, counts, stream=stream)

            return count

        with gpu.active():
            counts = gpu.filled(8 << key_bits(pixels))
            if store.has_room(pixels, spare=len(pixels)):
                store.whole(pixels, sweep=counter(valid))
            else:
                for span in store.spans(len(pixels), pixels[0].nbytes + 1):
                    rows, size = store.upload(pixels[span]), span.stop - span.start
                    counter(None if valid is None else valid[span])(int(rows), slice(0, size), None)
            return self._list(counts, pixels)

    def count_rows(
        self, rows: Array, valid: Mask | None, limit: int
    ) -> tuple[Array, Floats] | None:
        # The host gives up on most images long before they could be uploaded.
        if not is_on_card(rows) or not (values := self._on_card(rows)):
            return super().count_rows(rows, valid, limit)
        gpu, store, slots = self.gpu, self.store, 4 << (limit - 1).bit_length()
        kernel = kernels.sweep("count_rows", rows)
        firsts, counts, found = (np.empty(size, np.uint32) for size in (slots, slots, 1))
        with gpu.active():
            table = gpu.filled(firsts.nbytes, 255), gpu.filled(counts.nbytes), gpu.filled(4)
            marks = 0 if valid is None else store.upload(valid)
            gpu.launch_over(kernel, len(rows), values, marks, len(rows), *table, slots, limit)
            store.download(found, table[2])
            if found.item() > limit:
                return None
            store.download(firsts, table[0])
            store.download(counts, table[1])
        return rows.take(firsts[counts > 0], axis=0), counts[counts > 0].astype(float)

    def look_up(self, pixels: Array, values: Array, labels: Array) -> Array:
        if not is_on_card(pixels):
            return super().look_up(pixels, values, labels)
        gpu, count = self.gpu, len(pixels)
        kernel = kernels.look_up(f"uint{8 * pixels.itemsize}", pixels.shape[1], labels.dtype.name)
        with gpu.active():
            table = self.store.upload(label_table(values, labels))
            rows, found = self.store.whole(pixels), CardArray.empty(gpu, (count,), labels.dtype)
            gpu.launch_over(kernel, count, rows, count, table, found.address)
        return cast(Array, found)

    def bounds(self, rows: Array) -> Array:
        if not self._suits(rows):
            return super().bounds(rows)
        limits, channels = np.iinfo(np.int32), rows.shape[1]
        keys = np.array([[limits.max], [limits.min]], np.int32).repeat(channels, axis=1)
        kernel = kernels.sweep("find_bounds", rows)

        def widen(values: int, span: slice, stream: Any) -> None:
            size = span.stop - span.start
            grid = self._channel_blocks(kernel, size, channels)
            self.gpu.launch(kernel, grid, values, size, found, stream=stream)

        with self.gpu.active():
            found = self.store.upload(keys)
            if is_swept := self.store.whole(rows, sweep=widen):
                self.store.download(keys, found)
        if not is_swept:
            return super().bounds(rows)
        if rows.dtype.kind == "f":
            return np.where(keys < 0, keys ^ limits.max, keys).view(np.float32)
        return keys.astype(rows.dtype)

    def cell_sums(self, points: Points, grid: Grid, reach: float) -> Floats:
        rows, weights, offset, scale = points
        count, channels = rows.shape
        # Features that the host has made are not worth an upload for one sweep.
        suits = self._suits(rows, weights) and (most := max(reach, 1) * count) < MAX_CELL_SUM
        if not suits or not (values := self.store.find(rows)):
            return CpuBackend(self.threads).cell_sums(points, grid, reach)
        one = 2.0 ** (61 - math.frexp(most)[1])
        layout = struct.pack(f"{3 * channels}ffiif", *offset, *scale, *grid.low, *grid[1:])
        sums = np.empty((grid.cells(channels), channels + 1), np.int64)
        kernel = kernels.sum_cells(rows.dtype.name, channels)
        with self.gpu.active():
            totals = self.gpu.filled(sums.nbytes)
            self.gpu.launch_over(kernel, count, values, count, totals, one, layout)
            self.store.download(sums, totals)
        return np.asarray(sums / np.append(np.full(channels, one), 1))

    def hash_sample(self, rows: Array, weights: Floats | None, buckets: int) -> Array:
        if not (values := self._on_card(rows, weights)):
            return super().hash_sample(rows, weights, buckets)
        counts, winners = np.empty(buckets, np.uint32), np.empty(buckets, np.uint64)
        with self.gpu.active():
            tallies = self.gpu.filled(counts.nbytes), self.gpu.filled(winners.nbytes, 255)
            kernel = kernels.sweep("hash_sample", rows)
            self.gpu.launch_over(kernel, len(rows), values, len(rows), *tallies, buckets)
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
            grid = self._channel_blocks(kernel, *rows.shape)
            classes = self.store.find(labels) or self.store.upload(labels)
            centers = self.store.upload(references)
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
        list_keys = kernels.sweep("list_keys", like)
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

    def _suits(self, rows: Array, weights: Array | None = None) -> bool:
        """Return whether rows are worth a kernel. Weighted ones are few, and made on the host."""
        is_large = rows.size >= MIN_SWEPT_VALUES or is_on_card(rows)
        return weights is None and rows.dtype in KERNEL_DTYPES and is_large and len(rows) < MAX_ROWS

    def _on_card(self, rows: Array, weights: Floats | None = None, spare: int = 0) -> Memory | None:
        """Return the rows' copy on the card, or None where the host should sweep them."""
        return self.store.whole(rows, spare) if self._suits(rows, weights) else None

    def _channel_blocks(self, kernel: kernels.Kernel, rows: int, channels: int) -> int:
        """Return a grid that has a thread for each channel at least."""
        return max(self.gpu.blocks_for(kernel, rows * channels), -(-channels // kernels.THREADS))
