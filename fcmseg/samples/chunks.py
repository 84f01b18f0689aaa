"""Rows of values, and sources that give them a chunk at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.image import Image
from fcmseg.threads import CACHE_VALUES, Threads, blocks

Part = TypeVar("Part")

FOLD = 256


class Chunk(NamedTuple):
    values: Array  # (n, d), contiguous, in the image's own type
    weights: Floats | None = None  # None where each row counts once
    valid: Mask | None = None  # None where no row is left out

    @classmethod
    def of_pixels(cls, image: Image) -> "Chunk":
        """A row for each pixel, finite or not. Copies only if it must."""
        pixels = np.require(image.pixels, working_dtype(image.pixels.dtype), ["C", "A"])
        valid = None if image.valid is None else np.ascontiguousarray(image.valid).reshape(-1)
        return cls(pixels.reshape(-1, image.channels), None, valid)

    def finite(self, threads: Threads) -> "Chunk":
        """With the rows that hold a NaN or an infinity left out too."""
        finite = _finite_rows(self.values, threads) if self.values.dtype.kind == "f" else None
        if finite is None:
            return self
        return self._replace(valid=finite if self.valid is None else finite & self.valid)

    def part(self, span: slice) -> "Chunk":
        weights, valid = self.weights, self.valid
        return Chunk(
            self.values[span],
            None if weights is None else weights[span],
            None if valid is None else valid[span],
        )

    def compacted(self) -> "Chunk":
        if self.valid is None:
            return self
        # With a row as one item, NumPy copies each run of valid rows in one go.
        channels = self.values.shape[1]
        rows = self.values.view(f"V{channels * self.values.itemsize}")[:, 0][self.valid]
        return Chunk(rows.view(self.values.dtype).reshape(-1, channels))

    def counts(self) -> Floats:
        return np.ones(len(self.values)) if self.weights is None else self.weights


class Source(Protocol):
    """Chunks that can be gone through again. Whatever is computed from one must merge."""

    def map(self, work: Callable[[Chunk], Part]) -> Iterable[Part]:
        """`work` on each chunk, in a fixed order."""

    def transformed(self, change: Callable[[Chunk], Chunk]) -> "Source": ...


@dataclass(frozen=True)
class Held:
    """Chunks in memory."""

    chunks: Sequence[Chunk]

    def map(self, work: Callable[[Chunk], Part]) -> Iterable[Part]:
        return map(work, self.chunks)

    def transformed(self, change: Callable[[Chunk], Chunk]) -> "Held":
        return Held(list(self.map(change)))


@dataclass(frozen=True)
class Reread:
    """Chunks that are produced anew each time, so that only one is ever in memory."""

    produce: Callable[[], Iterable[Chunk]]

    def map(self, work: Callable[[Chunk], Part]) -> Iterable[Part]:
        return map(work, self.produce())

    def transformed(self, change: Callable[[Chunk], Chunk]) -> "Reread":
        return Reread(lambda: self.map(change))


def working_dtype(dtype: np.dtype[np.generic]) -> np.dtype[np.generic]:
    """The type itself in native byte order, or the nearest that C++ has."""
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return dtype.newbyteorder("=")


def in_dtype(values: Floats, dtype: np.dtype[np.generic]) -> Array:
    """The nearest values that the type can hold."""
    if dtype.kind == "f":
        return values.astype(dtype)
    low, high = (0, 1) if dtype.kind == "b" else _integer_limits(dtype.name)
    return np.rint(values).clip(low, high).astype(dtype)


def clamp_rows(rows: Array, low: Array, high: Array) -> Array:
    """`rows.clip(low, high)`, with many taken as one wide row: NumPy is slow along short ones."""
    clamped = np.empty(rows.shape, np.result_type(rows, low))
    whole, width = len(rows) - len(rows) % FOLD, FOLD * rows.shape[1]
    wide, limits = rows[:whole].reshape(-1, width), np.tile([low, high], FOLD)
    wide.clip(*limits, out=clamped[:whole].reshape(-1, width))
    rows[whole:].clip(low, high, out=clamped[whole:])
    return clamped


def _integer_limits(name: str) -> tuple[float, float]:
    limits = np.iinfo(name)
    # The largest 64-bit integers round up, and out of range, as floats.
    return float(limits.min), float(limits.max - (limits.max >> 53))


def _finite_rows(values: Array, threads: Threads) -> Mask | None:
    def check(span: slice) -> Mask | None:
        finite = np.isfinite(values[span])
        return None if finite.all() else np.asarray(finite.T.copy().all(axis=0))

    spans = blocks(len(values), 4 * CACHE_VALUES // values.shape[1])
    found = threads.map(check, spans)
    if all(part is None for part in found):
        return None
    rows = np.ones(len(values), bool)
    for span, part in zip(spans, found, strict=True):
        if part is not None:
            rows[span] = part
    return rows
