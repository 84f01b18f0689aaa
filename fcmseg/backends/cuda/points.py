"""Samples on the GPU, and the passes over them."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
import pycuda.driver as cuda
from numpy.typing import DTypeLike

from fcmseg.arrays import Array, Floats, is_on_card
from fcmseg.backends.cuda.array import CardArray
from fcmseg.backends.cuda.gpu import Memory
from fcmseg.backends.cuda.kernels import MAX_RUN, THREADS, WARP, Kernel
from fcmseg.backends.cuda.shape import Shape
from fcmseg.backends.cuda.store import Store
from fcmseg.backends.protocol import Points, RuleKernel, label_dtype
from fcmseg.threads import blocks

# A thread adds so many samples at least, which hides the reduction.
MIN_RUN = 8
MAX_PARTIAL_BYTES = 256 << 20


class Piece(NamedTuple):
    """Rows that are on the card."""

    span: slice
    values: int
    weights: int  # 0 for none

    @property
    def size(self) -> int:
        return int(self.span.stop - self.span.start)


class CudaPoints:
    """`Loaded` points on a GPU. Those that do not fit are streamed through it in each pass."""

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

    def sums(self, rule: RuleKernel, parameters: Floats) -> Floats:
        sets, clusters, _ = parameters.shape
        slots = np.zeros((sets, rule.slots(clusters)))
        partial = np.empty(slots.shape[1])
        with self._gpu.active():
            for piece in self.pieces():
                for total, one in zip(slots, parameters, strict=True):
                    cuda.memcpy_dtoh(partial, int(self.launch_sums(piece, rule, one)))
                    total += partial
        return slots

    def labels(self, rule: RuleKernel, parameters: Floats) -> Array:
        kernel = self.shape(rule, parameters).label_samples()
        return self._fill((), label_dtype(len(parameters)), kernel, rule, parameters)

    def memberships(self, rule: RuleKernel, parameters: Floats) -> Array:
        kernel = self.shape(rule, parameters).map_memberships()
        return self._fill((len(parameters),), np.float32, kernel, rule, parameters)

    def close(self) -> None:
        self._buffers.clear()
        self._whole = self._held = None

    def shape(self, rule: RuleKernel, parameters: Floats) -> Shape:
        clusters, size = parameters.shape
        return Shape(self._points.values.dtype.name, self._channels, clusters, size, rule)

    def pieces(self) -> Iterator[Piece]:
        """Yield each piece in turn, uploading it unless it is the one on the card."""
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

    def launch_sums(self, piece: Piece, rule: RuleKernel, parameters: Floats) -> Memory:
        """Start the fused pass and its reduction, and return where the totals will be."""
        shape = self.shape(rule, parameters)
        slots = rule.slots(shape.clusters)
        table = shape.table(self._points, parameters)
        kernel = shape.membership_sums(weighted=piece.weights != 0)
        grid, rows = self._grid(kernel, piece.size, shape, slots)
        partials, totals = (
            self._buffer("partials", 8 * slots * rows),
            self._buffer("totals", 8 * slots),
        )
        arguments: list[object] = [piece.values, piece.weights, piece.size, partials]
        if shape.layout == "tiled":
            spills = shape.clusters > shape.panel and rule.name != "hard"
            arguments += [self._buffer("spilled", 4 * shape.clusters * THREADS * grid * spills)]
        if shape.layout == "registers":
            self._gpu.launch(kernel, grid, table.tobytes(), *arguments)
        else:
            self._gpu.clear(partials, 8 * slots * rows)
            self._gpu.launch(kernel, grid, self._upload("table", table), *arguments)
        self._gpu.add_partials(partials, rows, slots, totals)
        return totals

    def upload_table(self, rule: RuleKernel, parameters: Floats) -> Memory:
        table = self.shape(rule, parameters).table(self._points, parameters)
        return self._upload("table", table)

    def _grid(self, kernel: Kernel, size: int, shape: Shape, slots: int) -> tuple[int, int]:
        """Return the blocks of the fused pass, and the rows of partial sums that they write."""
        gpu, most = self._gpu, MAX_PARTIAL_BYTES // (8 * slots)
        if shape.layout == "registers":
            waves = -(-size // (gpu.wave(kernel) * THREADS * MAX_RUN))
            grid = gpu.blocks_for(kernel, size // MIN_RUN, waves)
            return grid, grid
        if shape.layout == "tiled":
            grid = max(1, min(gpu.blocks_for(kernel, size), most))
            return grid, grid
        panels, warps = shape.stripes.panels, THREADS // WARP
        each = max(1, min(gpu.blocks_for(kernel, size * panels) // panels, most // warps))
        return each * panels, each * warps

    def _fill(
        self,
        row: tuple[int, ...],
        dtype: DTypeLike,
        kernel: Kernel,
        rule: RuleKernel,
        parameters: Floats,
    ) -> Array:
        """Return the row that a kernel writes for each sample, in the memory that holds those."""
        gpu, shape = self._gpu, (self._count, *row)
        with gpu.active():
            table = self.upload_table(rule, parameters)
            if is_on_card(self._points.values):
                left = CardArray.empty(gpu, shape, dtype)
                gpu.launch_over(kernel, self._count, table, self._whole, self._count, left.address)
                return cast(Array, left)
            result = np.empty(shape, dtype)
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

    def _upload(self, name: str, array: Array) -> Memory:
        return self._store.upload(array, self._buffer(name, array.nbytes))

    def _buffer(self, name: str, size: int) -> Memory:
        """Return memory of at least this size, which is reused from pass to pass."""
        if name not in self._buffers or size > self._buffers[name].size:
            self._buffers[name] = self._gpu.allocate(size)
        return self._buffers[name]
