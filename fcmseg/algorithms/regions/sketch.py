"""The sketch of an image: the features of its cells, in which distance is what an eye sees."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from fcmseg.algorithms.regions.cells import Cells
from fcmseg.arrays import Array, Mask
from fcmseg.core.chunks import Chunk
from fcmseg.core.features import FeatureMap, luma
from fcmseg.core.samples import Samples
from fcmseg.core.space import choose_space, principal_space, white_of
from fcmseg.image import Image, Window, shape_of, shifted, within
from fcmseg.io.tiling import Windows
from fcmseg.options import Options
from fcmseg.records import record
from fcmseg.threads import CACHE_VALUES, Threads

# Colour tells things apart better than lightness does, which shadows change.
CHROMA_WEIGHT = 1.5
MAX_COMPONENTS = 4


@record(eq=False)
class Appearance:
    """An appearance gives pixels their features: CIELAB, grey, or leading principal components."""

    map: FeatureMap
    gray: bool
    gain: float = 1.0

    @classmethod
    def of(cls, samples: Samples, options: Options, header: Image) -> Self:
        """Return the appearance of an image whose samples, without its strays, are given."""
        samples, space = choose_space(samples, replace(options, space="native"), header.peak)
        low, high = samples.extent.low, samples.extent.high
        # Strays take the nearest usual value, lest they set the contrast.
        clamp, gray = np.array([low, high]), options.space == "gray"
        is_rgb = len(low) == 3 or (len(low) == 4 and low[3] == high[3])
        is_signed = low.min() < high.max() / -4
        if is_rgb and options.is_euclidean and header.subject != "channels" and not is_signed:
            weights = np.array([1, CHROMA_WEIGHT, CHROMA_WEIGHT])
            white = white_of(high[:3], options.peak or header.peak)
            return cls(FeatureMap(np.zeros(3), weights, clamp=clamp[:, :3], lab_white=white), gray)
        return cls(replace(principal_space(samples, space, MAX_COMPONENTS).map, clamp=clamp), gray)

    def __call__(self, values: Array) -> Array:
        """Return the float32 features of (n, channels) finite values."""
        values = Chunk.of_pixels(values).values
        rows = luma(values)[:, np.newaxis] if self.gray else values[:, : len(self.map.offset)]
        return (self.map.to_features(rows) * self.gain).astype(np.float32)


class Sketch(NamedTuple):
    """A sketch has a pixel for each cell, which is valid if any of the cell's own pixels is."""

    planes: Array  # (features, rows, columns) float32, and 0 where not valid
    valid: Mask

    @classmethod
    def blank(cls, features: int, shape: tuple[int, ...]) -> Self:
        return cls(np.zeros((features, *shape), np.float32), np.zeros(shape, bool))

    @classmethod
    def of(
        cls, pixels: Array, valid: Mask | None, sides: tuple[int, int], appearance: Appearance
    ) -> Self:
        """Return the sketch of (rows, columns, channels) pixels that start at a cell's corner."""
        if valid is not None and not valid.all():
            pixels = np.where(valid[..., np.newaxis], pixels, pixels.dtype.type(0))
        counts = _cell_sums(np.ones(pixels.shape[:2], bool) if valid is None else valid, sides)
        if sides != (1, 1):
            with np.errstate(over="ignore", invalid="ignore"):  # of strays, which are clamped
                means = _cell_sums(pixels, sides) / np.maximum(counts, 1)[..., np.newaxis]
            # Colours of 8 bits are decoded by a table.
            is_colour = pixels.dtype == np.uint8 and appearance.map.lab_white is not None
            pixels = np.rint(means).astype(np.uint8) if is_colour else np.nan_to_num(means)
        planes = appearance(pixels.reshape(counts.size, -1)).T.reshape(-1, *counts.shape)
        return cls(planes * (counts > 0), counts > 0)

    def put(self, cells: Window, part: "Sketch") -> None:
        """Copy in the sketch of some of the cells."""
        self.planes[:, *cells], self.valid[cells] = part


def sketch_cells(
    pixels: Array,
    valid: Mask | None,
    origin: Window,
    cells: Cells,
    chosen: Window,
    appearance: Appearance,
    threads: Threads,
) -> Sketch:
    """Return the sketch of the `chosen` cells, from pixels that cover the window `origin`."""
    sketch = Sketch.blank(appearance.map.size, shape_of(chosen))
    if not sketch.valid.size:
        return sketch
    # The sums of a batch's rows then stay in the cache.
    size = CACHE_VALUES // 2 // (pixels.shape[-1] * cells.sides[1])
    batches = Windows.in_c_order(shape_of(chosen), size)

    def draw(span: slice) -> None:
        batch = batches[span.start]
        own = within(cells.pixels_of(shifted(batch, chosen)), origin)
        mask = None if valid is None else valid[own]
        sketch.put(batch, Sketch.of(pixels[own], mask, cells.sides, appearance))

    threads.map(draw, [slice(index, index + 1) for index in range(len(batches))])
    return sketch


def _cell_sums(values: Array, sides: tuple[int, int]) -> Array:
    """Return the sums over cells along the first two axes, added in an order that is fixed."""
    is_short = values.dtype.kind in "bu" and values.itemsize == 1 and sides[0] * sides[1] < 1 << 24
    for side in sides:
        sums: Array = values[::side].astype(np.uint32 if is_short else np.float64)
        for offset in range(1, min(side, len(values))):
            part = values[offset::side]
            sums[: len(part)] += part
        values = sums.swapaxes(0, 1)
    return values
