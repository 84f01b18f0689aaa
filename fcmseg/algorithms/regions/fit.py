"""Finds the regions of an image that is read in windows, and labels any of those windows."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from fcmseg.algorithms.regions.borders import Borders
from fcmseg.algorithms.regions.cells import Cells, Plane
from fcmseg.algorithms.regions.graph import Goal, merge
from fcmseg.algorithms.regions.pieces import Share, block_of, check_pieces, join_shares
from fcmseg.algorithms.regions.sketch import Appearance, Sketch, sketch_cells
from fcmseg.algorithms.regions.superpixels import find_superpixels, superpixel_area
from fcmseg.arrays import Array
from fcmseg.backends.cpu import CpuBackend
from fcmseg.backends.protocol import label_dtype
from fcmseg.image import Image, Window, padded, shape_of, whole, within
from fcmseg.objects.blocks import Block
from fcmseg.objects.parts import connected_parts
from fcmseg.options import Options
from fcmseg.records import record
from fcmseg.threads import Threads

# The features' standard deviation, to which every sketch is brought. A photo's is about this.
USUAL_CONTRAST = 30.0


class Run(Protocol):
    """A run is a pass over an image, which gives the work's result on each window in order."""

    def __call__(
        self, purpose: str, *, work: Callable[[Image, Window], Any], halo: tuple[int, ...] | None
    ) -> Iterable[Any]: ...


@record(eq=False)
class Regions:
    """These are the regions of one image, which any worker can give to the pixels of a window."""

    shape: tuple[int, ...]
    plane: Plane
    borders: Borders
    count: int
    # Where regions were cut into pieces: the region of each piece of a window, by its corner.
    pieces: dict[tuple[int, ...], Array] | None = None

    @property
    def halo(self) -> tuple[int, ...]:
        """How far beyond a window, along each axis, the pixels that decide its labels reach."""
        return self.plane.halo(self.borders.cells, len(self.shape))

    def label(self, image: Image, window: Window) -> Array:
        """Return a window's labels, from an image that covers its halo too."""
        labels = self._overlapped(image, window)
        if self.pieces is not None:
            labels = self.pieces[_corner(window)][connected_parts(labels)[0]]
        return labels[self._block(window).own].reshape(shape_of(window))

    def share(self, image: Image, window: Window) -> tuple[tuple[int, ...], Share]:
        """Return a window's corner and its share of the regions' connected pieces."""
        return _corner(window), Share.of(self._overlapped(image, window), self._block(window))

    def renumbered(self, numbers: Array) -> "Regions":
        """Return the regions with each label, from 0, replaced by its entry in `numbers`."""
        count = int(numbers.max())
        if self.pieces is not None:
            pieces = {corner: numbers[each] for corner, each in self.pieces.items()}
            return replace(self, count=count, pieces=pieces)
        borders = replace(self.borders, labels=numbers[self.borders.labels])
        return replace(self, count=count, borders=borders)

    def _block(self, window: Window) -> Block:
        return block_of(self.plane.window(window), shape_of(self.plane.window(whole(self.shape))))

    def _overlapped(self, image: Image, window: Window) -> Array:
        """Return the labels of a window and of the next row and column, before any cutting."""
        around = padded(window, self.halo, self.shape)
        covered = self.plane.window(around)
        labels = self.borders.label(*self.plane.arrays(image, around), covered)
        return labels[within(self._block(window).overlapped, covered)]


def find_regions(
    header: Image, run: Run, pixels: int, appearance: Appearance, options: Options, threads: Threads
) -> Regions:
    """Return the regions of an image that has so many valid `pixels`, in no particular order."""
    plane, shape = Plane.of(header), header.shape
    box = plane.window(whole(shape))
    if pixels < math.prod(shape):
        found = run("bounding", work=partial(_corners, plane), halo=None)
        starts, stops = np.hsplit(np.array([*filter(None, found)]), 2)
        box = tuple(map(slice, starts.min(axis=0).tolist(), stops.max(axis=0).tolist()))
    cells = Cells.over(box)
    sketch = Sketch.blank(appearance.map.size, cells.shape)
    work = partial(_sketch_window, plane, cells, shape, appearance, threads)
    for chosen, part in run("sketching", work=work, halo=plane.halo(cells, len(shape))):
        sketch.put(chosen, part)
    appearance = _set_contrast(sketch, appearance)

    wanted = None if options.clusters == "auto" else options.clusters
    labels, graph = find_superpixels(sketch, wanted or 1, CpuBackend(threads))
    # The histograms of a few pixels differ by chance, so a small superpixel is no region.
    speck_area = superpixel_area(graph.areas.sum(), wanted or 1) / 2
    goal = Goal(wanted, speck_area, options.min_size / cells.area)
    graph, numbers = merge(graph, goal)
    check_pieces(count := len(graph.areas))
    labels = np.append(0, numbers + 1).astype(label_dtype(count)).take(labels)
    borders = Borders(cells, labels, sketch.planes.reshape(len(sketch.planes), -1), appearance)
    regions = Regions(shape, plane, borders, count)
    if cells.area == 1 or pixels == math.prod(shape_of(box)):
        return regions

    shares = dict(run("connecting", work=regions.share, halo=regions.halo))
    graph, tables = join_shares(shares.values(), graph, cells.area)
    graph, numbers = merge(graph, goal)
    numbers = np.append(0, numbers + 1).astype(label_dtype(len(graph.areas)))
    pieces = {corner: numbers[table] for corner, table in zip(shares, tables, strict=True)}
    return replace(regions, count=len(graph.areas), pieces=pieces)


def _set_contrast(sketch: Sketch, appearance: Appearance) -> Appearance:
    """Bring a sketch to the usual contrast in place, and return the appearance that gives it."""
    variances = (plane.var(dtype=np.float64, where=sketch.valid) for plane in sketch.planes)
    gain = USUAL_CONTRAST / (math.sqrt(sum(variances)) or 1)
    sketch.planes[:] *= np.float64(gain)
    return replace(appearance, gain=gain)


def _corner(window: Window) -> tuple[int, ...]:
    return tuple(span.start for span in window)


def _corners(plane: Plane, image: Image, window: Window) -> tuple[int, ...]:
    """Return the top, left, bottom and right of a window's valid pixels, or () if it has none."""
    (down, across), (_, valid) = plane.window(window), plane.arrays(image, window)
    if valid is None:
        return down.start, across.start, down.stop, across.stop
    rows, columns = (np.flatnonzero(valid.any(axis)) for axis in (1, 0))
    if not len(rows):
        return ()
    rows, columns = rows + down.start, columns + across.start
    return rows[0], columns[0], rows[-1] + 1, columns[-1] + 1


def _sketch_window(
    plane: Plane,
    cells: Cells,
    shape: tuple[int, ...],
    appearance: Appearance,
    threads: Threads,
    image: Image,
    window: Window,
) -> tuple[Window, Sketch]:
    """Return the cells that start in a window, and their sketch. `image` covers the halo too."""
    around = padded(window, plane.halo(cells, len(shape)), shape)
    chosen, arrays = cells.starting_in(plane.window(window)), plane.arrays(image, around)
    return chosen, sketch_cells(*arrays, plane.window(around), cells, chosen, appearance, threads)
