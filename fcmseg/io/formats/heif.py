"""Reads the two kinds of HEIF file, HEIC and AVIF, at their full depth."""

import math
import re
from typing import Any

import numpy as np

from fcmseg.arrays import Array
from fcmseg.image import Image
from fcmseg.io.formats.pillow import PillowReader
from fcmseg.io.metadata import with_metadata
from fcmseg.io.reader import PictureReader, Request

_UNSPECIFIED = (0, 2)


def _cicp(primaries: int, transfer: int) -> tuple[tuple[bytes, bytes], ...]:
    """Return PNG's chunk for the colours of an nclx box, once they are RGB in the full range."""
    if primaries in _UNSPECIFIED or transfer in _UNSPECIFIED:
        return ()
    return ((b"cICP", bytes([primaries, transfer, 0, 1])),)


class HeicReader(PictureReader):
    """Reads one picture of a HEIC file, whole. libheif turns it upright."""

    def read_header(self, request: Request) -> None:
        picture, _ = self._open()
        largest, self.has_alpha = 2 ** picture.info["bit_depth"] - 1, picture.has_alpha
        shape = (*picture.size[::-1], len(picture.mode.partition(";")[0]))
        dtype = np.min_scalar_type(largest)
        self.describe(shape, dtype, largest)
        # The decoder's planes, and libheif's conversion of them.
        self.work_bytes = 2 * request.size + 2 * math.prod(shape) * dtype.itemsize

    def decode(self) -> Image:
        picture, notices = self._open()
        # A copy, since libheif owns the decoded buffer.
        pixels = np.atleast_3d(np.array(picture))
        icc, nclx = picture.info.get("icc_profile"), picture.info.get("nclx_profile", {})
        chunks = _cicp(nclx.get("color_primaries", 0), nclx.get("transfer_characteristics", 0))
        return self.picture(pixels, self.has_alpha, notices, icc=icc, colour_chunks=chunks)

    def _open(self) -> tuple[Any, tuple[str, ...]]:
        """Return the chosen picture, not yet decoded, and any notice. The primary one is first."""
        import pi_heif

        with self.request.open() as stream:
            file = pi_heif.open_heif(stream, convert_hdr_to_8bit=False, hdr_to_16bit=False)
        primary_first = sorted(range(len(file)), key=lambda index: index != file.primary_index)
        index, notices = self.request.choose(len(file))
        return file[primary_first[index]], notices


class AvifReader(PillowReader):
    """Reads AVIF through Pillow, and through imagecodecs beyond 8 bits."""

    plugins = ("AVIF",)

    def inspect(self, file: Any) -> None:
        if box := re.search(rb"av1C..(.)", self.request.read(4096), re.DOTALL):
            self.bits = {0x40: 10, 0x60: 12}.get(box[1][0] & 0x60, 8)

    def decode(self) -> Image:
        image, box = (
            super().decode(),
            re.search(rb"colrnclx\0(.)\0(.)", self.request.read(4096), re.DOTALL),
        )
        return with_metadata(image, colour_chunks=_cicp(*box[1], *box[2])) if box else image

    def decoder_bytes(self, file: Any, frames: int) -> int:
        # The decoder's planes, and libavif's conversion of them.
        planes = self.request.size + 4 * file.width * file.height
        return super().decoder_bytes(file, frames) + int(planes)

    def decode_frames(self, file: Any, frames: range, mode: str) -> Array:
        if self.bits == 8:
            return super().decode_frames(file, frames, mode)

        import imagecodecs

        return self.deep_frames(file, imagecodecs.avif_decode, len(frames))
