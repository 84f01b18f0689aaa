"""Outputs as sources of values, which writers draw on a piece at a time."""

import itertools
import math
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO, Self

import numpy as np

from fcmseg.arrays import Array
from fcmseg.io.channels import stored_value
from fcmseg.threads import cached_property

PIECE_BYTES = 1 << 18


class Layer:
    """Values for every pixel. Pixels are numbered in C order."""

    def __init__(self, labels: Array, channels: int, dtype: np.dtype[np.generic]) -> None:
        self.labels = np.ascontiguousarray(labels)
        self.channels = channels
        # By name, since Zarr does not know C's long long, which tifffile gives for int64.
        self.dtype = np.dtype(dtype.name)
        # What left-out pixels hold. A writer sets it before it draws values.
        self.fill: Array = np.zeros((), self.dtype)

    @cached_property
    def has_gaps(self) -> bool:
        return bool(self.labels.min() == 0)

    @cached_property
    def checksum(self) -> int:
        return zlib.crc32(self.labels.data)

    def declares_nodata(self, preferred: float | None) -> bool:
        """Whether a format that can name a nodata value should. `preferred` is the source's."""
        return self.has_gaps or preferred is not None or isinstance(self, Labels)

    def pieces(self, channel_axis: int, step: int, plane: int | None = None) -> Iterator[Array]:
        """All values in C order, with the channels as axis `channel_axis`.

        A piece has at most `step` pixels, and lies within one plane of `plane` pixels.
        """
        is_interleaved = channel_axis == self.labels.ndim
        block = math.prod(self.labels.shape[0 if is_interleaved else channel_axis :])
        for first in range(0, self.labels.size, block):
            for index in range(1 if is_interleaved else self.channels):
                for start, stop in _runs(first, first + block, step, plane or block):
                    yield (
                        self.pixels(start, stop)
                        if is_interleaved
                        else self.channel(index, start, stop)
                    )

    def pixels(self, start: int, stop: int) -> Array:
        """All channels of a run of pixels. Each run must begin where the last one ended."""
        raise NotImplementedError

    def channel(self, index: int, start: int, stop: int) -> Array:
        """One channel of any run of pixels. A writer uses this or `pixels`, not both."""
        raise NotImplementedError

    def _labels(self, start: int, stop: int) -> Array:
        return self.labels.reshape(-1)[start:stop]


class Classes(Layer):
    """Each pixel has the value of its class."""

    def __init__(self, labels: Array, palette: Array) -> None:
        super().__init__(labels, palette.shape[1], palette.dtype)
        self.palette = palette

    @cached_property
    def _table(self) -> Array:
        gap = np.full((1, self.channels), self.fill)
        return np.concatenate([gap, self.palette], dtype=self.dtype)

    def pixels(self, start: int, stop: int) -> Array:
        return self._table.take(self._labels(start, stop), axis=0)

    def channel(self, index: int, start: int, stop: int) -> Array:
        return self._table[:, index][self._labels(start, stop)]


class Labels(Layer):
    """Each pixel has the number of its class."""

    def __init__(self, labels: Array, colours: Array) -> None:
        super().__init__(labels, 1, labels.dtype)
        self.colours = colours

    def pixels(self, start: int, stop: int) -> Array:
        return self._labels(start, stop)[:, np.newaxis]

    def channel(self, index: int, start: int, stop: int) -> Array:
        return self._labels(start, stop)


class Memberships(Layer):
    """One channel per class, from pieces that can be iterated once."""

    def __init__(self, labels: Array, pieces: Iterable[Array], classes: int) -> None:
        super().__init__(labels, classes, np.dtype(np.float32))
        self._source = iter(pieces)
        self._rest: Array = np.empty((0, classes), self.dtype)
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def pixels(self, start: int, stop: int) -> Array:
        values = np.empty((stop - start, self.channels), self.dtype)
        done = 0
        while done < len(values):
            if not len(self._rest):
                self._rest = next(self._source)
            part, self._rest = np.split(self._rest, [len(values) - done])
            values[done : done + len(part)] = part
            done += len(part)
        if self.has_gaps:
            values[self._labels(start, stop) == 0] = self.fill
        return values

    def channel(self, index: int, start: int, stop: int) -> Array:
        self._by_class.seek(self._offset(index, start))
        return np.frombuffer(self._by_class.read((stop - start) * self.dtype.itemsize), self.dtype)

    @cached_property
    def _by_class(self) -> IO[bytes]:
        """The values on disk, one class after another, for formats that store them so."""
        import tempfile

        spill = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        step = max(PIECE_BYTES // self.channels, 4096)
        for start in range(0, self.labels.size, step):
            values = self.pixels(start, min(start + step, self.labels.size))
            for index, column in enumerate(values.T):
                spill.seek(self._offset(index, start))
                spill.write(column.tobytes())
        return spill

    def _offset(self, index: int, start: int) -> int:
        return (index * self.labels.size + start) * self.dtype.itemsize


def choose_nodata(layer: Layer, preferred: float | None) -> Array | None:
    """A value that no class has. None if 8 bits leave no such value."""
    if not isinstance(layer, Classes):
        return np.array(np.nan if layer.dtype.kind == "f" else 0, layer.dtype)
    if layer.dtype.kind == "f":
        usual: list[float] = [np.nan]
    else:
        limits = np.iinfo(layer.dtype.str)
        usual = [limits.min, limits.max, *range(limits.min, limits.min + layer.palette.size + 1)]
    taken = set(layer.palette.flat)
    candidates = itertools.chain([] if preferred is None else [preferred], usual)
    values = (stored_value(candidate, layer.dtype) for candidate in candidates)
    return next((value for value in values if value is not None and value[()] not in taken), None)


def _runs(first: int, last: int, step: int, plane: int) -> Iterator[tuple[int, int]]:
    for origin in range(first, last, plane):
        for start in range(origin, origin + plane, step):
            yield start, min(start + step, origin + plane)
