"""The passes on the CPU: SIMD loops from the extension module, spread over threads."""

import os
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends import _native
from fcmseg.backends.cpu_spatial import CpuDevice
from fcmseg.backends.host import HostSweeps
from fcmseg.backends.keys import key_bits
from fcmseg.backends.protocol import Points, RuleKernel, label_dtype
from fcmseg.errors import DeviceError
from fcmseg.threads import MAX_SPANS, Threads, split

# In samples x centers x columns: about 0.1 ms, below which a thread costs more than it saves.
SPAN_WORK = 4_000_000
MOST_PARTIAL_SLOTS = 1 << 22
# Each counting thread has a table of its own, of up to 17 MB.
MOST_HISTOGRAMS = 8


class Grid(NamedTuple):
    """Along each channel, `even` cells from `low`, with `tail` ever wider ones on either side."""

    low: Array  # float32
    cells_per_unit: float
    even: int
    tail: int
    tail_cells_per_octave: float


def instruction_sets() -> list[str]:
    """Those that this CPU has, the widest first."""
    return _native.instruction_sets()


class CpuBackend:
    def __init__(self, threads: Threads, isa: str | None = None) -> None:
        supported = instruction_sets()
        self.isa = isa or os.environ.get("FCMSEG_ISA") or supported[0]
        if self.isa not in supported:
            raise DeviceError(
                f"This CPU has no {self.isa}. Set FCMSEG_ISA to one of {', '.join(supported)}."
            )
        self.threads = threads
        self.name = f"cpu ({self.isa}, {threads.count} thread{'s' * (threads.count > 1)})"

    def load(self, points: Points) -> "CpuPoints":
        return CpuPoints(points, self)

    def sweeps(self) -> HostSweeps:
        return HostSweeps(self.threads)

    def spatial(self) -> CpuDevice:
        return CpuDevice(self.isa, self.threads)

    def histogram(self, pixels: Array, valid: Mask | None) -> tuple[Array, Floats]:
        def count(span: slice) -> _native.Histogram:
            histogram = _native.Histogram(key_bits(pixels))
            histogram.add(pixels[span], None if valid is None else valid[span])
            return histogram

        spans = split(len(pixels), 1 << 19, min(self.threads.count, MOST_HISTOGRAMS))
        parts = self.threads.map(count, spans)
        # Each thread then lists a range of keys, from where those before it will end.
        ranges = split(parts[0].lines(), 1, 1 if len(parts) == 1 else 4 * len(parts))
        sizes = self.threads.map(
            lambda lines: _native.Histogram.distinct(parts, lines.start, lines.stop), ranges[:-1]
        )
        starts = dict(zip((lines.start for lines in ranges), accumulate([0, *sizes]), strict=True))
        room = min(len(pixels), 1 << key_bits(pixels))  # pages that are never written cost nothing
        values, counts = np.empty((room, pixels.shape[1]), pixels.dtype), np.empty(room)

        def write(lines: slice) -> int:
            at = starts[lines.start]
            found = _native.Histogram.list(parts, lines.start, lines.stop, values[at:], counts[at:])
            return at + found

        end = self.threads.map(write, ranges)[-1]
        return values[:end], counts[:end]


class CpuPoints:
    def __init__(self, points: Points, backend: CpuBackend) -> None:
        self._native = _native.Points(backend.isa, *points)
        self._threads = backend.threads
        self._count, self._channels = points.values.shape

    def sums(self, kernel: RuleKernel, centers: Floats) -> Floats:
        sets, clusters, _ = centers.shape
        rule, positions = _rule(kernel), np.ascontiguousarray(centers, np.float32)
        shape = sets, kernel.slots(clusters)

        def partial(span: slice) -> Floats:
            slots = np.zeros(shape)
            self._native.sums(span.start, span.stop, slots, positions, *rule)
            return slots

        first, *rest = self._threads.map(partial, self._spans(sets * shape[1]))
        return sum(rest, first)

    def labels(self, kernel: RuleKernel, centers: Floats) -> Array:
        labels = np.empty(self._count, label_dtype(len(centers)))
        positions = np.ascontiguousarray(centers[np.newaxis], np.float32)
        self._threads.map(
            lambda span: self._native.labels(span.start, span.stop, labels[span], positions),
            self._spans(centers.size),
        )
        return labels

    def memberships(self, kernel: RuleKernel, centers: Floats) -> Array:
        maps = np.empty((self._count, len(centers)), np.float32)
        rule, positions = _rule(kernel), np.ascontiguousarray(centers[None], np.float32)
        self._threads.map(
            lambda span: self._native.memberships(
                span.start, span.stop, maps[span], positions, *rule
            ),
            self._spans(2 * centers.size),
        )
        return maps

    def partition_sums(self, kernel: RuleKernel, centers: Floats) -> Floats:
        """Over all samples and centers, the sums of w u^2 and of -w u ln u."""
        rule, positions = _rule(kernel), np.ascontiguousarray(centers[None], np.float32)

        def partial(span: slice) -> Floats:
            sums = np.zeros(2)
            self._native.partition_sums(span.start, span.stop, sums, positions, *rule)
            return sums

        return sum(self._threads.map(partial, self._spans(2 * centers.size)), np.zeros(2))

    def cell_sums(self, grid: Grid) -> Floats:
        """For each cell of a grid in feature space, the weighted features and the weight."""
        cells = (grid.even + 2 * grid.tail) ** self._channels

        def partial(span: slice) -> Floats:
            sums = np.zeros((cells, self._channels + 1))
            self._native.cell_sums(span.start, span.stop, sums, *grid)
            return sums

        spans = split(self._count, max(1 << 17, 8 * cells), 32) or [slice(0, 0)]
        first, *rest = self._threads.map(partial, spans)
        return sum(rest, first)

    def close(self) -> None:
        """The points stay in the caller's arrays."""

    def _spans(self, slots: int) -> list[slice]:
        least = max(SPAN_WORK // slots, 256)
        if self._count < 2 * least:
            return [slice(0, self._count)]
        return split(self._count, least, max(2, min(MAX_SPANS, MOST_PARTIAL_SLOTS // slots)))


def _rule(kernel: RuleKernel) -> tuple[int, float, float, float]:
    m, exponent, gain = kernel.constants or (0, 0, 0)
    return ("hard", "quadratic", "power").index(kernel.name), m, exponent, gain
