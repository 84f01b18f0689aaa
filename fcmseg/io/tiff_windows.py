"""A TIFF image, a window at a time. The samples mean what they mean when it is read whole."""

import math
from dataclasses import replace

import numpy as np

from fcmseg.arrays import Array
from fcmseg.image import Image
from fcmseg.io import samples
from fcmseg.io.channels import leave_out
from fcmseg.io.request import NotInChunksError
from fcmseg.io.tiff import Chosen, turned_upright
from fcmseg.io.tiff_colours import alpha_index, looks_like_data
from fcmseg.io.tiff_segments import StoredSeries
from fcmseg.io.tiff_series import Series
from fcmseg.windows import Window, first_pixel, matching_window, outline_of, shape_of, whole

# Whether a band that is marked as alpha holds data is judged from this many windows.
ALPHA_PROBES, ALPHA_PROBE_SIDE = 8, 256


class TiffWindows:
    def __init__(self, chosen: Chosen) -> None:
        """The file must be open now, and need not be later."""
        series = chosen.series
        self._chosen, self._stored = chosen, StoredSeries(series)
        self._axes = [axis for axis in range(len(series.shape)) if axis not in chosen.channel_axes]
        if any(series.axes[axis] == "S" for axis in self._axes):
            raise NotInChunksError("its samples can only be channels; drop --channel-axis")
        self._shape = tuple(series.shape[axis] for axis in self._axes)
        self._masks = [
            StoredSeries(Series([mask]))
            for mask in series.masks
            if mask.size == math.prod(self._shape)
        ]
        self._alpha_is_data = self._judge_alpha()
        corner = self._read_stored(first_pixel(len(self._shape)))
        self.outline = chosen.describe(outline_of(corner, self._shape))
        self._orientation = chosen.orientation if len(self._shape) > 1 else 1
        self.grain = tuple(self._stored.grain[axis] for axis in self._axes)
        if self._orientation in samples.TRANSPOSED:
            self.grain = (*self.grain[:-2], self.grain[-1], self.grain[-2])

    def read(self, window: Window) -> Image:
        stored = samples.stored_window(window, self.outline.shape, self._orientation)
        part = turned_upright(self._read_stored(stored), self._orientation)
        return replace(self.outline, pixels=samples.packed(part.pixels), valid=part.valid)

    def _read_stored(self, window: Window) -> Image:
        part = self._chosen.arrange(self._decode(window), self._alpha_is_data)
        for mask in self._masks:
            inside = mask.read(matching_window(window, self._shape, mask.shape))
            part = leave_out(part, inside.reshape(shape_of(window)) != 0)
        return part

    def _decode(self, window: Window) -> Array:
        spans = dict(zip(self._axes, window, strict=True))
        stored = whole(self._stored.shape)
        return self._stored.read(tuple(spans.get(i, span) for i, span in enumerate(stored)))

    def _judge_alpha(self) -> bool | None:
        series = self._chosen.series
        index = alpha_index(series.page)
        if index is None or "S" not in series.axes:
            return None
        sides = [1] * (len(self._shape) - 2) + [ALPHA_PROBE_SIDE] * 2
        alphas = []
        for probe in range(ALPHA_PROBES):
            starts = [length * probe // ALPHA_PROBES for length in self._shape]
            spans = zip(starts, sides, self._shape, strict=False)
            window = tuple(slice(start, min(start + side, end)) for start, side, end in spans)
            alphas.append(self._decode(window).take(index, series.axes.index("S")).ravel())
        return looks_like_data(np.concatenate(alphas))
