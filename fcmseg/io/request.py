"""What a reader is asked for, and the checks that every reader makes before it decodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from fcmseg.errors import InputError
from fcmseg.image import ChannelAxis


class TooLargeError(InputError):
    """The header declares more than the memory budget. Nothing has been decoded."""

    def __init__(self, message: str, size: int = 0) -> None:
        super().__init__(message)
        self.size = size


class NotInChunksError(InputError):
    """The image can only be read whole. The message says why."""


@dataclass(frozen=True)
class Request:
    """An open file, and how to read it."""

    stream: BinaryIO
    name: str
    series: int | None = None
    channel_axis: ChannelAxis = "auto"
    memory: int | None = None
    # Masks and label maps are numbers: a colour table only decorates them.
    as_numbers: bool = False
    # Where a folder or a file is, for the readers that go beyond the stream.
    path: Path = field(default_factory=Path)

    def admit(self, shape: Sequence[int], dtype: DTypeLike) -> None:
        """Refuse an image that would decode to more than the budget."""
        size = math.prod(map(int, shape)) * np.dtype(dtype).itemsize
        if self.memory is not None and size > self.memory:
            raise TooLargeError(
                f"{self.name} declares {describe_shape(shape)} values of {np.dtype(dtype).name}, "
                f"which take {describe_size(size)}; the memory budget is "
                f"{describe_size(self.memory)}. Raise it with --memory, or crop the image.",
                size,
            )

    def choose(self, count: int) -> tuple[int, tuple[str, ...]]:
        """The index of the image to read among `count` unrelated ones, and any notice."""
        if self.series is None:
            notice = (
                f"The file holds {count} images, and the first was read. "
                f"Choose one with --series, from 1 to {count}."
            )
            return 0, (notice,) if count > 1 else ()
        if not 1 <= self.series <= count:
            raise InputError(
                f"{self.name} has no series {self.series}: it holds {count}. "
                "--series counts from 1."
            )
        return self.series - 1, ()


def describe_shape(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def describe_size(size: int) -> str:
    power = min((len(str(size)) - 1) // 3, 4)
    return f"{size / 1000**power:.4g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"
