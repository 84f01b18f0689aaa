"""A `dask.distributed` cluster. It repeats the tasks of a worker that dies; a sum counts once."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import distributed
from distributed.comm.core import CommClosedError

from fcmseg.errors import ClusterError, OptionError
from fcmseg.pipeline.passes import Scheduler, Task, in_waves

CONNECT_SECONDS = 5
# Long enough for workers to start, or to be restarted.
NO_WORKER_SECONDS = 60
POLL_SECONDS = 1


class Cluster(Scheduler):
    """This scheduler sends tasks to the workers of a `distributed.Client`."""

    is_remote = True

    def __init__(self, client: Any) -> None:
        self._client = client
        with self._explained():
            self.threads = max(1, sum(client.nthreads().values()))

    def task_memory(self) -> int:
        """Return what one task may use: half of a thread's share, on the smallest worker."""
        shares = [
            worker["memory_limit"] // (2 * worker["nthreads"])
            for worker in self._workers()
            if worker["memory_limit"]
        ]
        return int(min(shares, default=sys.maxsize))

    def run(self, tasks: Iterable[Task], ahead: int) -> Iterator[Any]:
        return in_waves(self._start, tasks, ahead)

    def describe(self) -> str:
        count = len(self._workers())
        return f"{count} Dask worker{'s' * (count != 1)}"

    def check_workers(self) -> None:
        """Wait for the first worker, and refuse any that has another version of fcmseg."""
        with self._explained():
            try:
                self._client.wait_for_workers(1, timeout=NO_WORKER_SECONDS)
            except TimeoutError:
                raise self._no_workers() from None
            found = self._client.run(version, "fcmseg", on_error="return")
        ours = version("fcmseg")
        for worker, theirs in found.items():
            if theirs != ours and not isinstance(theirs, OSError):  # which has just left
                held = f"fcmseg {theirs}" if isinstance(theirs, str) else "no fcmseg"
                raise ClusterError(
                    f"The Dask worker at {worker} has {held}. Install fcmseg {ours} on all of them."
                )

    def check_sees(self, path: Path) -> None:
        """Refuse the cluster if a worker has no file at `path`."""
        with self._explained():
            found = self._client.run(os.path.exists, path.absolute(), on_error="return")
        if blind := [worker for worker, exists in found.items() if exists is False]:
            raise ClusterError(
                f"The Dask worker at {blind[0]} has no file {path.absolute()}. Workers read the "
                "inputs themselves, so mount them at the same path on every machine."
            )

    def _start(self, wave: list[Any]) -> Callable[[], Iterator[Any]]:
        with self._explained():
            futures = self._client.compute(wave)
        return lambda: map(self._result, futures)

    def _workers(self) -> list[dict[str, Any]]:
        with self._explained():
            return list(self._client.scheduler_info(n_workers=-1)["workers"].values())

    def _result(self, future: Any) -> Any:
        staffed = time.monotonic()
        with self._explained():
            while True:
                try:
                    return future.result(timeout=POLL_SECONDS)
                except TimeoutError:
                    if future.status == "error":
                        return future.result()  # raises the task's own, even if it came just now
                if self._client.nthreads():
                    staffed = time.monotonic()
                elif time.monotonic() - staffed > NO_WORKER_SECONDS:
                    raise self._no_workers()

    def _no_workers(self) -> ClusterError:
        return ClusterError(
            f"The Dask scheduler has had no worker for {NO_WORKER_SECONDS} s. "
            f"Start some with: dask worker {self._client.scheduler.address}"
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except distributed.KilledWorker as error:
            raise ClusterError(
                "Each Dask worker that took one of the tasks died, most likely for want of "
                "memory. Give a lower --memory, or the workers more."
            ) from error
        except Exception as error:
            is_cut_off = isinstance(error, CancelledError | CommClosedError)
            if not is_cut_off and self._client.status == "running":
                raise
            raise ClusterError(
                "The connection to the Dask scheduler was lost. Start it again, and resume with "
                "--skip-existing."
            ) from error


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """Connect to the scheduler at `address`, for as long as the block lasts."""
    # Its log would show the failures that are raised here once more, as tracebacks.
    for name in "distributed", "distributed.client":
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise OptionError(
            f"--scheduler takes an address such as tcp://HOST:8786, not {address!r} ({error})."
        ) from error
    except (OSError, RuntimeError, TypeError) as error:
        raise ClusterError(
            f"No Dask scheduler answers at {address}. Check the address, or start one with: "
            "dask scheduler"
        ) from error
    with client:
        Cluster(client).check_workers()
        yield Cluster(client)  # which counts the threads of the workers that have come
