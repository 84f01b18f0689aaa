"""Cuts a label image into blocks, and keeps whole-image maps in memory or in a temporary file."""

import math
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from fcmseg.arrays import Array
from fcmseg.backends.lattice import Lattice
from fcmseg.errors import OutputError
from fcmseg.image import Image, Window, shape_of, whole, within
from fcmseg.io.reader import RawArray
from fcmseg.io.tiling import Windows
from fcmseg.records import record
from fcmseg.threads import Threads, blocks

Part = TypeVar("Part")


class HeldMap:
    """A held map is a number for each pixel of an image, in memory."""

    def __init__(self, array: Array) -> None:
        self.array, self.dtype = array, array.dtype

    def read(self, window: Window) -> Array:
        return self.array[window]

    def write(self, window: Window, values: Array) -> None:
        self.array[window] = values.reshape(shape_of(window))


class SpilledMap:
    """A spilled map is a number for each pixel of an image, in a file that goes when it does."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.dtype, self._lock = np.dtype(dtype), threading.Lock()
        self._layout = RawArray(0, shape, self.dtype)
        with _explained():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._file.truncate(self._layout.end)

    def read(self, window: Window) -> Array:
        with self._lock:
            return self._layout.read(self._file, window)

    def write(self, window: Window, values: Array) -> None:
        data = values.astype(self.dtype, copy=False).tobytes()
        with self._lock, _explained():
            self._layout.write(self._file, window, data)
            self._file.flush()


PixelMap = HeldMap | SpilledMap


@record
class Block:
    """A block is a window of one frame. Its arrays have only the axes of space."""

    window: Window
    space: "Space"

    @property
    def overlapped(self) -> Window:
        """The window with the first plane of the next block along each axis, which joins them."""
        return self.space.widened(self.window, 0, 1)

    @property
    def own(self) -> Window:
        """The block's own pixels in an array of `overlapped`."""
        return whole(self.space.shape_of(self.window))


@record
class Space:
    """A space is an image's frames and their geometry, with the means to work on their blocks."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]  # those of space that are longer than a pixel; any others are frames
    steps: tuple[float, ...]  # along those axes
    is_held: bool  # whether maps are kept in memory
    threads: int
    memory: int

    @classmethod
    def of(
        cls, header: Image, is_held: bool, threads: int | None = None, memory: int = sys.maxsize
    ) -> Self:
        """Return the space of an image, whose work may take about `memory` bytes."""
        lattice = Lattice.of(header.shape, header.axes, header.spacing)
        pairs = sorted(zip(lattice.order[::-1], lattice.spacing[::-1], strict=False))
        axes, steps = zip(*pairs or [(int(np.argmin(header.shape)), 1.0)], strict=True)
        return cls(header.shape, axes, steps, is_held, Threads(threads).count, memory)

    def new_map(self, dtype: DTypeLike) -> PixelMap:
        """Return a map of zeros."""
        if self.is_held:
            return HeldMap(np.zeros(self.shape, dtype))
        return SpilledMap(self.shape, dtype)

    def gathered(self, windows: Iterable[tuple[Window, Array]], dtype: DTypeLike) -> PixelMap:
        """Return the map of some windows' values. If it is held, that is the one window itself."""
        if self.is_held:
            ((_, values),) = windows
            return HeldMap(np.asarray(values))
        gathered = self.new_map(dtype)
        for window, values in windows:
            gathered.write(window, values)
        return gathered

    def blocks(self, pixel_bytes: int, max_pixels: int) -> list[Block]:
        """Return even blocks, in C order, whose work takes `pixel_bytes` a pixel on each thread."""
        limit = min(max(self.memory // 2 // self.threads // pixel_bytes, 1), max_pixels)
        counts, lengths = np.ones(len(self.axes), int), np.take(self.shape, self.axes)
        while math.prod(sides := -(-lengths // counts)) > limit:
            counts[sides.argmax()] += 1
        shape = np.ones(len(self.shape), int)
        shape[list(self.axes)] = sides
        return [Block(window, self) for window in Windows(self.shape, tuple(shape.tolist()))]

    def map(self, work: Callable[[int], Part], count: int) -> Iterator[Part]:
        """Yield `work(index)` for each index in order, from as many threads as there are."""
        threads, spans = Threads(self.threads), blocks(count, 1)
        for wave in blocks(count, self.threads):
            yield from threads.map(lambda span: work(span.start), spans[wave])

    def read(self, source: PixelMap, window: Window) -> Array:
        """Return a window of one frame of a map, with only the axes of space."""
        return source.read(window).reshape(self.shape_of(window))

    def shape_of(self, window: Window) -> tuple[int, ...]:
        """Return a window's lengths along the axes of space."""
        return shape_of(self._spans(window))

    def widened(self, window: Window, before: Array | int, after: Array | int) -> Window:
        """Return a window widened along the axes of space, but not beyond the image."""
        spans = list(window)
        for axis, low, high in np.broadcast(self.axes, before, after):
            start, stop = int(window[axis].start - low), int(window[axis].stop + high)
            spans[axis] = slice(max(start, 0), min(stop, self.shape[axis]))
        return tuple(spans)

    def within(self, part: Window, window: Window) -> Window:
        """Return where a part of the image lies in the array that `read` gives of a window."""
        return within(self._spans(part), self._spans(window))

    def _spans(self, window: Window) -> Window:
        return tuple(window[axis] for axis in self.axes)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"Cannot keep the labels in a temporary file: {error.strerror}. "
            "Set TMPDIR to a folder with more room, or raise --memory."
        ) from error
