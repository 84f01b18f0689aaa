"""Outputs that are written a block at a time: any process encodes tiles, and one places them."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fcmseg.arrays import Array
from fcmseg.io.layers import Layer, Memberships
from fcmseg.threads import blocks
from fcmseg.windows import Window, whole, with_channels


class Tile(NamedTuple):
    window: Window  # of the stored array
    data: bytes


@dataclass(frozen=True)
class Layout:
    """A stored array and its tiles. `channel_axis` is None if it has no such axis."""

    shape: tuple[int, ...]
    tile: tuple[int, ...]
    channel_axis: int | None

    @classmethod
    def of(
        cls, shape: tuple[int, ...], tile: tuple[int, ...], axis: int | None, channels: int
    ) -> Self:
        """For an image of this shape, with all its channels in each tile."""
        if axis is None:
            return cls(shape, tile, None)
        shape, tile = ((*each[:axis], channels, *each[axis:]) for each in (shape, tile))
        return cls(shape, tile, axis)

    @property
    def grid(self) -> tuple[int, ...]:
        """How many tiles lie along each axis."""
        return tuple(-(-n // side) for n, side in zip(self.shape, self.tile, strict=True))

    def place(self, tile: Tile) -> tuple[int, ...]:
        return tuple(span.start // side for span, side in zip(tile.window, self.tile, strict=True))


class Encoder:
    """Turns a block into tiles. `pack` is given a tile's values, and the shape of a whole one."""

    def __init__(
        self, legend: Layer, layout: Layout, pack: Callable[[Array, tuple[int, ...]], bytes]
    ) -> None:
        """The labels of `legend` are 0, 1, 2 and so on, each once."""
        self._layout, self._pack, self._fill = layout, pack, legend.fill
        is_fuzzy = isinstance(legend, Memberships)
        self._table = None if is_fuzzy else legend.pixels(0, legend.labels.size)

    def encode(self, window: Window, labels: Array, memberships: Callable[[], Array]) -> list[Tile]:
        """The window starts at the corner of a tile."""
        if self._table is None:
            values = memberships().reshape(*labels.shape, -1)
            values[labels == 0] = self._fill
        else:
            values = self._table.take(labels, axis=0)
        axis, shape = self._layout.channel_axis, self._layout.tile
        window = with_channels(window, axis, values.shape[-1])
        values = values[..., 0] if axis is None else np.moveaxis(values, -1, axis)
        return [
            Tile(tuple(map(_shifted, part, window)), self._pack(values[part], shape))
            for part in itertools.product(*map(blocks, values.shape, shape))
        ]


class Sink(NamedTuple):
    encoder: Encoder
    put: Callable[[Iterable[Tile]], None]


def padded(values: Array, shape: tuple[int, ...]) -> Array:
    """A contiguous tile of this shape, since those at the edges are stored whole."""
    if values.shape == shape:
        return np.ascontiguousarray(values)
    tile = np.zeros(shape, values.dtype)
    tile[whole(values.shape)] = values
    return tile


def _shifted(span: slice, origin: slice) -> slice:
    return slice(origin.start + span.start, origin.start + span.stop)
