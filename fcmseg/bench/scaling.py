"""The suite `scaling`: many sizes, kinds of data and options, through the API and the command."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from fcmseg.bench import pictures
from fcmseg.bench.pictures import Picture
from fcmseg.bench.table import PEAK, WORK, Column, Row, Table
from fcmseg.bench.timing import Setup, npy_command, peak_bytes
from fcmseg.options import Options, flag

Settings = dict[str, Any]

SOURCE = "coffee.png"
MAX_RUNS = 3
COLUMNS = (
    WORK,
    Column("iterations", "passes"),
    Column("seconds", "API"),
    Column("command_seconds", "command"),
    PEAK,
)
NOTE = "Unless stated, fcm at c = 8. The command reads and writes .npy; the peak is its memory."
SETTINGS: tuple[Settings, ...] = (
    *({"algo": algo} for algo in ("ifcm", "kmeans", "firefly", "kapur", "sfcm")),
    *({"clusters": clusters} for clusters in (2, "auto", 64, 256)),
    {"algo": "kmeans", "clusters": 256},
    {"fuzziness": 1.5},
    {"space": "lab"},
    {"space": "gray"},
    {"metric": "mahalanobis"},
    {"clip": 0.1},
)
EXTRAS = ("--labels", "--memberships", "--html")


def run(setup: Setup, scale: float = 1.0) -> Iterator[Table]:
    """Yield tables by size, kind of data and option. `scale` shrinks the generated images."""
    setup = replace(setup, runs=min(setup.runs, MAX_RUNS))

    def sized(make: Callable[..., Picture], *sides: int) -> Picture:
        setup.announce("making an image")
        return make(*(max(8, round(side * scale)) for side in sides))

    photo = partial(pictures.photo, source=SOURCE)
    if not setup.pictures:
        sides = (64, 64), (600, 400), (4000, 3000), (12000, 8400)
        rows = [_row(setup, sized(photo, *size), {}) for size in sides]
        yield Table("By size", COLUMNS, rows, [NOTE])
        rows = [_row(setup, sized(make, *size), {}) for make, size in _kinds()]
        yield Table("By kind of data", COLUMNS, rows)
    for picture in setup.pictures or [sized(photo, 4000, 3000)]:
        rows = [_row(setup, picture, settings) for settings in SETTINGS]
        rows += [_row(setup, picture, {}, extra) for extra in EXTRAS]
        yield Table(f"By option, on {picture.name}", COLUMNS, rows)


def _kinds() -> Iterator[tuple[Callable[..., Picture], tuple[int, ...]]]:
    def bands(channels: int, dtype: str) -> Callable[..., Picture]:
        return partial(pictures.mixed_bands, channels=channels, dtype=dtype, source=SOURCE)

    for make in (
        pictures.flat,
        pictures.noise,
        bands(1, "uint16"),
        bands(1, "float32"),
        bands(3, "uint16"),
        bands(3, "float64"),
        bands(6, "float32"),
        lambda *size: pictures.half_missing(bands(6, "float32")(*size)),
    ):
        yield make, (4000, 3000)
    yield bands(13, "uint16"), (2000, 2000)
    yield bands(200, "float32"), (500, 500)
    yield pictures.volume, (256,)


def _row(setup: Setup, picture: Picture, settings: Settings, *extras: str) -> Row:
    flags = [*(word for name in settings for word in (flag(name), str(settings[name]))), *extras]
    row: Row = {"work": " ".join(flags) or picture.name}
    if not extras:
        row["seconds"], result = setup.time_fit(picture, Options(**settings))
        row["iterations"] = result.iterations
    with npy_command(picture, *flags) as command:
        row["command_seconds"] = setup.time_command(row["work"], command("cpu"))
        return row | {"peak_bytes": peak_bytes(command("cpu"))}
