"""Reads a DICOM file, or a series of them, in the units of its modality."""

import itertools
import math
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.pixels import apply_color_lut, apply_modality_lut, iter_pixels

from fcmseg.arrays import Array, Mask
from fcmseg.errors import InputError
from fcmseg.image import Image, Window, header_of, placeholder, shape_of, whole
from fcmseg.io.formats.dicom import codecs
from fcmseg.io.formats.dicom.frames import Frame, Storage, list_frames, read_dataset
from fcmseg.io.formats.dicom.stacks import Stack, arrange, describe_group, group_frames
from fcmseg.io.metadata import Metadata, unsheared, with_affine, with_metadata
from fcmseg.io.opening import explained
from fcmseg.io.pixels import peak_of
from fcmseg.io.reader import Reader, Request, open_source

_UNSCALED = (1, 0)
_TILT_NOTE = (
    "Measured volumes on the sheared grid of the tilted slices. "
    "A tool that multiplies the outputs' pixdim finds {:.1%} more."
)


class DicomReader(Reader):
    """Reads one stack as (slice, row, column). Files of one frame each can be read in windows."""

    def read_header(self, request: Request) -> None:
        groups = group_frames(itertools.chain.from_iterable(_list_files(request)))
        if not groups:
            raise InputError(
                f"{request.name} is DICOM without pixels, such as a report, a plan or a disc's "
                "index. Name an image, or the folder of a series or of a disc."
            )
        if request.channel_axis != "auto":
            raise InputError(f"{request.name} names its own axes. Leave out --channel-axis.")
        index, notices = request.choose(len(groups), list(map(describe_group, groups)))
        stack, frames = arrange(groups[index]), groups[index]
        self._slices, self._lock = stack.slices, threading.Lock()
        first = stack.slices[0][0]
        storage = first.storage
        self._is_palette = storage.photometric == "PALETTE COLOR" and not request.as_numbers
        dtype, self._widest = self._dtypes(frames)
        samples = 3 if self._is_palette else storage.samples
        channels, is_volume = samples * len(stack.slices[0]), len(stack.slices) > 1
        is_plain = not self._is_palette and all(map(_is_unscaled, frames))
        image = Image(
            placeholder((*[len(stack.slices)] * is_volume, *storage.shape, channels), dtype),
            ("Z" if stack.is_placed else "T") * is_volume + "YX",
            peak=peak_of(2 ** max(f.storage.bits for f in frames) - 1, dtype) if is_plain else None,
            channel_axis=2 + is_volume if channels > 1 else None,
            metadata=Metadata(
                request.format,
                suffix=".nii.gz",
                rgb=channels == samples == 3,
                # Unlike a processed brain, a scanner's image has no background of zeros by custom.
                subject="picture" if channels == samples == 3 else "channels",
                nodata=self._common_padding(frames),
            ),
            notices=notices,
        )
        self.header = _with_geometry(image, stack)
        self.has_mask = any(frame.storage.padding for frame in frames)
        # A file's pixels are held as stored, and a frame of them as 64-bit numbers too.
        frame_size, most = math.prod(storage.shape) * samples, max(f.storage.frames for f in frames)
        self.work_bytes = frame_size * (2 * most * storage.dtype.itemsize + 24)
        if most == 1 and is_volume:
            self.chunk_shape = (1, *storage.shape)
        self.obstacle = f"each file of {request.name} is decoded whole"

    def settle(self) -> None:
        with self._lock:
            if self.chunk_shape and self._widest != self.header.pixels.dtype:
                if not all(self._fits(values) for _, values, _ in self._decoded(slice(None))):
                    self._widen()
                self._widest = self.header.pixels.dtype

    def decode(self) -> Image:
        with self._lock:
            image = self._assemble(whole(self.header.shape))
            self._widest = self.header.pixels.dtype
        return image

    def read(self, window: Window) -> Image:
        self.settle()
        return self._assemble(window)

    def _assemble(self, window: Window) -> Image:
        """Return a window, in a wider type than the header had if its values need that."""
        rows, plane = window[0] if len(window) > 2 else slice(0, 1), window[-2:]
        shape = (*shape_of((rows, *plane)), len(self._slices[0]), -1)
        pixels = np.empty((*shape_of(window), self.header.channels), self.header.pixels.dtype)
        gaps = np.zeros(pixels.shape, bool) if self.has_mask and self.request.heeds_nodata else None
        for (row, repeat), values, is_padding in self._decoded(rows):
            if not self._fits(values):
                self._widen()
                pixels = pixels.astype(self._widest)
            pixels.reshape(shape)[row, :, :, repeat] = values[plane]
            if gaps is not None and is_padding is not None:
                gaps.reshape(shape)[row, :, :, repeat] = is_padding[plane]
        image = replace(self.header, pixels=pixels)
        return image if gaps is None else image.lacking(gaps)

    def _fits(self, values: Array) -> bool:
        """Return whether the header's type holds these values."""
        dtype = self.header.pixels.dtype
        if dtype == self._widest:
            return True
        return bool(np.iinfo(dtype).min <= values.min() and values.max() <= np.iinfo(dtype).max)

    def _widen(self) -> None:
        pixels = placeholder(self.header.pixels.shape, self._widest)
        self.header = header_of(replace(self.header, pixels=pixels))

    def _decoded(self, rows: slice) -> Iterator[tuple[tuple[int, int], Array, Mask | None]]:
        """Yield each frame of some slices: its slice and repeat, its values, and any padding."""
        by_file: dict[str, dict[int, list[tuple[tuple[int, int], Frame]]]] = defaultdict(dict)
        for row, frames in enumerate(self._slices[rows]):
            for repeat, frame in enumerate(frames):
                by_file[frame.name].setdefault(frame.number, []).append(((row, repeat), frame))
        for name, wanted in by_file.items():
            with explained(name), open_source(wanted[min(wanted)][0][1].source) as stream:
                dataset = read_dataset(stream)
                is_ours = dataset.file_meta.TransferSyntaxUID in codecs.SYNTAXES
                planes = iter_pixels(dataset, decoding_plugin=codecs.PLUGIN if is_ours else "")
                for number, plane in zip(range(max(wanted) + 1), planes, strict=False):
                    for place, frame in wanted.pop(number, ()):
                        (top, left), (height, width) = frame.corner, frame.storage.shape
                        stored = plane[top : top + height, left : left + width]
                        values = np.atleast_3d(self._shown(stored, frame, dataset))
                        yield place, values, _padding_in(np.atleast_3d(stored), frame.storage)
                if wanted:
                    raise EOFError("some of its frames are missing")

    def _shown(self, stored: Array, frame: Frame, dataset: Any = None) -> Array:
        """Return stored values as colours, or in the modality's units with white the highest."""
        storage = frame.storage
        if self._is_palette:
            return np.asarray(apply_color_lut(stored, dataset))[..., :3]
        is_inverted = storage.photometric == "MONOCHROME1" and not self.request.as_numbers
        if storage.has_table:
            values = np.asarray(apply_modality_lut(stored, dataset))
            top = 2 ** dataset.ModalityLUTSequence[0].LUTDescriptor[2] - 1
            return top - values.astype(np.int32) if is_inverted else values
        if is_inverted:
            stored = sum(_limits(storage)) - stored
        slope, intercept = frame.rescale
        return stored if _is_unscaled(frame) else stored * np.float64(slope) + intercept

    def _dtypes(self, frames: Sequence[Frame]) -> tuple[np.dtype[Any], np.dtype[Any]]:
        """Return the type that the values are likely to need, and one that is sure to hold them.

        A CT declares more than int16 holds once it is rescaled, but hardly ever has such values.
        """
        stored = np.result_type(*{frame.storage.dtype for frame in frames})
        if self._is_palette:
            with open_source(frames[0].source) as stream:
                blank = np.zeros((1, 1), stored)
                stored = self._shown(
                    blank, frames[0], read_dataset(stream, stop_before_pixels=True)
                ).dtype
        elif any(frame.storage.has_table for frame in frames):
            stored = np.dtype(np.uint16)
        elif not all(map(_is_unscaled, frames)):
            lines = {(*frame.rescale, *_limits(frame.storage)) for frame in frames}
            largest = max(abs(a * end + b) for a, b, *ends in lines for end in ends)
            is_whole = stored.kind != "f" and not any(a % 1 or b % 1 for a, b, _, _ in lines)
            if is_whole and largest < 2**31:
                return np.dtype(np.int16), np.dtype(np.int16 if largest < 2**15 else np.int32)
            stored = np.result_type(stored, np.float32)
        return stored, stored

    def _common_padding(self, frames: Sequence[Frame]) -> float | None:
        """Return the value that padding has in every frame, for the outputs to use as well."""
        kinds = {(frame.storage, frame.rescale) for frame in frames}
        storage = frames[0].storage
        if len(kinds) > 1 or storage.padding is None or storage.has_table or self._is_palette:
            return None
        value: float = self._shown(np.array(storage.padding[0], np.float64), frames[0]).item()
        return value


def _list_files(request: Request) -> Iterator[list[Frame]]:
    """Yield the frames of each of the input's files. An error names the file that it is in."""
    if not request.files:
        yield list_frames(request.source, request.name)
    folder = request.source if isinstance(request.source, Path) else Path()
    for file in request.files:
        is_below = file != folder and file.is_relative_to(folder)
        name = str(request.name / file.relative_to(folder) if is_below else file)
        with explained(name):
            yield list_frames(file, name)


def _is_unscaled(frame: Frame) -> bool:
    storage = frame.storage
    return storage.samples > 1 or (frame.rescale == _UNSCALED and not storage.has_table)


def _limits(storage: Storage) -> tuple[int, int]:
    """Return the least and the greatest value of a file's stored bits. Floats have none."""
    if storage.dtype.kind == "f":
        return 0, 0
    low = -(2 ** (storage.bits - 1)) if storage.dtype.kind == "i" else 0
    return low, low + 2**storage.bits - 1


def _padding_in(stored: Array, storage: Storage) -> Mask | None:
    if storage.padding is None or storage.samples > 1:
        return None
    return (stored >= storage.padding[0]) & (stored <= storage.padding[1])


def _with_geometry(image: Image, stack: Stack) -> Image:
    """Return an image on its stack's grid. Uneven slices have no true size."""
    if stack.affine is None:
        return image
    image = with_affine(image, stack.affine, stack.is_placed)
    excess = np.linalg.det(unsheared(stack.affine)) / np.linalg.det(stack.affine) - 1
    if stack.flaw is None:
        return with_metadata(image, notes=(_TILT_NOTE.format(excess),) if excess > 1e-3 else ())
    notice = (
        f"{stack.flaw}, so the classes have no volume in mm^3. A slice may be missing. "
        "The outputs place the slices evenly between the first and the last."
    )
    return replace(image, unit=None, notices=(*image.notices, notice))
