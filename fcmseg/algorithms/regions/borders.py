"""Gives an image's own pixels the regions of its cells, with the borders on the image's edges.

A cell's middle pixel keeps its region. Between two middles of different regions there is one cut:
first along the rows of middles, and then down every column. So each pixel is joined to a middle by
pixels of its region, and regions that are connected in the sketch are connected in the image.
"""

import numpy as np

from fcmseg.algorithms.regions.cells import Cells
from fcmseg.algorithms.regions.sketch import Appearance
from fcmseg.arrays import Array, Mask
from fcmseg.image import Window, shape_of, within
from fcmseg.records import record
from fcmseg.threads import CACHE_VALUES, blocks

# A pixel votes wholly for the cell to which its squared distance is less by this much.
CLEAR_MARGIN = 25.0


@record(eq=False)
class Borders:
    """Borders hold the regions of the cells, and what is needed to place them between pixels."""

    cells: Cells
    labels: Array  # of the cells, and 0 for those without a valid pixel
    features: Array  # (features, cells)
    appearance: Appearance

    def label(self, pixels: Array, valid: Mask | None, window: Window) -> Array:
        """Return the labels of the pixels in a window of the plane.

        They are those of the whole plane, except within a cell's side of an edge that is not its.
        """
        labels = np.zeros(shape_of(window), self.labels.dtype)
        pairs = zip(window, self.cells.box, strict=True)
        box = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
        if min(shape_of(box)) > 0:
            own = within(box, window)
            labels[own] = self._label_box(pixels[own], None if valid is None else valid[own], box)
        return labels if valid is None else labels * valid

    def _label_box(self, pixels: Array, valid: Mask | None, box: Window) -> Array:
        if self.cells.area == 1:
            return self.labels[within(box, self.cells.box)]
        (rows, heights, ys), (columns, widths, xs) = (self._along(axis, box) for axis in (0, 1))
        cells = rows[:, np.newaxis] * self.labels.shape[1] + columns
        lines = ys.clip(0, len(pixels) - 1)
        # The cell that each pixel in a row of middles goes with, by column.
        owners = cells.T.repeat(widths, axis=0)
        across = pixels[lines].swapaxes(0, 1), None if valid is None else valid[lines].T
        self._cut(cells.T, xs, *across, owners, np.arange(self.labels.size))
        labels: Array = self.labels.take(owners.T).repeat(heights, axis=0)
        self._cut(owners.T, ys, pixels, valid, labels, self.labels.ravel())
        return labels

    def _along(self, axis: int, box: Window) -> tuple[Array, Array, Array]:
        """Return the cells that a box meets along an axis, and their lengths and middles in it."""
        edges, span = self.cells.edges(axis), box[axis]
        first = edges.searchsorted(span.start, "right") - 1
        edges = edges[first : edges.searchsorted(span.stop) + 1] - span.start
        lengths = np.diff(edges.clip(0, span.stop - span.start))
        return first + np.arange(len(lengths)), lengths, (edges[:-1] + edges[1:]) // 2

    def _cut(
        self,
        owners: Array,
        middles: Array,
        pixels: Array,
        valid: Mask | None,
        output: Array,
        table: Array,
    ) -> None:
        """Write `table[cell]` to the pixels between two regions, down each column of `output`.

        `owners` are the cells that the pixels in the rows `middles` go with.
        """
        regions, is_inside = self.labels.take(owners), (middles >= 0) & (middles < len(pixels))
        differ = (regions[:-1] != regions[1:]) & (regions[:-1] != 0) & (regions[1:] != 0)
        gaps, columns = np.nonzero(differ & (is_inside[:-1] & is_inside[1:])[:, np.newaxis])
        steps = np.arange(1, np.diff(middles).max(initial=1))
        if not len(steps):
            return
        for span in blocks(len(gaps), CACHE_VALUES // (len(steps) * pixels.shape[-1])):
            gap, x = gaps[span, np.newaxis], columns[span, np.newaxis]
            above, below = owners[gap, x], owners[gap + 1, x]
            # The last cell may be short, and the steps past its middle then stay on that.
            y = np.minimum(middles[gap] + steps, middles[gap + 1])
            values = pixels[y, x]
            is_kept = np.ones(y.shape, bool) if valid is None else valid[y, x]
            values[~is_kept] = 0
            seen = self.appearance(values.reshape(y.size, -1)).T.reshape(-1, *y.shape)
            to_above, to_below = (
                np.square(seen - self.features[:, cell]).sum(axis=0) for cell in (above, below)
            )
            votes = 1 + is_kept * ((to_below - to_above) / CLEAR_MARGIN).clip(-1, 1)
            cuts = np.rint((votes * (y < middles[gap + 1])).sum(axis=1, keepdims=True) / 2)
            output[y, x] = table[np.where(steps <= cuts, above, below)]
