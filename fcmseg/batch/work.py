"""Takes one job from its input files to its output files."""

import io
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, cast

from fcmseg.api import segment_image
from fcmseg.arrays import Array
from fcmseg.batch.job import Job
from fcmseg.batch.request import STREAM
from fcmseg.colours import class_colours
from fcmseg.errors import FcmsegError
from fcmseg.image import Image
from fcmseg.io import (
    Kind,
    output_suffix,
    read_labels,
    requested_suffix,
    staged_outputs,
    suffix_of,
    write_labels,
    write_memberships,
    write_preview,
    write_segmented,
)
from fcmseg.report import Report, build_report, plain, to_document
from fcmseg.result import Result
from fcmseg.truth import score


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


def run_job(job: Job) -> Outcome:
    """Never raises, so that the rest of a batch goes on."""
    try:
        if report := job.finished_report():
            return Outcome(report, skipped=True)
        return _segment(job)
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


def _segment(job: Job) -> Outcome:
    request = job.request
    started = time.perf_counter()
    job.check_report_free()
    # Taken first, so that a file that changes while it is read does not pass for finished.
    fingerprint = job.fingerprint()
    image = job.read()
    truth = read_labels(job.truth, image, memory=request.memory) if job.truth else None
    outputs = _name_outputs(job, image)
    job.check_free(outputs.values())
    read_seconds = time.perf_counter() - started

    result = segment_image(
        image, request.options, model=job.model, device=request.device, threads=job.threads
    )
    report = build_report(result, job.name, outputs, job.settings())
    report["fingerprint"] = fingerprint
    report["seconds"] = {"read": read_seconds, **report["seconds"]}
    if request.reading.stack:
        report["inputs"] = [source.name for source in job.sources]
    if truth is not None:
        report["truth"] = _score(result, truth)
    if job.names is None:
        return _stream_outcome(result, report, started)
    _write_files(result, report, outputs, started)
    return Outcome(report)


def _name_outputs(job: Job, image: Image) -> dict[str, Path]:
    """The files to write, in order. The report is last, since it vouches for the others."""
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
    return {kind: names.path(kind, suffixes[kind]) for kind in suffixes} | {"report": names.report}


def _score(result: Result, truth: Array) -> Report:
    """`score` knows no class above the highest label in use, so those are added."""
    scores: Report = plain(score(result.labels, truth))
    empty = len(result.centers) - len(scores["dice"])
    scores["dice"] += [0.0] * empty
    scores["matched"] += [None] * empty
    return scores


def _stream_outcome(result: Result, report: Report, started: float) -> Outcome:
    writing = time.perf_counter()
    suffix = output_suffix(result.source, "image", channels=result.palette.shape[1])
    stream = io.BytesIO()
    write_segmented(stream, suffix, result.source, result.labels, result.palette)
    report["outputs"] = {"image": STREAM}
    _note_times(report, started, writing)
    return Outcome(report, content=stream.getvalue())


def _write_files(result: Result, report: Report, outputs: dict[str, Path], started: float) -> None:
    writing = time.perf_counter()
    with staged_outputs() as stage:
        for kind, path in outputs.items():
            _note_times(report, started, writing)
            with stage.open(path) as stream:
                _write(kind, stream, suffix_of(path), result, report)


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
            from fcmseg.page import write_page

            write_page(result, report, Path(stream.name))
        case "report":
            stream.write(to_document(report).encode())


def _note_times(report: Report, started: float, writing: float) -> None:
    now = time.perf_counter()
    report["seconds"] |= {"write": now - writing, "total": now - started}
