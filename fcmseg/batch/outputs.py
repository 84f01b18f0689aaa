"""Names the outputs of one input, and writes those of a result that is in memory."""

from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from fcmseg.arrays import Array
from fcmseg.batch.job import Job
from fcmseg.image import Image, Window, shape_of, whole
from fcmseg.io import Kind, Layer, Stage, Tiling, open_writer, output_suffix, requested_suffix
from fcmseg.io.staging import MemoryStage
from fcmseg.report.colours import class_colours
from fcmseg.report.document import Report
from fcmseg.result import Result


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
    image, labels, colours = result.source, result.labels, class_colours(len(result.centers))
    if kind == "html":
        from fcmseg.report.html.page import write_page

        with stage.open(path) as stream:
            write_page(result, report, stream)
    elif kind == "preview":
        from fcmseg.io.formats.png import montage, write_colours

        with stage.open(path) as stream:
            write_colours(stream, montage(image, labels), colours)
    else:
        layer = Layer(cast(Kind, kind), result.palette, not labels.all(), colours)
        with open_writer(stage, path, image, layer, Tiling.whole(image.shape)) as sink:
            sink.put(sink.encode(whole(image.shape), labels, partial(_memberships_in, result)))


def streamed(result: Result) -> bytes:
    """The segmented image, for standard output."""
    channels = result.palette.shape[1]
    path = Path("image" + output_suffix(result.source, "image", channels=channels, to_stream=True))
    stage = MemoryStage()
    write_output(stage, "image", path, result, {})
    return stage.files[path].getvalue()


def _memberships_in(result: Result, window: Window) -> Array:
    places = np.ix_(*(np.arange(span.start, span.stop) for span in window))
    flat = np.ravel(np.ravel_multi_index(places, result.labels.shape))
    return result.memberships_at(flat).reshape(*shape_of(window), -1)
