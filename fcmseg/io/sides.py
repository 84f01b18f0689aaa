"""Side inputs, such as the mask: files of numbers on the image's grid."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Array, Mask
from fcmseg.errors import InputError
from fcmseg.image import Image, Window, matching_window, shape_of
from fcmseg.io.file import InputFile, Selection, Side
from fcmseg.io.metadata import metadata_of
from fcmseg.io.opening import slices_in
from fcmseg.io.tiling import Tiling

# Sizes the windows in which a side input is checked before the work.
_SCAN_BUDGET = 50_000_000


# Turns a side input's values, which have channels last, into one number for each pixel.
_Convert = Callable[[Array], Array]


class Numbers(NamedTuple):
    """A window of a side input: one number for each pixel, which is 0 where the file has none."""

    values: Array
    known: Mask | None  # False at the file's nodata value and at NaN; None if there is neither


def _prepare_mask(parts: Iterable[Array], header: Image, name: str) -> _Convert:
    """Return the conversion for a mask, which is true where any channel is not 0."""
    return lambda values: np.asarray(values.any(axis=-1))


def _prepare_labels(parts: Iterable[Array], header: Image, name: str) -> _Convert:
    """Return the conversion for a label map. A colour gives the number 0xRRGGBB, so black is 0."""
    is_float = header.pixels.dtype.kind == "f"
    for values in parts if is_float or header.channels > 1 else ():
        if (values != values[..., :1]).any():
            if values.dtype == np.uint8 and values.shape[-1] == 3:
                return lambda values: values @ np.array([1 << 16, 1 << 8, 1], np.int32)
            raise InputError(f"{name} has {values.shape[-1]} channels. Give a label map with one.")
        # A scaled NIfTI file stores whole numbers only nearly.
        if is_float and np.abs(values - np.rint(values)).max() > 0.01:
            raise InputError(f"{name} holds fractions. Give a label map of whole numbers.")
    if is_float:
        return lambda values: np.rint(values[..., 0]).astype(np.int64)
    return lambda values: values[..., 0]


# By the option's name. Each row may look through all the file's `parts` before the work.
SIDE_INPUTS = {
    "mask": _prepare_mask,
    "exclude": _prepare_mask,
    "truth": _prepare_labels,
    "train": _prepare_labels,
}


class SideInput(InputFile):
    """A file of numbers on the image's grid, which `SIDE_INPUTS[role]` gives their meaning."""

    def __init__(self, side: Side, folder: Path) -> None:
        # The choices of series, channels and nodata are for the sources alone.
        slices = slices_in(side.source, folder) if isinstance(side.source, Path) else ()
        chosen = Selection(sources=slices or (side.source,), slices=bool(slices), folder=folder)
        super().__init__(chosen, as_numbers=True)
        self.role, self._chosen = side.role, side.values

    def prepare(self, images: Sequence[Image]) -> None:
        """Refuse the file unless it is on the images' grid, and find how to convert its values."""
        from fcmseg.io.grids import check_placement, other_shape, squeezed

        self.hold()
        self.settle()
        header, self._shape = self.header, images[0].shape
        # The last axis of a thin volume is taken for channels.
        self._is_thin = squeezed(self._shape) != squeezed(header.shape)
        self._own_shape = header.pixels.shape if self._is_thin else header.shape
        if squeezed(self._shape) != squeezed(self._own_shape):
            raise other_shape(self.name, header, images[0], "it to the image's grid")
        for image in images:
            check_placement(image, header, self.name)
        chunk_shape = self.reader.chunk_shape or (1,) * len(header.shape)
        windows = Tiling.plan(header, chunk_shape, _SCAN_BUDGET).windows
        stored = (self._stored(window).values for window in windows)
        parts = (each[..., None] if self._is_thin else each for each in stored)
        prepare = _prepare_labels if self._chosen else SIDE_INPUTS[self.role]
        self._convert = prepare(parts, header, self.name)

    def numbers(self, window: Window) -> Numbers:
        """Return the numbers in a window of the image. For a mask, they are true or false."""
        own, shape = matching_window(window, self._shape, self._own_shape), shape_of(window)
        values, known = self._stored(own[:-1] if self._is_thin else own)
        if self._is_thin:
            values, known = values[..., own[-1]], None if known is None else known[..., own[-1]]
        numbers = self._convert(values.reshape(*shape, -1))
        known = None if known is None else np.asarray(known.reshape(*shape, -1).any(axis=-1))
        return Numbers(np.isin(numbers, self._chosen) if self._chosen else numbers, known)

    def _stored(self, window: Window) -> Numbers:
        """Return a window of the file's own grid, with its channels."""
        part = self.read(window)
        values, known = part.pixels, None
        if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
            values, known = np.where(finite, values, 0), finite
        has_nodata = metadata_of(part).nodata is not None
        # Chosen values may name the nodata value itself.
        if part.valid is not None and not (self._chosen and has_nodata):
            shown = np.broadcast_to(part.valid[..., np.newaxis], values.shape)
            values = values * shown
            if has_nodata:
                known = shown if known is None else known & shown
        return Numbers(values, known)
