"""The collectors of the table of outputs: each takes what it needs from every labelled window."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from fcmseg.arrays import Array
from fcmseg.batch.request import Request
from fcmseg.errors import InputError, describe_shape
from fcmseg.image import Image, Window, size_unit
from fcmseg.io.input import Input
from fcmseg.io.layer import Kind, Layer
from fcmseg.io.metadata import metadata_of, with_metadata
from fcmseg.io.staging import Stage
from fcmseg.io.tiling import Tiling
from fcmseg.io.writer import writer_for
from fcmseg.pipeline.labelled import Labelled
from fcmseg.pipeline.labelling import Labeller
from fcmseg.pipeline.refining import LabelImage, object_sums
from fcmseg.records import record
from fcmseg.report.colours import class_colours
from fcmseg.report.document import Report
from fcmseg.report.grid import Grid
from fcmseg.result import Result

# A preview keeps every pixel up to this count under any budget, and this many planes beyond it.
MIN_PREVIEW_PIXELS, PREVIEW_PLANES = 1 << 24, 16
# What a pair of a class and a true value takes while it is merged and matched.
PAIR_BYTES, MIN_PAIRS = 128, 1 << 18


class Collector(NamedTuple):
    """A collector turns labelled windows into one output."""

    take: Callable[[Labelled], Any]  # runs where the window is, so it and its value must pickle
    put: Callable[[Any], object]  # is given those values, in the windows' order
    finish: Callable[[Result, Report], None] = lambda result, report: None


@record
class Destination:
    """This is all that a collector may need to know, and where it writes."""

    header: Image
    labeller: Labeller
    tiling: Tiling
    request: Request
    stage: Stage
    closing: ExitStack  # is closed after the last window
    final: LabelImage | None  # if the labels were gathered, as they are for objects


def layer(kind: str, path: Path, to: Destination) -> Collector:
    """Write a layer, such as the segmented image or the labels, in the format of `path`."""
    palette, has_gaps = to.labeller.palette, to.labeller.extent.weight < math.prod(to.header.shape)
    colours, numbers = None, None
    if kind == "labels":
        colours, numbers = class_colours(len(palette)), to.labeller.model.renumbering
        if numbers is not None:  # the file's tables then have a row for every number
            rows = numbers[1:].searchsorted(np.arange(numbers[-1]) + 1)
            palette, colours = palette[rows], colours[rows]
    drawn, header, found = (
        Layer(cast(Kind, kind), palette, has_gaps, colours),
        to.header,
        to.labeller.findings,
    )
    if kind == "image":
        empty = () if to.labeller.model.gray else found.empty_bands
        drawn = replace(
            drawn, has_alpha=found.has_alpha, empty_bands=empty, is_signed=found.is_signed
        )
        if metadata_of(header).nodata is None:
            header = with_metadata(header, nodata=found.nodata)
    sink = to.closing.enter_context(writer_for(path, header, drawn, to.tiling).open(to.stage))
    return Collector(partial(_encode, sink.encode, kind, numbers), sink.put)


def object_table(kind: str, path: Path, to: Destination) -> Collector:
    """Write the table of objects, and add their counts to the report."""
    from fcmseg.report.objects import add_counts, write_table

    assert to.final is not None
    table = to.final.empty_table()

    def finish(result: Result, report: Report) -> None:
        columns = table.columns()
        add_counts(report, columns["class"], to.request.writing.object_classes)
        with to.stage.open(path) as stream:
            write_table(stream, columns, size_unit(result.header))

    return Collector(object_sums, table.add, finish)


def preview(kind: str, path: Path, to: Destination) -> Collector:
    """Write a PNG of the classes in distinct colours, reduced if its labels cannot be held."""
    from fcmseg.io.formats.png import montage, write_colours

    if to.labeller.model.has_regions:
        return _bordered_preview(path, to)
    classes = len(to.labeller.palette)
    # The labels and the encoder's copy; or with too many classes for a palette, three of RGBA.
    grid = _preview_grid(to, 3 if classes < 256 else 14)
    gathered = _Gathered(grid)

    # At once after the last window, so that its labels are freed before a page takes room.
    @to.closing.push
    def write(failure: object, *_: object) -> None:
        if failure is None:
            with to.stage.open(path) as stream:
                sheet = montage(to.header, gathered.pop("labels"))
                write_colours(stream, sheet, class_colours(classes))

    return Collector(partial(_layers_on, grid, 0), gathered.put, partial(_warn_if_reduced, grid))


def _bordered_preview(path: Path, to: Destination) -> Collector:
    """Write a PNG of the image with the borders of its regions."""
    from fcmseg.io.formats.png import montage
    from fcmseg.report.borders import write_borders
    from fcmseg.report.display import for_display

    channels = min(to.header.channels, 3)
    # The values and the labels; the picture, the encoder's copy of it, and the lines.
    grid = _preview_grid(to, channels * to.header.pixels.itemsize + 16)
    gathered = _Gathered(grid)

    def finish(result: Result, report: Report) -> None:
        layers = {name: montage(to.header, gathered.pop(name)) for name in list(gathered)}
        picture = for_display(result, layers)[0]
        if picture.shape[-1] == 1:
            picture = picture.repeat(3, axis=-1)
        with to.stage.open(path) as stream:
            write_borders(stream, picture, layers["labels"])
        _warn_if_reduced(grid, result, report)

    return Collector(partial(_layers_on, grid, channels), gathered.put, finish)


def _preview_grid(to: Destination, pixel_bytes: int) -> Grid:
    """Return the pixels of a preview, each of which takes so many bytes until it is written."""
    limit = max(to.request.memory, 3 * MIN_PREVIEW_PIXELS) // pixel_bytes
    return Grid.over(
        to.header,
        pixels=limit,
        plane_pixels=range(limit // PREVIEW_PLANES, limit),
        planes=math.prod(to.header.shape),
        longest_side=limit // 16,  # each index along an axis takes 8 bytes
    )


def _warn_if_reduced(grid: Grid, result: Result, report: Report) -> None:
    if not grid.is_whole:
        shape = describe_shape(grid.shape)
        report["warnings"].append(f"To fit --memory, the preview is drawn from {shape} pixels.")


def page(kind: str, path: Path, to: Destination) -> Collector:
    """Write the visual report."""
    from fcmseg.report.html.page import write_page
    from fcmseg.report.html.shown import Shown

    shown = Shown.plan(to.header, to.labeller.model, to.request.memory)
    gathered = _Gathered(shown.grid)

    def finish(result: Result, report: Report) -> None:
        with to.stage.open(path) as stream:
            write_page(stream, result, report, shown, gathered)

    return Collector(shown.take, gathered.put, finish)


def truth_scores(to: Destination, opened: Input) -> Collector:
    """Add the scores against `--truth`, which is a side input of `opened`, to the report."""
    from fcmseg.report.truth import Confusion

    kind = to.request.reading.truth_as
    parts: list[Confusion] = []

    def put(part: Confusion) -> None:
        parts.append(part)
        # Merging whenever they have doubled keeps both the memory and the total time linear.
        if len(parts) > 1 and sum(len(each.counts) for each in parts) > 2 * len(parts[0].counts):
            parts[:] = [Confusion.merged(parts)]
        if len(parts[0].counts) > max(to.request.memory // PAIR_BYTES, MIN_PAIRS):
            raise InputError("The truth has too many values for --memory. Give a label map.")

    def finish(result: Result, report: Report) -> None:
        confusion, classes = Confusion.merged(parts), len(result.centers)
        if not len(confusion.counts):
            raise InputError("The truth labels none of the pixels that were segmented.")
        has_objects = kind == "objects" or (
            kind == "auto" and confusion.numbers_objects(to.header.shape, classes)
        )
        scores = (confusion.as_foreground() if has_objects else confusion).score(classes)
        unlabelled = int(result.counts.sum()) - scores["pixels"]
        objects = int(np.count_nonzero(confusion.boxes.values)) if has_objects else None
        report["truth"] = scores | {"unlabelled": unlabelled, "objects": objects}

    return Collector(partial(_confusion, Confusion.of, opened, kind), put, finish)


def take_all(takes: list[Callable[[Labelled], Any]], labelled: Labelled) -> list[Any]:
    """Return what each of several collectors takes from a window."""
    labelled = labelled.on_host()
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


def _encode(
    encode: Callable[..., Any], kind: str, numbers: Array | None, labelled: Labelled
) -> Any:
    details = {"image": labelled.alpha, "corrected": labelled.corrected}.get(
        kind, labelled.memberships
    )
    labels = labelled.labels if numbers is None else numbers[labelled.labels]
    return encode(labelled.window, labelled.objects if kind == "objects" else labels, details)


def _layers_on(
    grid: Grid, channels: int, labelled: Labelled
) -> tuple[Window, dict[str | int, Array]]:
    """Return the part of the grid in a window, with its labels and its first so many channels."""
    part, mesh = grid.within(labelled.window)
    layers: dict[str | int, Array] = {"labels": labelled.labels}
    layers |= {each: labelled.image.pixels[..., each] for each in range(channels)}
    return part, layers if grid.is_whole else {name: each[mesh] for name, each in layers.items()}


def _confusion(count: Callable[..., Any], opened: Input, kind: str, labelled: Labelled) -> Any:
    truth, known = opened.read_side("truth", labelled.window)
    labels = labelled.labels if known is None or kind != "auto" else labelled.labels * known
    return count(labels, truth, [span.start for span in labelled.window])
