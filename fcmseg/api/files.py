"""Reads and writes files for a caller in Python, through the code that the command uses."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from fcmseg.api.arrays import Sides, with_sides
from fcmseg.api.running import Provenance
from fcmseg.batch import EXTRAS, OBJECT_OUTPUTS
from fcmseg.batch.inputs import Source, find_sources
from fcmseg.batch.job import Job
from fcmseg.batch.names import Names, settle_names
from fcmseg.batch.overwrite import Ownership
from fcmseg.batch.plan import input_files
from fcmseg.batch.request import STREAM, Reading, Request, Writing, default_budget
from fcmseg.batch.work import open_raster, publish, write_outputs
from fcmseg.errors import InputError, OptionError, require_extra
from fcmseg.io.formats import requested_suffix
from fcmseg.io.metadata import metadata_of, with_metadata
from fcmseg.io.staging import Stage
from fcmseg.io.tiling import Tiling
from fcmseg.keywords import KEYWORDS, speaking
from fcmseg.options import Options, listed_classes
from fcmseg.pipeline.memory import plan_layout
from fcmseg.pipeline.passes import Raster
from fcmseg.pipeline.segmentation import Segmentation
from fcmseg.report.document import Report
from fcmseg.result import Result

if TYPE_CHECKING:
    from fcmseg.pipeline.dask_arrays import LazyMaps

# What a report calls an input or a model that came from no file.
ARRAY, MODEL = "array", "model"
SAVING = KEYWORDS | {f"--{name}": name for name in (*EXTRAS, "split", "tag")}
SAVING |= {"-o": "path", "--out-dir": "out_dir", "--force": "force=True", "--skip-existing": ""}


def read(
    names: Sequence[str],
    sides: Sides,
    options: Options,
    model: str | None,
    memory: int | None,
    **reading: Any,
) -> tuple[Raster, Provenance]:
    """Return the image in some files: in memory if it fits, and otherwise as windows.

    `model` is the name of a given model's report, or `MODEL`. `reading` has fields of `Reading`.
    """
    started, memory = time.perf_counter(), memory or default_budget()
    files = {role: os.fspath(side) for role, side in sides.items() if is_path(side)}
    arrays = {role: side for role, side in sides.items() if role not in files}
    reading |= {role: name if role == "train" else (name,) for role, name in files.items()}
    request = Request(
        options=options, reading=Reading(**reading), writing=Writing(), memory=memory, model=model
    )
    names = [f"./{name}" if name == STREAM else name for name in names]
    warnings: list[str] = []
    sources, _ = find_sources(names, request, None, warnings.append)
    if len(sources) > 1 and not request.reading.combines:
        raise InputError(
            f"There are {len(sources)} images. Segment them one at a time, or make one of them "
            "with stack=True, as its channels, or with slices=True, as a volume."
        )
    # The command must not take what was shaped by a caller's arrays for its own finished work.
    peers = ARRAY if arrays or model == MODEL else ""
    job = Job(request=request, sources=tuple(sources), names=Names(Path(), ""), peers=peers)
    # The working directory may have changed by the time that windows are read, or outputs named.
    job = replace(job, inputs=frozenset(input_files({*names}, sources, [job])), folder=Path.cwd())
    ownership, opened = job.ownership(), job.open()
    assert ownership is not None
    tiling = plan_layout(job.name, opened, options, memory, fits=model is None).tiling
    if tiling.is_tiled:
        need = f"{job.name} does not fit in the memory budget, so its labels are lazy, and that"
        require_extra("dask", need, "dask")
    raster = open_raster(opened, Tiling.whole(tiling.shape) if arrays else tiling)
    header = with_sides(raster.header, arrays)
    raster = raster.with_header(replace(header, notices=(*warnings, *header.notices)))
    return raster, Provenance(
        job, ownership, time.perf_counter() - started, (*names, *files.values())
    )


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def save(
    result: Result, segmentation: Segmentation, provenance: Provenance | None, **choices: Any
) -> dict[str, Path]:
    """Do what `Result.save` is asked to, with errors that name its keywords."""
    with speaking(SAVING, [provenance and provenance.names, *choices.values()]):
        return _save(result, segmentation, provenance, **choices)


def _save(
    result: Result,
    segmentation: Segmentation,
    provenance: Provenance | None,
    *,
    switches: Mapping[str, bool],
    objects: bool | int | Iterable[int],
    **writing: Any,
) -> dict[str, Path]:
    """Write a result's files, and return their paths by kind. `writing` has fields of `Writing`."""
    classes = _object_classes(objects, result.numbers)
    asked = {**switches, **dict.fromkeys(OBJECT_OUTPUTS, bool(classes))}
    extras = tuple(kind for kind in EXTRAS if asked[kind])
    job, ownership = _job(
        result,
        provenance,
        MODEL if segmentation.given else None,
        Writing(extras=extras, objects=classes, **writing),
    )
    header = segmentation.raster.header
    if provenance is None and job.names and job.names.chosen and not metadata_of(header).suffix:
        # An array has no format of its own for the other outputs to follow.
        header = with_metadata(header, suffix=requested_suffix(job.names.chosen))
    paths = job.output_paths(header)
    ownership.check(paths.values())
    if segmentation.raster.is_held:
        tiling = Tiling.whole(header.shape)
        again = segmentation.recut(header, tiling.windows, segmentation.machine)
    else:
        chunk = tuple(span.stop for span in segmentation.raster.windows[0])
        floats, halo = job.request.float_bytes(header.channels), segmentation.labeller.halo
        tiling = Tiling.plan(header, chunk, job.request.memory, floats, halo)
        maps = cast("LazyMaps", result.maps)
        again = segmentation.recut(header, tiling.windows, maps.machine(), maps.refined_windows())

    def write(stage: Stage) -> Report:
        return write_outputs(
            job, header, again, tiling, stage, paths, provenance.seconds if provenance else 0
        )

    return {kind: Path(name) for kind, name in publish(ownership, write)["outputs"].items()}


def _object_classes(
    objects: bool | int | Iterable[int], numbers: Sequence[int]
) -> tuple[int, ...] | Literal["all"] | None:
    if isinstance(objects, bool | None):
        return "all" if objects else None
    return listed_classes(objects, numbers, "objects") or "all"


def _job(
    result: Result, provenance: Provenance | None, model: str | None, writing: Writing
) -> tuple[Job, Ownership]:
    """Return the job that would write a result as it is asked for, and its right to those names."""
    if writing.output == STREAM or not (provenance or writing.output):
        raise OptionError("Give save the path of a file, such as 'classes.tif'.")
    if provenance:
        job = provenance.job
        if job.folder != Path.cwd():
            sources = (replace(each, name=str(job.folder / each.name)) for each in job.sources)
            job = replace(job, sources=tuple(sources))
    else:
        request = Request(
            options=result.options,
            reading=Reading(),
            writing=writing,
            memory=default_budget(),
            model=model,
        )
        job = Job(request=request, sources=(Source(ARRAY, b""),), names=None)
    request = replace(job.request, writing=writing)
    (names,) = settle_names(job.sources[:1], request)
    job = replace(job, request=request, names=names)
    ownership = provenance.ownership if provenance else job.ownership()
    assert names is not None
    assert ownership is not None
    return job, replace(ownership, report=names.report, writing=writing)
