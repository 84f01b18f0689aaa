"""Takes one job from its input files to its output files."""

import time
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from fcmseg.api import segment_image
from fcmseg.arrays import Array
from fcmseg.batch.job import Job
from fcmseg.batch.opening import open_input
from fcmseg.batch.outputs import name_outputs, streamed, write_output
from fcmseg.batch.overwrite import checksum
from fcmseg.batch.request import EXTRAS, STREAM
from fcmseg.batch.site import Site
from fcmseg.errors import FcmsegError
from fcmseg.image import Image, whole
from fcmseg.io import Stage, staged_outputs
from fcmseg.io.staging import MemoryStage
from fcmseg.report.document import Report, build_report, plain, to_document
from fcmseg.report.truth import score
from fcmseg.result import Result

Check = Callable[[Iterable[Path]], None]


@dataclass(frozen=True)
class Outcome:
    # A failure has only `input` and `error`.
    report: Report
    skipped: bool = False
    # The segmented image, if it is for standard output.
    content: bytes | None = field(default=None, repr=False)

    @property
    def failed(self) -> bool:
        return "error" in self.report


def run_job(job: Job, site: Site) -> Outcome:
    """Never raises, so that the rest of a batch goes on."""
    try:
        # Taken first, so that a file that changes while it is read does not pass for finished.
        ownership = job.ownership()
        if ownership is None:
            outcome = _compute(job, MemoryStage(), site, lambda _: None)
            outcome.report["fingerprint"] = job.fingerprint()
            return outcome
        current = job.current_report(ownership)
        if current and job.is_finished(current):
            return Outcome(current, skipped=True)
        ownership.check()
        with staged_outputs(lambda staged: ownership.claim(report, staged)) as stage:
            report = _compute(job, stage, site, ownership.check).report
            # Extras of an earlier run on the same files and options still hold.
            earlier = current["outputs"] if current else {}
            outputs = report["outputs"] | {k: earlier[k] for k in EXTRAS if k in earlier}
            paths = {kind: Path(name) for kind, name in outputs.items()}
            checksums = {kind: checksum(stage.hidden.get(p, p)) for kind, p in paths.items()}
            report |= {
                "outputs": outputs | {"report": str(ownership.report)},
                "fingerprint": ownership.fingerprint,
                "origin": ownership.origin,
                "checksums": checksums,
            }
            # The report is last, since it vouches for the others.
            with stage.open(ownership.report) as stream:
                stream.write(to_document(report).encode())
        return Outcome(report)
    except Exception as error:
        return _failure(job, error)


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


def _fits_a_worker(job: Job, site: Site) -> bool:
    """It holds the outputs too, of which the memberships can be far the largest."""
    maps = job.request.membership_maps
    return job.is_stored and job.footprint() * (1 + maps) <= site.memory


def _compute(job: Job, stage: Stage, site: Site, check: Check) -> Outcome:
    if site.cluster is None or not _fits_a_worker(job, site):
        return _segment(job, stage, site, check)
    outcome, packed = next(site.cluster.call([partial(_pack, job.sent())]))
    packed.copy_to(stage)
    return outcome


def _pack(job: Job) -> tuple[Outcome, MemoryStage]:
    """A worker writes nothing, so one that dies leaves nothing, and another can take over."""
    packed = MemoryStage()
    return _segment(job, packed, Site(job.request.memory), lambda _: None), packed


def _segment(job: Job, stage: Stage, site: Site, check: Check) -> Outcome:
    request, started = job.request, time.perf_counter()
    source = job.open(with_truth=True)
    opened = open_input(job, site.memory, source)
    image = opened if isinstance(opened, Image) else opened.header
    truth = source.read_truth(whole(image.shape)) if job.truth else None
    outputs = name_outputs(job, image)
    check(outputs.values())
    read_seconds = time.perf_counter() - started

    if isinstance(opened, Image):
        result = segment_image(
            image, request.options, model=job.model, device=request.device, threads=job.threads
        )
        unwritten = outputs
    else:
        from fcmseg.batch.chunks import segment_in_chunks

        result, unwritten = segment_in_chunks(job, opened, outputs, stage, site), {}
    report = build_report(result, job.name, outputs, job.settings())
    report["seconds"] = {"read": read_seconds, **report["seconds"]}
    if request.reading.stack:
        report["inputs"] = [source.name for source in job.sources]
    if truth is not None:
        report["truth"] = _score(result, truth)

    note_times = partial(_note_times, report, started, time.perf_counter())
    if job.names is None:
        content = streamed(result)
        report["outputs"] = {"image": STREAM}
        note_times()
        return Outcome(report, content=content)
    for kind, path in unwritten.items():
        note_times()
        write_output(stage, kind, path, result, report)
    note_times()
    return Outcome(report)


def _score(result: Result, truth: Array) -> Report:
    """`score` knows no class above the highest label in use, so those are added."""
    scores: Report = plain(score(result.labels, truth))
    empty = len(result.centers) - len(scores["dice"])
    scores["dice"] += [0.0] * empty
    scores["matched"] += [None] * empty
    return scores


def _note_times(report: Report, started: float, writing: float) -> None:
    now = time.perf_counter()
    report["seconds"] |= {"write": now - writing, "total": now - started}
