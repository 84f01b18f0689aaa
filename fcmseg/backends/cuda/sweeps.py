"""The single sweeps on the GPU, for samples that the passes will want there anyway."""

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.cuda import kernels
from fcmseg.backends.cuda.store import Store
from fcmseg.backends.host import HostSweeps
from fcmseg.backends.protocol import BUCKET, KERNEL_DTYPES
from fcmseg.threads import blocks

# The host sweeps fewer values than this in less time than it takes to load a kernel.
LEAST_VALUES = 1 << 22
# A draw's winners hold their row in 32 bits.
MOST_ROWS = 1 << 32


class CudaSweeps:
    def __init__(self, store: Store) -> None:
        self.threads = store.threads
        self._store, self._gpu, self._host = store, store.gpu, HostSweeps(store.threads)

    def bounds(self, rows: Array) -> Array:
        if not (values := self._on_card(rows)):
            return self._host.bounds(rows)
        limits = np.iinfo(np.int32)
        keys = np.array([[limits.max], [limits.min]], np.int32).repeat(rows.shape[1], axis=1)
        with self._gpu.active():
            found = self._store.upload(keys)
            kernel, _ = kernels.survey(rows.dtype.name, rows.shape[1])
            self._gpu.launch(kernel, self._channel_blocks(kernel, rows), values, len(rows), found)
            self._store.download(keys, found)
        if rows.dtype.kind == "f":
            return np.where(keys < 0, keys ^ limits.max, keys).view(np.float32)
        return keys.astype(rows.dtype)

    def hash_sample(self, rows: Array, weights: Floats | None, buckets: int) -> Array:
        if buckets != kernels.DEAL_BUCKETS or not (values := self._on_card(rows, weights)):
            return self._host.hash_sample(rows, weights, buckets)
        counts, winners = np.zeros(buckets, np.uint32), ~np.zeros(buckets, np.uint64)
        with self._gpu.active():
            tallies = self._store.upload(counts), self._store.upload(winners)
            _, kernel = kernels.survey(rows.dtype.name, rows.shape[1])
            self._gpu.launch_over(kernel, len(rows), values, len(rows), *tallies)
            self._store.download(counts, tallies[0])
            self._store.download(winners, tallies[1])
        records = np.empty(buckets, BUCKET)
        records["weight"] = counts
        records["rank"] = np.where(counts > 0, winners >> 32, np.inf)
        records["row"] = np.where(counts > 0, winners % MOST_ROWS, 0)
        return records

    def class_moments(
        self, rows: Array, weights: Floats | None, labels: Array, references: Floats, scale: float
    ) -> Floats:
        if not (values := self._on_card(rows, weights, labels.nbytes)):
            return self._host.class_moments(rows, weights, labels, references, scale)
        gpu, channels = self._gpu, rows.shape[1]
        kernel = kernels.class_moments(rows.dtype.name, channels, labels.dtype.name)
        moments = np.empty((len(references), 1 + 2 * channels))
        slots = kernels.MOMENT_CLASSES * moments.shape[1]
        with gpu.active():
            grid = self._channel_blocks(kernel, rows)
            classes, centers = self._store.upload(labels), self._store.upload(references)
            partials, totals = gpu.allocate(8 * slots * grid), gpu.allocate(8 * slots)
            for span in blocks(len(references), kernels.MOMENT_CLASSES):
                some = span.start + 1, int(centers) + references[: span.start].nbytes
                gpu.launch(kernel, grid, values, classes, len(rows), *some, scale, partials)
                gpu.add_partials(partials, grid, slots, totals)
                self._store.download(moments[span], totals)
        return moments

    def _on_card(self, rows: Array, weights: Floats | None = None, spare: int = 0) -> int | None:
        """Weighted rows are distinct values, which are few and were made on the host."""
        suits = rows.size >= LEAST_VALUES and len(rows) < MOST_ROWS and rows.dtype in KERNEL_DTYPES
        memory = self._store.whole(rows, spare) if suits and weights is None else None
        return None if memory is None else int(memory)

    def _channel_blocks(self, kernel: kernels.Kernel, rows: Array) -> int:
        """A grid with a thread for each channel at least."""
        least = -(-rows.shape[1] // kernels.THREADS)
        return max(self._gpu.blocks_for(kernel, rows.size), int(least))
