"""Reads and writes NumPy's .npy files, but never a pickle."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from fcmseg.arrays import Array
from fcmseg.errors import InputError
from fcmseg.image import Window
from fcmseg.io.layer import Canvas
from fcmseg.io.reader import ArrayReader, RawArray, Request, too_short, with_channels
from fcmseg.io.staging import Stage
from fcmseg.io.writer import Sink, TileEncoder, Writer

# In Fortran's order the first axis is the quickest, so a window takes this much of it at once.
_FORTRAN_RUN = 256


class NpyReader(ArrayReader):
    """Reads an array of real numbers in C's or Fortran's order."""

    def read_header(self, request: Request) -> None:
        with request.open() as stream:
            is_version_1 = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
            shape, self._is_fortran, dtype = read_header(stream)
            self._stored = RawArray(stream.tell(), shape[:: -1 if self._is_fortran else 1], dtype)
        if dtype.kind not in "buif":
            held = "pickled objects" if dtype.hasobject else f"values of type {dtype}"
            raise InputError(f"{request.name} holds {held}. Save an array of real numbers.")
        if self._stored.end > request.size:
            raise too_short()
        request.choose(1)
        run = _FORTRAN_RUN if self._is_fortran else 1
        chunks = [min(length, run) if axis == 0 else 1 for axis, length in enumerate(shape)]
        self.describe(shape, dtype, chunks, request.channel_axis)

    def fetch(self, window: Window) -> Array:
        with self.request.open() as stream:
            if self._is_fortran:
                return self._stored.read(stream, window[::-1]).T
            return self._stored.read(stream, window)


class NpyWriter(Writer):
    """Writes an array in the source's order of axes. Left-out floats of an image are NaN."""

    def configure(self) -> None:
        if self.layer.kind == "image" and self.layer.dtype.kind == "f":
            self.layer = replace(self.layer, fill=np.nan)
        else:
            self.layer = self.layer.with_blank(self.source.nodata)

    def write(self, stream: BinaryIO, canvas: Canvas) -> None:
        self._write_header(stream)
        for piece in canvas.pieces(self.array_channel_axis()):
            stream.write(piece.tobytes())

    @contextmanager
    def open_tiled(self, stage: Stage) -> Iterator[Sink]:
        axis = self.array_channel_axis()
        tile = with_channels(self.tiling.window_shape, axis, self.layer.channels)
        with stage.open(self.path) as stream:
            stored = self._write_header(stream)
            yield TileEncoder(self.layer, axis, tile).sink(partial(stored.write, stream))

    def _write_header(self, stream: BinaryIO) -> RawArray:
        """Write the header, and return the place of the array that must follow it."""
        shape = with_channels(self.header.shape, self.array_channel_axis(), self.layer.channels)
        descr = npy.dtype_to_descr(self.layer.dtype)
        npy.write_array_header_1_0(stream, {"descr": descr, "fortran_order": False, "shape": shape})
        return RawArray(stream.tell(), shape, self.layer.dtype)
