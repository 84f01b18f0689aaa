"""Names the outputs of one input, and writes those of a result that is in memory."""

import io
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np

from fcmseg.arrays import Array
from fcmseg.batch.job import Job
from fcmseg.image import Image
from fcmseg.io import (
    Kind,
    Stage,
    output_suffix,
    requested_suffix,
    suffix_of,
    write_labels,
    write_memberships,
    write_preview,
    write_segmented,
)
from fcmseg.io.names import family_of
from fcmseg.report.colours import class_colours
from fcmseg.report.document import Report
from fcmseg.result import Result
from fcmseg.windows import Window

# Sizes a small image's Zarr chunks, whatever --memory is.
ZARR_BUDGET = 500_000_000


def name_outputs(job: Job, image: Image) -> dict[str, Path]:
    """The files to write, but for the report."""
    names = job.names
    if names is None:
        return {}
    suffixes = {
        "image": output_suffix(
            image,
            "image",
            channels=1 if job.request.options.space == "gray" else None,
            requested=requested_suffix(names.chosen) if names.chosen else None,
        )
    }
    for kind in job.request.writing.extras:
        suffixes[kind] = ".html" if kind == "html" else output_suffix(image, cast(Kind, kind))
    return {kind: names.path(kind, suffixes[kind]) for kind in suffixes}


def write_output(stage: Stage, kind: str, path: Path, result: Result, report: Report) -> None:
    if family_of(path) == "zarr":
        _write_zarr(stage, kind, path, result)
    else:
        with stage.open(path) as stream:
            _write(kind, stream, suffix_of(path), result, report)


def streamed(result: Result) -> bytes:
    """The segmented image, for standard output."""
    suffix = output_suffix(result.source, "image", channels=result.palette.shape[1])
    suffix = ".npy" if suffix.endswith(".zarr") else suffix  # a store is a folder
    stream = io.BytesIO()
    write_segmented(stream, suffix, result.source, result.labels, result.palette)
    return stream.getvalue()


def _write(kind: str, stream: BinaryIO, suffix: str, result: Result, report: Report) -> None:
    source, labels, classes = result.source, result.labels, len(result.centers)
    match kind:
        case "image":
            write_segmented(stream, suffix, source, labels, result.palette)
        case "labels":
            write_labels(stream, suffix, source, labels, class_colours(classes))
        case "memberships":
            write_memberships(stream, suffix, source, labels, result.membership_pieces(), classes)
        case "preview":
            write_preview(stream, source, labels, class_colours(classes))
        case "html":
            from fcmseg.report.html.page import write_page

            write_page(result, report, stream)


def _write_zarr(stage: Stage, kind: str, path: Path, result: Result) -> None:
    from fcmseg.io.tiled import open_tiled
    from fcmseg.io.tiling import Tiling

    image, labels, palette = result.source, result.labels, result.palette
    grain, maps = (1,) * labels.ndim, len(palette) * (kind == "memberships")
    tiling = Tiling.plan(image, grain, ZARR_BUDGET, maps)
    has_gaps = not labels.all()
    colours = class_colours(len(palette))
    with open_tiled(
        stage, kind, path, image, tiling, palette=palette, colours=colours, has_gaps=has_gaps
    ) as sink:
        for window in tiling.windows:
            memberships = partial(_memberships_in, result, window)
            sink.put(sink.encoder.encode(window, labels[window], memberships))


def _memberships_in(result: Result, window: Window) -> Array:
    places = np.ix_(*(np.arange(span.start, span.stop) for span in window))
    return result.memberships_at(np.ravel(np.ravel_multi_index(places, result.labels.shape)))
