"""How suites measure: the devices to use, and the time and memory of calls and commands."""

import platform
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import TypeVar

import numpy as np

from fcmseg import driver
from fcmseg.api import segment_image
from fcmseg.backends import choose_backend, tried_cuda
from fcmseg.bench.pictures import LabelledPicture, Picture
from fcmseg.bench.table import Timing
from fcmseg.errors import DeviceError, FcmsegError
from fcmseg.options import Options, check_device, gpu_index
from fcmseg.records import record
from fcmseg.result import Result

T = TypeVar("T")

# Repeats stop after this long, and work this slow needs no warming up.
BUDGET_SECONDS, WARM_SECONDS = 10, 2


@record
class Setup:
    """What a suite is given: the user's images, the devices, and ways to time work."""

    pictures: tuple[Picture, ...] = ()  # the user's; without any, a suite chooses its own
    devices: tuple[str, ...] = ("cpu",)
    runs: int = 5
    labelled: tuple[LabelledPicture, ...] = ()  # the user's, if they come with a truth
    announce: Callable[[str], object] = lambda _: None

    def gpu(self, suite: str) -> str:
        """Return the first GPU, which this suite needs."""
        if (device := next((name for name in self.devices if name != "cpu"), None)) is None:
            raise DeviceError(
                f"--suite {suite} needs a GPU. `fcmseg info` tells why none is usable."
            )
        return device

    def time(self, doing: str, work: Callable[[], T]) -> tuple[Timing, T]:
        """Time up to `runs` calls after one to warm up, and return the last result too."""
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
        fit = partial(segment_image, picture.image, options, device=device)
        return self.time(f"{picture.name}: {options.algo} on {device}", fit)

    def time_command(self, doing: str, command: list[str]) -> Timing:
        """Time a whole process."""
        return self.time(doing, partial(output_of, *command))[0]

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


def output_of(*command: str) -> str:
    """Run a command and return what it prints, or raise `FcmsegError` if it fails."""
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if finished.returncode:
        raise FcmsegError(f"A timed command failed: {finished.stderr.strip()}")
    return finished.stdout


def segment_command(source: str, device: str, *flags: str) -> list[str]:
    program = [sys.executable, "-m", "fcmseg"]
    return [*program, "segment", source, "--force", "--device", device, *flags]


@contextmanager
def npy_command(picture: Picture, *flags: str) -> Iterator[Callable[[str], list[str]]]:
    """Save a picture as .npy for a while, and yield what gives its command for a device."""
    with TemporaryDirectory() as folder:
        np.save(source := f"{folder}/image.npy", picture.image.pixels)
        yield lambda device: segment_command(source, device, "--channel-axis", "-1", *flags)


def script_command(*arguments: str) -> list[str]:
    """Return the command that runs one of the jobs in scripts.py."""
    # By path, since importing this package would be counted against the script.
    return [sys.executable, "-P", str(Path(__file__).with_name("scripts.py")), *arguments]


def peak_bytes(command: list[str]) -> int:
    """Run a command, and return the most memory that it held."""
    return int(output_of(*script_command("peak_memory", *command)))


def devices_to_time(device: str) -> tuple[tuple[str, ...], list[str]]:
    """Return the CPU and the GPUs that `device` asks for, and why any GPU is left out."""
    if check_device(device) == "cpu":
        return ("cpu",), []
    if device != "auto":
        index = gpu_index(device)
        if reason := _why_not_timed(index):
            raise DeviceError(f"{reason} To time only the CPU, use --device cpu.")
        return ("cpu", f"cuda:{index}"), []
    reasons = {f"cuda:{index}": _why_not_timed(index) for index in range(len(driver.cards()))}
    gpus = [name for name, reason in reasons.items() if reason is None]
    return ("cpu", *gpus), [f"{name} is not timed. {why}" for name, why in reasons.items() if why]


def describe_machine(devices: tuple[str, ...]) -> dict[str, str]:
    return {
        "fcmseg": version("fcmseg"),
        "numpy": version("numpy"),
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "devices": ", ".join(choose_backend(device).name for device in devices),
    }


def _why_not_timed(index: int) -> str | None:
    try:
        tried_cuda(index)
    except DeviceError as error:
        return str(error)
    if driver.memory_kilohertz(index) <= 0:
        return "The driver reports no memory clock, so its speed would not be that of a GPU."
    return None
