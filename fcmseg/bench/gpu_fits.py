"""Whole fits and whole commands on the GPU, against the CPU back end on the same machine."""

from collections.abc import Iterable
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

from fcmseg.api import segment_image
from fcmseg.backends.cuda.backend import CudaBackend
from fcmseg.bench.commands import segment_command
from fcmseg.bench.pictures import Picture
from fcmseg.bench.table import Column, Row, Table, Timing, show_ratio
from fcmseg.bench.timing import Setup, output_of, stopwatch
from fcmseg.options import Options

Work = tuple[Picture, Options]

COLUMNS = (
    Column("work", "work", names_row=True),
    Column("cpu_seconds", "CPU"),
    Column("seconds", "GPU"),
    Column("speedup", "faster", show_ratio),
)
ON_CARD = (
    Column("on_card_seconds", "less transfers"),
    Column("on_card_speedup", "faster", show_ratio),
)


def fits(setup: Setup, backend: CudaBackend, device: str, works: Iterable[Work]) -> Table:
    rows = []
    for picture, options in works:
        on_cpu, _ = setup.time_fit(picture, options, "cpu")
        segment_image(picture.image, options, device=device)  # compiles its kernels
        on_gpu, _ = setup.time_fit(picture, options, device)
        on_card = Timing(
            tuple(_less_transfers(backend, device, picture, options) for _ in on_gpu.runs)
        )
        rows.append(
            _row(picture, options, on_cpu, on_gpu)
            | {"on_card_seconds": on_card, "on_card_speedup": on_cpu.median / on_card.median}
        )
    note = f"From pixels in memory to labels and PSNR. The CPU has {backend.threads.count} threads."
    return Table("Whole fits", COLUMNS + ON_CARD, rows, [note])


def commands(setup: Setup, device: str, works: Iterable[Work]) -> Table:
    rows = []
    with TemporaryDirectory() as folder:
        source = f"{folder}/image.npy"
        for picture, options in works:
            np.save(source, picture.image.pixels)
            flags = "--channel-axis", "-1", "--algo", options.algo, "-c", str(options.clusters)
            on_cpu, on_gpu = (
                setup.time(name, partial(output_of, *segment_command(source, name, *flags)))
                for name in ("cpu", device)
            )
            rows.append(_row(picture, options, on_cpu[0], on_gpu[0]))
    return Table("Whole commands, on .npy files, with the kernels cached", COLUMNS, rows)


def _less_transfers(backend: CudaBackend, device: str, picture: Picture, options: Options) -> float:
    transfers = backend.gpu.transfers
    before = transfers.seconds
    seconds, _ = stopwatch(partial(segment_image, picture.image, options, device=device))
    return seconds - (transfers.seconds - before)


def _row(picture: Picture, options: Options, on_cpu: Timing, on_gpu: Timing) -> Row:
    return {
        "work": f"{options.algo}, c = {options.clusters}, {picture.name}",
        "cpu_seconds": on_cpu,
        "seconds": on_gpu,
        "speedup": on_cpu.median / on_gpu.median,
    }
