"""Chooses the format of an output, and writes it a window at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from fcmseg.arrays import Array
from fcmseg.errors import OutputError, describe_shape, require_extra
from fcmseg.image import Image, Window, placeholder, shifted, whole
from fcmseg.io.formats import NPY, OUTPUT_SUFFIXES, PNG, TIFF, suffix_of
from fcmseg.io.layer import LIKE_THE_INPUT, Canvas, Details, Kind, Layer, piece_bytes
from fcmseg.io.metadata import metadata_of, picture_order
from fcmseg.io.reader import with_channels
from fcmseg.io.staging import Stage
from fcmseg.io.tiling import Tiling, Windows


def output_suffix(
    header: Image,
    kind: Kind,
    *,
    channels: int | None = None,
    requested: str | None = None,
    to_stream: bool = False,
) -> str:
    """Return the suffix of an output: the source's own format, if that can hold it.

    `channels` is the segmented image's count, where that differs from the source's. `requested`
    is the user's suffix, and is refused if it cannot hold the output. A stream takes no folder.
    """
    dtypes = {"image": header.pixels.dtype.name, "labels": "uint16", "objects": "uint32"}
    dtype = np.dtype(dtypes.get(kind, "float32"))
    count = (channels or header.channels) if kind in LIKE_THE_INPUT else 1

    def holds(suffix: str) -> bool:
        return OUTPUT_SUFFIXES[suffix].holds(len(header.shape), count, dtype)

    source = metadata_of(header)
    own = source.suffix or (source.format if source.format.writer else PNG).output_suffixes[0]
    own = NPY.output_suffixes[0] if to_stream and OUTPUT_SUFFIXES[own].is_folder else own
    natural = next(filter(holds, (own, TIFF.output_suffixes[0], NPY.output_suffixes[0])))
    if requested is not None and not holds(requested):
        raise OutputError(
            f"A {requested} file cannot hold {describe_shape((*header.shape, count))} values of "
            f"{dtype.name}. Use {natural}."
        )
    row = OUTPUT_SUFFIXES[requested or natural]
    if row.extra:
        require_extra(row.extra[0], f"Writing {row.name}", row.extra[1])
    return requested or natural


class Sink(NamedTuple):
    """Takes one output's windows in C order: `put(encode(window, labels, details))`."""

    # May run in any thread or process. It pickles, and so does its result if `Tiling.is_tiled`.
    encode: Callable[[Window, Array, Details], Any]
    # Runs in the process that opened the writer.
    put: Callable[[Any], None]


def writer_for(path: Path, header: Image, layer: Layer, tiling: Tiling) -> "Writer":
    """Return the writer of the format that the suffix of `path` names. It has written nothing."""
    row = OUTPUT_SUFFIXES[suffix_of(path)]
    assert row.writer
    writer: Writer = row.load(row.writer)(path, header, layer, tiling)
    return writer


class Writer:
    """Writes one file. A subclass has `write`, and `open_tiled` if it need not gather windows."""

    holds_alpha = False
    # Whether the format has X as its first axis, or as its last. None if it takes any order.
    is_x_first: bool | None = None

    def __init__(self, path: Path, header: Image, layer: Layer, tiling: Tiling) -> None:
        layer = replace(layer, has_alpha=layer.has_alpha and self.holds_alpha)
        # X stays X, but a plain array has no X and keeps its order.
        source = metadata_of(header)
        is_named = "X" in header.axes and not (source.is_bare and source.format.is_array)
        self._order = picture_order(header)[:: -1 if self.is_x_first else 1]
        is_in_order = self.is_x_first is None or [*self._order] == sorted(self._order)
        self.is_turned = is_named and not is_in_order
        if self.is_turned:
            header = header.transposed(self._order)
            tiling = tiling._replace(shape=header.shape, window_shape=header.shape)
        self.path, self.header, self.layer, self.tiling = path, header, layer, tiling
        self.suffix, self.source = suffix_of(path), source
        self.configure()

    def configure(self) -> None:
        """Make the format's choices for this output, which may replace `layer`."""

    def write(self, stream: BinaryIO, canvas: "Canvas") -> None:
        """Write the whole file, from an image whose labels are all in memory."""
        raise NotImplementedError

    def held_bytes(self) -> int:
        """Return the memory that `open` takes at its peak, besides the work on one window.

        Only the shape and dtype of the layer's palette count, so it can be asked before the fit.
        """
        return 0 if self.tiling.is_tiled else 3 * piece_bytes(self.layer, self.header.shape)

    def gathered_bytes(self) -> int:
        """Return the memory of the labels that this class's `open_tiled` gathers."""
        is_gathered = self.tiling.is_tiled and not self.layer.is_detailed
        size = self.layer.label_dtype.itemsize + self.layer.has_alpha * self.layer.dtype.itemsize
        return is_gathered * math.prod(self.header.shape) * size

    @contextmanager
    def open(self, stage: Stage) -> Iterator[Sink]:
        """Yield the sink for the source's windows."""
        opened: AbstractContextManager[Sink]
        if not self.tiling.is_tiled:
            opened = nullcontext(Sink(lambda _, *part: part, lambda p: self.put_whole(stage, *p)))
        else:
            # Turned windows do not follow a format's tiles, and so are gathered.
            opened = Writer.open_tiled(self, stage) if self.is_turned else self.open_tiled(stage)
        with opened as sink:
            turned = Sink(partial(_encode_turned, self._order, sink.encode), sink.put)
            yield turned if self.is_turned else sink

    def put_whole(self, stage: Stage, labels: Array, details: Details) -> None:
        """Write the output of an image in memory to the stage."""
        with stage.open(self.path) as stream, Canvas(self.layer, labels, details) as canvas:
            self.write(stream, canvas)

    @contextmanager
    def open_tiled(self, stage: Stage) -> Iterator[Sink]:
        """Yield a sink that gathers labels in memory, or floats on disk, and then writes."""
        is_detailed = self.layer.is_detailed
        labels = (placeholder if is_detailed else np.zeros)(
            self.header.shape, self.layer.label_dtype
        )
        alpha = (np.zeros if self.layer.has_alpha else placeholder)(labels.shape, self.layer.dtype)

        def gather(window: Window, own_labels: Array, own_alpha: Array | None = None) -> None:
            labels[window] = own_labels
            if own_alpha is not None:
                alpha[window] = own_alpha

        details = None if is_detailed else alpha.__getitem__
        with stage.open(self.path) as stream, Canvas(self.layer, labels, details) as canvas:
            put = canvas.spill if is_detailed else gather
            yield Sink(partial(_encode_for_canvas, self.layer), lambda part: put(*part))
            self.write(stream, canvas)

    def array_channel_axis(self) -> int | None:
        """Return the channel axis of a stored array: a segmented array's own, or else the last."""
        layer, axis = self.layer, self.header.channel_axis
        if layer.kind in LIKE_THE_INPUT and self.source.format.is_array and axis is not None:
            return axis if layer.channels > 1 or self.header.channels == 1 else None
        has_axis = layer.kind == "memberships" or layer.channels > 1
        return len(self.header.shape) if has_axis else None


def _encode_turned(
    order: tuple[int, ...],
    encode: Callable[[Window, Array, Details], Any],
    window: Window,
    labels: Array,
    details: Details,
) -> Any:
    """Encode a window with its axes in another order."""

    def turned(part: Window) -> Array:
        values = details(tuple(part[axis] for axis in np.argsort(order)))
        return values.transpose(*order, *range(len(part), values.ndim))

    return encode(tuple(window[axis] for axis in order), labels.transpose(order), turned)


def _encode_for_canvas(
    layer: Layer, window: Window, labels: Array, details: Details
) -> tuple[Window, *tuple[Array, ...]]:
    """Return a window with what is gathered of it: its floats, or its labels and any alpha."""
    if layer.has_alpha:
        return window, labels, details(whole(labels.shape))
    return window, layer.draw(labels, details) if layer.is_detailed else labels


class TileEncoder(NamedTuple):
    """Cuts a labelled window into the tiles of a stored array, and encodes each."""

    layer: Layer
    # Where the stored array has its channels, if it has such an axis, and its tiles' shape.
    channel_axis: int | None
    tile: tuple[int, ...]
    # Compresses a tile. Without it, tiles at the edges are not padded to the full shape.
    compress: Callable[[bytes], bytes] | None = None

    def sink(self, put_tile: Callable[[Window, bytes], None]) -> Sink:
        """Return a sink that gives `put_tile` each tile's window in the array, and its bytes."""

        def put(tiles: list[tuple[Window, bytes]]) -> None:
            for tile in tiles:
                put_tile(*tile)

        return Sink(self.encode, put)

    def encode(self, window: Window, labels: Array, details: Details) -> list[Any]:
        """Return the tiles of a window, which starts at the corner of one."""
        values, axis = self.layer.draw(labels, details), self.channel_axis
        window = with_channels(window, axis, slice(0, self.layer.channels))
        values = values[..., 0] if axis is None else np.moveaxis(values, -1, axis)
        parts = Windows(values.shape, self.tile)
        return [(shifted(part, window), self._pack(values[part])) for part in parts]

    def place(self, window: Window) -> tuple[int, ...]:
        """Return a tile's indices in the grid of tiles."""
        return tuple(span.start // side for span, side in zip(window, self.tile, strict=True))

    def _pack(self, values: Array) -> bytes:
        if self.compress is None:
            return values.tobytes()
        if values.shape != self.tile:
            values = np.pad(values, [(0, gap) for gap in np.subtract(self.tile, values.shape)])
        return self.compress(values.tobytes())
