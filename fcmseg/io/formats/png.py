"""Reads PNG at its full depth, and writes it with a palette where one serves. Previews are PNG."""

import io
import math
import zlib
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import PIL.Image
from PIL.PngImagePlugin import PngInfo

from fcmseg.arrays import Array
from fcmseg.image import Image, full_scale, whole
from fcmseg.io.formats.pillow import PillowReader
from fcmseg.io.layer import Canvas, Layer
from fcmseg.io.metadata import (
    INCH,
    is_x_first,
    matching_profile,
    metadata_of,
    picture_order,
    with_metadata,
)
from fcmseg.io.pixels import peak_of, with_alpha
from fcmseg.io.reader import MAX_DEFLATE_RATIO, too_short
from fcmseg.io.writer import Writer
from fcmseg.threads import blocks

# The chunks that shape the pixels. Pillow tests checksums only up to the first IDAT.
_PIXEL_CHUNKS = (b"IDAT", b"fdAT", b"fcTL", b"eXIf", b"tRNS")
_CHANNELS_BY_COLOUR_TYPE = {2: 3, 4: 2, 6: 4}
# These say what the values mean as colours, as an ICC profile does.
_COLOUR_CHUNKS = (b"cHRM", b"cICP", b"gAMA", b"sRGB")
_PALETTE_ENTRIES = 256
_HEADER_BYTES = 33
_MAX_SLICES = 16
# Classes form runs. In grey, or packed several to a byte, matching only runs is quick and compact.
_RUNS = {"compress_level": 1, "compress_type": zlib.Z_RLE}
_MAX_PACKED_ENTRIES = 16
# Other pixels need matches with the rows above. Few colours need a longer search than many do.
_FEW_ENTRIES = 64
_MATCHES, _LONG_MATCHES = {"compress_level": 4}, {"compress_level": 5}


class PngReader(PillowReader):
    """Reads PNG and APNG through Pillow, and through imagecodecs at 16 bits."""

    plugins = ("PNG",)

    def inspect(self, file: Any) -> None:
        self.bits, colour_type = self.request.read(_HEADER_BYTES)[24:26]
        row_bits = file.width * self.bits * _CHANNELS_BY_COLOUR_TYPE.get(colour_type, 1)
        # Each row starts with the number of its filter.
        self._raw_bytes = file.height * (1 + -(-row_bits // 8))
        if self._raw_bytes > MAX_DEFLATE_RATIO * self.request.size:
            raise too_short()

    def decode(self) -> Image:
        image = super().decode()
        chunks = dict(self._chunks((*_COLOUR_CHUNKS, b"sBIT"), until=b"IDAT"))
        # Values should be scaled up from their significant bits, but cameras often leave them.
        largest = 2 ** max(chunks.pop(b"sBIT", b"")[: image.channels], default=16) - 1
        if self.bits > 8 and (peak := peak_of(largest, image.pixels.dtype)):
            image = replace(image, peak=peak) if image.pixels.max() <= peak else image
        return with_metadata(image, colour_chunks=tuple(chunks.items()))

    def decoder_bytes(self, file: Any, frames: int) -> int:
        return self.request.size if self.bits > 8 else super().decoder_bytes(file, frames)

    def decode_frames(self, file: Any, frames: range, mode: str) -> Array:
        has_exif = False
        for kind, data in self._chunks(_PIXEL_CHUNKS):
            has_exif |= kind == b"eXIf"
            if kind == b"tRNS" and file.mode in ("1", "L"):
                # All versions of Pillow scale the pixels to 8 bits, but only some scale this key.
                key = int.from_bytes(data[:2])
                file.info["transparency"] = key * 255 // (2**self.bits - 1) % 256
        if self.bits > 8:
            import imagecodecs

            if not has_exif:
                file.info["exif"] = b""  # Or Pillow would decode the file to look for the block.
            decode = imagecodecs.apng_decode if len(frames) > 1 else imagecodecs.png_decode
            return self.deep_frames(file, decode, len(frames))
        pixels = super().decode_frames(file, frames, mode)
        # Where the data ends early, Pillow leaves the last rows blank without a word.
        rows = np.asarray(file.crop((0, max(file.height - 2, 0), file.width, file.height)))
        if not all(row.any() for row in rows) and self._inflated_bytes() < self._raw_bytes:
            raise too_short()
        return pixels

    def _chunks(
        self, kinds: Container[bytes], until: bytes = b"IEND"
    ) -> Iterator[tuple[bytes, bytes]]:
        """Yield the type and data of each chunk of these kinds, and test its checksum."""
        with self.request.open() as stream:
            stream.seek(8)
            while len(head := stream.read(8)) == 8 and (kind := head[4:]) != until:
                length = int.from_bytes(head[:4])
                if kind not in kinds:
                    stream.seek(length + 4, io.SEEK_CUR)
                    continue
                data = stream.read(length)
                if zlib.crc32(data, zlib.crc32(kind)).to_bytes(4) != stream.read(4):
                    raise ValueError(f"its {kind.decode()} chunk fails its checksum")
                yield kind, data

    def _inflated_bytes(self) -> int:
        """Return the length of the first frame's data when uncompressed."""
        inflater = zlib.decompressobj()
        parts = (data for kind, data in self._chunks([b"IDAT"]))
        pieces = (data[span] for data in parts for span in blocks(len(data), 4096))
        return sum(len(inflater.decompress(piece)) for piece in pieces)


class PngWriter(Writer):
    """Writes a segmented picture, with its alpha, or its labels in grey."""

    holds_alpha, is_x_first = True, False

    def held_bytes(self) -> int:
        layer = self.layer
        pixel_bytes = colour_bytes(layer) if layer.kind == "image" else 0
        return self.gathered_bytes() + math.prod(self.header.shape) * pixel_bytes

    def write(self, stream: BinaryIO, canvas: Canvas) -> None:
        resolution = self.source.resolution
        dpi = resolution[:2] if resolution and resolution[2] == INCH else None
        if self.layer.kind == "image":
            icc = matching_profile(self.header, self.layer.channels)
            labels, palette = canvas.labels, self.layer.palette
            alpha = canvas.details(whole(labels.shape)) if self.layer.has_alpha else None
            info, is_alike = PngInfo(), self.layer.channels == self.header.channels
            for kind, data in self.source.colour_chunks if is_alike else ():
                info.add(kind, data)
            write_colours(stream, labels, palette, alpha, icc_profile=icc, dpi=dpi, pnginfo=info)
        else:
            labels = canvas.labels.astype(self.layer.dtype, copy=False)
            PIL.Image.fromarray(labels).save(stream, "PNG", dpi=dpi, **_RUNS)


def colour_bytes(layer: Layer) -> int:
    """Return the memory that `write_colours` takes for each pixel, besides the labels."""
    colours, has_gaps = layer.palette, layer.has_gaps or layer.has_alpha
    if _fits_palette(colours, has_gaps) and not layer.has_alpha:
        return 1
    channels = colours.shape[1] + has_gaps
    # Pillow copies pixels of 2 or 3 channels into 4 bytes, and imagecodecs reserves a second copy.
    return int(channels + 4 * (channels in (2, 3)) if colours.itemsize == 1 else 4 * channels)


def _fits_palette(colours: Array, has_gaps: bool) -> bool:
    """Return whether the colours are 8-bit RGB, and few enough for a PNG's palette."""
    is_8_bit_rgb = colours.dtype == np.uint8 and colours.shape[1] == 3
    return bool(is_8_bit_rgb and len(colours) + has_gaps <= _PALETTE_ENTRIES)


def write_colours(
    stream: BinaryIO, labels: Array, colours: Array, alpha: Array | None = None, **extras: Any
) -> None:
    """Write a plane of labels as a PNG: label k in row k - 1 of `colours`, and 0 transparent."""
    has_gaps = bool(labels.min() == 0)
    is_translucent = alpha is not None and bool(
        np.any(alpha < full_scale(alpha.dtype), where=labels != 0)
    )
    if _fits_palette(colours, has_gaps) and not is_translucent:
        indices = labels if has_gaps else labels - 1
        picture = PIL.Image.fromarray(indices.astype(np.uint8, copy=False))
        picture.putpalette(bytes(3 * has_gaps) + colours.tobytes())
        if has_gaps:
            picture.info["transparency"] = 0
        entries = len(colours) + has_gaps
        search = _LONG_MATCHES if entries <= _FEW_ENTRIES else _MATCHES
        picture.save(stream, "PNG", **extras, **_RUNS if entries <= _MAX_PACKED_ENTRIES else search)
        return
    table = with_alpha(colours) if has_gaps or is_translucent else colours
    pixels = np.pad(table, ((1, 0), (0, 0)))[labels]
    if alpha is not None and is_translucent:
        np.minimum(pixels[..., -1], alpha, out=pixels[..., -1])
    if colours.dtype == np.uint8:
        picture = PIL.Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        picture.save(stream, "PNG", **extras, **_RUNS if pixels.shape[-1] == 1 else _MATCHES)
    else:
        _write_16_bits(
            stream, pixels, extras.get("icc_profile"), extras.get("pnginfo") or PngInfo()
        )


def _write_16_bits(stream: BinaryIO, pixels: Array, icc: bytes | None, info: PngInfo) -> None:
    """Write 16-bit pixels, which Pillow cannot, with other chunks, which imagecodecs cannot."""
    import imagecodecs

    png = imagecodecs.PNG
    data = imagecodecs.png_encode(pixels, 1, strategy=png.STRATEGY.RLE, filter=png.FILTER.SUB)
    stream.write(data[:_HEADER_BYTES])
    profile = [b"iCCP" + b"ICC Profile\0\0" + zlib.compress(icc)] if icc else []
    for chunk in [kind + content for kind, content, _ in info.chunks] + profile:
        stream.write((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4))
    stream.write(memoryview(data)[_HEADER_BYTES:])


def montage(header: Image, labels: Array) -> Array:
    """Return the plane of labels that a preview shows: for a volume, a sheet of its slices."""
    if is_x_first(header):
        labels = _axial(labels, metadata_of(header).affine)
    else:
        labels = labels.transpose(picture_order(header))
    labels = np.atleast_2d(labels)
    if labels.ndim == 2:
        return labels
    height, width = labels.shape[-2:]
    # Only slices that hold a class are shown, unless none does, as in a sample of a sparse volume.
    has_class = labels.any(axis=(-2, -1))
    filled = np.argwhere(has_class | ~has_class.any())
    count = min(len(filled), _MAX_SLICES)
    columns = math.ceil(math.sqrt(count))
    sheet = np.zeros((math.ceil(count / columns), height, columns, width), labels.dtype)
    for place in range(count):
        index = filled[(2 * place + 1) * len(filled) // (2 * count)]
        sheet[place // columns, :, place % columns] = labels[tuple(index)]
    return sheet.reshape(-1, columns * width)


def _axial(labels: Array, affine: Array | None) -> Array:
    """Return axial slices from the feet up: the front at the top, the subject's right at right."""
    if affine is not None and labels.ndim == 3 and min(labels.shape) > 1:
        from nibabel.orientations import apply_orientation, io_orientation

        labels = apply_orientation(labels, io_orientation(affine))
    return np.flip(np.atleast_2d(labels.squeeze().T), axis=-2)
