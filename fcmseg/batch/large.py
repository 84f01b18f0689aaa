"""Opens an input to be read in chunks, or says why the job cannot be done so."""

from fcmseg.batch.job import Job
from fcmseg.extras import require_dask_extra
from fcmseg.io import NotInChunksError
from fcmseg.io.large import LargeImage, Selection
from fcmseg.io.names import family_of
from fcmseg.io.tiled import TILED_FAMILIES
from fcmseg.steps import why_not_in_chunks


def open_large(job: Job, memory: int) -> LargeImage:
    reading = job.request.reading
    large = LargeImage(
        Selection(
            paths=tuple(job.folder / source.path for source in job.sources),
            memory=memory,
            series=reading.series,
            channel_axis=reading.channel_axis,
            nodata=reading.nodata,
            mask=job.mask and job.folder / job.mask,
            bands=reading.bands,
        )
    )
    large.check()
    if reason := why_not_in_chunks(job.request.options.algo) or _needs_all_pixels(job):
        raise NotInChunksError(reason)
    require_dask_extra("that", "dask", error=NotInChunksError)
    return large


def _needs_all_pixels(job: Job) -> str | None:
    if job.names is None:
        return "-o - would hold the whole output; give -o a file name"
    if (chosen := job.names.chosen) and family_of(chosen) not in TILED_FAMILIES:
        return f"{chosen.name} would be written in one piece; use .tif, .zarr or .npy"
    asked = [*job.request.writing.extras, "truth" if job.truth else ""]
    if whole := [name for name in ("preview", "html", "truth") if name in asked]:
        return f"--{whole[0]} needs all the pixels at once; leave it out"
    return None
