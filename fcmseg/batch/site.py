"""Where the jobs of a run compute, and who watches them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fcmseg.batch.request import Request
from fcmseg.errors import OptionError, require_dask_extra
from fcmseg.progress import Progress, unwatched

if TYPE_CHECKING:
    from fcmseg.chunked.cluster import Cluster


@dataclass(frozen=True)
class Site:
    # What one task may use: the run's budget, or less on a cluster of small workers.
    memory: int
    cluster: "Cluster | None" = None
    progress: Progress = unwatched


@contextmanager
def open_site(request: Request, progress: Progress) -> Iterator[Site]:
    if request.scheduler is None:
        yield Site(request.memory, None, progress)
        return
    require_dask_extra("--scheduler", "dask", "distributed", error=OptionError)
    from fcmseg.chunked.cluster import connect

    with connect(request.scheduler) as cluster:
        yield Site(min(request.memory, cluster.task_memory()), cluster, progress)
