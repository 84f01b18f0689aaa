"""Writes PNG files: with a palette where one serves, and with alpha where pixels are left out."""

import struct
import zlib
from typing import Any, BinaryIO

import numpy as np
import PIL.Image

from fcmseg.arrays import Array
from fcmseg.image import Image
from fcmseg.io.layers import Classes, Layer
from fcmseg.io.metadata import matching_profile, metadata_of
from fcmseg.io.samples import with_alpha

_PALETTE_ENTRIES = 256
_INCH = 2
_HEADER_BYTES = 33
# Classes form runs, and matching only runs is both quick and compact.
_COMPRESSION = {"compress_level": 1, "compress_type": zlib.Z_RLE}


def write(stream: BinaryIO, suffix: str, image: Image, layer: Layer) -> None:
    resolution = metadata_of(image).resolution
    dpi = resolution[:2] if resolution and resolution[2] == _INCH else None
    if isinstance(layer, Classes):
        icc = matching_profile(image, layer.channels)
        write_colours(stream, layer.labels, layer.palette, icc_profile=icc, dpi=dpi)
    else:
        PIL.Image.fromarray(layer.labels).save(stream, "PNG", dpi=dpi, **_COMPRESSION)


def write_colours(stream: BinaryIO, labels: Array, colours: Array, **extras: Any) -> None:
    """Label k in row k - 1 of `colours`, and label 0 transparent."""
    has_gaps = bool(labels.min() == 0)
    is_8_bit_rgb = colours.dtype == np.uint8 and colours.shape[1] == 3
    if is_8_bit_rgb and len(colours) + has_gaps <= _PALETTE_ENTRIES:
        _indexed(labels, colours, has_gaps).save(stream, "PNG", **extras, **_COMPRESSION)
        return
    pixels = np.pad(with_alpha(colours) if has_gaps else colours, ((1, 0), (0, 0)))[labels]
    if colours.dtype == np.uint8:
        picture = PIL.Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        picture.save(stream, "PNG", **extras, **_COMPRESSION)
    else:
        _write_16_bits(stream, pixels, extras.get("icc_profile"))


def _indexed(labels: Array, colours: Array, has_gaps: bool) -> PIL.Image.Image:
    indices = labels if has_gaps else labels - 1
    picture = PIL.Image.fromarray(indices.astype(np.uint8, copy=False))
    picture.putpalette(bytes(3 * has_gaps) + colours.tobytes())
    if has_gaps:
        picture.info["transparency"] = 0
    return picture


def _write_16_bits(stream: BinaryIO, pixels: Array, icc: bytes | None) -> None:
    """Pillow has no 16-bit colour or alpha, and imagecodecs writes no profile."""
    import imagecodecs

    png = imagecodecs.PNG
    data = memoryview(
        imagecodecs.png_encode(pixels, 1, strategy=png.STRATEGY.RLE, filter=png.FILTER.SUB)
    )
    stream.write(data[:_HEADER_BYTES])
    if icc:
        chunk = b"iCCP" + b"ICC Profile\0\0" + zlib.compress(icc)
        stream.write(
            struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        )
    stream.write(data[_HEADER_BYTES:])
