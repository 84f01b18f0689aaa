"""Each kernel, timed with events on data far larger than the cache, beside the card's limit."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Array
from fcmseg.backends.cuda import compiler, kernels
from fcmseg.backends.cuda.backend import CudaBackend
from fcmseg.backends.cuda.kernels import Shape
from fcmseg.backends.protocol import Points, Rule, RuleKind
from fcmseg.bench.gpu_peers import installed_passes
from fcmseg.bench.table import TIME, Column, Row, Table, Timing, show_ratio
from fcmseg.bench.timing import Setup

WORK = Column("work", "work", names_row=True)
RATE = Column("gigabytes_a_second", "GB/s", "{:,.0f}".format)
COLUMNS = (
    WORK,
    TIME,
    Column("samples_a_second", "1e9 samples/s", lambda rate: f"{rate / 1e9:.1f}"),
    RATE,
    Column("share_of_limit", "of limit", "{:.0%}".format),
    Column("slower", "slower", show_ratio),
)
NOTE = (
    "The limit is the slower of reading the samples at the copy's rate and issuing the least "
    "instructions that the pass needs (130 a sample for FCM, 200 for k-means) at the peak clock. "
    "Peers are timed by the host's clock."
)


class Case(NamedTuple):
    name: str
    channels: int
    clusters: int
    m: float | None
    least_instructions: int | None = None  # set for the passes that are compared with peers


CASES = (
    Case("FCM, 3 ch., c = 8", 3, 8, 2.0, 130),
    Case("k-means, 4 ch., c = 16", 4, 16, None, 200),
    Case("FCM, m = 1.5, 3 ch., c = 8", 3, 8, 1.5),
    Case("FCM, 6 ch., c = 8", 6, 8, 2.0),
    Case("FCM, 6 ch., c = 24 (tiled)", 6, 24, 2.0),
)


class KernelBench:
    def __init__(self, setup: Setup, backend: CudaBackend, samples: int) -> None:
        self._setup, self._backend, self._gpu = setup, backend, backend.gpu
        self._samples = samples
        most_channels = max(case.channels for case in CASES)
        self._noise = np.random.default_rng(0).random(samples * most_channels, np.float32)

    def kernels(self) -> Table:
        copy = self._copy()
        bandwidth = copy["gigabytes_a_second"] * 1e9
        rows = [copy, *(row for case in CASES for row in self._passes(case, bandwidth))]
        rows += [*self._maps(), *self._histograms()]
        return Table(
            f"Kernels on {self._gpu.name}, {self._samples:,} samples", COLUMNS, rows, [NOTE]
        )

    def overheads(self) -> Table:
        """What surrounds the kernels in a fit."""
        kernel = kernels.membership_sums(Shape("float32", 3, 8), RuleKind.QUADRATIC, False)
        source = compiler.kernel_folder() / kernel.source
        options = compiler.arguments(dict(kernel.constants), self._gpu.architecture)
        compiling, _ = self._setup.time(
            "compiling", partial(compiler.compile_file, source, options)
        )
        rows: list[Row] = [{"work": "compile one kernel (then cached)", "seconds": compiling}]
        data, store = self._noise, self._backend.store
        memory = store.upload(data)
        for name, copy in ("upload", store.upload), ("download", store.download):
            timing, _ = self._setup.time(name, partial(copy, data, memory))
            rate = data.nbytes / timing.median / 1e9
            work = f"{name} {data.nbytes / 1e9:.2g} GB"
            rows.append({"work": work, "seconds": timing, "gigabytes_a_second": rate})
        return Table("Compiling and transfers", (WORK, TIME, RATE), rows)

    def _copy(self) -> Row:
        size = self._noise.nbytes
        with self._gpu.active():
            source = self._backend.store.upload(self._noise)
            copy = partial(self._gpu.copy, self._gpu.allocate(size), source)
            return self._row("copy on the card", copy, 2 * size) | {"samples_a_second": None}

    def _passes(self, case: Case, bandwidth: float) -> Iterator[Row]:
        points = self._points(case.channels)
        centers, rule = self._centers(case), Rule.of(case.m, case.clusters)
        with closing(self._backend.load(points)) as loaded:
            with self._gpu.active():
                (piece,) = loaded.pieces()
                launch = partial(loaded.launch_sums, piece, centers, rule)
                ours = self._row(case.name, launch, points.values.nbytes)
            pulled, pull, _ = loaded.sums(centers[np.newaxis], case.m).unpack()
        if case.least_instructions is None:
            yield ours
            return
        issuing = case.least_instructions * self._samples / self._gpu.peak_instructions()
        floor = max(points.values.nbytes / bandwidth, issuing)
        yield ours | {"share_of_limit": floor / ours["seconds"].median}
        for name, run in installed_passes(points.values, centers, case.m is not None):
            run()  # compiling is not part of the pass
            timing, found = self._setup.time(f"{case.name}: {name}", run)
            yield {
                "work": f"  the same in {name}",
                "seconds": timing,
                "samples_a_second": self._samples / timing.median,
                "slower": timing.median / ours["seconds"].median,
                "largest_difference": float(np.abs(found - (pulled / pull)[0]).max()),
            }

    def _maps(self) -> Iterator[Row]:
        case = CASES[0]
        points, rule = self._points(case.channels), Rule.of(case.m, case.clusters)
        shape = Shape("float32", case.channels, case.clusters)
        with closing(self._backend.load(points)) as loaded, self._gpu.active():
            (piece,) = loaded.pieces()
            table = loaded.upload_table(self._centers(case), rule)
            for name, kernel, row in (
                ("labels", kernels.label_samples(shape), 1),
                ("membership maps", kernels.map_memberships(shape, rule.kind), 4 * case.clusters),
            ):
                arguments = table, piece.values, piece.size, self._gpu.allocate(row * piece.size)
                launch = partial(self._gpu.launch_over, kernel, piece.size, *arguments)
                yield self._row(name, launch, points.values.nbytes + row * piece.size)

    def _histograms(self) -> Iterator[Row]:
        noise = (self._noise[: 3 * self._samples] * 256).astype(np.uint8)
        count_keys, _ = kernels.histogram("uint8", 3)
        for name, pixels in ("noise", noise), ("flat", np.full_like(noise, 7)):
            with self._gpu.active():
                rows, counts = self._backend.store.upload(pixels), self._gpu.allocate(8 << 24)
                arguments = rows, 0, self._samples, counts
                launch = partial(self._gpu.launch_over, count_keys, self._samples, *arguments)
                yield self._row(f"colour histogram, {name}", launch, pixels.nbytes)

    def _row(self, work: str, launch: Callable[[], object], moved_bytes: int) -> Row:
        self._setup.announce(work)

        def seconds() -> float:
            launch()  # keeps the card busy while the host prepares the launch that is timed
            return self._gpu.time(launch)

        seconds()
        timing = Timing(tuple(seconds() for _ in range(2 * self._setup.runs)))
        return {
            "work": work,
            "seconds": timing,
            "samples_a_second": self._samples / timing.median,
            "gigabytes_a_second": moved_bytes / timing.median / 1e9,
        }

    def _points(self, channels: int) -> Points:
        values = self._noise[: self._samples * channels].reshape(-1, channels)
        return Points(values, None, np.zeros(channels, np.float32), np.ones(channels, np.float32))

    @staticmethod
    def _centers(case: Case) -> Array:
        return np.random.default_rng(1).random((case.clusters, case.channels), np.float32)
