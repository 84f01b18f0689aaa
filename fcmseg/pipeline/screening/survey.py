"""One look at some rasters: their samples, and the counts that screening starts from."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import field, replace
from functools import partial, reduce
from typing import NamedTuple, Self, TypeVar

import numpy as np

from fcmseg.arrays import FEW_CHANNELS, Array, Floats
from fcmseg.backends.protocol import Backend
from fcmseg.core.chunks import Chunk, Held
from fcmseg.core.features import pixel_rows
from fcmseg.core.marks import ByNumber, Marks
from fcmseg.core.samples import Samples, collect
from fcmseg.core.sampling import Draw
from fcmseg.errors import InputError
from fcmseg.image import Image, Window, across_channels, full_scale, translucent
from fcmseg.model import PixelType
from fcmseg.pipeline.devices import RoamingBackend
from fcmseg.pipeline.passes import Machine, Raster, WindowChunks
from fcmseg.pipeline.screening.planes import in_planes, plane_axes, solid_range, widest
from fcmseg.records import record
from fcmseg.threads import Threads, cached_property

Part = TypeVar("Part")

# A sketch looks at this many rows of a window at least, and at one in so many at least.
SKETCH_ROWS, MAX_SKETCH_STEP = 8, 256


class Census(NamedTuple):
    """Counts of pixels, which add up over windows."""

    valid: int
    gaps: Array  # for each band, how many valid pixels lack it
    incomplete: int  # those that lack any
    translucent: int
    has_alpha: bool
    negative: int  # among all pixels, where some are left out

    @classmethod
    def of(cls, image: Image) -> Self:
        """Count the pixels of a window."""
        valid, alpha, gaps = image.valid, image.alpha, image.gaps
        count = image.pixels.size // image.channels if valid is None else np.count_nonzero(valid)
        lacking, incomplete, faint = np.zeros(image.channels, int), 0, 0
        if gaps is not None:
            has_gap = across_channels(np.logical_or, gaps) & (True if valid is None else valid)
            if image.channels > FEW_CHANNELS:
                lacking = np.count_nonzero(gaps[has_gap], axis=0)
            else:
                lacking[:] = [np.count_nonzero(band & has_gap) for band in np.moveaxis(gaps, -1, 0)]
            incomplete = int(np.count_nonzero(has_gap))
        if alpha is not None:
            shown = alpha if valid is None else alpha[valid]
            faint = int(np.count_nonzero(shown < full_scale(alpha.dtype)))
        may_be_signed = valid is not None and image.pixels.dtype.kind in "if"
        negative = int(np.count_nonzero(image.pixels[..., 0] < 0)) if may_be_signed else 0
        has_alpha = alpha is not None
        return cls(int(count), lacking, incomplete, faint, has_alpha, negative)

    def plus(self, other: "Census") -> "Census":
        """Return the census of both."""
        return Census(
            self.valid + other.valid,
            self.gaps + other.gaps,
            self.incomplete + other.incomplete,
            self.translucent + other.translucent,
            self.has_alpha or other.has_alpha,
            self.negative + other.negative,
        )


@record
class Survey:
    """The samples and the census of some rasters, each found when first used."""

    rasters: Sequence[Raster]
    gray: bool
    machine: Machine
    home: Backend

    @cached_property
    def header(self) -> Image:
        return self.rasters[0].header

    @property
    def is_held(self) -> bool:
        """Whether this is of one image in memory."""
        return len(self.rasters) == 1 and self.rasters[0].is_held

    def mapped(self, change: Callable[[Image], Image]) -> "Survey":
        """Return the survey of the rasters with `change` made to each window."""
        return replace(self, rasters=[raster.mapped(change) for raster in self.rasters])

    @cached_property
    def pixels(self) -> Chunk | None:
        """A row for each pixel, if the one raster is in memory."""
        return weighted_rows(self.header, self.gray, self.home.threads) if self.is_held else None

    @cached_property
    def samples(self) -> Samples:
        machine, home = self.machine, self.home
        if self.pixels is not None:
            return collect(Held([self.pixels]), home, machine.max_distinct)
        return collect(self._chunks, RoamingBackend(machine.device, home), machine.max_distinct)

    @property
    def has_levels(self) -> bool:
        """Whether there is one channel, with few enough values for the profile to have them all."""
        return self.samples.distinct is not None and self.samples.distinct.values.shape[1] == 1

    @cached_property
    def profile(self) -> Draw:
        """Weighted values that stand for the samples. Levels are in rising order."""
        rows = self.samples.distinct
        if rows is None or not self.has_levels:
            return self.samples.draw
        counts = rows.counts()
        return Draw(rows.values, counts, counts)

    @cached_property
    def sketch(self) -> Array | None:
        """A range that is no wider than the `solid_range`, from a few rows."""
        if self.is_held:
            return _sketch(self.header, plane_axes(self.header), self.gray)
        _ = self.census
        return widest([sketch for _, sketch in self._chunks.counted])

    def look(self, step: int) -> Array | None:
        """Return the `solid_range` in one pair of every `step` rows of an image in memory."""
        axes = plane_axes(self.header)
        return solid_range(in_planes(self.header, axes), self.gray, step) if axes else None

    @cached_property
    def census(self) -> Census:
        if self.is_held:
            return Census.of(self.header)
        _ = self.samples.extent  # By now a pass has gone through every window.
        return reduce(Census.plus, (census for census, _ in self._chunks.counted))

    @property
    def marks(self) -> Marks | None:
        """The pixels that are marked for training, or None if the rasters have no marks."""
        if self.header.marks is None:
            return None

        def run(work: Callable[[Chunk, Array], ByNumber]) -> Iterable[ByNumber]:
            return self.machine.run("training", self.rasters, partial(_on_marks, work, self.gray))

        return run

    @cached_property
    def _chunks(self) -> "_CountedChunks":
        to_chunk = partial(_window_rows, PixelType.of(self.header.pixels), self.gray)
        return _CountedChunks(self.machine, self.rasters, to_chunk, self.gray)


def weighted_rows(image: Image, gray: bool, threads: Threads) -> Chunk:
    """Return a row for each pixel, with weights if any is translucent."""
    rows, alpha = pixel_rows(image.pixels, image.valid, gray, threads), image.alpha
    if alpha is None or not translucent(alpha).any():
        return rows
    return rows._replace(weights=alpha_weights(alpha.reshape(-1)))


def alpha_weights(alpha: Array) -> Floats:
    """Return the weights of pixels. Like its visible error, each is its opacity squared."""
    weights = np.divide(alpha, full_scale(alpha.dtype), dtype=np.float64)
    return np.square(weights, out=weights)


@record
class _CountedChunks(WindowChunks):
    """These chunks take each window's census and sketch, until a pass has seen them all."""

    gray: bool
    counted: list[tuple[Census, Array | None]] = field(default_factory=list)

    def map(self, work: Callable[[Chunk], Part]) -> Iterator[Part]:
        if len(self.counted) == sum(len(raster.windows) for raster in self.rasters):
            yield from super().map(work)
            return
        self.counted.clear()
        # The windows of inputs that differ in rank are counted without their neighbours.
        axes = {plane_axes(raster.header) for raster in self.rasters}
        both = partial(
            _work_and_count, self.to_chunk, work, axes.pop() if len(axes) == 1 else (), self.gray
        )
        for part, census, sketch in self.machine.run("fitting", self.rasters, both):
            self.counted.append((census, sketch))
            yield part


def _work_and_count(
    to_chunk: Callable[[Image], Chunk],
    work: Callable[[Chunk], Part],
    axes: tuple[int, ...],
    gray: bool,
    image: Image,
    _: Window,
) -> tuple[Part, Census, Array | None]:
    return work(to_chunk(image)), Census.of(image), _sketch(image, axes, gray)


def _sketch(image: Image, axes: tuple[int, ...], gray: bool) -> Array | None:
    """Return the `solid_range` of a few rows of a window. `axes` are its image's `plane_axes`."""
    if not axes:
        return None
    planes = in_planes(image, axes)
    if planes.pixels.ndim > 3:  # A few planes of a volume have rows enough.
        planes = planes.crop((slice(None, None, len(planes.pixels) // SKETCH_ROWS + 1),))
    rows = math.prod(planes.shape[:-1])
    step = min(rows // SKETCH_ROWS + 1, MAX_SKETCH_STEP, planes.shape[-2] // 2 + 1)
    return solid_range(planes, gray, step)


def _on_marks(work: Callable[[Chunk, Array], Part], gray: bool, image: Image, _: Window) -> Part:
    assert image.marks is not None
    places = np.nonzero(image.marks)
    valid = None if image.valid is None else image.valid[places]
    return work(pixel_rows(image.pixels[places], valid, gray, Threads(1)), image.marks[places])


def _window_rows(pixel_type: PixelType, gray: bool, image: Image) -> Chunk:
    if (found := PixelType.of(image.pixels)) != pixel_type:
        raise InputError(
            f"--joint needs images of one kind, but one has {pixel_type} and another "
            f"{found}. Fit each kind on its own."
        )
    return weighted_rows(image, gray, Threads(1))
