"""Makes the jobs of a batch, and refuses before any work what could not be done safely."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fcmseg.batch.inputs import Identity, Source, digest, find_sources, identity
from fcmseg.batch.job import Job, check_free
from fcmseg.batch.names import Names, common_folder, settle_names
from fcmseg.batch.request import STREAM, Request
from fcmseg.errors import OptionError
from fcmseg.io.names import is_zarr
from fcmseg.model import Model


@dataclass(frozen=True)
class Plan:
    request: Request
    jobs: list[Job]
    # The files that gather the whole batch.
    table: Path | None
    index: Path | None


@dataclass(frozen=True)
class StandardInput:
    content: bytes
    # The file that it was redirected from, which is as much an input as any other.
    identity: Identity | None = None


def make_plan(
    arguments: Sequence[str],
    request: Request,
    model: Model | None = None,
    stdin: StandardInput | None = None,
) -> Plan:
    sources = find_sources(arguments, request, stdin.content if stdin else None)
    groups = [tuple(sources)] if request.reading.stack else [(source,) for source in sources]
    names = settle_names([group[0] for group in groups], request)
    jobs = [
        Job(request=request, sources=group, names=own, model=model)
        for group, own in zip(groups, names, strict=True)
    ]
    _refuse_reread_pipes(jobs, request.joint)
    inputs = _input_files(arguments, sources, jobs)
    if stdin and stdin.identity:
        inputs.add(stdin.identity)
    peers = digest(job.fingerprint() for job in jobs) if request.joint else ""
    table = Path(request.writing.csv) if request.writing.csv else None
    index = _index_path(names, request)
    shared = [path for path in (table, index) if path]
    jobs = [replace(job, peers=peers, forbidden=_forbidden(job, inputs, shared)) for job in jobs]
    check_free(shared, _among(shared, inputs), request.writing.replaces)
    return Plan(request, jobs, table, index)


def _refuse_reread_pipes(jobs: Sequence[Job], joint: bool) -> None:
    """A second reader would find a pipe empty, or wait for ever. Standard input is held."""
    reads = Counter(path for job in jobs for path in (job.mask, job.truth) if path)
    reread = [path for path, times in reads.items() if times > 1]
    for job in jobs if joint else ():
        reread += filter(None, [job.mask])
        reread += (source.path for source in job.sources if source.content is None)
    for path in reread:
        with suppress(OSError):  # reported when the job runs
            if path.is_fifo():
                raise OptionError(
                    f"{path} is a pipe, and this run reads it more than once. Save it as a file."
                )


def _input_files(
    arguments: Sequence[str], sources: Sequence[Source], jobs: Sequence[Job]
) -> set[Identity]:
    names = {*arguments, *(source.name for source in sources)} - {STREAM}
    paths = {*map(Path, names), *(path for job in jobs for path in job.side_files())}
    # Replacing a store would take all that lies in it.
    folders = {folder for path in paths for folder in Path(os.path.realpath(path)).parents}
    return set(map(identity, paths | set(filter(is_zarr, folders))))


def _forbidden(job: Job, inputs: set[Identity], shared: Sequence[Path]) -> frozenset[Path]:
    if job.names is None:
        return frozenset()
    candidates = set(job.names.candidates(job.request.writing.extras))
    if clashes := _among(candidates, set(map(identity, shared))) if shared else None:
        raise OptionError(
            f"{min(clashes)} would hold both an output of {job.name} and the batch's summary. "
            "Give --csv or -o another name."
        )
    return _among(candidates, inputs)


def _among(paths: Iterable[Path], files: set[Identity]) -> frozenset[Path]:
    return frozenset(path for path in paths if identity(path) in files)


def _index_path(names: Sequence[Names | None], request: Request) -> Path | None:
    folders = [own.folder for own in names if own]
    if "html" not in request.writing.extras or len(folders) < 2:
        return None
    return Path(request.writing.out_dir or common_folder(folders), f"{request.run_name}_index.html")
