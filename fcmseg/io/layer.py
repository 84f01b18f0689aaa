"""Says what an output shows of each pixel, and draws any part of that from the labels.

Labels are 1 to c, and 0 where a pixel was left out. For "objects" they are the objects' numbers.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import IO, Any, Literal

import numpy as np

from fcmseg.arrays import Array
from fcmseg.backends.protocol import label_dtype
from fcmseg.image import Window, stored_value, whole
from fcmseg.io.reader import RawArray
from fcmseg.io.tiling import Windows
from fcmseg.records import record
from fcmseg.threads import cached_property

Kind = Literal["image", "labels", "memberships", "corrected", "objects"]
# Returns what an output needs beside the labels, for a part of a window that is given relative to
# it: float32 memberships or corrected values, or the alpha of a segmented image that has one.
Details = Callable[[Window], Array]
# These kinds have the channels of the input.
LIKE_THE_INPUT = ("image", "corrected")

# An image in memory is drawn in pieces of this size, which stay in the cache.
PIECE_BYTES = 1 << 18
# Each call for memberships has a fixed cost, so they come in a few larger pieces.
_MEMBERSHIP_PIECES, _MAX_MEMBERSHIP_BYTES = 32, 1 << 24


@record(eq=False)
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
    def is_numbered(self) -> bool:
        """Whether the values are the labels themselves."""
        return self.kind in ("labels", "objects")

    @property
    def channels(self) -> int:
        if self.is_numbered:
            return 1
        return int(self.palette.shape[1] if self.kind in LIKE_THE_INPUT else self.palette.shape[0])

    @property
    def is_detailed(self) -> bool:
        """Whether the values are floats that the labels do not tell."""
        return self.kind in ("memberships", "corrected")

    @property
    def label_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint32) if self.kind == "objects" else label_dtype(len(self.palette))

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.kind == "image":
            # By name, since Zarr does not know C's long long, which tifffile gives for int64.
            return np.dtype(self.palette.dtype.name)
        return self.label_dtype if self.is_numbered else np.dtype(np.float32)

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
        if self.is_numbered:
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
        is_needed = self.has_gaps or self.empty_bands or self.is_numbered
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


def piece_bytes(layer: Layer, shape: tuple[int, ...]) -> int:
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
        self._piece_pixels = piece_bytes(layer, labels.shape) // layer.pixel_bytes
        self._spilled = RawArray(0, (layer.channels, *labels.shape), layer.dtype)

    def pixels(self, window: Window) -> Array:
        """Return a window's values, with channels last."""
        if self.details is None:
            every = slice(0, self.layer.channels)
            return np.moveaxis(self._spilled.read(self._file, (every, *window)), 0, -1)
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
