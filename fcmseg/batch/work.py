"""Takes one job from its input files to its output files, here or on a cluster."""

import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fcmseg.batch import EXTRAS, OUTPUTS, outputs
from fcmseg.batch.job import Job
from fcmseg.batch.overwrite import Ownership, checksum
from fcmseg.batch.request import STREAM
from fcmseg.errors import FcmsegError
from fcmseg.image import Image, Window
from fcmseg.io.input import Input
from fcmseg.io.staging import MemoryStage, Stage, staged_outputs
from fcmseg.io.tiling import Tiling
from fcmseg.pipeline.memory import Layout, TooLargeError, max_distinct
from fcmseg.pipeline.passes import Machine, Progress, Raster, Scheduler, Task, unwatched
from fcmseg.pipeline.segmentation import Segmentation
from fcmseg.records import record
from fcmseg.report.document import Report, build_report, to_document
from fcmseg.threads import usable_cores

if TYPE_CHECKING:
    from fcmseg.pipeline.cluster import Cluster


@record
class Site:
    """A site is where the jobs of a run compute, and who watches them."""

    # What one task may use: the run's budget, or less on a cluster of small workers.
    memory: int
    cluster: "Cluster | None" = None
    progress: Progress = unwatched

    def machine(self, job: Job, layout: Layout) -> Machine:
        """Return the machine for the passes over windows that are cut as `layout` says."""
        request, memory = job.request, job.request.memory
        threads = job.threads or request.threads or usable_cores()
        scheduler = self.cluster or Scheduler(layout.threads(memory, threads))
        limits = layout.max_waiting(memory), max_distinct(memory), layout.spare(memory)
        return Machine(scheduler, request.device, threads, self.progress, *limits)


@record
class Outcome:
    """An outcome is how one job ended."""

    # A failure has only `input` and `error`.
    report: Report
    skipped: bool = False
    # The segmented image, if it is for standard output.
    content: bytes | None = field(default=None, repr=False)

    @property
    def failed(self) -> bool:
        return "error" in self.report


def run_job(job: Job, site: Site) -> Outcome:
    """Do one job. It never raises, so that the rest of a batch goes on."""
    try:
        # Taken first, so that a file that changes while it is read does not pass for finished.
        if ownership := job.ownership():
            return _write_files(job, site, ownership)
        fingerprint, stage = job.fingerprint(), MemoryStage()
        report = _segment(job, site, stage, None)
        report |= {"outputs": {"image": STREAM}, "fingerprint": fingerprint}
        return Outcome(report, content=stage.files.popitem()[1].getvalue())
    except Exception as error:
        return _failure(job, error)


def _write_files(job: Job, site: Site, ownership: Ownership) -> Outcome:
    current = job.current_report(ownership)
    if current and job.is_finished(current):
        return Outcome(current, skipped=True)
    job = job.after(current) if current else job
    ownership.check()
    write = partial(_segment, job, site, ownership=ownership)
    # Extras of an earlier run on the same files and options still hold.
    return Outcome(publish(ownership, write, current["outputs"] if current else {}))


def publish(
    ownership: Ownership, write: Callable[[Stage], Report], earlier: Mapping[str, str] = {}
) -> Report:
    """Give the outputs that `write` stages their names, with their report, and return that.

    `earlier` has outputs that are on disk already, by kind. The report lists the extras among them.
    """
    with staged_outputs(lambda staged: ownership.claim(report, staged)) as stage:
        report = write(stage)
        names = report["outputs"] | {kind: earlier[kind] for kind in EXTRAS if kind in earlier}
        paths = {kind: Path(name) for kind, name in names.items()}
        report |= {
            "outputs": names | {"report": str(ownership.report)},
            "fingerprint": ownership.fingerprint,
            "origin": ownership.origin,
            "checksums": {kind: checksum(stage.hidden.get(p, p)) for kind, p in paths.items()},
        }
        # The report is last, since it vouches for the others.
        with stage.open(ownership.report) as stream:
            stream.write(to_document(report).encode())
    return report


def _failure(job: Job, error: Exception) -> Outcome:
    report = {"input": job.name, "error": str(error)}
    if isinstance(error, MemoryError):
        report["error"] = "The memory ran out. Free some, or give a lower --memory or --threads."
    elif not isinstance(error, FcmsegError):
        report["error"] = (
            f"fcmseg met a fault of its own ({type(error).__name__}: {error}). "
            "Please report it, with the output of --json."
        )
        report["traceback"] = "".join(traceback.format_exception(error))
    return Outcome(report)


def _segment(job: Job, site: Site, stage: Stage, ownership: Ownership | None) -> Report:
    """Stage the job's outputs and return its report.

    On a cluster, a small input goes to one worker, a large one to all of them window by window,
    and a pipe, or an input that no worker has room for, is segmented here.
    """
    started, opened = time.perf_counter(), job.open()
    if site.cluster and job.is_stored:
        with suppress(TooLargeError):
            layout = job.layout(opened, site.memory)
            if layout.tiling.is_tiled:
                return _run_pipeline(job, opened, layout, site, stage, ownership, started)
            # A worker holds the outputs too, of which the memberships can be far the largest.
            if layout.task_bytes * (1 + job.request.membership_maps) <= site.memory:
                task = Task(partial(_pack, job.sent(), site.memory))
                ((report, packed),) = site.cluster.run([task], 1)
                packed.copy_to(stage)
                return dict(report)
    here = Site(job.request.memory, None, site.progress)
    layout = job.layout(opened, here.memory)
    return _run_pipeline(job, opened, layout, here, stage, ownership, started)


def _pack(job: Job, memory: int) -> tuple[Report, MemoryStage]:
    """Do a job in memory, so that a worker that dies leaves nothing and another can take over."""
    packed = MemoryStage()
    return _segment(job, Site(memory), packed, None), packed


def _run_pipeline(
    job: Job,
    opened: Input,
    layout: Layout,
    site: Site,
    stage: Stage,
    ownership: Ownership | None,
    started: float,
) -> Report:
    raster = open_raster(opened, layout.tiling)
    paths = job.output_paths(raster.header)
    if ownership:
        ownership.check(paths.values())
    read = time.perf_counter() - started
    machine = (Site(site.memory) if raster.is_held else site).machine(job, layout)
    segmentation = Segmentation(raster, job.request.options, job.model, machine)
    return write_outputs(
        job, raster.header, segmentation, layout.tiling, stage, paths, read, opened
    )


def open_raster(opened: Input, tiling: Tiling) -> Raster:
    """Return an input as the tiling's windows, or in memory if it is not tiled."""
    if not tiling.is_tiled:
        return Raster.held(opened.read())
    opened.load()
    return Raster(opened.header, tiling.windows, partial(_window_reader, opened))


def _window_reader(opened: Input, window: Window) -> Task:
    return Task(partial(opened.read, window))


def write_outputs(
    job: Job,
    header: Image,
    segmentation: Segmentation,
    tiling: Tiling,
    stage: Stage,
    paths: dict[str, Path],
    read: float,
    opened: Input | None = None,
) -> Report:
    """Stage the outputs of a segmentation at their `paths`, and return its report.

    Its input took `read` seconds to read, and must be `opened` if the job has a truth.
    """
    request, reading = job.request, job.request.reading
    started = time.perf_counter() - read - segmentation.seconds
    if request.writing.objects:
        segmentation.find_objects(request.writing.object_classes, request.writing.split)
    with ExitStack() as closing:
        to = outputs.Destination(
            header,
            segmentation.labeller,
            tiling,
            request,
            stage,
            closing,
            segmentation.final,
        )
        # This comes first, since the page shows what it adds to the report.
        collectors = [outputs.truth_scores(to, opened)] if opened and reading.truth else []
        for kind, path in paths.items():
            collectors.append(getattr(outputs, OUTPUTS[kind].collector)(kind, path, to))
        for parts in segmentation.label(partial(outputs.take_all, [c.take for c in collectors])):
            for collector, part in zip(collectors, parts, strict=True):
                collector.put(part)

    result = segmentation.result(None)
    report = build_report(result, job.name, paths, job.settings())
    if reading.combines:
        report["inputs"] = [source.name for source in job.sources]
    for collector in collectors:
        collector.finish(result, report)
    total, seconds = time.perf_counter() - started, {"read": read, **result.seconds}
    report["seconds"] = seconds | {"write": total - sum(seconds.values()), "total": total}
    return report
