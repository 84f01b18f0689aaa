"""Reads or writes a window of an array that lies uncompressed in a file."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fcmseg.arrays import Array
from fcmseg.windows import Window, shape_of


@dataclass(frozen=True)
class RawArray:
    """In C order. It is not mapped, since mapped pages count against a limit on memory."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]

    def read(self, window: Window) -> Array:
        values = np.empty(shape_of(window), self.dtype)
        starts = self._starts(window)
        runs = values.reshape(len(starts), -1).view(np.uint8)
        with self.path.open("rb") as stream:
            for start, run in zip(starts, runs, strict=True):
                stream.seek(start)
                if stream.readinto(run.data) < len(run):
                    raise EOFError("its pixels run past the end of the file")
        return values.astype(self.dtype.newbyteorder("="), copy=False)

    def write(self, stream: BinaryIO, window: Window, data: bytes) -> None:
        starts = self._starts(window)
        runs = np.frombuffer(data, np.uint8).reshape(len(starts), -1)
        for start, run in zip(starts, runs, strict=True):
            stream.seek(start)
            stream.write(run.data)

    def _starts(self, window: Window) -> list[int]:
        """Where the window's runs of bytes begin: each goes on from the last axis that it cuts."""
        cut = max((i for i, n in enumerate(shape_of(window)) if n < self.shape[i]), default=0)
        starts = np.array(self.offset)
        for axis, span in enumerate(window[: cut + 1]):
            step = math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize
            indices = np.arange(span.start, span.stop if axis < cut else span.start + 1)
            starts = np.add.outer(starts, step * indices)
        return list(starts.ravel().tolist())
