"""What a suite is given: the user's images, the devices, and a stopwatch."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import TypeVar

from fcmseg.api import segment_image
from fcmseg.bench.pictures import Picture
from fcmseg.bench.table import Timing
from fcmseg.errors import FcmsegError
from fcmseg.options import Options
from fcmseg.result import Result

T = TypeVar("T")

# Repeats stop after this long, and work this slow needs no warming up.
BUDGET_SECONDS, WARM_SECONDS = 10, 2


@dataclass(frozen=True)
class Setup:
    pictures: tuple[Picture, ...] = ()  # the user's; without any, a suite chooses its own
    devices: tuple[str, ...] = ("cpu",)
    runs: int = 5
    announce: Callable[[str], object] = lambda _: None

    def time(self, doing: str, work: Callable[[], T]) -> tuple[Timing, T]:
        """Time up to `runs` calls after one to warm up, and give the last one's result."""
        self.announce(doing)
        first, result = stopwatch(work)
        runs = [first] if first > WARM_SECONDS else []
        while len(runs) < self.runs and sum(runs) < BUDGET_SECONDS:
            seconds, result = stopwatch(work)
            runs.append(seconds)
        return Timing(tuple(runs)), result

    def time_fit(
        self, picture: Picture, options: Options, device: str = "cpu"
    ) -> tuple[Timing, Result]:
        """Time fcmseg from pixels in memory to converged centers and labels."""
        return self.time(
            f"{picture.name}: {options.algo} on {device}",
            lambda: segment_image(picture.image, options, device=device),
        )

    def extrapolate(self, doing: str, work: Callable[[int], object], iterations: int) -> Timing:
        """Predict `work(iterations)` from 1 iteration and a few, counting its overhead once."""
        self.announce(doing)
        runs: list[float] = []
        deadline = perf_counter() + BUDGET_SECONDS
        while not runs or (len(runs) < min(self.runs, 3) and perf_counter() < deadline):
            one, _ = stopwatch(partial(work, 1))
            more = 2 if one > WARM_SECONDS else 8
            several, _ = stopwatch(partial(work, 1 + more))
            # A slow first call must not make the further iterations look free.
            each = max(several - one, several / 4) / more
            runs.append(one + each * (iterations - 1))
        return Timing(tuple(runs), extrapolated=True)


def stopwatch(work: Callable[[], T]) -> tuple[float, T]:
    start = perf_counter()
    result = work()
    return perf_counter() - start, result


def output_of(*command: str | Path) -> str:
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if finished.returncode:
        raise FcmsegError(f"A timed command failed: {finished.stderr.strip()}")
    return finished.stdout
