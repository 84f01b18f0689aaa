"""The suite `kernels`: each GPU kernel against the card's limit, then fits against the CPU's."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from math import isqrt
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fcmseg.api import segment_image
from fcmseg.arrays import Array
from fcmseg.backends import open_cuda
from fcmseg.backends.cuda import kernels
from fcmseg.backends.cuda.shape import Shape
from fcmseg.backends.protocol import Points, RuleKernel
from fcmseg.bench import pictures
from fcmseg.bench.pictures import Picture
from fcmseg.bench.table import Column, Row, Table, Timing
from fcmseg.bench.timing import Setup, npy_command, stopwatch
from fcmseg.core.rules import Rule
from fcmseg.core.rules.fuzzy import FuzzyRule
from fcmseg.core.rules.gaussian import GaussianRule
from fcmseg.core.rules.hard import HardRule
from fcmseg.options import Options, gpu_index
from fcmseg.threads import Threads

if TYPE_CHECKING:
    from fcmseg.backends.cuda.backend import CudaBackend

SAMPLES, VOLUME_SIDE = 100_000_000, 512
FIT_RUNS = 3
# The peers hold several matrices of samples by classes, so a small card is given fewer samples.
CARD_BYTES_A_SAMPLE = 300
Work = tuple[Picture, Options]

ON_GPU = {"seconds": Column("GPU")}
NOTE = (
    "The limit is the slower of reading the samples at the copy's rate, and issuing so many "
    "instructions a sample at the peak clock: 130 and 200 in the first two shapes, and else "
    "c (2d + 5), for two matrix products and the rule. Peers are timed by the host's clock."
)
PeerPass = Callable[[], Any]  # runs one pass, waits for it, and returns the new centers


def run(setup: Setup, samples: int = SAMPLES, volume_side: int = VOLUME_SIDE) -> Iterator[Table]:
    device = setup.gpu("kernels")
    backend = open_cuda(gpu_index(device), Threads())
    samples = min(samples, backend.store.room() // CARD_BYTES_A_SAMPLE)
    bench = KernelBench(setup, backend, samples)
    yield bench.kernels()
    yield bench.overheads()
    del bench

    setup = replace(setup, runs=min(setup.runs, FIT_RUNS))
    setup.announce("making large images")
    side = isqrt(samples)
    bands, photo = pictures.six_bands((side, side)), pictures.photo((side * 2 // 5, side * 3 // 10))
    volume = pictures.volume(volume_side), Options(algo="sfcm", clusters=3)
    many = Options(clusters=64)
    works = [(photo, Options()), (bands, Options()), (bands, Options(algo="kmeans")), (bands, many)]
    yield _fits(setup, backend, device, [*works, volume])
    small = pictures.bundled("astronaut.png")
    parts = [pictures.named(bands.image.pixels[: side // n], pictures.SIX_BANDS) for n in (10, 2)]
    plain = [(picture, Options()) for picture in (small, photo, *parts)]
    yield _commands(setup, device, [*plain, volume])


def _fits(setup: Setup, backend: "CudaBackend", device: str, works: Iterable[Work]) -> Table:
    rows = []
    for picture, options in works:
        on_cpu, _ = setup.time_fit(picture, options, "cpu")
        segment_image(picture.image, options, device=device)  # compiles its kernels
        on_gpu, _ = setup.time_fit(picture, options, device)
        runs = []
        for _ in on_gpu.runs:
            before = backend.gpu.transfers.seconds
            seconds, _ = stopwatch(partial(segment_image, picture.image, options, device=device))
            runs.append(seconds - (backend.gpu.transfers.seconds - before))
        on_card = Timing(tuple(runs))
        extra = {"on_card_seconds": on_card, "on_card_speedup": on_cpu.median / on_card.median}
        rows.append(_row(picture, options, on_cpu, on_gpu) | extra)
    note = f"From pixels in memory to labels and PSNR. The CPU has {backend.threads.count} threads."
    return Table("Whole fits", rows, [note], ON_GPU)


def _commands(setup: Setup, device: str, works: Iterable[Work]) -> Table:
    rows = []
    for picture, options in works:
        with npy_command(picture, "--algo", options.algo, "-c", str(options.clusters)) as command:
            timings = [setup.time_command(name, command(name)) for name in ("cpu", device)]
        rows.append(_row(picture, options, *timings))
    return Table("Whole commands, on .npy files, with the kernels cached", rows, [], ON_GPU)


def _row(picture: Picture, options: Options, on_cpu: Timing, on_gpu: Timing) -> Row:
    work = f"{options.algo}, c = {options.clusters}, {picture.name}"
    speedup = on_cpu.median / on_gpu.median
    return {"work": work, "cpu_seconds": on_cpu, "seconds": on_gpu, "speedup": speedup}


class Case(NamedTuple):
    name: str
    channels: int
    clusters: int
    rule: Rule
    instructions: int | None = None  # that a sample takes at least
    has_peers: bool = False

    @property
    def centers(self) -> Array:
        return np.random.default_rng(1).random((self.clusters, self.channels), np.float32)

    @property
    def state(self) -> Array:
        return self.rule.state(self.centers)


def _many(channels: int, clusters: int) -> Case:
    """Return FCM in a shape whose limit is two matrix products, and five steps for each class."""
    name = f"FCM, {channels} ch., c = {clusters}"
    return Case(name, channels, clusters, FuzzyRule(2.0), clusters * (2 * channels + 5))


CASES = (
    Case("FCM, 3 ch., c = 8", 3, 8, FuzzyRule(2.0), 130, has_peers=True),
    Case("k-means, 4 ch., c = 16", 4, 16, HardRule(), 200, has_peers=True),
    *(_many(*shape) for shape in ((6, 24), (3, 256), (200, 64))),
    Case("FCM, m = 1.5, 3 ch., c = 8", 3, 8, FuzzyRule(1.5)),
    Case("FCM, 6 ch., c = 8", 6, 8, FuzzyRule(2.0)),
    Case("k-means, 200 ch., c = 64", 200, 64, HardRule()),
    Case(
        "gmm, 6 ch., c = 8",
        6,
        8,
        GaussianRule(weights=np.ones(8), covariances=np.tile(np.eye(6) / 9, (8, 1, 1))),
    ),
)
# A case of more channels has fewer samples.
MAX_CHANNELS = 6


class KernelBench:
    """Times each kernel with events, on data far larger than the cache."""

    def __init__(self, setup: Setup, backend: "CudaBackend", samples: int) -> None:
        self._setup, self._backend, self._gpu = setup, backend, backend.gpu
        self._samples = samples
        self._noise = np.random.default_rng(0).random(samples * MAX_CHANNELS, np.float32)

    def kernels(self) -> Table:
        copy = self._copy()
        bandwidth = copy["gigabytes_a_second"] * 1e9
        rows = [copy, *(row for case in CASES for row in self._passes(case, bandwidth))]
        rows += [*self._maps(), *self._histograms()]
        title = f"Kernels on {self._gpu.card.name}, up to {self._samples:,} samples"
        return Table(title, rows, [NOTE])

    def overheads(self) -> Table:
        """Return the times of what surrounds the kernels in a fit: compiling and transfers."""
        kernel = Shape("float32", 3, 8, 3, RuleKernel("quadratic", 4)).membership_sums(False)
        build = partial(self._gpu.cubins.compile, kernel)
        timing, _ = self._setup.time("compiling", build)
        rows: list[Row] = [{"work": "compile one kernel (then cached)", "seconds": timing}]
        data, store = self._noise, self._backend.store
        memory = store.upload(data)
        for name, copy in ("upload", store.upload), ("download", store.download):
            timing, _ = self._setup.time(name, partial(copy, data, memory))
            rate = data.nbytes / timing.median / 1e9
            work = f"{name} {data.nbytes / 1e9:.2g} GB"
            rows.append({"work": work, "seconds": timing, "gigabytes_a_second": rate})
        return Table("Compiling and transfers", rows)

    def _copy(self) -> Row:
        size = self._noise.nbytes
        with self._gpu.active():
            source = self._backend.store.upload(self._noise)
            copy = partial(self._gpu.copy, self._gpu.allocate(size), source)
            return self._row("copy on the card", copy, 2 * size) | {"samples_a_second": None}

    def _passes(self, case: Case, bandwidth: float) -> Iterator[Row]:
        points, rule, state = self._points(case.channels), case.rule, case.state
        samples = len(points.values)
        with closing(self._backend.load(points)) as loaded:
            with self._gpu.active():
                (piece,) = loaded.pieces()
                launch = partial(
                    loaded.launch_sums, piece, rule.kernel(state), rule.parameters(state)
                )
                ours = self._row(case.name, launch, points.values.nbytes, samples)
            moved = rule.step(loaded.sums, state[np.newaxis]).moved
        if case.instructions:
            issuing = case.instructions * samples / self._gpu.peak_instructions()
            floor = max(points.values.nbytes / bandwidth, issuing)
            ours["share_of_limit"] = floor / ours["seconds"].median
        yield ours
        for name, run in (
            _peer_passes(points.values, state, rule.is_fuzzy) if case.has_peers else ()
        ):
            run()  # compiling is not part of the pass
            timing, found = self._setup.time(f"{case.name}: {name}", run)
            yield {
                "work": f"  the same in {name}",
                "seconds": timing,
                "samples_a_second": self._samples / timing.median,
                "slower": timing.median / ours["seconds"].median,
                "largest_difference": float(np.abs(found - moved[0]).max()),
            }

    def _maps(self) -> Iterator[Row]:
        case = CASES[0]
        points, rule = self._points(case.channels), case.rule.kernel(case.centers)
        with closing(self._backend.load(points)) as loaded, self._gpu.active():
            (piece,) = loaded.pieces()
            shape, table = loaded.shape(rule, case.centers), loaded.upload_table(rule, case.centers)
            for name, kernel, row in (
                ("labels", shape.label_samples(), 1),
                ("membership maps", shape.map_memberships(), 4 * case.clusters),
            ):
                arguments = table, piece.values, piece.size, self._gpu.allocate(row * piece.size)
                launch = partial(self._gpu.launch_over, kernel, piece.size, *arguments)
                yield self._row(name, launch, points.values.nbytes + row * piece.size)

    def _histograms(self) -> Iterator[Row]:
        noise = (self._noise[: 3 * self._samples] * 256).astype(np.uint8)
        count_keys = kernels.sweep("count_keys", noise.reshape(-1, 3))
        for name, pixels in ("noise", noise), ("flat", np.full_like(noise, 7)):
            with self._gpu.active():
                rows, counts = self._backend.store.upload(pixels), self._gpu.allocate(8 << 24)
                arguments = rows, 0, self._samples, counts
                launch = partial(self._gpu.launch_over, count_keys, self._samples, *arguments)
                yield self._row(f"colour histogram, {name}", launch, pixels.nbytes)

    def _row(
        self, work: str, launch: Callable[[], object], moved_bytes: int, samples: int = 0
    ) -> Row:
        self._setup.announce(work)

        def seconds() -> float:
            launch()  # keeps the card busy while the host prepares the launch that is timed
            return self._gpu.time(launch)

        seconds()
        timing = Timing(tuple(seconds() for _ in range(2 * self._setup.runs)))
        return {
            "work": work,
            "seconds": timing,
            "samples_a_second": (samples or self._samples) / timing.median,
            "gigabytes_a_second": moved_bytes / timing.median / 1e9,
        }

    def _points(self, channels: int) -> Points:
        samples = min(self._samples, len(self._noise) // channels)
        values = self._noise[: samples * channels].reshape(-1, channels)
        return Points(values, None, np.zeros(channels, np.float32), np.ones(channels, np.float32))


def _peer_passes(points: Array, centers: Array, fuzzy: bool) -> Iterator[tuple[str, PeerPass]]:
    """Yield the fused pass as one would write it in CuPy and in PyTorch, where they are usable."""
    if find_spec("cupy"):
        import cupy

        x, v = cupy.ascontiguousarray(cupy.asarray(points).T), cupy.asarray(centers)
        ranks = cupy.arange(len(centers))
        yield "CuPy", lambda: new_centers(cupy, x, v, ranks, fuzzy).get()
    if find_spec("torch") and (torch := import_module("torch")).cuda.is_available():
        x, v = torch.from_numpy(points).cuda().T.contiguous(), torch.from_numpy(centers).cuda()
        ranks = torch.arange(len(centers)).cuda()
        compiled = torch.compile(lambda x, v: new_centers(torch, x, v, ranks, fuzzy), dynamic=False)
        yield "torch.compile", lambda: compiled(x, v).cpu().numpy()


def new_centers(library: Any, x: Any, v: Any, ranks: Any, fuzzy: bool) -> Any:
    """Return the centers after `v`. `x` is (channels, samples), which both run quickest on."""
    distances = sum((x[j] - v[:, j, None]) ** 2 for j in range(len(x)))
    if fuzzy:
        closeness: Any = 1 / (distances + 1e-30)
        weights = (closeness / closeness.sum(0)) ** 2
    else:
        weights = (library.argmin(distances, 0) == ranks[:, None]) * library.ones_like(x[0])
    if library.__name__ == "torch":  # its compiler fuses sums, but not a matrix product
        sums = library.stack([(weights * channel).sum(1) for channel in x], 1)
    else:
        sums = weights @ x.T
    return sums / weights.sum(1)[:, None]
