"""Decides whether an input is read whole or in chunks."""

from contextlib import suppress
from typing import TYPE_CHECKING

from fcmseg.batch.job import MEMORY_PER_IMAGE_BYTE, Job
from fcmseg.errors import InputError
from fcmseg.image import Image
from fcmseg.io import NotInChunksError, TooLargeError

if TYPE_CHECKING:
    from fcmseg.io.large import LargeImage


def open_input(job: Job, memory: int) -> "Image | LargeImage":
    """Whole if the work fits in `memory`, or else in chunks, or else whole if the pixels fit."""
    if not job.is_stored:
        return job.read()
    with suppress(TooLargeError):
        return job.read(memory // MEMORY_PER_IMAGE_BYTE)
    from fcmseg.batch.large import open_large

    try:
        return open_large(job, memory)
    except InputError as obstacle:
        try:
            return job.read()
        except TooLargeError as error:
            if not isinstance(obstacle, NotInChunksError):
                raise obstacle from None
            raise InputError(f"{error} It cannot be worked on in chunks: {obstacle}.") from None
