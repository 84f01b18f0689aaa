"""Runs a function on every window of some images, and gives the results in the windows' order."""

import math
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from fcmseg.backends import Ran, run_on
from fcmseg.backends.protocol import Backend
from fcmseg.core.chunks import Chunk
from fcmseg.image import Image, Window, padded, whole
from fcmseg.pipeline.devices import Usage, as_task
from fcmseg.records import record
from fcmseg.threads import blocks

Part = TypeVar("Part")
# Is told what is being done, how many parts of it are finished, and how many there are.
Progress = Callable[[str, int, int], None]

# With this many tasks under way for each thread, a slow one seldom leaves the others idle.
TASKS_PER_THREAD = 3
CUT_VALUES = 1 << 20


def unwatched(title: str, done: int, total: int) -> None:
    """Show no progress."""


class Task(NamedTuple):
    """A task is the call `run(*arguments)`. Dask first computes any argument that is delayed."""

    run: Callable[..., Any]
    arguments: tuple[Any, ...] = ()

    def delayed(self) -> Any:
        """Return the task in Dask's form."""
        from dask.delayed import delayed

        return delayed(self.run, pure=False)(*self.arguments)


@dataclass
class Scheduler:
    """A scheduler runs tasks side by side. This one uses threads of the calling process."""

    threads: int = 1
    is_remote = False

    def run(self, tasks: Iterable[Task], ahead: int) -> Iterator[Any]:
        """Yield the tasks' results in order, with at most about `ahead` of them waiting."""
        pool = ThreadPoolExecutor(self.threads, "fcmseg")
        pending: deque[Future[Any]] = deque()
        try:
            for task in tasks:
                pending.append(pool.submit(task.run, *task.arguments))
                if len(pending) > ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def describe(self) -> str:
        return f"{self.threads} thread{'s' * (self.threads > 1)}"


@record
class Raster:
    """A raster is an image of any size, as windows that can each be read."""

    header: Image
    windows: Sequence[Window]
    reader: Callable[[Window], Task]  # gives the task that returns any window as an `Image`
    is_held: bool = False  # whether it is one window, whose pixels are those of `header`

    @classmethod
    def held(cls, image: Image) -> "Raster":
        """Return an image in memory as a single window."""
        return cls(image, [whole(image.shape)], partial(_held_reader, image), is_held=True)

    def with_header(self, header: Image) -> "Raster":
        """Return the raster under another description of the same pixels."""
        return Raster.held(header) if self.is_held else replace(self, header=header)

    def cut(self) -> "Raster":
        """Return a large image in memory as several windows, for work that makes copies of them."""
        image, size = self.header, CUT_VALUES
        if not self.is_held or image.pixels.size <= size:
            return self
        spans = blocks(image.shape[0], max(size * image.shape[0] // image.pixels.size, 1))
        windows = [(span, *whole(image.shape[1:])) for span in spans]
        return Raster(image, windows, lambda window: Task(partial(image.crop, window)))

    def mapped(self, change: Callable[[Image], Image]) -> "Raster":
        """Return the raster with a change, which must go pixel by pixel, made to every window."""
        if self.is_held:
            return Raster.held(change(self.header))
        return replace(self, reader=partial(_changed_reader, self.reader, change))


@dataclass
class Machine:
    """A machine makes passes over rasters, and notes which devices did the work."""

    scheduler: Scheduler = field(default_factory=Scheduler)
    device: str | None = None
    threads: int | None = None  # for the work that is not a window's own
    progress: Progress = unwatched
    # How many windows' results, and how many distinct values, there is memory for.
    max_waiting: int | None = None
    max_distinct: float = math.inf
    spare_memory: int = sys.maxsize  # for work on the whole label image, between two passes
    passes: int = 0
    usage: Usage = field(default_factory=set)

    def at_home(self, work: Callable[[Backend], Part]) -> Ran[Part]:
        """Do `work` on a device of this process."""
        # A cluster's GPUs are asked for, and not one on the machine that only adds up their sums.
        is_elsewhere = self.scheduler.is_remote and self.device != "cpu"
        return run_on("auto" if is_elsewhere else self.device, self.threads, work)

    def run(
        self,
        purpose: str,
        rasters: Sequence[Raster],
        work: Callable[[Image, Window], Part],
        halo: tuple[int, ...] | None = None,
    ) -> Iterator[Part]:
        """Yield `work(image, window)` for each window. The image also covers any `halo`."""
        return self.run_each(purpose, rasters, lambda _: work, halo)

    def run_each(
        self,
        purpose: str,
        rasters: Sequence[Raster],
        work_on: Callable[[Window], Callable[[Image, Window], Part]],
        halo: tuple[int, ...] | None = None,
    ) -> Iterator[Part]:
        """Do as `run` does, with the work that `work_on` makes for each window in this process."""
        if len(rasters) == 1 and rasters[0].is_held:
            (window,) = rasters[0].windows
            yield work_on(window)(rasters[0].header, window)
            return

        def task(raster: Raster, window: Window) -> Task:
            read, arguments = raster.reader(padded(window, halo, raster.header.shape))
            # Reading and working are one task, so that no pixels travel between workers.
            work = partial(_read_and_work, read, work_on(window), window)
            return Task(partial(as_task, work), arguments)

        self.passes += 1
        title, total = f"Pass {self.passes}, {purpose}", sum(len(each.windows) for each in rasters)
        tasks = (task(raster, window) for raster in rasters for window in raster.windows)
        ahead = min(TASKS_PER_THREAD * self.scheduler.threads, self.max_waiting or total)
        self.progress(title, 0, total)
        for done, (part, usage) in enumerate(self.scheduler.run(tasks, ahead), 1):
            self.usage |= usage
            self.progress(title, done, total)
            yield part


@record
class WindowChunks:
    """This is a `Source` for the core, with a chunk for each window of some rasters."""

    machine: Machine
    rasters: Sequence[Raster]
    to_chunk: Callable[[Image], Chunk]

    def map(self, work: Callable[[Chunk], Part]) -> Iterator[Part]:
        return self.machine.run("fitting", self.rasters, partial(_chain, self.to_chunk, work))

    def transformed(self, change: Callable[[Chunk], Chunk]) -> "WindowChunks":
        return replace(self, to_chunk=partial(_chain, self.to_chunk, change))


def in_waves(
    start: Callable[[list[Any]], Callable[[], Iterable[Any]]], tasks: Iterable[Task], size: int
) -> Iterator[Any]:
    """Yield the tasks' results from Dask. Each wave is started before the last one's are used.

    `start` takes a wave of delayed tasks, and returns a function that waits for its results.
    """
    remaining = map(Task.delayed, tasks)
    wait: Callable[[], Iterable[Any]] = tuple
    while wave := list(islice(remaining, size)):
        started = start(wave)
        yield from wait()
        wait = started
    yield from wait()


def _held_reader(image: Image, _: Window) -> Task:
    return Task(lambda: image)


def _changed_reader(
    reader: Callable[[Window], Task], change: Callable[[Image], Image], window: Window
) -> Task:
    read, arguments = reader(window)
    return Task(partial(_read_and_change, read, change), arguments)


def _read_and_change(
    read: Callable[..., Image], change: Callable[[Image], Image], *given: Any
) -> Image:
    return change(read(*given))


def _read_and_work(
    read: Callable[..., Image], work: Callable[[Image, Window], Part], window: Window, *given: Any
) -> Part:
    return work(read(*given), window)


def _chain(
    first: Callable[[Image], Chunk], then: Callable[[Chunk], Part], image: Image, *_: Window
) -> Part:
    return then(first(image))
