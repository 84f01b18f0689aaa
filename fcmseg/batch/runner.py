"""Runs jobs side by side, within the memory budget, and yields their outcomes in input order."""

import os
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from fcmseg.api import fit_jointly
from fcmseg.backends import choose_backend
from fcmseg.batch.job import Job
from fcmseg.batch.opening import open_input
from fcmseg.batch.plan import Plan
from fcmseg.batch.request import Request
from fcmseg.batch.site import Site, open_site
from fcmseg.batch.work import Outcome, run_job
from fcmseg.errors import FcmsegError, InputError
from fcmseg.image import Image
from fcmseg.model import Model
from fcmseg.progress import Progress, unwatched
from fcmseg.threads import usable_cores

# Jobs handed over for each worker, so that one slow image does not leave the others idle.
JOBS_AHEAD = 4
# While one job of a cluster's thread is on its way there or back, another runs.
JOBS_A_REMOTE_THREAD = 2


def run_plan(plan: Plan, progress: Progress = unwatched) -> Generator[Outcome]:
    """Raises, before the first outcome, only what stops all jobs.

    Even one job runs in a thread, which leaves the main thread free to take Ctrl-C.
    """
    request = plan.request
    cores = request.threads or usable_cores()
    with open_site(request, progress) as site:
        lanes = JOBS_A_REMOTE_THREAD * site.cluster.threads if site.cluster else cores
        workers = min(lanes, len(plan.jobs))
        executor = ThreadPoolExecutor(workers, thread_name_prefix="fcmseg")
        try:
            jobs = executor.submit(prepare, plan.jobs, request, site).result()
            yield from run_jobs(jobs, site, executor, workers, cores, request.memory)
        finally:
            executor.shutdown(wait=False, cancel_futures=True)


def prepare(jobs: Sequence[Job], request: Request, site: Site) -> Sequence[Job]:
    """Do what all jobs depend on: open the device or try the workers, and make any joint fit."""
    if site.cluster is None:
        choose_backend(request.device, request.threads)
    elif stored := next((job for job in jobs if job.is_stored), None):
        site.cluster.check_sees(stored.sources[0].path)
    if not request.joint or not any(map(_needs_centers, jobs)):
        return jobs
    if site.cluster or any(_is_read_in_chunks(job, site) for job in jobs):
        from fcmseg.batch.chunks import fit_jointly_in_chunks

        model = fit_jointly_in_chunks(jobs, request, site)
    else:
        model = _fit_jointly(jobs, request)
    return [replace(job, model=model) for job in jobs]


def run_jobs(
    jobs: Sequence[Job], site: Site, executor: Executor, workers: int, cores: int, memory: int
) -> Iterator[Outcome]:
    """A job that needs all of `memory`, or more, runs alone and on all `cores`."""
    pending: deque[tuple[Future[Outcome], int]] = deque()

    def has_room(need: int) -> bool:
        held = sum(size for future, size in pending if not future.done())
        return len(pending) < JOBS_AHEAD * workers and (not held or held + need <= memory)

    for job in jobs:
        need = job.footprint() if workers > 1 else 0
        while pending and (pending[0][0].done() or not has_room(need)):
            yield pending.popleft()[0].result()
        abreast = max(1, min(workers, memory // max(need, 1)))
        future = executor.submit(run_job, replace(job, threads=max(1, cores // abreast)), site)
        pending.append((future, need))
    while pending:
        yield pending.popleft()[0].result()


def _needs_centers(job: Job) -> bool:
    """False if the job will be skipped, or refused for its report."""
    if job.request.writing.replaces or job.names is None:
        return not job.is_finished(job.current_report(job.ownership()))
    return not os.path.lexists(job.names.report)


def _is_read_in_chunks(job: Job, site: Site) -> bool:
    with suppress(FcmsegError):
        return job.footprint() > site.memory and not isinstance(open_input(job, site.memory), Image)
    return False


def _fit_jointly(jobs: Sequence[Job], request: Request) -> Model | None:
    """Fit to the readable inputs. The others fail again, each in its own job."""

    def images() -> Iterator[Image]:
        found = False
        for job in jobs:
            with suppress(FcmsegError):
                yield job.read()
                found = True
        if not found:
            raise _NothingReadError

    try:
        return fit_jointly(images, request.options, device=request.device, threads=request.threads)
    except _NothingReadError:
        return None


class _NothingReadError(InputError):
    pass
