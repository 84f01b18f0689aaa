"""Copies between the host and the GPU.

The driver copies ordinary memory on one thread, at a fraction of the bus's speed. So large arrays
go through pinned buffers: host threads fill or empty one while the bus works on the other.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np
import pycuda.driver as cuda

from fcmseg.arrays import Array
from fcmseg.threads import Threads, blocks, split

STAGE_BYTES = 32 << 20
# Pinning the buffers takes longer than a plain copy of less than this.
LEAST_STAGED_BYTES = 64 << 20
# Waking a thread for less than this costs more than it saves.
LEAST_THREAD_BYTES = 4 << 20


class Transfers:
    """Each call returns when its copy is complete."""

    def __init__(self) -> None:
        self._stages: list[tuple[Array, Any]] = []
        self.seconds = 0.0  # spent in all the copies so far

    def upload(self, address: int, array: Array, threads: Threads) -> None:
        if array.size:
            with self._timed():
                self._upload(address, _bytes_of(np.ascontiguousarray(array)), threads)

    def download(self, array: Array, address: int, threads: Threads) -> None:
        """`array` must be contiguous."""
        if array.size:
            with self._timed():
                self._download(_bytes_of(array), address, threads)

    @contextmanager
    def _timed(self) -> Iterator[None]:
        cuda.Context.synchronize()  # the copy would wait for the kernels anyway
        start = perf_counter()
        yield
        self.seconds += perf_counter() - start

    def _upload(self, address: int, source: Array, threads: Threads) -> None:
        if len(source) < LEAST_STAGED_BYTES:
            cuda.memcpy_htod(address, source)
            return
        for span, stage, stream in self._steps(len(source)):
            stream.synchronize()
            _copy(stage, source[span], threads)
            cuda.memcpy_htod_async(address + span.start, stage, stream)
        cuda.Context.synchronize()

    def _download(self, target: Array, address: int, threads: Threads) -> None:
        if len(target) < LEAST_STAGED_BYTES:
            cuda.memcpy_dtoh(target, address)
            return
        steps = self._steps(len(target))

        def request(step: int) -> None:
            for span, stage, stream in steps[step : step + 1]:
                cuda.memcpy_dtoh_async(stage, address + span.start, stream)

        request(0)
        for step, (span, stage, stream) in enumerate(steps):
            request(step + 1)
            stream.synchronize()
            _copy(target[span], stage, threads)

    def _steps(self, size: int) -> list[tuple[slice, Array, Any]]:
        while len(self._stages) < 2:
            self._stages.append((cuda.pagelocked_empty(STAGE_BYTES, np.uint8), cuda.Stream()))
        steps = []
        for step, span in enumerate(blocks(size, STAGE_BYTES)):
            stage, stream = self._stages[step % 2]
            steps.append((span, stage[: span.stop - span.start], stream))
        return steps


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _copy(target: Array, source: Array, threads: Threads) -> None:
    spans = split(len(source), LEAST_THREAD_BYTES, threads.count)
    threads.map(lambda span: np.copyto(target[span], source[span]), spans)
