"""Decides whether an input is read whole or in chunks."""

from fcmseg.batch.job import MEMORY_PER_IMAGE_BYTE, Job
from fcmseg.errors import InputError, describe_shape, describe_size, require_dask_extra
from fcmseg.image import Image
from fcmseg.io import OUTPUT_SUFFIXES, Input, suffix_of
from fcmseg.steps import why_not_in_chunks


def open_input(job: Job, memory: int, opened: Input | None = None) -> Image | Input:
    """Whole if the work fits in `memory`, or else in chunks, or else whole if the pixels fit."""
    opened = opened or job.open()
    pixels = opened.header.pixels
    if job.is_stored and MEMORY_PER_IMAGE_BYTE * pixels.nbytes <= memory:
        return job.read(opened)
    try:
        _check_chunks(job, opened, memory)
    except InputError as obstacle:
        if pixels.nbytes <= job.request.memory:
            return job.read(opened)
        raise InputError(
            f"{job.name} declares {describe_shape(pixels.shape)} values of {pixels.dtype.name}, "
            f"which take {describe_size(pixels.nbytes)}; the memory budget is "
            f"{describe_size(job.request.memory)}. Raise it with --memory, or crop the image. "
            f"It cannot be worked on in chunks: {obstacle}."
        ) from None
    opened.load()
    return opened


def _check_chunks(job: Job, opened: Input, memory: int) -> None:
    is_held = opened.held_bytes >= opened.header.pixels.nbytes
    if opened.obstacle and (is_held or opened.decode_bytes > 4 * memory):
        raise InputError(opened.obstacle)
    if reason := why_not_in_chunks(job.request.options.algo) or _needs_all_pixels(job):
        raise InputError(reason)
    require_dask_extra("that", "dask")


def _needs_all_pixels(job: Job) -> str | None:
    if not job.is_stored:
        return "a pipe is held whole"
    if job.names is None:
        return "-o - would hold the whole output; give -o a file name"
    if (chosen := job.names.chosen) and not OUTPUT_SUFFIXES[suffix_of(chosen)].has_windows:
        return f"{chosen.name} would be written in one piece; use .tif, .zarr or .npy"
    asked = [*job.request.writing.extras, "truth" if job.truth else ""]
    if whole := [name for name in ("preview", "html", "truth") if name in asked]:
        return f"--{whole[0]} needs all the pixels at once; leave it out"
    return None
