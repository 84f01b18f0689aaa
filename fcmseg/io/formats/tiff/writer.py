"""Writes TIFF files in the source's dialect and with its georeferencing."""

import itertools
import math
import re
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import tifffile

from fcmseg.image import Window, default_axes, shape_of, whole
from fcmseg.io.formats import TIFF
from fcmseg.io.formats.tiff.geo import NODATA_TAG, band_tags
from fcmseg.io.formats.tiff.tags import ome_frame_interval
from fcmseg.io.layer import LIKE_THE_INPUT, PIECE_BYTES, Canvas
from fcmseg.io.metadata import bands_of, matching_profile, millimetres
from fcmseg.io.pixels import with_alpha
from fcmseg.io.reader import with_channels
from fcmseg.io.staging import Stage
from fcmseg.io.tiling import Windows
from fcmseg.io.writer import Sink, TileEncoder, Writer
from fcmseg.threads import blocks, round_up

# Offsets have 32 bits unless the file is a BigTIFF, which fewer programs open.
_MAX_CLASSIC_BYTES = 4_000_000_000
_IMAGEJ_DTYPES = ("uint8", "uint16", "int16", "float32")
_NOT_OME_DTYPES = ("float16", "int64", "uint64")
# What a tile's offset and size take, in our table and as tifffile's Python numbers.
_TABLE_BYTES_PER_TILE = 200
# These names are hashed into an OME file's UUID.
_UUID_NAMES = {
    "image": "Classes",
    "labels": "Labels",
    "memberships": "Memberships",
    "corrected": "Corrected",
    "objects": "Objects",
}
_deflate: Any = partial(imagecodecs.deflate_encode, level=1)


class TiffWriter(Writer):
    """Writes strips for an image in memory, and tiles as they come for one in windows."""

    holds_alpha, is_x_first = True, False

    def configure(self) -> None:
        header, layer, tiling = self.header, self.layer, self.tiling
        self._palette = layer.palette
        is_segmented = layer.kind == "image"
        self._is_rgb = is_segmented and self.source.rgb and layer.channels == 3
        is_like_source = layer.kind in LIKE_THE_INPUT and layer.channels == header.channels
        self._bands = bands_of(header) if is_like_source and self.source.format.driver else ()
        self._icc = matching_profile(header, layer.channels) if is_segmented else None
        # Floats are noise to a compressor, which would only cost time.
        self._is_deflated = not layer.is_detailed
        marked = None if layer.has_alpha else layer.with_nodata(self.source.nodata)
        self._nodata_tags = [(NODATA_TAG, 2, 0, repr(marked.fill.item()), True)] if marked else []
        # Where the classes leave no value for nodata, alpha marks the gaps.
        self._has_alpha = layer.has_alpha or (layer.has_gaps and not marked)
        if self._has_alpha:
            marked = replace(layer, palette=with_alpha(layer.palette))
        self.layer = marked or layer
        sides = map(round_up, header.shape[-2:], tiling.tile if tiling.is_tiled else (1, 1))
        stored_bytes = math.prod((*header.shape[:-2], *sides)) * self.layer.pixel_bytes
        self._is_big = stored_bytes > _MAX_CLASSIC_BYTES
        # A page is always Y by X, so other axes are named by their place.
        self._axes = header.axes if header.axes.endswith("YX") else default_axes(len(header.axes))
        self._dialect = None if self._has_alpha else self._choose_dialect()
        self._channel_axis, letter = self._place_channels()
        self._stored_axes = "".join(with_channels(tuple(self._axes), self._channel_axis, letter))
        self._stored_shape = with_channels(header.shape, self._channel_axis, self.layer.channels)
        self._is_interleaved = self._stored_axes.endswith("S")

    def held_bytes(self) -> int:
        tiles = len(self._tiles()) if self.tiling.is_tiled else 0
        gathered = self.gathered_bytes() * self.is_turned
        return super().held_bytes() + tiles * _TABLE_BYTES_PER_TILE + gathered

    def write(self, stream: BinaryIO, canvas: Canvas) -> None:
        height, width = self.header.shape[-2:]
        row_length = width * (self.layer.channels if self._is_interleaved else 1)
        rows = min(max(PIECE_BYTES // (row_length * self.layer.dtype.itemsize), 1), height)

        def strips() -> Iterator[bytes]:
            for piece in canvas.pieces(self._channel_axis, rows):
                piece_rows = min(piece.size // row_length, height)
                for plane in piece.reshape(-1, piece_rows, row_length):
                    yield from (plane[span].tobytes() for span in blocks(piece_rows, rows))

        is_ome = self._dialect == "ome"
        checksum = zlib.crc32(np.ascontiguousarray(canvas.labels).data) if is_ome else 0
        segments, cutting = strips(), dict[str, Any](rowsperstrip=rows)
        if self.tiling.is_tiled:
            segments, cutting = self._drawn_tiles(canvas), {"tile": self.tiling.tile}
        segments = map(_deflate, segments) if self._is_deflated else segments
        self._write_pages(stream, segments, checksum, **cutting)

    def _drawn_tiles(self, canvas: Canvas) -> Iterator[bytes]:
        """Yield the tiles of an image whose windows were gathered, in the order of storage."""
        tiles, axis = self._tiles(), self._channel_axis
        for tile in tiles:
            window = tuple(span for place, span in enumerate(tile) if place != axis)
            if axis is None or self._is_interleaved:
                values = canvas.pixels(window)
            else:
                values = canvas.channel(tile[axis].start, window)
            padded = np.zeros(tiles.window_shape, self.layer.dtype)
            padded[whole(shape_of(tile))] = values.reshape(shape_of(tile))
            yield padded.tobytes()

    @contextmanager
    def open_tiled(self, stage: Stage) -> Iterator[Sink]:
        """Write a file of empty tiles, yield a sink that appends them, then note where they are."""
        tiles, compress = self._tiles(), _deflate if self._is_deflated else bytes
        encoder = TileEncoder(self.layer, self._channel_axis, tiles.window_shape, compress)
        offsets, sizes = np.zeros((2, *tiles.grid), np.int64)
        identity = ascii((self.path.name, self.header.shape, self._palette.tolist()))
        with stage.open(self.path) as stream:

            def put(window: Window, data: bytes) -> None:
                place = encoder.place(window)
                offsets[place], sizes[place] = stream.tell(), stream.write(data)

            empty = itertools.repeat(b"", len(tiles))
            self._write_pages(stream, empty, zlib.crc32(identity.encode()), tile=self.tiling.tile)
            stream.seek(0, 2)
            yield encoder.sink(put)
            stream.seek(0)
            with tifffile.TiffFile(stream) as tiff:
                for name, numbers in ("TileOffsets", offsets), ("TileByteCounts", sizes):
                    by_page = numbers.reshape(len(tiff.pages), -1)
                    for page, own in zip(tiff.pages, by_page, strict=True):
                        page.aspage().tags[name].overwrite(tuple(own.tolist()))

    def _tiles(self) -> Windows:
        """Return the tiles of the stored array."""
        sides = (*self.tiling.tile, *[self.layer.channels] * self._is_interleaved)
        return Windows(self._stored_shape, (1,) * (len(self._stored_shape) - len(sides)) + sides)

    def _write_pages(
        self, stream: BinaryIO, segments: Iterator[bytes], checksum: int, **cutting: Any
    ) -> None:
        """Write the tags and the encoded strips or tiles. `checksum` seeds an OME file's UUID."""
        source, dialect, axes = self.source, self._dialect, self._stored_axes
        extras = self.layer.channels - (3 if self._is_rgb else 1) - self._has_alpha
        extra_samples = ["unspecified"] * extras + ["unassalpha"] * self._has_alpha
        tags: dict[str, Any] = {
            "shape": self._stored_shape,
            "dtype": self.layer.dtype,
            "compression": "zlib" if self._is_deflated else None,
            "planarconfig": {"S": "contig"}.get(axes[-1], "separate" if "S" in axes else None),
            "extrasamples": extra_samples if "S" in axes and extra_samples else None,
            "iccprofile": self._icc,
            "resolution": source.resolution and source.resolution[:2],
            "resolutionunit": source.resolution and source.resolution[2],
            "metadata": {"axes": axes, **self._calibration(checksum)},
            "software": "fcmseg",
            "extratags": [
                *source.geotags,
                *self._nodata_tags,
                *band_tags(() if dialect else self._bands),
            ],
            **self._photometric(),
        }
        if dialect is None and "S" not in axes and self._stored_shape[-1] == 1:
            tags |= {"planarconfig": "contig", "extrasamples": ()}  # or tifffile drops that axis
        with tifffile.TiffWriter(
            stream, bigtiff=self._is_big, imagej=dialect == "imagej", ome=dialect == "ome"
        ) as tiff:
            tiff.write(segments, **cutting, **tags)

    def _choose_dialect(self) -> str | None:
        """Return the source's dialect if it can hold the output, or else OME for a voxel size."""
        source, dtype, asks_for_ome = self.source, self.layer.dtype.name, ".ome" in self.suffix
        fits_imagej = (
            re.fullmatch("T?Z?YX", self._axes)
            and dtype in (("uint8",) if self._is_rgb else _IMAGEJ_DTYPES)
            # ImageJ reads neither BigTIFF nor tiles.
            and not (self._is_big or self.tiling.is_tiled)
        )
        if source.dialect == "imagej" and fits_imagej and not asks_for_ome:
            return "imagej"
        fits_ome = re.fullmatch("(T?Z?|ZT)YX", self._axes) and dtype not in _NOT_OME_DTYPES
        wants_ome = source.dialect or asks_for_ome or (self.header.unit and not source.geotags)
        return "ome" if wants_ome and fits_ome else None

    def _place_channels(self) -> tuple[int | None, str]:
        """Return the stored axis of the channels (None for a single one) and its letter."""
        if self.layer.channels == 1:
            return None, ""
        rank, needs_samples = len(self._axes), self._is_rgb or self._has_alpha
        # A segmented image has its channels where the source had them.
        is_like_source = self.layer.kind == "image" and self.source.format.name == TIFF.name
        axis = self.header.channel_axis if is_like_source else None
        axis = rank if axis is None or axis == rank - 1 else axis
        if self._dialect and not needs_samples:
            return rank - 2 if self._dialect == "imagej" else min(axis, rank - 2), "C"
        letter = "S" if needs_samples or axis == rank else self.source.channel_letter
        is_last = letter == "S" and (axis != rank - 2 or self._dialect == "imagej")
        return rank if is_last else axis, letter

    def _photometric(self) -> dict[str, Any]:
        """Return the tags that say how to show the values: a map's labels have colours."""
        # With a table, SimpleITK and OpenCV would give the colours in place of the numbers.
        if self.layer.kind != "labels" or self.layer.colours is None or not self.source.geotags:
            return {"photometric": "rgb" if self._is_rgb else "minisblack"}
        table = np.zeros((3, 1 << (8 * self.layer.dtype.itemsize)), np.uint16)
        table[:, 1 : len(self.layer.colours) + 1] = self.layer.colours.T * np.uint16(257)
        return {"photometric": "palette", "colormap": table}

    def _calibration(self, checksum: int) -> dict[str, Any]:
        """Return the dialect's metadata keys for the voxel size and the frame interval."""
        source = self.source
        keys = dict(source.calibration) if self._dialect == source.dialect else {}
        if self._dialect == "imagej":
            return {key: _escaped(value) for key, value in keys.items()}
        if self._dialect == "ome":
            for axis, step in zip(self._axes, millimetres(self.header) or (), strict=False):
                if axis in "XYZ" and source.dialect != "ome":
                    keys |= {f"PhysicalSize{axis}": step * 1000}
            if source.dialect == "imagej":
                keys |= ome_frame_interval(source.calibration)
            if not self._bands:
                keys.pop("SignificantBits", None)
            elif all(band.name for band in self._bands) and not (self._is_rgb or self._has_alpha):
                keys["Channel"] = {"Name": [band.name for band in self._bands]}
            # tifffile would make a new identifier on every run.
            name = f"{_UUID_NAMES[self.layer.kind]} {checksum}"
            keys["UUID"] = str(uuid.uuid5(uuid.NAMESPACE_OID, name))
        return keys


def _escaped(value: Any) -> Any:
    """Return a value for ImageJ's description, whose text is ASCII with Java's escapes."""
    if not isinstance(value, str):
        return value
    return "".join(char if char.isascii() else f"\\u{ord(char):04X}" for char in value)
