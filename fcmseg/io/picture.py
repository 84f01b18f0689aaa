"""Reads JPEG, PNG, GIF, BMP, WebP and AVIF through Pillow, and imagecodecs above 8 bits."""

import logging
import re
import warnings
from contextlib import closing

import numpy as np
import PIL.Image

from fcmseg.arrays import Array
from fcmseg.errors import InputError
from fcmseg.image import Image
from fcmseg.io import samples
from fcmseg.io.damage import check_after_decoding, check_before_decoding
from fcmseg.io.metadata import Metadata
from fcmseg.io.request import Request

# The memory budget takes the place of Pillow's limit on size.
PIL.Image.MAX_IMAGE_PIXELS = None
# Both remark on flaws in metadata, which leave the pixels as they are.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())

# Pillow loads all of its plugins on reaching WEBP, so the common formats come first.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "AVIF")
_JPEG = ("JPEG", "MPO")
_TURNS = {
    2: PIL.Image.Transpose.FLIP_LEFT_RIGHT,
    3: PIL.Image.Transpose.ROTATE_180,
    4: PIL.Image.Transpose.FLIP_TOP_BOTTOM,
    5: PIL.Image.Transpose.TRANSPOSE,
    6: PIL.Image.Transpose.ROTATE_270,
    7: PIL.Image.Transpose.TRANSVERSE,
    8: PIL.Image.Transpose.ROTATE_90,
}
_ORIENTATION_TAG = 274
_INCH = 2
_BAND_PIXELS = 1 << 16


def read(request: Request) -> Image:
    head = request.stream.read(4096)
    # Closing, unlike leaving Pillow's own context, frees its copy of the pixels.
    with closing(_open(request)) as file:
        frames, notices = _choose_frames(file, request)
        bits = _bit_depth(file, head)
        mode = _shown_mode(file, request, len(frames))
        shape = (file.height, file.width, PIL.Image.getmodebands(mode))
        request.admit(
            (len(frames), *shape) if len(frames) > 1 else shape, np.uint16 if bits > 8 else np.uint8
        )
        icc = file.info.get("icc_profile")
        request.stream.seek(0)
        data = request.stream.read()
        check_before_decoding(file, data)
        if bits > 8:
            pixels = _decode_deep(file, request, frames)
            pixels = samples.upright(pixels, _orientation(file))
        else:
            pixels = _decode(file, frames, mode)
            check_after_decoding(file, data)
        if request.as_numbers and file.format in _JPEG:
            pixels = _two_levels(pixels, request.name)
        metadata = Metadata("picture", icc=icc, resolution=_resolution(file))
        if file.format == "GIF" and len(frames) > 1 and samples.is_grey(pixels):
            pixels = pixels[..., 2:]

    if mode == "CMYK":
        pixels = samples.cmyk_to_rgb(pixels, icc)
    pixels = pixels if len(frames) > 1 else pixels[0]
    has_alpha = pixels.shape[-1] in (2, 4)
    return samples.as_picture(pixels, has_alpha, 2 ** max(bits, 8) - 1, metadata, notices)


def _open(request: Request) -> PIL.Image.Image:
    try:
        return PIL.Image.open(request.stream, formats=_FORMATS)
    except PIL.UnidentifiedImageError as error:
        raise ValueError("its header is unreadable") from error


def _choose_frames(file: PIL.Image.Image, request: Request) -> tuple[range, tuple[str, ...]]:
    """The frames of an animation belong together. Those of an MPO file do not."""
    count = getattr(file, "n_frames", 1)
    if file.format == "MPO":
        index, notices = request.choose(count)
        file.seek(index)
        return range(index, index + 1), notices
    request.choose(1)
    # An animated PNG may begin with a still image for viewers that cannot play it.
    return range(1 if count > 1 and file.info.get("default_image") else 0, count), ()


def _bit_depth(file: PIL.Image.Image, head: bytes) -> int:
    if file.format == "PNG":
        return head[24]
    if file.format == "AVIF" and (box := re.search(rb"av1C..(.)", head, re.DOTALL)):
        return {0x40: 10, 0x60: 12}.get(box[1][0] & 0x60, 8)
    return 8


def _shown_mode(file: PIL.Image.Image, request: Request, frames: int) -> str:
    """The Pillow mode that holds what a viewer shows."""
    if request.as_numbers and file.format in _JPEG:
        return "L"
    if file.mode == "CMYK":
        return file.mode
    grey = file.mode in ("1", "L", "LA", "I;16")
    if file.mode == "P" and file.palette is not None:
        layout, table = file.palette.getdata()
        grey = samples.is_grey(np.frombuffer(bytes(table), np.uint8).reshape(-1, len(layout)))
        if request.as_numbers and not grey and frames == 1:
            request.admit(file.size[::-1], np.uint8)
            if _index_0_is_background(file):
                return "P"
    if file.format == "GIF" and frames > 1:
        return "RGBA"  # Each frame may bring its own colours and transparency.
    return ("L" if grey else "RGB") + ("A" if file.has_transparency_data else "")


def _index_0_is_background(file: PIL.Image.Image) -> bool:
    """False if a program that sorts palettes has moved black or transparency to another index."""
    swatches = file.crop((0, 0, 256, 1))
    swatches.putdata(range(256))
    colours = np.asarray(swatches.convert("RGBA"))[0]
    is_blank = ~colours[:, :3].any(axis=1) | (colours[:, 3] == 0)
    return bool(is_blank[0] or not is_blank[np.flatnonzero(file.histogram())].any())


def _decode(file: PIL.Image.Image, frames: range, mode: str) -> Array:
    """Upright frames, as (frames, Y, X, channels)."""
    orientation = _orientation(file)
    size = file.size if orientation in samples.TRANSPOSED else file.size[::-1]
    pixels = np.empty((len(frames), *size, PIL.Image.getmodebands(mode)), np.uint8)
    for frame, index in zip(pixels, frames, strict=True):
        file.seek(index)
        _copy_upright(file, mode, orientation, frame)
    return pixels


def _copy_upright(file: PIL.Image.Image, mode: str, orientation: int, out: Array) -> None:
    """Converts and turns a band at a time, which stays in the cache and needs no whole copy."""
    height, width = out.shape[:2]
    step = max(_BAND_PIXELS // width, 16)
    for top in range(0, height, step):
        bottom = min(top + step, height)
        start, stop = (
            (height - bottom, height - top) if orientation in (3, 4, 7, 8) else (top, bottom)
        )
        across = orientation in samples.TRANSPOSED
        band = file.crop((start, 0, stop, width) if across else (0, start, width, stop))
        if band.mode != mode:
            band = band.convert(mode)
        if orientation in _TURNS:
            band = band.transpose(_TURNS[orientation])
        out[top:bottom] = np.asarray(band).reshape(-1, *out.shape[1:])


def _decode_deep(file: PIL.Image.Image, request: Request, frames: range) -> Array:
    """Stored values, which Pillow would cut to 8 bits, as (frames, Y, X, channels)."""
    import imagecodecs

    request.stream.seek(0)
    data = request.stream.read()
    if file.format == "AVIF":
        pixels = imagecodecs.avif_decode(data)
    else:
        if b"eXIf" not in data:
            file.info["exif"] = b""  # Or Pillow would decode the file again to look for the block.
        pixels = (imagecodecs.apng_decode if len(frames) > 1 else imagecodecs.png_decode)(data)
    return np.reshape(pixels, (len(frames), *np.shape(pixels)[len(frames) > 1 :][:2], -1))


def _two_levels(grey: Array, name: str) -> Array:
    """A black and white JPEG without its specks, which are not 0 and would count as inside."""
    top = int(grey.max())
    bright = np.count_nonzero(grey > 3 * top // 4)
    between = np.count_nonzero(grey > top // 4) - bright
    if between > bright // 2:
        raise InputError(
            f"{name} is a JPEG that is not black and white, and JPEG does not keep values. "
            "Give the mask or label map as PNG or TIFF."
        )
    return np.asarray((grey > top // 2) * np.uint8(255))


def _orientation(file: PIL.Image.Image) -> int:
    try:
        orientation = file.getexif().get(_ORIENTATION_TAG)
    except SyntaxError:  # Viewers show a picture whose EXIF block is unreadable as it is stored.
        return 1
    return orientation if isinstance(orientation, int) else 1


def _resolution(file: PIL.Image.Image) -> tuple[float, float, int] | None:
    x, y = map(float, file.info.get("dpi", (0, 0)))
    if not (0 < x < 1e7 and 0 < y < 1e7):
        return None
    return (y, x, _INCH) if _orientation(file) in samples.TRANSPOSED else (x, y, _INCH)
