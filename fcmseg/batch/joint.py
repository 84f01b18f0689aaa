"""Fits one model to the inputs of a batch that can be read. The others fail in their own jobs."""

import os
import pickle
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from fcmseg.batch.job import Job
from fcmseg.batch.work import Site
from fcmseg.errors import FcmsegError, InputError
from fcmseg.image import Image, Window, header_of
from fcmseg.io.file import Selection
from fcmseg.io.input import Input, reopen
from fcmseg.model import Model
from fcmseg.pipeline.memory import Layout, TooLargeError
from fcmseg.pipeline.passes import Raster, Task
from fcmseg.pipeline.segmentation import fit_jointly


class _Member(NamedTuple):
    selection: Selection
    header: Image
    layout: Layout


def fit_readable(jobs: Sequence[Job], site: Site) -> Model | None:
    """Return the joint model, or None if no input can be read."""
    members = list(filter(None, (_open(job, site) for job in jobs)))
    if not members:
        return None
    layouts = [member.layout for member in members]
    largest = max(layouts, key=lambda each: each.task_bytes + each.held_bytes)
    machine = site.machine(jobs[0], largest)
    options, run = jobs[0].request.options, os.urandom(8)

    def rasters() -> list[Raster]:
        return [
            Raster(each.header, each.layout.tiling.windows, partial(_reader, each, run))
            for each in members
        ]

    try:
        try:
            return fit_jointly(rasters(), options, machine)
        except InputError:
            # Damage, and a few formats' channel counts, show only when the pixels are decoded.
            checks = (Task(partial(_decoded_header, each)) for each in members)
            headers = machine.scheduler.run(checks, len(members))
            pairs = zip(members, headers, strict=True)
            members = [each._replace(header=header) for each, header in pairs if header]
        return fit_jointly(rasters(), options, machine) if members else None
    finally:
        reopen.cache_clear()


def _open(job: Job, site: Site) -> _Member | None:
    try:
        opened = job.open(with_truth=False)
        try:
            layout = job.layout(opened, site.memory)
        except TooLargeError:
            layout = job.layout(opened, job.request.memory)
        if layout.tiling.is_tiled and not opened.held_bytes:
            opened.load()
    except FcmsegError:
        return None
    selection = replace(opened.selection, folder=job.folder.absolute())
    return _Member(selection, opened.header, layout)


def _reader(member: _Member, run: bytes, window: Window) -> Task:
    if member.layout.tiling.is_tiled:
        return Task(partial(_read_window, run, pickle.dumps(member.selection), window))
    return Task(Input(member.selection).read)


def _read_window(run: bytes, selection: bytes, window: Window) -> Image:
    return reopen(run, selection).read(window)


def _decoded_header(member: _Member) -> Image | None:
    """Return an input's exact header if every window of it can be read, and otherwise None."""
    opened = Input(member.selection)
    try:
        for window in member.layout.tiling.windows:
            part = opened.read(window)
    except FcmsegError:
        return None
    return header_of(part, member.header.shape)
