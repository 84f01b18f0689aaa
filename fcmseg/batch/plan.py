"""Makes the jobs of a batch, and refuses before any work what could not be done safely."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fcmseg.batch.inputs import Source, Warn, files_of_side, find_sources, is_folder
from fcmseg.batch.job import Job
from fcmseg.batch.names import Names, common_folder, settle_names
from fcmseg.batch.overwrite import Identity, digest, identity, place_of, refuse_inputs
from fcmseg.batch.request import MASK_ROLES, STREAM, Request
from fcmseg.batch.summary import Summary
from fcmseg.errors import OptionError
from fcmseg.io.paths import is_zarr
from fcmseg.model import Model
from fcmseg.records import record


@record
class Plan:
    """A plan is all the work of one command."""

    request: Request
    jobs: list[Job]
    summary: Summary


@record
class StandardInput:
    content: bytes
    # The file that it was redirected from, which is as much an input as any other.
    identity: Identity | None = None


def make_plan(
    arguments: Sequence[str],
    request: Request,
    model: Model | None = None,
    stdin: StandardInput | None = None,
    warn: Warn = lambda _: None,
) -> Plan:
    """Return a job for each input that the arguments name, with its outputs' names settled."""
    sources, earlier = find_sources(arguments, request, stdin.content if stdin else None, warn)
    groups = _group(sources, request)
    names = settle_names([group[0] for group in groups], request)
    jobs = [
        Job(request=request, sources=group, names=own, model=model).with_own_centers()
        for group, own in zip(groups, names, strict=True)
    ]
    _refuse_reread_pipes(jobs, request.joint)
    inputs = input_files({*arguments} - {each.name for each in earlier}, sources, jobs)
    if stdin and stdin.identity:
        inputs.add(stdin.identity)
    if request.joint:
        start = place_of(sources[0].path).parent
        paths = (path for job in jobs for path in (job.sources[0].path, *job.side_files()))
        places = digest(os.path.relpath(place_of(path), start) for path in paths)
        peers = digest(job.fingerprint() for job in jobs)
        jobs = [replace(job, peers=peers, peer_places=places) for job in jobs]
    table = Path(request.writing.csv) if request.writing.csv else None
    index = _index_path(names, request)
    shared = [path for path in (table, index) if path]
    protected = frozenset(inputs)
    jobs = [replace(job, inputs=protected) for job in jobs]
    _refuse_shared_names(jobs, shared)
    refuse_inputs(shared, protected)
    return Plan(request, jobs, Summary(request, jobs, table, index))


def _group(sources: Sequence[Source], request: Request) -> list[tuple[Source, ...]]:
    """Return the sources of each image. With --joint, each folder holds one stack or volume."""
    if not request.reading.combines:
        return [(source,) for source in sources]
    if not request.joint:
        return [tuple(sources)]
    folders: dict[Path, list[Source]] = {}
    for source in sources:
        place = place_of(source.path)
        is_volume = request.reading.slices and is_folder(source.name)
        folders.setdefault(place if is_volume else place.parent, []).append(source)
    sizes = [len(files) for files in folders.values()]
    if request.reading.stack and (len(sizes) < 2 or min(sizes) < 2 or min(sizes) != max(sizes)):
        raise OptionError(
            "With --joint, --stack makes one image of each folder's files, so it needs several "
            f"folders with the same bands in each. The inputs have {', '.join(map(str, sizes))} "
            "to a folder. To make one image of them all, leave out --joint."
        )
    return [tuple(files) for files in folders.values()]


def _refuse_reread_pipes(jobs: Sequence[Job], joint: bool) -> None:
    """Refuse a pipe that is read twice: its second reader would find it empty, or wait."""
    reads = Counter(path for job in jobs for path in job.side_paths())
    reread = [path for path, times in reads.items() if times > 1]
    for job in jobs if joint else ():
        reread += job.side_paths(*MASK_ROLES, "train")
        reread += (source.path for source in job.sources if source.content is None)
    for path in reread:
        with suppress(OSError):  # reported when the job runs
            if path.is_fifo():
                raise OptionError(
                    f"{path} is a pipe, and this run reads it more than once. Save it as a file."
                )


def input_files(
    arguments: set[str], sources: Sequence[Source], jobs: Sequence[Job]
) -> set[Identity]:
    """Return all the files that some jobs read, which no output may replace."""
    names = {*arguments, *(source.name for source in sources)} - {STREAM}
    sides = {path for job in jobs for path in job.side_files()}
    paths = {*map(Path, names), *sides}
    paths.update(*(source.files for source in sources if source.content is None))
    paths.update(*map(files_of_side, sides))
    # Replacing a store would take all that lies in it.
    folders = {folder for path in paths for folder in Path(os.path.realpath(path)).parents}
    return set(map(identity, paths | set(filter(is_zarr, folders))))


def _refuse_shared_names(jobs: Sequence[Job], summaries: Sequence[Path]) -> None:
    """Refuse a table or an index that has the name of an input's output."""
    taken = set(map(identity, summaries))
    for job in jobs if taken else ():
        for path in job.names.candidates(job.request.writing.extras) if job.names else ():
            if identity(path) in taken:
                raise OptionError(
                    f"{path} would hold both an output of {job.name} and the batch's summary. "
                    "Give --csv or -o another name."
                )


def _index_path(names: Sequence[Names | None], request: Request) -> Path | None:
    folders = [own.folder for own in names if own]
    if "html" not in request.writing.extras or len(folders) < 2:
        return None
    return Path(request.writing.out_dir or common_folder(folders), f"{request.run_name}_index.html")
