"""Runs the pipeline for a caller in Python, and keeps what the result needs to save itself."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from fcmseg.image import Image
from fcmseg.keywords import in_keywords
from fcmseg.model import Model
from fcmseg.options import Options
from fcmseg.pipeline.passes import Machine, Raster
from fcmseg.pipeline.refining import held_objects
from fcmseg.pipeline.segmentation import Segmentation
from fcmseg.records import record
from fcmseg.result import Result
from fcmseg.threads import FORK_LOCK, import_name

if TYPE_CHECKING:
    from pathlib import Path

    from fcmseg.batch.job import Job
    from fcmseg.batch.overwrite import Ownership


@record
class Provenance:
    """This says which files an image was read from, as they were at that time."""

    job: "Job"
    ownership: "Ownership"  # but for the names of the outputs
    seconds: float
    names: tuple[str, ...]  # as the caller gave them, with those of any masks and marks


@record(eq=False)
class Finished:
    """This is a result's `Origin`: its segmentation, and the files that were read for it."""

    segmentation: Segmentation
    provenance: Provenance | None = None

    def save(self, result: Result, **choices: object) -> "dict[str, Path]":
        saved: dict[str, Path] = import_name("fcmseg.api.files:save")(
            result, self.segmentation, self.provenance, **choices
        )
        return saved

    def html(self, result: Result) -> str:
        return str(import_name("fcmseg.report.html.notebook:notebook_html")(result))


def segment_raster(
    raster: Raster,
    options: Options,
    model: Model | None = None,
    device: str | None = None,
    threads: int | None = None,
    provenance: Provenance | None = None,
) -> Result:
    """Fit a model unless one is given, and label. Only a raster in memory is labelled at once."""
    if raster.is_held:
        segmentation = Segmentation(raster, options, model, Machine(device=device, threads=threads))
        (labelled,) = segmentation.label(lambda labelled: labelled)
        find = partial(held_objects, labelled, segmentation.labeller, threads, options.min_size)
        result = replace(segmentation.result(labelled), find_objects=find)
    else:
        with FORK_LOCK:
            from fcmseg.pipeline.dask_arrays import current_scheduler, lazy_result

        machine = Machine(current_scheduler(threads), device, threads)
        segmentation = Segmentation(raster, options, model, machine)
        result = lazy_result(segmentation, options.min_size, threads)
    names = provenance.names if provenance else ()
    warnings = [in_keywords(line, given=names) for line in result.warnings]
    # A cluster's client would keep the result from being pickled, and may be gone when it is saved.
    raster, here = segmentation.raster, Machine(device=device, threads=threads)
    origin = Finished(segmentation.recut(raster.header, raster.windows, here), provenance)
    return replace(result, warnings=warnings, origin=origin)


def segment_image(
    image: Image,
    options: Options,
    *,
    model: Model | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Result:
    """Fit a model to an image in memory and label it, or only label it if `model` is given."""
    return segment_raster(Raster.held(image), options, model, device, threads)
