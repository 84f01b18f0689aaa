"""A back end that travels with the tasks, and is each worker's own GPU or CPU."""

from collections.abc import Callable
from contextlib import closing
from contextvars import ContextVar
from typing import Any, TypeVar

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends import run_on
from fcmseg.backends.cpu import CpuBackend
from fcmseg.backends.host import HostSweeps
from fcmseg.backends.protocol import Backend, Grid, Points, RuleKernel, SpatialDevice
from fcmseg.records import record
from fcmseg.threads import Threads

Value = TypeVar("Value")
# Each device that worked, with its warnings about why a GPU did not.
Usage = set[tuple[str, tuple[str, ...]]]

_TASK: ContextVar[Usage | None] = ContextVar("task", default=None)


def as_task(work: Callable[..., Value], *arguments: Any) -> tuple[Value, Usage]:
    """Return `work(*arguments)`, and the devices that it used."""
    usage: Usage = set()
    token = _TASK.set(usage)
    try:
        return work(*arguments), usage
    finally:
        _TASK.reset(token)


def on_worker(device: str | None, work: Callable[[Backend], Value]) -> Value:
    """Do `work` on this process's device with one thread, since tasks run side by side."""
    ran = run_on(device, 1, work)
    if (usage := _TASK.get()) is not None:
        usage.add((ran.device.replace(", 1 thread", ""), ran.warnings))
    return ran.value


class RoamingBackend(HostSweeps):
    """Within a task this back end is the worker's device, and elsewhere the caller's, `home`.

    It sweeps on the host, since a chunk would take longer to upload than to sweep.
    """

    def __init__(self, device: str | None, home: Backend | None = None) -> None:
        self._device, self._home, self.name = device, home, home.name if home else ""
        super().__init__(_CallerThreads(home.threads.count if home else 1))

    def __reduce__(self) -> tuple[Any, ...]:
        return RoamingBackend, (self._device,)

    def load(self, points: Points) -> Any:
        if self._home and _TASK.get() is None:
            return self._home.load(points)
        return _OnePass(self._device, points)

    def histogram(self, pixels: Array, valid: Mask | None) -> tuple[Array, Floats]:
        return on_worker(self._device, lambda backend: backend.histogram(pixels, valid))

    def cell_sums(self, points: Points, grid: Grid, reach: float) -> Floats:
        return CpuBackend(self.threads).cell_sums(points, grid, reach)

    def spatial(self) -> SpatialDevice:
        assert self._home is not None
        return self._home.spatial()


@record
class _OnePass:
    """These points go to the device for each pass, so a GPU that fails can hand it to the CPU."""

    device: str | None
    points: Points

    def sums(self, kernel: RuleKernel, parameters: Floats) -> Floats:
        def work(backend: Backend) -> Floats:
            with closing(backend.load(self.points)) as loaded:
                return loaded.sums(kernel, parameters)

        return on_worker(self.device, work)

    def close(self) -> None:
        """Do nothing: each pass has given its memory back."""


class _CallerThreads(Threads):
    """These are the caller's threads, of which a task uses only its own."""

    def __reduce__(self) -> tuple[type[Threads], tuple[int]]:
        return Threads, (1,)

    def map(self, work: Callable[[slice], Value], spans: Any) -> list[Value]:
        return super().map(work, spans) if _TASK.get() is None else list(map(work, spans))
