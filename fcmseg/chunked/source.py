"""An image's blocks as Dask tasks, and as a source of chunks for the solver."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from dask.delayed import Delayed, delayed

from fcmseg.chunked.devices import Usage, as_task
from fcmseg.chunked.scheduling import Scheduler
from fcmseg.core.chunks import Chunk
from fcmseg.image import Image, Window
from fcmseg.progress import Progress, unwatched
from fcmseg.steps import pixels_of
from fcmseg.threads import Threads, blocks

Part = TypeVar("Part")

# With two such waves under way, a slow task seldom leaves the other threads idle.
WAVE_A_THREAD = 2


class Piece(NamedTuple):
    """A block, which is `read(*arguments)`. Dask computes any argument that is delayed."""

    window: Window
    read: Callable[..., Image]
    arguments: tuple[Any, ...] = ()

    def task(self, work: Callable[[Image, Window], Any]) -> Delayed:
        # Reading and working are one task, so that no pixels travel between workers.
        call = delayed(partial(_read_and_work, self.read, self.window, work), pure=False)
        task: Delayed = call(*self.arguments)
        return task


@dataclass
class Passes:
    """Goes over all the blocks, as often as it is asked to."""

    pieces: Sequence[Piece]
    scheduler: Scheduler
    progress: Progress = unwatched
    largest_wave: int | None = None
    count: int = 0
    usage: Usage = field(default_factory=Usage)

    def run(self, purpose: str, work: Callable[[Image, Window], Part]) -> Iterator[Part]:
        """The results in the blocks' order, whichever finishes first."""
        self.count += 1
        title, total = f"Pass {self.count}, {purpose}", len(self.pieces)
        observed = partial(as_task, work)
        size = min(WAVE_A_THREAD * self.scheduler.threads, self.largest_wave or total)
        waves = (
            [piece.task(observed) for piece in self.pieces[span]] for span in blocks(total, size)
        )
        self.progress(title, 0, total)
        for done, (part, usage) in enumerate(self.scheduler.run(waves), 1):
            self.usage.add(usage)
            self.progress(title, done, total)
            yield part


@dataclass(frozen=True)
class DaskSource:
    passes: Passes
    gray: bool
    changes: tuple[Callable[[Chunk], Chunk], ...] = ()

    def map(self, work: Callable[[Chunk], Part]) -> Iterator[Part]:
        return self.passes.run("fitting", partial(_on_chunk, self.gray, self.changes, work))

    def transformed(self, change: Callable[[Chunk], Chunk]) -> "DaskSource":
        return replace(self, changes=(*self.changes, change))


def _read_and_work(
    read: Callable[..., Image],
    window: Window,
    work: Callable[[Image, Window], Part],
    *arguments: Any,
) -> Part:
    return work(read(*arguments), window)


def _on_chunk(
    gray: bool,
    changes: Sequence[Callable[[Chunk], Chunk]],
    work: Callable[[Chunk], Part],
    block: Image,
    _: Window,
) -> Part:
    chunk = pixels_of(block, gray, Threads(1))
    for change in changes:
        chunk = change(chunk)
    return work(chunk)
