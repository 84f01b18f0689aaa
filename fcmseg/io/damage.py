"""Finds the damage in PNG, JPEG and GIF files that Pillow passes over."""

import io
import re
import struct
import zlib
from typing import Any

import numpy as np
import PIL.Image

_ARITHMETIC = rb"(?s)\xff[\xc9\xca]\0.\x08"


def check_before_decoding(file: Any, data: bytes) -> None:
    """Raise if the file's structure is damaged, or cannot hold the size that it declares."""
    if file.format == "GIF":
        _check_gif(data)
    elif file.format == "PNG":
        chunks = _chunks(data)
        if file.mode in ("1", "L") and "transparency" in file.info:
            # Only some versions of Pillow scale this value to 8 bits, as all do the pixels.
            key = int.from_bytes(chunks[b"tRNS"][0][:2])
            file.info["transparency"] = key * 255 // (2 ** data[24] - 1) % 256
        if _raw_bytes(data) > 1032 * len(data):
            raise EOFError("it is too short for the size that it declares")
    elif file.format in ("JPEG", "MPO"):
        is_short = file.width * file.height > 512 * len(data)
        if is_short and not re.search(_ARITHMETIC, data):
            raise EOFError("it is too short for the size that it declares")


def check_after_decoding(file: Any, data: bytes) -> None:
    """Raise if the data ended before the last pixel, which Pillow then leaves blank."""
    if file.format == "PNG":
        rows = np.asarray(file.crop((0, max(file.height - 2, 0), file.width, file.height)))
        if not all(row.any() for row in rows):
            inflater, size = zlib.decompressobj(), 0
            for chunk in _chunks(data)[b"IDAT"]:
                for start in range(0, len(chunk), 4096):
                    size += len(inflater.decompress(chunk[start : start + 4096]))
            if size < _raw_bytes(data):
                raise EOFError("it is too short for the size that it declares")
    elif file.format in ("JPEG", "MPO") and np.isin(file.getpixel((-1, -1)), (127, 128)).all():
        _check_scan(data[getattr(file, "offset", 0) :])


def _chunks(data: bytes) -> dict[bytes, list[memoryview]]:
    chunks: dict[bytes, list[memoryview]] = {}
    view, place = memoryview(data), 8
    while place + 12 <= len(data) and b"IEND" not in chunks:
        length, kind = struct.unpack_from(">I4s", data, place)
        end = place + 8 + length
        matters = kind in (b"IDAT", b"fdAT", b"fcTL", b"eXIf")
        if matters and zlib.crc32(view[place + 4 : end]).to_bytes(4) != data[end : end + 4]:
            raise ValueError(f"its {kind.decode()} chunk has a wrong checksum")
        chunks.setdefault(kind, []).append(view[place + 8 : end])
        place = end + 4
    return chunks


def _raw_bytes(data: bytes) -> int:
    width, height, bits, colour_type = struct.unpack_from(">2I2B", data, 16)
    return int(height * (1 + -(-width * bits * {2: 3, 4: 2, 6: 4}.get(colour_type, 1) // 8)))


def _check_scan(data: bytes) -> None:
    def thumbnail(content: bytes) -> bytes:
        with PIL.Image.open(io.BytesIO(content), formats=["JPEG"]) as file:
            file.draft(None, (1, 1))
            return file.tobytes()

    if re.search(_ARITHMETIC, data):
        return
    stream = io.BytesIO(data)
    PIL.Image.open(stream, formats=["JPEG"])
    marker = re.compile(rb"\xff[^\0\xd0-\xd7\xff]").search(data, stream.tell())
    end = marker.start() if marker else len(data)
    filler = b"".join(bytes([*range(1, 255), 0xFF, restart]) for restart in range(0xD0, 0xD8))
    if thumbnail(data) != thumbnail(data[:end] + filler + data[end:]):
        raise EOFError("it is too short for the size that it declares")


def _check_gif(data: bytes) -> None:
    def table_bytes(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    place, drawn = 13 + table_bytes(data[10]), 0
    try:
        while (kind := data[place]) != ord(";"):
            if kind not in b",!":
                place += 1  # Some writers pad between blocks.
                continue
            if kind == ord(","):
                width, height, flags = struct.unpack_from("<2HB", data, place + 5)
                drawn += width * height
                place += 9 + table_bytes(flags)
            place += 2
            while data[place]:
                place += data[place] + 1
            place += 1
    except (IndexError, struct.error):
        raise EOFError("the GIF has no end marker") from None
    if drawn > 4096 * len(data):
        raise EOFError("it is too short for the size that it declares")
    width, height = struct.unpack_from("<2H", data, 6)
    if width * height > max(4096**2, 100 * drawn):
        raise EOFError(f"its frames cover under 1% of the {width} x {height} pixels declared")
