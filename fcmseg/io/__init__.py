"""Reads files as `Image`s and writes results in the format that they came in.

    image = read_image(path, mask=mask_path)
    suffix = output_suffix(image, "image")
    with staged_outputs() as stage:
        with stage.open(folder / f"{stem(path)}_fcm8{suffix}") as stream:
            write_segmented(stream, suffix, image, labels, palette)

Everything here is thread-safe. A format's library is imported when it is first needed.
"""

from fcmseg.io.channels import select_bands, stack
from fcmseg.io.names import IMAGE_SUFFIXES, requested_suffix, stem, suffix_of
from fcmseg.io.read import Nodata, read_image, read_labels, read_mask
from fcmseg.io.request import NotInChunksError, TooLargeError
from fcmseg.io.staging import Stage, staged_outputs
from fcmseg.io.write import (
    Kind,
    output_suffix,
    write_labels,
    write_memberships,
    write_preview,
    write_segmented,
)

__all__ = [
    "IMAGE_SUFFIXES",
    "Kind",
    "Nodata",
    "NotInChunksError",
    "Stage",
    "TooLargeError",
    "output_suffix",
    "read_image",
    "read_labels",
    "read_mask",
    "requested_suffix",
    "select_bands",
    "stack",
    "staged_outputs",
    "stem",
    "suffix_of",
    "write_labels",
    "write_memberships",
    "write_preview",
    "write_segmented",
]
