"""The collectors of the table of outputs: each takes what it needs from every labelled window."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from fcmseg.arrays import Array
from fcmseg.errors import InputError, describe_shape
from fcmseg.image import Image, Window
from fcmseg.io.input import Input
from fcmseg.io.pixels import count_partial_nodata, noting_partial_nodata
from fcmseg.io.staging import Stage
from fcmseg.io.tiling import Tiling
from fcmseg.io.writer import Kind, Layer, writer_for
from fcmseg.pipeline.labelling import Labeller
from fcmseg.report.colours import class_colours
from fcmseg.report.document import Report
from fcmseg.report.grid import Grid
from fcmseg.result import Labelled, Result

# A preview keeps every pixel up to this count under any budget, and this many planes beyond it.
MIN_PREVIEW_PIXELS, PREVIEW_PLANES = 1 << 24, 16
# What a pair of a class and a true value takes while it is merged and matched.
PAIR_BYTES, MIN_PAIRS = 128, 1 << 18


class Collector(NamedTuple):
    """A collector turns labelled windows into one output."""

    take: Callable[[Labelled], Any]  # runs where the window is, so it and its value must pickle
    put: Callable[[Any], object]  # is given those values, in the windows' order
    finish: Callable[[Result, Report], None] = lambda result, report: None


@dataclass(frozen=True)
class Destination:
    """This is all that a collector may need to know, and where it writes."""

    opened: Input
    header: Image
    labeller: Labeller
    tiling: Tiling
    memory: int
    stage: Stage
    closing: ExitStack  # is closed after the last window


def layer(kind: str, path: Path, to: Destination) -> Collector:
    """Write the segmented image, the labels or the memberships, in the format of `path`."""
    palette, has_gaps = to.labeller.palette, to.labeller.extent.pixels < math.prod(to.header.shape)
    colours = class_colours(len(palette)) if kind == "labels" else None
    drawn = Layer(cast(Kind, kind), palette, has_gaps, colours)
    sink = to.closing.enter_context(writer_for(path, to.header, drawn, to.tiling).open(to.stage))
    return Collector(partial(_encode, sink.encode), sink.put)


def preview(kind: str, path: Path, to: Destination) -> Collector:
    """Write a PNG of the classes in distinct colours, reduced if its labels cannot be held."""
    from fcmseg.io.formats.png import montage, write_colours

    classes, size = len(to.labeller.palette), math.prod(to.header.shape)
    # The labels and the encoder's copy; or with too many classes for a palette, three of RGBA.
    limit = max(to.memory, 3 * MIN_PREVIEW_PIXELS) // (3 if classes < 256 else 14)
    grid = Grid.over(
        to.header,
        pixels=limit,
        plane_pixels=range(limit // PREVIEW_PLANES, limit),
        planes=size,
        longest_side=limit // 16,  # each index along an axis takes 8 bytes
    )
    gathered = _Gathered(grid)

    # At once after the last window, so that its labels are freed before a page takes room.
    @to.closing.push
    def write(failure: object, *_: object) -> None:
        if failure is None:
            with to.stage.open(path) as stream:
                sheet = montage(to.header, gathered.pop("labels"))
                write_colours(stream, sheet, class_colours(classes))

    def finish(result: Result, report: Report) -> None:
        if not grid.is_whole:
            shape = describe_shape(grid.shape)
            report["warnings"].append(f"To fit --memory, the preview is drawn from {shape} pixels.")

    return Collector(partial(_labels_on, grid), gathered.put, finish)


def page(kind: str, path: Path, to: Destination) -> Collector:
    """Write the visual report."""
    from fcmseg.report.html.page import write_page
    from fcmseg.report.html.shown import Shown

    shown = Shown.plan(to.header, to.labeller.model, to.memory)
    gathered = _Gathered(shown.grid)

    def finish(result: Result, report: Report) -> None:
        with to.stage.open(path) as stream:
            write_page(stream, result, report, shown, gathered)

    return Collector(shown.take, gathered.put, finish)


def truth_scores(to: Destination) -> Collector:
    """Add the scores against `--truth` to the report."""
    from fcmseg.report.truth import Confusion

    parts: list[Confusion] = []

    def put(part: Confusion) -> None:
        parts.append(part)
        # Merging whenever they have doubled keeps both the memory and the total time linear.
        if len(parts) > 1 and sum(len(each.counts) for each in parts) > 2 * len(parts[0].counts):
            parts[:] = [Confusion.merged(parts)]
        if len(parts[0].counts) > max(to.memory // PAIR_BYTES, MIN_PAIRS):
            raise InputError("The truth has too many values for --memory. Give a label map.")

    def finish(result: Result, report: Report) -> None:
        report["truth"] = Confusion.merged(parts).score(len(result.centers))

    return Collector(partial(_confusion, Confusion.of, to.opened), put, finish)


def partial_nodata(to: Destination) -> Collector:
    """Warn of pixels that have the nodata value in some bands only."""
    total = np.zeros((), np.int64)

    def finish(result: Result, report: Report) -> None:
        notices = noting_partial_nodata(to.header, int(total)).notices
        report["warnings"][: len(to.header.notices)] = notices

    return Collector(_partial_nodata, total.__iadd__, finish)


def take_all(takes: list[Callable[[Labelled], Any]], labelled: Labelled) -> list[Any]:
    """Return what each of several collectors takes from a window."""
    return [take(labelled) for take in takes]


class _Gathered(dict[str | int, Array]):
    """These are named layers of a grid's pixels, which fill up window by window."""

    def __init__(self, grid: Grid) -> None:
        self._shape = grid.shape

    def put(self, part: tuple[Window, dict[str | int, Array]]) -> None:
        window, layers = part
        for name, values in layers.items():
            if values.shape == self._shape:
                self[name] = values
                continue
            if name not in self:
                self[name] = np.zeros(self._shape, values.dtype)
            self[name][window] = values


def _encode(encode: Callable[..., Any], labelled: Labelled) -> Any:
    return encode(labelled.window, labelled.labels, labelled.memberships)


def _labels_on(grid: Grid, labelled: Labelled) -> tuple[Window, dict[str, Array]]:
    part, mesh = grid.within(labelled.window)
    return part, {"labels": labelled.labels if grid.is_whole else labelled.labels[mesh]}


def _confusion(count: Callable[[Array, Array], Any], opened: Input, labelled: Labelled) -> Any:
    return count(labelled.labels, opened.read_truth(labelled.window))


def _partial_nodata(labelled: Labelled) -> int:
    return count_partial_nodata(labelled.image)
