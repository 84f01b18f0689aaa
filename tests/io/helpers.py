"""Small inputs, and stand-ins for a fit, that the tests of reading and writing share."""

import io
import struct
import zlib

import numpy as np
import PIL.Image
import pillow_heif
import tifffile

from fcmseg.io import (
    output_suffix,
    read_image,
    write_labels,
    write_memberships,
    write_segmented,
)
from fcmseg.io.read import explained, open_windows, with_nodata
from fcmseg.windows import whole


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


def read_in_windows(path):
    windows = open_windows(path)
    if windows is None:
        return read_image(path)
    with explained(str(path)):
        return with_nodata(windows.read(whole(windows.outline.shape)), "auto")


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
    return _save(folder / "segmented", suffix, write_segmented, image, labels, palette)


def save_labels(folder, image, labels):
    colours = noise(int(labels.max()), 3)
    return _save(
        folder / "labels", output_suffix(image, "labels"), write_labels, image, labels, colours
    )


def save_memberships(folder, image, labels, values):
    classes = values.shape[-1]
    pieces = iter(np.array_split(values.reshape(-1, classes), 7))
    suffix = output_suffix(image, "memberships")
    return _save(folder / "memberships", suffix, write_memberships, image, labels, pieces, classes)


def _save(path, suffix, write, *arguments):
    path = path.with_suffix(suffix)
    with path.open("wb") as stream:
        write(stream, suffix, *arguments)
    return path
