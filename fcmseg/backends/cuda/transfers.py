"""Copies between the host and the GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np
import pycuda.driver as cuda

from fcmseg.arrays import Array
from fcmseg.threads import Threads, blocks, split

STAGE_BYTES = 32 << 20
# Pinning the buffers takes longer than a plain copy of less than this.
MIN_STAGED_BYTES = 64 << 20
# Waking a thread for less than this costs more than it saves.
MIN_THREAD_BYTES = 4 << 20

# Starts a kernel on some rows that are on their way to the card, in the stream that brings them.
Sweep = Callable[[slice, Any], None]


class Transfers:
    """Copies between the host and the GPU. Each call returns when its copy is complete.

    The driver copies ordinary memory on one thread, at a fraction of the bus's speed. So large
    arrays go through two pinned buffers: host threads work on one while the bus works on the other.
    """

    def __init__(self) -> None:
        self._stages: list[tuple[Array, Any]] = []
        self.seconds = 0.0  # spent in all the copies so far

    def upload(
        self, array: Array, address: int, threads: Threads, sweep: Sweep | None = None
    ) -> None:
        """Copy a contiguous array to the card. `sweep` takes each part while the next travels."""
        source, row_bytes = array.reshape(-1).view(np.uint8), array[0].nbytes if sweep else 1
        with self._timed():
            if len(source) < MIN_STAGED_BYTES or row_bytes > STAGE_BYTES:
                if array.size:
                    cuda.memcpy_htod(address, source)
                if sweep:
                    sweep(slice(0, len(array)), None)
                return
            for span, stage, stream in self._steps(len(source), row_bytes):
                stream.synchronize()
                _copy(stage, source[span], threads)
                cuda.memcpy_htod_async(address + span.start, stage, stream)
                if sweep:
                    sweep(slice(span.start // row_bytes, span.stop // row_bytes), stream)
            cuda.Context.synchronize()

    def download(self, array: Array, address: int, threads: Threads) -> None:
        """Fill a contiguous array from an address on the card."""
        target = array.reshape(-1).view(np.uint8)
        with self._timed():
            if len(target) >= MIN_STAGED_BYTES:
                self._download_staged(target, address, threads)
            elif array.size:
                cuda.memcpy_dtoh(target, address)

    @contextmanager
    def _timed(self) -> Iterator[None]:
        cuda.Context.synchronize()  # the copy would wait for the kernels anyway
        start = perf_counter()
        yield
        self.seconds += perf_counter() - start

    def _download_staged(self, target: Array, address: int, threads: Threads) -> None:
        steps = self._steps(len(target), 1)

        def request(step: int) -> None:
            for span, stage, stream in steps[step : step + 1]:
                cuda.memcpy_dtoh_async(stage, address + span.start, stream)

        request(0)
        for step, (span, stage, stream) in enumerate(steps):
            request(step + 1)
            stream.synchronize()
            _copy(target[span], stage, threads)

    def _steps(self, size: int, row_bytes: int) -> list[tuple[slice, Array, Any]]:
        """Return each step of a staged copy: its bytes, its pinned buffer and its stream."""
        while len(self._stages) < 2:
            self._stages.append((cuda.pagelocked_empty(STAGE_BYTES, np.uint8), cuda.Stream()))
        steps = []
        for step, span in enumerate(blocks(size, STAGE_BYTES // row_bytes * row_bytes)):
            stage, stream = self._stages[step % 2]
            steps.append((span, stage[: span.stop - span.start], stream))
        return steps


def _copy(target: Array, source: Array, threads: Threads) -> None:
    spans = split(len(source), MIN_THREAD_BYTES, threads.count)
    threads.map(lambda span: np.copyto(target[span], source[span]), spans)
