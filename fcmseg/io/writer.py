"""Chooses the format of an output, and writes it a window at a time.

Labels are 1 to c, and 0 where a pixel was left out.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO, Literal, NamedTuple

import numpy as np

from fcmseg.arrays import Array
from fcmseg.backends.protocol import label_dtype
from fcmseg.errors import OutputError, describe_shape, require_dask_extra
from fcmseg.image import Image, Window, placeholder, shifted, stored_value, whole
from fcmseg.io.formats import NPY, OUTPUT_SUFFIXES, PNG, TIFF, suffix_of
from fcmseg.io.metadata import metadata_of
from fcmseg.io.reader import RawArray, with_channels
from fcmseg.io.staging import Stage
from fcmseg.io.tiling import Tiling, Windows
from fcmseg.threads import cached_property

Kind = Literal["image", "labels", "memberships", "corrected"]
# Returns what an output needs beside the labels, for a part of a window that is given relative to
# it: float32 memberships or corrected values, or the alpha of a segmented image that has one.
Details = Callable[[Window], Array]
# These kinds have the channels of the input.
_LIKE_THE_INPUT = ("image", "corrected")

# An image in memory is drawn in pieces of this size, which stay in the cache.
PIECE_BYTES = 1 << 18
# Each call for memberships has a fixed cost, so they come in a few larger pieces.
_MEMBERSHIP_PIECES, _MAX_MEMBERSHIP_BYTES = 32, 1 << 24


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
    dtype = np.dtype({"image": header.pixels.dtype.name, "labels": "uint16"}.get(kind, "float32"))
    count = (channels or header.channels) if kind in _LIKE_THE_INPUT else 1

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
    if row.extra_library:
        require_dask_extra(f"Writing {row.name}", row.extra_library)
    return requested or natural


@dataclass(frozen=True, eq=False)
class Layer:
    """Says what an output shows of each pixel: its class's value, its label or some floats."""

    kind: Kind
    # The classes' values in the segmented image's dtype, (c, channels). Every kind has them.
    palette: Array
    # Whether any pixel of the image is left out.
    has_gaps: bool
    # For labels: the colour table of a TIFF, (c, 3) uint8.
    colours: Array | None = None
    # What left-out pixels hold. The format's writer sets it.
    fill: Any = 0
    # For a segmented image: whether it keeps the input's alpha, and the channels that have no data.
    has_alpha: bool = False
    empty_bands: tuple[int, ...] = ()
    is_signed: bool = False  # whether the input has values on both sides of 0

    @property
    def channels(self) -> int:
        if self.kind == "labels":
            return 1
        return int(self.palette.shape[self.kind in _LIKE_THE_INPUT])

    @property
    def is_detailed(self) -> bool:
        """Whether the values are floats that the labels do not tell."""
        return self.kind in ("memberships", "corrected")

    @property
    def label_dtype(self) -> np.dtype[Any]:
        return label_dtype(len(self.palette))

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.kind == "image":
            # By name, since Zarr does not know C's long long, which tifffile gives for int64.
            return np.dtype(self.palette.dtype.name)
        return self.label_dtype if self.kind == "labels" else np.dtype(np.float32)

    @property
    def pixel_bytes(self) -> int:
        return self.channels * self.dtype.itemsize

    @cached_property
    def table(self) -> Array:
        """The segmented image's value for each label, from 0."""
        gap = np.full((1, self.channels), self.fill, self.dtype)
        table = np.concatenate([gap, self.palette], dtype=self.dtype)
        table[:, list(self.empty_bands)] = self.fill
        return table

    def draw(self, labels: Array, details: Details, part: Window | None = None) -> Array:
        """Return the values of a labelled window, or of a part of it, with channels last."""
        part = part or whole(labels.shape)
        labels = labels[part]
        if self.kind == "image":
            values = self.table.take(labels, axis=0)
            if self.has_alpha:
                values[..., -1] = details(part) * (labels != 0)
            return values
        if self.kind == "labels":
            return labels.astype(self.dtype, copy=False)[..., np.newaxis]
        values = details(part)
        if self.has_gaps:
            values = values.copy()  # It may be a view of the caller's own.
            values[labels == 0] = self.fill
        return values

    def with_nodata(self, preferred: float | None) -> "Layer | None":
        """Return the layer with a `fill` that no class has: the source's nodata value, if possible.

        It is None if the output need not declare such a value, or if 8 bits leave none.
        """
        is_needed = self.has_gaps or self.empty_bands or self.kind == "labels"
        if not is_needed and preferred is None:
            return None
        if self.kind != "image":
            return replace(self, fill=np.array(np.nan if self.dtype.kind == "f" else 0, self.dtype))
        if self.dtype.kind == "f":
            usual: list[float] = [np.nan]
        else:
            limits = np.iinfo(self.dtype)
            usual = [limits.min, limits.max, *range(limits.min, limits.min + self.palette.size + 1)]
        taken = set(self.palette.flat)
        for candidate in usual if preferred is None else [preferred, *usual]:
            value = stored_value(candidate, self.dtype)
            if value is not None and value[()] not in taken:
                return replace(self, fill=value)
        return None

    def with_blank(self, preferred: float | None) -> "Layer":
        """Return the layer with its `fill` for a format that cannot declare one.

        That is 0, unless the source has a nodata value or 0 is data, as water is in a CT.
        """
        if self.kind != "image" or (preferred is None and not self.is_signed):
            return self
        return self.with_nodata(preferred) or self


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

    def __init__(self, path: Path, header: Image, layer: Layer, tiling: Tiling) -> None:
        layer = replace(layer, has_alpha=layer.has_alpha and self.holds_alpha)
        self.path, self.header, self.layer, self.tiling = path, header, layer, tiling
        self.suffix, self.source = suffix_of(path), metadata_of(header)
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
        return 0 if self.tiling.is_tiled else 3 * _piece_bytes(self.layer, self.header.shape)

    def gathered_bytes(self) -> int:
        """Return the memory of the labels that this class's `open_tiled` gathers."""
        is_gathered = self.tiling.is_tiled and not self.layer.is_detailed
        size = self.layer.label_dtype.itemsize + self.layer.has_alpha * self.layer.dtype.itemsize
        return is_gathered * math.prod(self.header.shape) * size

    def open(self, stage: Stage) -> AbstractContextManager[Sink]:
        """Return a context that gives the sink for the tiling's windows."""
        if self.tiling.is_tiled:
            return self.open_tiled(stage)
        return nullcontext(Sink(lambda _, *part: part, lambda part: self.put_whole(stage, *part)))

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
        if layer.kind in _LIKE_THE_INPUT and self.source.format.is_array and axis is not None:
            return axis if layer.channels > 1 or self.header.channels == 1 else None
        has_axis = layer.kind == "memberships" or layer.channels > 1
        return len(self.header.shape) if has_axis else None


def _encode_for_canvas(
    layer: Layer, window: Window, labels: Array, details: Details
) -> tuple[Window, *tuple[Array, ...]]:
    """Return a window with what is gathered of it: its floats, or its labels and any alpha."""
    if layer.has_alpha:
        return window, labels, details(whole(labels.shape))
    return window, layer.draw(labels, details) if layer.is_detailed else labels


def _piece_bytes(layer: Layer, shape: tuple[int, ...]) -> int:
    """Return the size of the pieces in which a canvas draws a layer."""
    if not layer.is_detailed:
        return PIECE_BYTES
    share = math.prod(shape) * layer.pixel_bytes // _MEMBERSHIP_PIECES
    return min(max(share, 4 * PIECE_BYTES), _MAX_MEMBERSHIP_BYTES)


class Canvas(ExitStack):
    """Draws any part of a layer, for an image whose labels are all in memory.

    Floats that are drawn one channel at a time pass through a temporary file, which is removed
    when the context ends. Without `details`, the caller must `spill` them all first.
    """

    def __init__(self, layer: Layer, labels: Array, details: Any) -> None:
        super().__init__()
        self.layer, self.labels, self.details = layer, labels, details
        self._piece_pixels = _piece_bytes(layer, labels.shape) // layer.pixel_bytes
        self._spilled = RawArray(0, (layer.channels, *labels.shape), layer.dtype)

    def pixels(self, window: Window) -> Array:
        """Return a window's values, with channels last."""
        return self.layer.draw(self.labels, self.details, window)

    def channel(self, index: int, window: Window) -> Array:
        """Return one channel of a window."""
        if self.layer.kind == "image" and not self.layer.has_alpha:
            return np.asarray(self.layer.table[:, index][self.labels[window]])
        if not self.layer.is_detailed:
            return self.pixels(window)[..., index]
        if self.details is not None:
            for part in Windows.in_c_order(self.labels.shape, self._piece_pixels):
                self.spill(part, self.pixels(part))
            self.details = None
        return np.asarray(self._spilled.read(self._file, (slice(index, index + 1), *window))[0])

    def spill(self, window: Window, values: Array) -> None:
        """Put a window's floats in the temporary file, one channel after another."""
        for index, plane in enumerate(np.moveaxis(values, -1, 0)):
            self._spilled.write(self._file, (slice(index, index + 1), *window), plane.tobytes())

    def pieces(self, channel_axis: int | None, rows: int | None = None) -> Iterator[Array]:
        """Yield all values in the C order of an array that has its channels as `channel_axis`.

        With `rows`, a piece is whole planes, or starts at a multiple of that many rows of one.
        """
        shape, size = self.labels.shape, self._piece_pixels
        if rows and size < math.prod(shape[-2:]):
            size = max(size // (rows * shape[-1]), 1) * rows * shape[-1]
        if channel_axis in (None, len(shape)):
            yield from map(self.pixels, Windows.in_c_order(shape, size))
            return
        for outer in Windows.in_c_order(shape[:channel_axis], 1):
            for index in range(self.layer.channels):
                for inner in Windows.in_c_order(shape[channel_axis:], size):
                    yield self.channel(index, outer + inner)

    @cached_property
    def _file(self) -> IO[bytes]:
        import tempfile

        return self.enter_context(tempfile.TemporaryFile())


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
