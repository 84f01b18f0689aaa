"""Samples on the GPU, and the passes over them."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import pycuda.driver as cuda

from fcmseg.arrays import Array, Floats
from fcmseg.backends.cuda import kernels
from fcmseg.backends.cuda.gpu import Gpu
from fcmseg.backends.cuda.kernels import THREADS, WARP, Kernel, Shape
from fcmseg.backends.protocol import Points, Rule, Sums, label_dtype
from fcmseg.threads import Threads, blocks

# Samples take at most this share of the free memory. Beyond it they are streamed, a piece a time.
MEMORY_SHARE = 0.6
# How many samples a thread adds in float32: enough to hide the reduction, and still accurate.
LEAST_RUN, MOST_RUN = 8, 512
MOST_PARTIAL_BYTES = 64 << 20
MOST_OUTPUT_BYTES = 256 << 20


class Piece(NamedTuple):
    """Rows that are on the card."""

    span: slice
    values: int
    weights: int  # 0 for none

    @property
    def size(self) -> int:
        return int(self.span.stop - self.span.start)


class CudaPoints:
    def __init__(self, points: Points, gpu: Gpu, threads: Threads) -> None:
        self._points, self._gpu, self._threads = points, gpu, threads
        self._count, self._channels = points.values.shape
        self._row_bytes = points.values.itemsize * self._channels
        self._buffers: dict[str, tuple[int, int]] = {}
        self._held: Piece | None = None
        self._memory = ExitStack()
        with gpu.active():
            self._room = int(gpu.free_bytes() * MEMORY_SHARE)
        self._spans = blocks(self._count, self._room // (self._row_bytes + 4))

    def sums(self, centers: Floats, m: float | None) -> Sums:
        sets, clusters, _ = centers.shape
        rule = Rule.of(m, clusters)
        slots = np.zeros((sets, Sums.slot_count(clusters, self._channels)))
        partial = np.empty(slots.shape[1])
        with self._gpu.active():
            for piece in self.pieces():
                for total, positions in zip(slots, centers, strict=True):
                    cuda.memcpy_dtoh(partial, self.launch_sums(piece, positions, rule))
                    total += partial
        return Sums(rule.without_gain(slots), self._channels)

    def labels(self, centers: Floats) -> Array:
        labels = np.empty((self._count, 1), label_dtype(len(centers)))
        kernel = kernels.label_samples(self._shape(centers))
        return self._fill(labels, kernel, centers, Rule.of(None, len(centers)))[:, 0]

    def memberships(self, centers: Floats, m: float) -> Array:
        rule = Rule.of(m, len(centers))
        kernel = kernels.map_memberships(self._shape(centers), rule.kind)
        return self._fill(np.empty((self._count, len(centers)), np.float32), kernel, centers, rule)

    def close(self) -> None:
        with self._gpu.active():
            self._memory.close()
        self._buffers.clear()
        self._held = None

    def pieces(self) -> Iterator[Piece]:
        """Each piece in turn, uploaded unless it is there already, as a lone piece stays."""
        for span in self._spans:
            if self._held is None or self._held.span != span:
                self._held = None
                values, weights = self._points.values[span], self._points.weights
                self._held = Piece(
                    span,
                    self._upload("values", values),
                    0 if weights is None else self._upload("weights", weights[span]),
                )
            yield self._held

    def launch_sums(self, piece: Piece, centers: Floats, rule: Rule) -> int:
        """Start the fused pass and its reduction. Gives the address of the totals."""
        shape = self._shape(centers)
        slots = Sums.slot_count(shape.clusters, shape.channels)
        table = kernels.pack_table(shape, self._points, centers, rule)
        grid = self._sum_blocks(piece.size, shape, slots)
        partials = self._buffer("partials", 8 * slots * grid)
        totals = self._buffer("totals", 8 * slots)
        self._gpu.launch(
            kernels.membership_sums(shape, rule.kind, weighted=piece.weights != 0),
            grid,
            table.tobytes() if shape.fits_registers else self._upload("table", table),
            piece.values,
            piece.weights,
            piece.size,
            partials,
        )
        warp_a_slot = -(-slots * WARP // THREADS)
        self._gpu.launch(kernels.ADD_PARTIALS, warp_a_slot, partials, grid, slots, totals)
        return totals

    def launch_map(self, kernel: Kernel, table: int, values: int, size: int, row: int) -> int:
        """Start a kernel that writes `row` bytes for each sample. Gives their address."""
        output = self._buffer("output", size * row)
        self._gpu.launch(kernel, self._gpu.blocks_for(size), table, values, size, output)
        return output

    def upload_table(self, centers: Floats, rule: Rule) -> int:
        table = kernels.pack_table(self._shape(centers), self._points, centers, rule)
        return self._upload("table", table)

    def _sum_blocks(self, size: int, shape: Shape, slots: int) -> int:
        if shape.fits_registers:
            return max(self._gpu.blocks_for(size // LEAST_RUN), size // (THREADS * MOST_RUN))
        room = min(MOST_PARTIAL_BYTES, self._room // 4)
        return min(self._gpu.blocks_for(size, 8), max(1, room // (8 * slots)))

    def _fill(self, result: Array, kernel: Kernel, centers: Floats, rule: Rule) -> Array:
        row = result.itemsize * result.shape[1]
        with self._gpu.active():
            table = self.upload_table(centers, rule)
            for piece in self.pieces():
                for span in blocks(piece.size, min(MOST_OUTPUT_BYTES, self._room // 4) // row):
                    values = piece.values + span.start * self._row_bytes
                    output = self.launch_map(kernel, table, values, span.stop - span.start, row)
                    self._gpu.transfers.download(result[piece.span][span], output, self._threads)
        return result

    def _shape(self, centers: Floats) -> Shape:
        return Shape(self._points.values.dtype.name, self._channels, len(centers))

    def _upload(self, name: str, array: Array) -> int:
        address = self._buffer(name, array.nbytes)
        self._gpu.transfers.upload(address, array, self._threads)
        return address

    def _buffer(self, name: str, size: int) -> int:
        """Memory that is reused from pass to pass."""
        if size > self._buffers.get(name, (0, -1))[1]:
            self._buffers[name] = int(self._gpu.allocate(size, self._memory)), size
        return self._buffers[name][0]
