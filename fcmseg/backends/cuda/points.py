"""Samples on the GPU, and the passes over them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pycuda.driver as cuda

from fcmseg.arrays import Array, Floats
from fcmseg.backends.cuda import kernels
from fcmseg.backends.cuda.gpu import Memory
from fcmseg.backends.cuda.kernels import THREADS, Kernel, Shape
from fcmseg.backends.cuda.store import Store
from fcmseg.backends.protocol import Points, RuleKernel, label_dtype
from fcmseg.threads import blocks

# How many samples a thread adds in float32: enough to hide the reduction, and still accurate.
LEAST_RUN, MOST_RUN = 8, 512
MOST_PARTIAL_BYTES = 64 << 20


class Piece(NamedTuple):
    """Rows that are on the card."""

    span: slice
    values: int
    weights: int  # 0 for none

    @property
    def size(self) -> int:
        return int(self.span.stop - self.span.start)


class CudaPoints:
    def __init__(self, points: Points, store: Store) -> None:
        self._points, self._store, self._gpu = points, store, store.gpu
        self._count, self._channels = points.values.shape
        self._row_bytes = points.values.itemsize * self._channels
        self._buffers: dict[str, Memory] = {}
        weight_bytes = 0 if points.weights is None else 4
        self._held: Piece | None = None
        with self._gpu.active():
            self._whole = store.whole(points.values, spare=weight_bytes * self._count)
            if self._whole:
                self._spans = blocks(self._count, self._count)
            else:
                self._spans = store.spans(self._count, self._row_bytes + weight_bytes)
            next(self.pieces(), None)  # takes its room before another thread can

    def sums(self, rule: RuleKernel, centers: Floats) -> Floats:
        sets, clusters, _ = centers.shape
        slots = np.zeros((sets, rule.slots(clusters)))
        partial = np.empty(slots.shape[1])
        with self._gpu.active():
            for piece in self.pieces():
                for total, positions in zip(slots, centers, strict=True):
                    cuda.memcpy_dtoh(partial, int(self.launch_sums(piece, positions, rule)))
                    total += partial
        return slots

    def labels(self, rule: RuleKernel, centers: Floats) -> Array:
        labels = np.empty((self._count, 1), label_dtype(len(centers)))
        kernel = kernels.label_samples(self._shape(centers))
        return self._fill(labels, kernel, centers, rule)[:, 0]

    def memberships(self, rule: RuleKernel, centers: Floats) -> Array:
        kernel = kernels.map_memberships(self._shape(centers), rule)
        return self._fill(np.empty((self._count, len(centers)), np.float32), kernel, centers, rule)

    def close(self) -> None:
        self._buffers.clear()
        self._whole = self._held = None

    def pieces(self) -> Iterator[Piece]:
        """Each piece in turn, uploaded unless it is there already, as a lone piece stays."""
        for span in self._spans:
            if self._held is None or self._held.span != span:
                self._held = None
                values, weights = self._points.values[span], self._points.weights
                self._held = Piece(
                    span,
                    int(self._whole or self._upload("values", values)),
                    0 if weights is None else int(self._upload("weights", weights[span])),
                )
            yield self._held

    def launch_sums(self, piece: Piece, centers: Floats, rule: RuleKernel) -> Memory:
        """Start the fused pass and its reduction. Gives the totals."""
        shape = self._shape(centers)
        slots = rule.slots(shape.clusters)
        table = kernels.pack_table(shape, self._points, centers, rule)
        kernel = kernels.membership_sums(shape, rule, weighted=piece.weights != 0)
        grid = self._sum_blocks(kernel, piece.size, shape, slots)
        partials = self._buffer("partials", 8 * slots * grid)
        totals = self._buffer("totals", 8 * slots)
        self._gpu.launch(
            kernel,
            grid,
            table.tobytes() if shape.fits_registers else self._upload("table", table),
            piece.values,
            piece.weights,
            piece.size,
            partials,
        )
        self._gpu.add_partials(partials, grid, slots, totals)
        return totals

    def upload_table(self, centers: Floats, rule: RuleKernel) -> Memory:
        table = kernels.pack_table(self._shape(centers), self._points, centers, rule)
        return self._upload("table", table)

    def _sum_blocks(self, kernel: Kernel, size: int, shape: Shape, slots: int) -> int:
        if shape.fits_registers:
            waves = -(-size // (self._gpu.wave(kernel) * THREADS * MOST_RUN))
            return self._gpu.blocks_for(kernel, size // LEAST_RUN, waves)
        return min(self._gpu.blocks_for(kernel, size), max(1, MOST_PARTIAL_BYTES // (8 * slots)))

    def _fill(self, result: Array, kernel: Kernel, centers: Floats, rule: RuleKernel) -> Array:
        with self._gpu.active():
            table = self.upload_table(centers, rule)
            for piece in self.pieces():
                self._fill_piece(result[piece.span], kernel, table, piece)
        return result

    def _fill_piece(self, result: Array, kernel: Kernel, table: Memory, piece: Piece) -> None:
        spans = self._store.spans(piece.size, result[0].nbytes)
        output = self._gpu.allocate(result[spans[0]].nbytes)
        for span in spans:
            values, size = piece.values + span.start * self._row_bytes, span.stop - span.start
            self._gpu.launch_over(kernel, size, table, values, size, output)
            self._store.download(result[span], output)

    def _shape(self, centers: Floats) -> Shape:
        return Shape(self._points.values.dtype.name, self._channels, len(centers))

    def _upload(self, name: str, array: Array) -> Memory:
        return self._store.upload(array, self._buffer(name, array.nbytes))

    def _buffer(self, name: str, size: int) -> Memory:
        """Memory that is reused from pass to pass."""
        if name not in self._buffers or size > self._buffers[name].size:
            self._buffers[name] = self._gpu.allocate(size)
        return self._buffers[name]
