"""Chooses the format of each output, and writes it to a seekable binary stream.

`labels` has the image's shape, and holds 1 to c, or 0 where a pixel was left out.
`suffix` comes from `output_suffix`.
"""

from collections.abc import Iterable
from importlib import import_module
from typing import BinaryIO, Literal

import numpy as np

from fcmseg.arrays import Array
from fcmseg.errors import OutputError
from fcmseg.extras import require_dask_extra
from fcmseg.image import Image
from fcmseg.io.layers import Classes, Labels, Layer, Memberships
from fcmseg.io.metadata import metadata_of
from fcmseg.io.montage import montage
from fcmseg.io.names import OUTPUT_FAMILIES
from fcmseg.io.request import describe_shape

Kind = Literal["image", "labels", "memberships", "preview"]

_DTYPES = {"labels": "uint16", "memberships": "float32"}
_FAMILY_SUFFIXES = {"picture": ".png", "tiff": ".tif", "nifti": ".nii"}


def output_suffix(
    image: Image, kind: Kind, *, channels: int | None = None, requested: str | None = None
) -> str:
    """The suffix of an output of `image`. Needs no result, so ask before the fit.

    `channels` is the segmented image's count, where that differs from the source's. `requested`
    comes from `requested_suffix`, and raises `OutputError` if it cannot hold the output.
    """
    if kind == "preview":
        return ".png"
    dtype = np.dtype(_DTYPES.get(kind, image.pixels.dtype))
    count = (channels or image.channels) if kind == "image" else 1

    def holds(suffix: str) -> bool:
        return _holds(OUTPUT_FAMILIES[suffix], len(image.shape), count, dtype)

    natural = next(filter(holds, (_own_suffix(image), ".tif", ".npy")))
    if requested is not None and not holds(requested):
        raise OutputError(
            f"A {requested} file cannot hold {describe_shape((*image.shape, count))} values of "
            f"{dtype.name}. Use {natural}."
        )
    if requested is not None and OUTPUT_FAMILIES[requested] == "zarr":
        require_dask_extra("Writing Zarr", "zarr")
    return requested or natural


def write_segmented(
    stream: BinaryIO, suffix: str, image: Image, labels: Array, palette: Array
) -> None:
    """Each pixel as its class's row of `palette`, which is (c, channels) in the output dtype."""
    _write(stream, suffix, image, Classes(labels, palette))


def write_labels(
    stream: BinaryIO, suffix: str, image: Image, labels: Array, colours: Array
) -> None:
    """The class numbers. `colours`, (c, 3) uint8, is the colour table of a TIFF."""
    _write(stream, suffix, image, Labels(labels, colours))


def write_memberships(
    stream: BinaryIO,
    suffix: str,
    image: Image,
    labels: Array,
    pieces: Iterable[Array],
    classes: int,
) -> None:
    """One float32 channel per class, from (n, classes) pieces in pixel order."""
    with Memberships(labels, pieces, classes) as layer:
        _write(stream, suffix, image, layer)


def write_preview(stream: BinaryIO, image: Image, labels: Array, colours: Array) -> None:
    """A PNG of the classes in `colours`, (c, 3) uint8. A volume gives a sheet of slices."""
    from fcmseg.io.png_writer import write_colours

    write_colours(stream, montage(image, labels), colours)


def _write(stream: BinaryIO, suffix: str, image: Image, layer: Layer) -> None:
    import_module(f"fcmseg.io.{OUTPUT_FAMILIES[suffix]}_writer").write(stream, suffix, image, layer)


def _own_suffix(image: Image) -> str:
    metadata = metadata_of(image)
    if metadata.dialect == "ome":
        return ".ome.tif"
    if metadata.geotags:
        return ".tif"
    if metadata.is_zipped:
        return ".nii.gz"
    if metadata.ngff_axes:
        return ".ome.zarr"
    return _FAMILY_SUFFIXES.get(metadata.family, f".{metadata.family}")


def _holds(family: str, rank: int, channels: int, dtype: np.dtype[np.generic]) -> bool:
    match family:
        case "png":
            # Viewers would take a second or a fourth channel for alpha.
            return rank == 2 and channels in (1, 3) and dtype.name in ("uint8", "uint16")
        case "tiff":
            return rank >= 2 and channels < 2**16 and dtype.itemsize <= 8
        case "nifti":
            return rank <= 3 and dtype.name != "float16" and dtype.itemsize <= 8
        case "zarr":
            return dtype.itemsize <= 8
    return True
