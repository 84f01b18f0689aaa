"""The suite `scaling`: many sizes, kinds of data and options, through the API and the command."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fcmseg.bench import pictures
from fcmseg.bench.pictures import Picture, Size
from fcmseg.bench.table import Column, Row, Table
from fcmseg.bench.timing import Setup, npy_command, peak_bytes
from fcmseg.options import Options, flag

Settings = dict[str, Any]

SOURCE = "coffee.png"
MAX_RUNS = 3
COLUMNS = {"iterations": Column("passes"), "seconds": Column("API")}
NOTE = "Unless stated, fcm at c = 8. The command reads and writes .npy; the peak is its memory."
SETTINGS: tuple[Settings, ...] = (
    *({"algo": algo} for algo in ("ifcm", "kmeans", "firefly", "kapur", "sfcm", "gmm")),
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

    def sized(*sides: int) -> Size:
        setup.announce("making an image")
        return tuple(max(8, round(side * scale)) for side in sides)

    if not setup.pictures:
        sides = (64, 64), (600, 400), (4000, 3000), (12000, 8400)
        rows = [_row(setup, pictures.photo(sized(*size), SOURCE), {}) for size in sides]
        yield Table("By size", rows, [NOTE], COLUMNS)
        rows = [_row(setup, picture, {}) for picture in _kinds(sized)]
        yield Table("By kind of data", rows, [], COLUMNS)
    for picture in setup.pictures or [pictures.photo(sized(4000, 3000), SOURCE)]:
        rows = [_row(setup, picture, settings) for settings in SETTINGS]
        rows += [_row(setup, picture, {}, extra) for extra in EXTRAS]
        yield Table(f"By option, on {picture.name}", rows, [], COLUMNS)


def _kinds(sized: Callable[..., Size]) -> Iterator[Picture]:
    """Yield a picture of each kind of data, whose sides `sized` scales."""
    shape, random = (*sized(3000, 4000), 3), np.random.default_rng(0)
    yield pictures.named(np.full(shape, 128, np.uint8), " of one colour")
    yield pictures.named(random.integers(0, 256, shape, np.uint8), " of colour noise")
    for kind in (1, "uint16"), (1, "float32"), (3, "uint16"), (3, "float64"), (6, "float32"):
        yield (bands := pictures.mixed_bands(sized(4000, 3000), *kind, SOURCE))
    bands.image.pixels[:, ::2] = np.nan
    yield Picture(f"{bands.name}, half NaN", bands.image)
    yield pictures.mixed_bands(sized(2000, 2000), 13, "uint16", SOURCE)
    yield pictures.mixed_bands(sized(500, 500), 200, "float32", SOURCE)
    yield pictures.volume(*sized(256))


def _row(setup: Setup, picture: Picture, settings: Settings, *extras: str) -> Row:
    flags = [*(word for name in settings for word in (flag(name), str(settings[name]))), *extras]
    row: Row = {"work": " ".join(flags) or picture.name}
    if not extras:
        row["seconds"], result = setup.time_fit(picture, Options(**settings))
        row["iterations"] = result.iterations
    with npy_command(picture, *flags) as command:
        row["command_seconds"] = setup.time_command(row["work"], command("cpu"))
        return row | {"peak_bytes": peak_bytes(command("cpu"))}
