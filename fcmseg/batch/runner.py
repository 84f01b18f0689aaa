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
from fcmseg.batch.plan import Plan
from fcmseg.batch.request import Request
from fcmseg.batch.work import Outcome, run_job
from fcmseg.errors import FcmsegError, InputError
from fcmseg.image import Image
from fcmseg.model import Model
from fcmseg.threads import usable_cores

# A job at its peak holds the image, its labels, its samples and an encoder's copy.
MEMORY_PER_IMAGE_BYTE = 4
# Jobs handed over for each worker, so that one slow image does not leave the others idle.
JOBS_AHEAD = 4


def run_plan(plan: Plan) -> Generator[Outcome]:
    """Raises, before the first outcome, only what stops all jobs.

    Even one job runs in a thread, which leaves the main thread free to take Ctrl-C.
    """
    cores = plan.request.threads or usable_cores()
    workers = min(cores, len(plan.jobs))
    executor = ThreadPoolExecutor(workers, thread_name_prefix="fcmseg")
    try:
        jobs = executor.submit(prepare, plan.jobs, plan.request).result()
        yield from run_jobs(jobs, executor, workers, cores, plan.request.memory)
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


def prepare(jobs: Sequence[Job], request: Request) -> Sequence[Job]:
    """Do what all jobs depend on: open the device, and make any joint fit."""
    choose_backend(request.device, request.threads)
    if not request.joint or not any(map(_needs_centers, jobs)):
        return jobs
    model = _fit_jointly(jobs, request)
    return [replace(job, model=model) for job in jobs]


def run_jobs(
    jobs: Sequence[Job], executor: Executor, workers: int, cores: int, memory: int
) -> Iterator[Outcome]:
    """A job that needs all of `memory`, or more, runs alone and on all `cores`."""
    pending: deque[tuple[Future[Outcome], int]] = deque()

    def has_room(need: int) -> bool:
        held = sum(size for future, size in pending if not future.done())
        return len(pending) < JOBS_AHEAD * workers and (not held or held + need <= memory)

    for job in jobs:
        need = MEMORY_PER_IMAGE_BYTE * job.declared_size() if workers > 1 else 0
        while pending and (pending[0][0].done() or not has_room(need)):
            yield pending.popleft()[0].result()
        abreast = max(1, min(workers, memory // max(need, 1)))
        future = executor.submit(run_job, replace(job, threads=cores // abreast))
        pending.append((future, need))
    while pending:
        yield pending.popleft()[0].result()


def _needs_centers(job: Job) -> bool:
    """False if the job will be skipped, or refused for its report."""
    if job.request.writing.replaces or job.names is None:
        return job.finished_report() is None
    return not os.path.lexists(job.names.report)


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
