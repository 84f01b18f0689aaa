"""A back end that travels with the tasks, and is each worker's own GPU or CPU."""

from collections.abc import Callable, Sequence
from contextlib import closing
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends import run_on
from fcmseg.backends.host import HostSweeps
from fcmseg.backends.protocol import Backend, Loaded, Points, RuleKernel, SpatialDevice
from fcmseg.threads import Threads

Value = TypeVar("Value")


@dataclass
class Usage:
    """Which devices worked, and why a GPU did not."""

    devices: set[str] = field(default_factory=set)
    warnings: set[str] = field(default_factory=set)

    def add(self, other: "Usage") -> None:
        self.devices |= other.devices
        self.warnings |= other.warnings


_TASK: ContextVar[Usage | None] = ContextVar("task", default=None)


def as_task(work: Callable[..., Value], *arguments: Any) -> tuple[Value, Usage]:
    usage = Usage()
    token = _TASK.set(usage)
    try:
        return work(*arguments), usage
    finally:
        _TASK.reset(token)


def on_worker(device: str | None, work: Callable[[Backend], Value]) -> Value:
    """On one thread, since Dask runs the tasks side by side."""
    ran = run_on(device, 1, work)
    if usage := _TASK.get():
        usage.add(Usage({ran.device.replace(", 1 thread", "")}, set(ran.warnings)))
    return ran.value


class RoamingBackend:
    """It is `home` outside a task, for the samples that are held there."""

    def __init__(self, device: str | None, home: Backend | None = None) -> None:
        self._device, self._home = device, home
        self.name = home.name if home else ""
        self.threads: Threads = _ThreadsAtHome(home.threads.count if home else 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return RoamingBackend, (self._device,)

    def load(self, points: Points) -> Loaded:
        if self._home and not _TASK.get():
            return self._home.load(points)
        return _Visiting(self._device, points)

    def histogram(self, pixels: Array, valid: Mask | None) -> tuple[Array, Floats]:
        return on_worker(self._device, lambda backend: backend.histogram(pixels, valid))

    def sweeps(self) -> HostSweeps:
        """A chunk would take longer to upload than to sweep."""
        return HostSweeps(self.threads)

    def spatial(self) -> SpatialDevice:
        return on_worker(self._device, lambda backend: backend.spatial())


@dataclass(frozen=True)
class _Visiting:
    """A chunk is on the device for one pass only, so a GPU that fails can hand it to the CPU."""

    device: str | None
    points: Points

    def sums(self, kernel: RuleKernel, parameters: Floats) -> Floats:
        return self._run(lambda loaded: loaded.sums(kernel, parameters))

    def labels(self, kernel: RuleKernel, parameters: Floats) -> Array:
        return self._run(lambda loaded: loaded.labels(kernel, parameters))

    def memberships(self, kernel: RuleKernel, parameters: Floats) -> Array:
        return self._run(lambda loaded: loaded.memberships(kernel, parameters))

    def close(self) -> None:
        """Each pass has given its memory back."""

    def _run(self, use: Callable[[Loaded], Value]) -> Value:
        def work(backend: Backend) -> Value:
            with closing(backend.load(self.points)) as loaded:
                return use(loaded)

        return on_worker(self.device, work)


class _ThreadsAtHome(Threads):
    def __reduce__(self) -> tuple[type[Threads], tuple[int]]:
        return Threads, (1,)

    def map(self, work: Callable[[slice], Value], spans: Sequence[slice]) -> list[Value]:
        return list(map(work, spans)) if _TASK.get() else super().map(work, spans)
