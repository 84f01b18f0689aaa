"""Runs jobs side by side, within the memory budget, and yields their outcomes in input order."""

import os
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace

from fcmseg.backends import choose_backend
from fcmseg.batch.job import Job
from fcmseg.batch.plan import Plan
from fcmseg.batch.request import Request
from fcmseg.batch.work import Outcome, Site, run_job
from fcmseg.errors import OptionError, require_extra
from fcmseg.pipeline.passes import Progress, unwatched
from fcmseg.threads import usable_cores

# Jobs handed over for each worker, so that one slow image does not leave the others idle.
JOBS_AHEAD = 4
# While one job of a cluster's thread is on its way there or back, another runs.
JOBS_PER_REMOTE_THREAD = 2


def run_plan(plan: Plan, progress: Progress = unwatched) -> Generator[Outcome]:
    """Yield each job's outcome. It raises, before the first, only what stops all jobs.

    Even one job runs in a thread, which leaves the main thread free to take Ctrl-C.
    """
    request = plan.request
    cores = request.threads or usable_cores()
    with _open_site(request, progress) as site:
        lanes = JOBS_PER_REMOTE_THREAD * site.cluster.threads if site.cluster else cores
        workers = min(lanes, len(plan.jobs))
        executor = ThreadPoolExecutor(workers, thread_name_prefix="fcmseg")
        try:
            jobs = executor.submit(_prepare, plan.jobs, request, site).result()
            yield from _run_jobs(jobs, site, executor, workers, cores, request.memory)
        finally:
            executor.shutdown(wait=False, cancel_futures=True)


@contextmanager
def _open_site(request: Request, progress: Progress) -> Iterator[Site]:
    if request.scheduler is None:
        yield Site(request.memory, None, progress)
        return
    require_extra("dask", "--scheduler", "dask", "distributed", error=OptionError)
    from fcmseg.pipeline.cluster import connect

    with connect(request.scheduler) as cluster:
        yield Site(min(request.memory, cluster.task_memory()), cluster, progress)


def _prepare(jobs: Sequence[Job], request: Request, site: Site) -> Sequence[Job]:
    """Do what all jobs depend on: open the device or try the workers, and make any joint fit."""
    if site.cluster is None:
        choose_backend(request.device, request.threads)
    elif stored := next((job for job in jobs if job.is_stored), None):
        site.cluster.check_sees(stored.sources[0].path)
    if not request.joint or not any(map(_needs_centers, jobs)):
        return jobs
    from fcmseg.batch.joint import fit_readable

    model = fit_readable(jobs, site)
    return [replace(job, model=model) for job in jobs]


def _run_jobs(
    jobs: Sequence[Job], site: Site, executor: Executor, workers: int, cores: int, memory: int
) -> Iterator[Outcome]:
    """Yield the outcomes in order. A job that needs all of `memory` runs alone, on all `cores`."""
    pending: deque[tuple[Future[Outcome], int]] = deque()

    def has_room(need: int) -> bool:
        held = sum(size for future, size in pending if not future.done())
        return len(pending) < JOBS_AHEAD * workers and (not held or held + need <= memory)

    for job in jobs:
        need = _footprint(job) if workers > 1 else 0
        while pending and (pending[0][0].done() or not has_room(need)):
            yield pending.popleft()[0].result()
        abreast = max(1, min(workers, memory // max(need, 1)))
        future = executor.submit(run_job, replace(job, threads=max(1, cores // abreast)), site)
        pending.append((future, need))
    while pending:
        yield pending.popleft()[0].result()


def _footprint(job: Job) -> int:
    """Return the memory that a job will take, from its files' headers alone."""
    memory = job.request.memory
    if not job.is_stored:  # a pipe can be read only once
        return memory
    with suppress(Exception):  # reported when the job runs
        layout = job.layout(job.open(), memory)
        return memory if layout.tiling.is_tiled else layout.task_bytes
    return 0


def _needs_centers(job: Job) -> bool:
    """Return False if the job will be skipped, or refused for its report."""
    if job.request.writing.replaces or job.names is None:
        return not job.is_finished(job.current_report(job.ownership()))
    return not os.path.lexists(job.names.report)
