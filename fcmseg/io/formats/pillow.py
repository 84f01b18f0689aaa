"""Reads the pictures that Pillow opens, as a viewer shows them. Each format adds its checks."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import PIL.Image

from fcmseg.arrays import Array
from fcmseg.image import Image
from fcmseg.io.metadata import INCH
from fcmseg.io.pixels import (
    ORIENTATION_TAG,
    TRANSPOSED,
    cmyk_to_rgb,
    is_grey,
    stored_window,
    upright,
)
from fcmseg.io.reader import PictureReader, Request
from fcmseg.threads import blocks

# The memory budget takes the place of Pillow's limit on size.
PIL.Image.MAX_IMAGE_PIXELS = None
# Pillow remarks on flaws in metadata, which leave the pixels as they are.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")

_TURNS = {
    2: PIL.Image.Transpose.FLIP_LEFT_RIGHT,
    3: PIL.Image.Transpose.ROTATE_180,
    4: PIL.Image.Transpose.FLIP_TOP_BOTTOM,
    5: PIL.Image.Transpose.TRANSPOSE,
    6: PIL.Image.Transpose.ROTATE_270,
    7: PIL.Image.Transpose.TRANSVERSE,
    8: PIL.Image.Transpose.ROTATE_90,
}
_BAND_PIXELS = 1 << 16


class PillowReader(PictureReader):
    """Reads a picture, or the frames of an animation as one volume, whole."""

    # Pillow's names for the formats that it may take the file for.
    plugins: tuple[str, ...]
    # Beyond 8 bits, Pillow would drop the lower ones, so a subclass must decode.
    bits = 8

    def read_header(self, request: Request) -> None:
        with self.open() as file:
            self.inspect(file)
            frames, _ = self.choose_frames(file)
            mode = self.shown_mode(file, len(frames))
            # PNG's own method would decode the file to look for a block after the pixels.
            orientation = read_orientation(file, PIL.Image.Image.getexif)
            sides = file.size if orientation in TRANSPOSED else file.size[::-1]
            self.has_alpha = mode.endswith("A")
            channels = 3 if mode == "CMYK" else PIL.Image.getmodebands(mode)
            shape = (*[len(frames)] * (len(frames) > 1), *sides, channels)
            dtype = np.dtype(np.uint16 if self.bits > 8 else np.uint8)
            self.describe(shape, dtype, 2 ** max(self.bits, 8) - 1)
            stored_bytes = len(frames) * math.prod(sides) * len(mode) * dtype.itemsize
            # The decoder's memory is freed before alpha or ink is turned into the result.
            result_bytes, is_copied = self.header.pixels.nbytes, self.has_alpha or mode == "CMYK"
            beside = max(self.decoder_bytes(file, len(frames)), result_bytes * is_copied)
            self.work_bytes = stored_bytes + beside - result_bytes

    def decode(self) -> Image:
        with self.open() as file:
            frames, notices = self.choose_frames(file)
            mode = self.shown_mode(file, len(frames))
            icc = file.info.get("icc_profile")
            if self.request.as_numbers and len(frames) == 1 and _has_class_indices(file, mode):
                mode = "P"
            pixels = self.decode_frames(file, frames, mode)
            dpi = _resolution(file)
        if mode == "CMYK":
            pixels = cmyk_to_rgb(pixels, icc)
        pixels = pixels if len(frames) > 1 else pixels[0]
        return self.picture(pixels, pixels.shape[-1] in (2, 4), notices, icc=icc, resolution=dpi)

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Yield the file as a Pillow image, with no pixel decoded."""
        with self.request.open() as stream:
            try:
                file = PIL.Image.open(stream, formats=self.plugins)
            except PIL.UnidentifiedImageError as error:
                raise ValueError("its header is unreadable") from error
            # Closing, unlike leaving Pillow's own context, frees its copy of the pixels.
            with closing(file):
                yield file

    def inspect(self, file: Any) -> None:
        """Set `bits`, and raise for damage that shows without decoding and that Pillow ignores."""

    def choose_frames(self, file: Any) -> tuple[range, tuple[str, ...]]:
        """Return the frames that make the image, and any notice."""
        self.request.choose(1)
        count = getattr(file, "n_frames", 1)
        # An animated PNG may begin with a still image for viewers that cannot play it.
        return range(1 if count > 1 and file.info.get("default_image") else 0, count), ()

    def shown_mode(self, file: Any, frames: int) -> str:
        """Return the Pillow mode that holds what a viewer shows."""
        if file.mode == "CMYK":
            return "CMYK"
        grey = file.mode in ("1", "L", "LA", "I;16")
        if file.mode == "P" and file.palette is not None:
            layout, table = file.palette.getdata()
            grey = is_grey(np.frombuffer(bytes(table), np.uint8).reshape(-1, len(layout)))
        return ("L" if grey else "RGB") + ("A" if file.has_transparency_data else "")

    def decoder_bytes(self, file: Any, frames: int) -> int:
        """Return the memory that `decode_frames` takes besides its result."""
        frame_bytes = file.width * file.height * (1 if file.mode in ("1", "L", "P") else 4)
        # An animation is composed from the last frame, the next, and what is restored after it.
        return int(frame_bytes * (3 if frames > 1 else 1))

    def decode_frames(self, file: Any, frames: range, mode: str) -> Array:
        """Return the frames in this mode and upright, as (frames, Y, X, channels)."""
        orientation = read_orientation(file)
        size = file.size if orientation in TRANSPOSED else file.size[::-1]
        pixels = np.empty((len(frames), *size, PIL.Image.getmodebands(mode)), np.uint8)
        for frame, index in zip(pixels, frames, strict=True):
            file.seek(index)
            _copy_upright(file, mode, orientation, frame)
        return pixels

    def deep_frames(self, file: Any, decode: Callable[[bytes], Any], frames: int) -> Array:
        """Return what `decode_frames` does, from another library's decoder of over 8 bits."""
        pixels = decode(self.request.read())
        shape = (frames, *pixels.shape[frames > 1 :][:2], -1)
        return upright(pixels.reshape(shape), read_orientation(file))


def read_orientation(file: Any, getexif: Any = None) -> int:
    """Return a picture's EXIF orientation. `getexif` replaces the format's own method."""
    try:
        orientation = (getexif or type(file).getexif)(file).get(ORIENTATION_TAG)
    except SyntaxError:  # Viewers show a picture whose EXIF block is unreadable as it is stored.
        return 1
    return orientation if isinstance(orientation, int) else 1


def _has_class_indices(file: Any, mode: str) -> bool:
    """Return whether a mask's or label map's numbers are the indices of a palette of colours.

    They are not if a program that sorts palettes has moved black or transparency from index 0.
    """
    if file.mode != "P" or not mode.startswith("RGB"):
        return False
    swatches = file.crop((0, 0, 256, 1))
    swatches.putdata(range(256))
    colours = np.asarray(swatches.convert("RGBA"))[0]
    is_blank = ~colours[:, :3].any(axis=1) | (colours[:, 3] == 0)
    return bool(is_blank[0] or not is_blank[np.flatnonzero(file.histogram())].any())


def _copy_upright(file: PIL.Image.Image, mode: str, orientation: int, out: Array) -> None:
    """Convert and turn a frame into `out` in bands, which stay in the cache and need no copy."""
    height, width = out.shape[:2]
    for span in blocks(height, max(_BAND_PIXELS // width, 16)):
        rows, columns = stored_window((span, slice(0, width)), (height, width), orientation)
        band = file.crop((columns.start, rows.start, columns.stop, rows.stop))
        if band.mode != mode:
            band = band.convert(mode)
        if orientation in _TURNS:
            band = band.transpose(_TURNS[orientation])
        out[span] = np.asarray(band).reshape(-1, *out.shape[1:])


def _resolution(file: PIL.Image.Image) -> tuple[float, float, int] | None:
    """Return the upright picture's dots per inch along X and Y and the unit's code, or None."""
    x, y = map(float, file.info.get("dpi", (0, 0)))
    if not (0 < x < 1e7 and 0 < y < 1e7):
        return None
    return (y, x, INCH) if read_orientation(file) in TRANSPOSED else (x, y, INCH)
