"""Opens the files of one input as one image, which is read whole or a window at a time."""

import math
import os
import pickle
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from fcmseg.image import Image, Window, header_of, placeholder, whole
from fcmseg.io.file import InputFile, NamedBytes, Selection, Side, drained
from fcmseg.io.formats import stem
from fcmseg.io.metadata import bands_of, with_metadata
from fcmseg.io.pixels import select_bands, stack
from fcmseg.io.sides import Numbers, SideInput
from fcmseg.threads import cached_property


def open_input(selection: Selection) -> "Input":
    """Return the input with its headers read, and no pixel decoded. A pipe is drained now."""
    sources = tuple(drained(source, selection.folder) for source in selection.sources)
    sides = (
        side._replace(source=drained(side.source, selection.folder)) for side in selection.sides
    )
    opened = Input(replace(selection, sources=sources, sides=tuple(sides)))
    _ = opened.held_bytes, opened.header  # These open the files.
    return opened


def read_image(
    source: Path | bytes, *, name: str = "the input", mask: Path | None = None, **fields: Any
) -> Image:
    """Return a whole image from a file, or from its bytes. `fields` are those of `Selection`."""
    named = NamedBytes(name, source) if isinstance(source, bytes) else source
    sides = (Side("mask", mask),) if mask else ()
    return open_input(Selection(sources=(named,), sides=sides, **fields)).read()


class Input:
    """The image that a `Selection` names, with its side inputs. `open_input` makes one.

    Files that have no windows are decoded once and held. It pickles as its selection, and another
    process opens the files at first use, once.
    """

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self._token = os.urandom(16)
        self._lock = threading.Lock()
        self._is_decoded = False
        self._held: Image | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        selection = replace(self.selection, folder=self.selection.folder.absolute())
        return reopen, (self._token, pickle.dumps(selection))

    @property
    def header(self) -> Image:
        """The image with pixels that take no memory. Exact after `load` or a whole `read`."""
        is_marked = any(side.role == "train" for side in self.selection.sides)
        marks = placeholder((), "u2") if is_marked else None
        if self._held is not None:
            return header_of(replace(self._held, marks=marks))
        headers = [file.header for file in self._sources]
        corner = self._combine([header_of(each, (1,) * len(headers[0].shape)) for each in headers])
        return header_of(replace(corner, marks=marks), headers[0].shape)

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        """The shape of the parts that are decoded as one, such as tiles. Ones if all is held."""
        shapes = (file.reader.chunk_shape for file in self._sources)
        return next(filter(None, shapes), (1,) * len(self._sources[0].header.shape))

    @property
    def held_bytes(self) -> int:
        """The memory that stays taken by pipes, and by the files that have no windows."""
        return sum(file.held_bytes for file in self._files)

    @property
    def decode_bytes(self) -> int:
        """The peak while the held files, or one oversized chunk, are decoded, `held_bytes` too."""
        is_copied = self._is_all_held and (len(self._sources) > 1 or self.selection.bands)
        # Stacking may widen the dtype, and comes before the choice of bands.
        header = self.header
        channels = header.channels + sum(file.header.channels for file in self._sources)
        copies = math.prod(header.shape) * channels * header.pixels.itemsize if is_copied else 0
        return self.held_bytes + max(copies, *(file.work_bytes for file in self._files))

    @property
    def has_alpha(self) -> bool:
        """Whether the pixels may come with an opacity."""
        return len(self._sources) == 1 and self._sources[0].reader.has_alpha

    @property
    def obstacle(self) -> str | None:
        """A clause that says which file cannot be read in small windows, and why, or None."""
        return next(filter(None, (file.obstacle for file in self._files)), None)

    def load(self) -> None:
        """Decode what has to be held, check the files against each other, and settle `header`.

        A `read` does the first two itself, so this is needed only for reading in windows.
        """
        self._decode()
        for file in self._sources:
            file.settle()

    def read(self, window: Window | None = None) -> Image:
        """Return a window of the image, or all of it, without its masked and nodata pixels.

        Thread-safe. Held pixels are not copied.
        """
        self._decode()
        window = window or whole(self._sources[0].header.shape)
        if self._held is None:
            image = self._combine([file.read(window) for file in self._sources])
        else:
            image = self._held.crop(window)
        for side in self._sides:
            if side.role in ("mask", "exclude"):
                inside = side.numbers(window).values
                image = image.only(inside if side.role == "mask" else ~inside)
            elif side.role == "train":
                image = replace(image, marks=side.numbers(window).values)
        return image

    def read_side(self, role: str, window: Window) -> Numbers:
        """Return a window of a side input. A number means the same in all. Thread-safe."""
        self._decode()
        return next(side for side in self._sides if side.role == role).numbers(window)

    @cached_property
    def _sources(self) -> list[InputFile]:
        chosen = self.selection
        if chosen.slices or len(chosen.sources) == 1:
            return [InputFile(chosen)]
        files = [InputFile(replace(chosen, sources=(source,))) for source in chosen.sources]
        finest = max((file.header for file in files), key=lambda header: math.prod(header.shape))
        for file in files:
            file.lay_on(finest)
        return files

    @cached_property
    def _sides(self) -> list[SideInput]:
        sides = [SideInput(side, self.selection.folder) for side in self.selection.sides]
        for side in sides:
            side.lay_on(self._sources[0].header)
        return sides

    @property
    def _files(self) -> list[InputFile]:
        return [*self._sources, *self._sides]

    @property
    def _is_all_held(self) -> bool:
        return not any(file.reader.chunk_shape for file in self._sources)

    def _decode(self) -> None:
        """Decode the files that have no windows, once, and refuse any that is on another grid."""
        with self._lock:
            if self._is_decoded:
                return
            for file in self._sources:
                file.hold()
            headers = [file.header for file in self._sources]
            for other, file in zip(headers[1:], self._sources[1:], strict=True):
                _check_stacks(headers[0], other, file.name)
            for side in self._sides:
                side.prepare(headers)
            if self._is_all_held:
                self._held = self._combine([file.release() for file in self._sources])
            self._is_decoded = True

    def _combine(self, parts: Sequence[Image]) -> Image:
        """Return the same window of each source as one image, with the chosen bands."""
        if len(parts) > 1:
            parts = list(map(_named_after, parts, self._sources))
        image, bands = stack(parts), self.selection.bands
        is_masked = any(side.role == "mask" for side in self.selection.sides)
        image = replace(image, finds_fill=self.selection.nodata == "auto", is_masked=is_masked)
        return select_bands(image, bands) if bands else image


def _check_stacks(first: Image, other: Image, name: str) -> None:
    """Refuse an input of a stack that is not on the first one's grid."""
    from fcmseg.io.grids import check_placement, other_shape

    if other.shape != first.shape:
        raise other_shape(name, other, first, "the inputs of --stack to one grid")
    check_placement(first, other, name)


def _named_after(image: Image, file: InputFile) -> Image:
    """Return one input of a stack, with its file's name on the bands that have none."""
    own = stem(Path(file.name))
    named = (
        band._replace(name=band.name or (f"{own} {band.number}" if image.channels > 1 else own))
        for band in bands_of(image)
    )
    return with_metadata(image, bands=tuple(named))


@lru_cache(maxsize=2)
def reopen(token: bytes, selection: bytes) -> Input:
    """Return the input of a pickled selection, as one object for all the tasks with this token."""
    return Input(pickle.loads(selection))
