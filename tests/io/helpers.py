"""Small inputs, and stand-ins for a fit, that the tests of reading and writing share."""

import io
import pickle
import struct
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import PIL.Image
import pillow_heif
import tifffile

from fcmseg.image import shifted, whole
from fcmseg.io.file import Selection, Side
from fcmseg.io.input import open_input
from fcmseg.io.layer import Layer
from fcmseg.io.sides import SideInput
from fcmseg.io.staging import staged_outputs
from fcmseg.io.tiling import Tiling, Windows
from fcmseg.io.writer import output_suffix, writer_for


def noise(*shape, dtype=np.uint8, top=None, seed=0):
    """Values from 1 up, so that none is taken for background."""
    top = top or (np.iinfo(dtype).max if np.dtype(dtype).kind in "ui" else 1000)
    return np.random.default_rng(seed).integers(1, top, shape, endpoint=True).astype(dtype)


def encoded(picture, file_format, **options):
    """The bytes of an array or a Pillow image in a format that Pillow writes."""
    stream = io.BytesIO()
    picture = PIL.Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    picture.save(stream, file_format, **options)
    return stream.getvalue()


def exif(orientation):
    tags = PIL.Image.Exif()
    tags[274] = orientation
    return tags


def png(width, height, bits, colour_type, rows, *chunks):
    """A PNG of a kind that Pillow does not write."""
    header = struct.pack(">2I5B", width, height, bits, colour_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    parts = [b"IHDR" + header, *chunks, b"IDAT" + data, b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part))
        for part in parts
    )


def heic(*pictures, mode="RGB", **options):
    file = pillow_heif.HeifFile()
    for pixels in pictures:
        file.add_frombytes(mode, pixels.shape[1::-1], pixels.tobytes())
    stream = io.BytesIO()
    file.save(stream, quality=-1, chroma=444, matrix_coefficients=0, **options)
    return stream.getvalue()


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def tiff(array, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, array, **options)
    return stream.getvalue()


def appended(*pages, **options):
    stream = io.BytesIO()
    with tifffile.TiffWriter(stream) as writer:
        for page in pages:
            writer.write(page, **options)
    return stream.getvalue()


def selection(*sources, **fields):
    sides = [Side(role, fields.pop(role)) for role in ("mask", "truth") if role in fields]
    return Selection(sources=sources, sides=tuple(sides), **fields)


def read_in_windows(path, **fields):
    """The image put together from two windows along each axis."""
    opened = open_input(selection(path, **fields))
    opened.load()
    header = opened.header
    pixels, valid = np.empty(header.pixels.shape, header.pixels.dtype), np.ones(header.shape, bool)
    for window in Windows(header.shape, tuple(-(-length // 2) for length in header.shape)):
        part = opened.read(window)
        pixels[window], valid[window] = part.pixels, True if part.valid is None else part.valid
    return replace(header, pixels=pixels, valid=None if valid.all() else valid)


def read_side_input(role, path, image):
    side = SideInput(Side(role, path), Path())
    side.prepare([image])
    return side.numbers(whole(image.shape)).values


read_labels, read_mask = partial(read_side_input, "truth"), partial(read_side_input, "mask")


def kept(image):
    """Which pixels count."""
    finite = np.isfinite(image.pixels).all(axis=-1)
    return finite if image.valid is None else finite & image.valid


def classify(image, classes=3):
    """Labels and a palette such as a fit might give."""
    labels = noise(*image.shape, dtype=np.min_scalar_type(classes), top=classes) * kept(image)
    return labels, noise(classes, image.channels, dtype=image.pixels.dtype, top=100, seed=1)


def memberships_for(labels, classes):
    values = np.random.default_rng(0).dirichlet(np.ones(classes), labels.shape).astype(np.float32)
    return values * (labels > 0)[..., np.newaxis]


def save_segmented(folder, image, labels, palette, requested=None):
    suffix = output_suffix(image, "image", channels=palette.shape[1], requested=requested)
    layer = Layer("image", palette, not labels.all())
    return save(folder / f"segmented{suffix}", image, layer, labels)


def save_labels(folder, image, labels):
    colours = noise(int(labels.max()), 3)
    layer = Layer("labels", colours, not labels.all(), colours)
    return save(folder / f"labels{output_suffix(image, 'labels')}", image, layer, labels)


def save_memberships(folder, image, labels, values):
    layer = Layer("memberships", noise(values.shape[-1], 1), not labels.all())
    path = folder / f"memberships{output_suffix(image, 'memberships')}"
    return save(path, image, layer, labels, values.__getitem__)


def save(path, image, layer, labels, memberships=None, tiling=None):
    """Write an output. In windows, the encoder and its parts pass through pickle."""
    tiling = tiling or Tiling.whole(image.shape)
    sent = (lambda value: pickle.loads(pickle.dumps(value))) if tiling.is_tiled else lambda x: x
    with staged_outputs() as stage, writer_for(path, image, layer, tiling).open(stage) as sink:
        for window in tiling.windows:
            within = partial(lambda window, part: memberships(shifted(part, window)), window)
            sink.put(sent(sent(sink.encode)(window, labels[window], within)))
    return path
