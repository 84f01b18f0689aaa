"""The work on inputs that are read in chunks. Importing this imports Dask."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from operator import call
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from fcmseg.arrays import Array
from fcmseg.batch.job import Job
from fcmseg.batch.opening import open_input
from fcmseg.batch.request import Request
from fcmseg.batch.site import Site
from fcmseg.chunked.labeller import Labeller
from fcmseg.chunked.scheduling import LocalThreads
from fcmseg.chunked.segmentation import Segmentation
from fcmseg.chunked.source import Passes, Piece
from fcmseg.errors import FcmsegError
from fcmseg.image import Image, Window, header_of, placeholder, whole
from fcmseg.io import Input, Kind, Layer, Stage, Tiling, open_writer
from fcmseg.io.pixels import count_partial_nodata, noting_partial_nodata
from fcmseg.model import Model, PixelType
from fcmseg.report.colours import class_colours
from fcmseg.result import Result
from fcmseg.steps import check_joinable
from fcmseg.threads import usable_cores

# A thread that counts 24-bit colours has a table of them, and a heap that keeps what it frees.
COLOUR_TABLE_BYTES = 56_000_000


def segment_in_chunks(
    job: Job, large: Input, outputs: dict[str, Path], stage: Stage, site: Site
) -> Result:
    """Writes the `outputs` as it labels. The result has all that a report needs, and no pixels."""
    request, image = job.request, large.header
    tiling = Tiling.plan(image, large.chunk_shape, site.memory, 12 * request.membership_maps)
    passes = _passes(image, _pieces(large, tiling), tiling.work_bytes, request, site, job.threads)
    segmentation = _fit(image, passes, request, job.model, job.threads)
    labeller = segmentation.labeller
    has_gaps = labeller.extent.pixels < math.prod(image.shape)
    palette, colours = labeller.palette, class_colours(len(labeller.palette))
    layers = {
        path: Layer(cast(Kind, kind), palette, has_gaps, colours) for kind, path in outputs.items()
    }
    partly_filled = 0
    with ExitStack() as opened:
        sinks = [
            opened.enter_context(open_writer(stage, path, image, layer, tiling))
            for path, layer in layers.items()
        ]
        encode = partial(_encode, labeller, [sink.encode for sink in sinks])
        for parts, count in segmentation.label(encode):
            partly_filled += count
            for sink, tiles in zip(sinks, parts, strict=True):
                sink.put(tiles)
    image = noting_partial_nodata(image, partly_filled)
    return Result(labels=placeholder(image.shape, np.uint8), **segmentation.fields(image))


def fit_jointly_in_chunks(jobs: Sequence[Job], request: Request, site: Site) -> Model | None:
    """Fit to the inputs that can be opened."""
    cuts = [partial(_cut, job.sent() if site.cluster else job, site.memory) for job in jobs]
    inputs = list(filter(None, site.cluster.call(cuts) if site.cluster else map(call, cuts)))
    if not inputs:
        return None
    first = inputs[0].pixel
    for each in inputs:
        check_joinable(PixelType.of(first.pixels), each.pixel)
    pieces = [piece for each in inputs for piece in each.pieces]
    work_bytes = max(each.work_bytes for each in inputs)
    passes = _passes(first, pieces, work_bytes, request, site, request.threads)
    return _fit(first, passes, request, None, request.threads).labeller.model


class _Cut(NamedTuple):
    pixel: Image  # of the input's type
    pieces: list[Piece]
    work_bytes: int


def _cut(job: Job, memory: int) -> _Cut | None:
    """An input that is read whole is one piece."""
    try:
        opened = open_input(job, memory)
    except FcmsegError:
        return None  # reported when the job runs
    if isinstance(opened, Image):
        pieces = [Piece(whole(opened.shape), job.read)]
        return _Cut(header_of(opened, (1,)), pieces, job.footprint())
    tiling = Tiling.plan(opened.header, opened.chunk_shape, memory)
    return _Cut(header_of(opened.header, (1,)), _pieces(opened, tiling), tiling.work_bytes)


def _pieces(large: Input, tiling: Tiling) -> list[Piece]:
    return [Piece(window, partial(large.read, window)) for window in tiling.windows]


def _passes(
    image: Image,
    pieces: list[Piece],
    work_bytes: int,
    request: Request,
    site: Site,
    threads: int | None,
) -> Passes:
    """Half of the budget is for the blocks being worked on, and half for what they give."""
    half = request.memory // 2
    table = COLOUR_TABLE_BYTES if (image.channels, image.pixels.itemsize) == (3, 1) else 0
    abreast = min(threads or usable_cores(), half // max(work_bytes + table, 1))
    scheduler = site.cluster or LocalThreads(max(1, abreast))
    return Passes(pieces, scheduler, site.progress, max(1, half // max(work_bytes, 1)))


def _fit(
    image: Image, passes: Passes, request: Request, given: Model | None, threads: int | None
) -> Segmentation:
    options, device, memory = request.options, request.device, request.memory
    return Segmentation(
        image, passes, options, given, device=device, threads=threads, memory=memory
    )


def _encode(
    labeller: Labeller, encoders: list[Any], block: Image, window: Window, labels: Array
) -> tuple[list[Any], int]:
    """The block's tiles for each output, and how many of its pixels are partly nodata."""

    def memberships(part: Window) -> Array:
        return labeller.memberships(block.crop(part))

    tiles = [each(window, labels, memberships) for each in encoders]
    return tiles, count_partial_nodata(block)
