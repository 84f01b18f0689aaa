"""The experiment of Li, Yang and He: serial FCM against the improved FCM, at c = 8."""

from collections.abc import Iterator
from dataclasses import replace

from fcmseg.api import segment_image
from fcmseg.bench import pictures, textbook
from fcmseg.bench.pictures import Picture
from fcmseg.bench.scores import score
from fcmseg.bench.table import (
    ITERATIONS,
    METHOD,
    OBJECTIVE,
    PSNR,
    TIME,
    Column,
    Row,
    Table,
    show_ratio,
)
from fcmseg.bench.timing import Setup
from fcmseg.options import Options

PAPER_SIZES = ((256, 256), (512, 420), (555, 434), (680, 660))
OPTIONS = Options(algo="ifcm", clusters=8)
COLUMNS = (
    Column("image", "image", names_row=True),
    METHOD,
    ITERATIONS,
    TIME,
    Column("speedup", "speed-up", show_ratio),
    OBJECTIVE,
    PSNR,
)
NOTE = (
    "Textbook FCM is float64 NumPy on every pixel, from ifcm's centers after one step until no "
    "membership moves by 1e-5. Its iterations and quality come from that fit on distinct values."
)


def run(setup: Setup) -> Iterator[Table]:
    chosen = setup.pictures or [pictures.resized(*size) for size in PAPER_SIZES]
    rows = [row for picture in chosen for row in _compare(setup, picture)]
    yield Table("Textbook FCM against ifcm, c = 8", COLUMNS, rows, [NOTE])


def _compare(setup: Setup, picture: Picture) -> list[Row]:
    rows = []
    for device in setup.devices:
        timing, result = setup.time_fit(picture, OPTIONS, device)
        rows.append(
            {"method": f"ifcm, {device}", "iterations": result.iterations, "seconds": timing}
            | score(picture, result.centers, result.peak, OPTIONS.m)
        )
    baseline = _textbook(setup, picture, result.peak)
    return [
        {
            "image": picture.name,
            **row,
            "speedup": baseline["seconds"].median / row["seconds"].median,
        }
        for row in (baseline, *rows)
    ]


def _textbook(setup: Setup, picture: Picture, peak: float) -> Row:
    doing, m = f"{picture.name}: textbook FCM", OPTIONS.fuzziness
    setup.announce(doing)
    # From the same seeds, since a random start can take several times as many iterations.
    first_step = replace(OPTIONS, accelerate=False, max_iter=1)
    start = segment_image(picture.image, first_step, device="cpu").centers
    values, counts = picture.distinct
    fit = textbook.fit(values, start, m, counts)
    timing = setup.extrapolate(
        doing,
        lambda iterations: textbook.fit(picture.points, start, m, tol=0, max_iter=iterations),
        fit.iterations,
    )
    row = {"method": "textbook", "iterations": fit.iterations, "seconds": timing}
    return row | score(picture, fit.centers, peak, m)
