"""The passes on the CPU: SIMD loops from the extension module, spread over threads."""

import os
import weakref
from collections.abc import Callable
from itertools import accumulate

import numpy as np
from numpy.typing import DTypeLike

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends import _native, host
from fcmseg.backends.host import HostSweeps, key_bits
from fcmseg.backends.protocol import Buffer, Grid, Points, RuleKernel, label_dtype
from fcmseg.errors import DeviceError
from fcmseg.threads import MAX_SPANS, Threads, split

# A span has this many samples x sums at least: 0.1 ms, below which a thread saves nothing.
SPAN_WORK = 4_000_000
# Nor fewer samples than this, or clearing and adding its sums would take as long as finding them.
MIN_SPAN = 2048
# A hard pass over more channels, and so many classes x channels, keeps its labels for `labels`.
MAX_FIXED_CHANNELS, MIN_LABELLED_SIZE = 4, 64
MAX_PARTIAL_SLOTS = 1 << 22
# Each counting thread has a table of its own, of up to 17 MB.
MAX_HISTOGRAMS = 8
# Rows this long are hashed while their bounds are found, so that no draw need read them again.
MIN_HASHED_BYTES = 128
SPAN_SITES = 1 << 15
# A spatial pass has more spans than threads, since a mask leaves some with little to do.
SPANS_PER_THREAD = 4


class CpuBackend(HostSweeps):
    """The `Backend` of one instruction set: the given one, $FCMSEG_ISA, or the widest."""

    def __init__(self, threads: Threads, isa: str | None = None) -> None:
        super().__init__(threads)
        supported = _native.instruction_sets()
        self.isa = isa or os.environ.get("FCMSEG_ISA") or supported[0]
        if self.isa not in supported:
            raise DeviceError(
                f"This CPU has no {self.isa}. Set FCMSEG_ISA to one of {', '.join(supported)}."
            )
        self.name = f"cpu ({self.isa}, {threads.count} thread{'s' * (threads.count > 1)})"
        self._hashed: tuple[weakref.ref[Array], Array] | None = None

    def load(self, points: Points) -> "CpuPoints":
        return CpuPoints(points, self)

    def spatial(self) -> "CpuDevice":
        return CpuDevice(self.isa, self.threads)

    def histogram(self, pixels: Array, valid: Mask | None) -> tuple[Array, Floats]:
        def count(span: slice) -> _native.Histogram:
            histogram = _native.Histogram(key_bits(pixels))
            histogram.add(pixels[span], None if valid is None else valid[span])
            return histogram

        spans = split(len(pixels), 1 << 19, min(self.threads.count, MAX_HISTOGRAMS))
        parts = self.threads.map(count, spans)
        # Each thread then lists a range of keys, from where those before it will end.
        ranges = split(parts[0].lines(), 1, 1 if len(parts) == 1 else 4 * len(parts))
        sizes = [min(len(pixels), 1 << key_bits(pixels))]  # pages that are not written cost nothing
        if len(parts) > 1:
            sizes = self.threads.map(
                lambda lines: _native.Histogram.distinct(parts, lines.start, lines.stop), ranges
            )
        *firsts, room = accumulate([0, *sizes])
        starts = dict(zip((lines.start for lines in ranges), firsts, strict=True))
        values, counts = np.empty((room, pixels.shape[1]), pixels.dtype), np.empty(room)

        def write(lines: slice) -> int:
            at = starts[lines.start]
            found = _native.Histogram.list(parts, lines.start, lines.stop, values[at:], counts[at:])
            return at + found

        end = self.threads.map(write, ranges)[-1]
        return values[:end], counts[:end]

    def cell_sums(self, points: Points, grid: Grid, reach: float) -> Floats:
        return self.load(points).cell_sums(grid)

    def bounds(self, rows: Array) -> Array:
        if rows[0].nbytes < MIN_HASHED_BYTES:
            return super().bounds(rows)
        hashes = np.empty((len(rows), 1), np.uint64)
        self._hashed = weakref.ref(rows), hashes
        return self._bounds(rows, lambda span: host.bounds(rows[span], hashes[span]))

    def _hashes(self, rows: Array) -> Array:
        hashed = self._hashed
        return hashed[1] if hashed and hashed[0]() is rows else rows


class CpuPoints:
    """`Loaded` points on the CPU, which stay in the caller's arrays."""

    def __init__(self, points: Points, backend: CpuBackend) -> None:
        self._native = _native.Points(backend.isa, np.asarray(points.values), *points[1:])
        self._isa, self._threads = backend.isa, backend.threads
        self._count, self._channels = points.values.shape
        self._last_labels: tuple[Array, Array] | None = None  # with the centers that gave them

    def sums(self, kernel: RuleKernel, parameters: Floats) -> Floats:
        sets, clusters, _ = parameters.shape
        shape, bound, labels = (sets, kernel.slots(clusters)), self._bind(kernel, parameters), None
        self._last_labels = None
        is_dear = self._channels > MAX_FIXED_CHANNELS and parameters.size >= MIN_LABELLED_SIZE
        if kernel.name == "hard" and sets == 1 and is_dear:
            labels = np.empty(self._count, label_dtype(clusters))
        sums = self._add(self._native.sums, shape, self._spans(sets * shape[1]), bound, labels)
        if labels is not None:
            self._last_labels = parameters[0].astype(np.float32), labels
        return sums

    def labels(self, kernel: RuleKernel, parameters: Floats) -> Array:
        last, self._last_labels = self._last_labels, None
        if (
            last
            and kernel.name == "hard"
            and np.array_equal(last[0], parameters.astype(np.float32))
        ):
            return last[1]
        labels = np.empty(self._count, label_dtype(len(parameters)))
        bound = self._bind(kernel, parameters[np.newaxis])
        return self._fill(self._native.labels, labels, parameters.size, bound)

    def memberships(self, kernel: RuleKernel, parameters: Floats) -> Array:
        maps = np.empty((self._count, len(parameters)), np.float32)
        bound = self._bind(kernel, parameters[np.newaxis])
        return self._fill(self._native.memberships, maps, 2 * parameters.size, bound)

    def partition_sums(self, kernel: RuleKernel, parameters: Floats) -> Floats:
        """Return the sums of w u^2 and of -w u ln u over all samples and classes."""
        bound = self._bind(kernel, parameters[np.newaxis])
        return self._add(self._native.partition_sums, (2,), self._spans(2 * parameters.size), bound)

    def cell_sums(self, grid: Grid) -> Floats:
        """Return the weighted features and the weight in each cell of a grid in feature space."""
        cells = grid.cells(self._channels)
        spans = split(self._count, max(1 << 17, 8 * cells), 32) or [slice(0, 0)]
        return self._add(self._native.cell_sums, (cells, self._channels + 1), spans, *grid)

    def close(self) -> None:
        """Do nothing: the points hold no memory of their own."""

    def _bind(self, kernel: RuleKernel, parameters: Floats) -> _native.Kernel:
        table = np.ascontiguousarray(parameters, np.float32)
        return _native.Kernel(self._isa, *kernel, table, self._channels)

    def _add(
        self, run: Callable[..., None], shape: tuple[int, ...], spans: list[slice], *rest: object
    ) -> Floats:
        """Return the total of a native pass's sums over the spans."""

        def partial(span: slice) -> Floats:
            sums = np.zeros(shape)
            run(span.start, span.stop, sums, *rest)
            return sums

        if len(spans) == 1:
            return partial(spans[0])
        return self._threads.sum(partial, spans, np.zeros(shape))

    def _fill(self, run: Callable[..., None], rows: Array, work: int, kernel: object) -> Array:
        """Return `rows`, once a native pass of so much work a sample has written each."""
        spans = self._spans(work)
        self._threads.map(lambda span: run(span.start, span.stop, rows[span], kernel), spans)
        return rows

    def _spans(self, slots: int) -> list[slice]:
        """Return the spans of a pass. They do not depend on the threads, so neither do its sums."""
        min_size = max(SPAN_WORK // slots, MIN_SPAN)
        if self._count < 2 * min_size:
            return [slice(0, self._count)]
        return split(self._count, min_size, max(2, min(MAX_SPANS, MAX_PARTIAL_SLOTS // slots)))


class CpuDevice:
    """The `SpatialDevice` of the CPU, whose buffers are NumPy arrays."""

    def __init__(self, isa: str, threads: Threads) -> None:
        self._isa, self._threads = isa, threads

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        return self.upload(np.zeros(shape, dtype))

    def upload(self, array: Array) -> Buffer:
        return Buffer(array.ctypes.data, array.shape, array.dtype, array)

    def download(self, buffer: Buffer) -> Array:
        return np.asarray(buffer.owner)

    def take(self, planes: Buffer, sites: Array) -> Array:
        return self.download(planes).take(sites, axis=1)

    def sweep(self, name: str, arguments: bytes, sites: int) -> None:
        row = _native.ROW_ALIGNMENT

        def run(span: slice) -> None:
            _native.spatial_pass(self._isa, name, arguments, span.start * row, span.stop * row)

        spans = split(sites // row, SPAN_SITES // row, SPANS_PER_THREAD * self._threads.count)
        self._threads.map(run, spans)

    def update(self, arguments: bytes, sites: int, clusters: int) -> None:
        self.sweep("update", arguments, sites)
