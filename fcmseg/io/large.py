"""Files as one image that is read a window at a time: stacked, masked, and cut to its bands."""

import math
import uuid
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fcmseg.arrays import Array
from fcmseg.image import ChannelAxis, Image
from fcmseg.io import read
from fcmseg.io.channels import check_stackable, leave_out, select_bands, stack
from fcmseg.io.read import Nodata
from fcmseg.io.request import NotInChunksError, TooLargeError, describe_shape, describe_size
from fcmseg.threads import cached_property
from fcmseg.windows import Window, Windowed, first_pixel, matching_window, outline_of, shape_of

# A tile or a strip of this size is decoded whatever the budget.
SMALL_GRAIN_BYTES = 1 << 24


@dataclass(frozen=True, kw_only=True)
class Selection:
    """What to read, as `read_image`, `stack` and `select_bands` take it."""

    paths: tuple[Path, ...]
    memory: int
    series: int | None = None
    channel_axis: ChannelAxis = "auto"
    nodata: Nodata = "auto"
    mask: Path | None = None
    bands: tuple[int, ...] | None = None
    # Keeps a worker from taking files that it opened for an earlier run to be these.
    run: uuid.UUID = field(default_factory=uuid.uuid4)


class LargeImage:
    """It travels to another process as its selection, and opens the files there once."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection

    def __reduce__(self) -> tuple[Any, ...]:
        chosen = self._selection
        paths = tuple(map(Path.absolute, chosen.paths))
        mask = chosen.mask and chosen.mask.absolute()
        return _arrived, (replace(chosen, paths=paths, mask=mask),)

    def check(self) -> None:
        """Raise what opening the files raises."""
        _ = self.outline

    @cached_property
    def outline(self) -> Image:
        first = self._files.images[0].outline
        return outline_of(self.read(first_pixel(len(first.shape))), first.shape)

    @property
    def grain(self) -> tuple[int, ...]:
        return self._files.images[0].grain

    def read(self, window: Window) -> Image:
        chosen, files = self._selection, self._files
        parts = [read.with_nodata(each.read(window), chosen.nodata) for each in files.images]
        image = stack(parts)
        if files.mask is not None:
            image = leave_out(image, np.asarray(files.mask.read(window).any(axis=-1)))
        return select_bands(image, chosen.bands) if chosen.bands else image

    @cached_property
    def _files(self) -> "_Files":
        return _Files(self._selection)


@lru_cache(maxsize=2)
def _arrived(selection: Selection) -> LargeImage:
    return LargeImage(selection)


class _Files:
    def __init__(self, chosen: Selection) -> None:
        self.images = [_open_image(path, chosen) for path in chosen.paths]
        check_stackable([each.outline for each in self.images], list(map(str, chosen.paths)))
        self.mask = None
        if chosen.mask is not None:
            mask = _open_mask(chosen.mask, chosen.memory)
            self.mask = _Overlay(mask, self.images[0].outline, chosen.mask)


def _open_image(path: Path, chosen: Selection) -> Windowed:
    windows = read.open_windows(path, series=chosen.series, channel_axis=chosen.channel_axis)
    if windows is None:
        raise NotInChunksError(f"{path} is not a TIFF, .npy or Zarr image")
    return _Checked(windows, path, chosen.memory)


def _open_mask(path: Path, memory: int) -> Windowed:
    """One of a format that has no windows is held whole, in the half that blocks leave free."""
    if windows := read.open_windows(path, as_numbers=True):
        return _Checked(windows, path, memory)
    try:
        return _Held(read.decode(path, None, memory=memory // 2, as_numbers=True))
    except TooLargeError:
        raise NotInChunksError(f"{path} is too large to hold; save it as TIFF or Zarr") from None


@dataclass(frozen=True)
class _Held:
    outline: Image

    @property
    def grain(self) -> tuple[int, ...]:
        return (1,) * len(self.outline.shape)

    def read(self, window: Window) -> Image:
        image = self.outline
        valid = None if image.valid is None else image.valid[window]
        return replace(image, pixels=image.pixels[window], valid=valid)


class _Checked:
    """Refuses tiles that are too large, and explains damage, which shows only when it is read."""

    def __init__(self, windows: Windowed, path: Path, memory: int) -> None:
        self.outline, self.grain = windows.outline, windows.grain
        self._windows, self._name = windows, str(path)
        size = math.prod(self.grain) * self.outline.channels * self.outline.pixels.itemsize
        if size > max(memory // 2, SMALL_GRAIN_BYTES):
            raise NotInChunksError(
                f"{path} is compressed in pieces of {describe_shape(self.grain)} pixels, which "
                f"take {describe_size(size)} each; save it in smaller tiles"
            )

    def read(self, window: Window) -> Image:
        with read.explained(self._name):
            return self._windows.read(window)


class _Overlay:
    """A mask on the grid of an image."""

    def __init__(self, windows: Windowed, image: Image, path: Path) -> None:
        self._windows, self._shape = windows, image.shape
        self._is_thin = read.check_overlay(windows.outline, image, path)

    def read(self, window: Window) -> Array:
        outline = self._windows.outline
        if self._is_thin:
            *own, last = matching_window(window, self._shape, outline.pixels.shape)
        else:
            own, last = list(matching_window(window, self._shape, outline.shape)), slice(None)
        values = read.overlay_numbers(self._windows.read(tuple(own)))
        return values[..., last].reshape(*shape_of(window), -1)
