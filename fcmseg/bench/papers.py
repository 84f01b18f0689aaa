"""The suites `speed` and `quality`, which repeat the experiments of the project's two papers."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from fcmseg.api import segment_image
from fcmseg.bench import pictures, textbook
from fcmseg.bench.pictures import PLAIN, Picture
from fcmseg.bench.table import Row, Table, Timing, with_ratios
from fcmseg.bench.timing import Setup, stopwatch
from fcmseg.options import Options

PAPER_SIZES = ((256, 256), (512, 420), (555, 434), (680, 660))
IFCM = replace(PLAIN, algo="ifcm", init="distance")
SPEED_NOTE = (
    "Textbook FCM is float64 NumPy on every pixel, from ifcm's centers after one step until no "
    "membership moves by 1e-5. Its iterations and quality come from that fit on distinct values."
)
CLUSTERS = (3, 4, 7)
PAPER_METHODS = {
    "K-means": replace(PLAIN, algo="kmeans", init="random", accelerate=False),
    "T-FFCM": replace(PLAIN, algo="fcm", init="random", accelerate=False),
    "PSO-FFCM": replace(PLAIN, algo="fcm", init="pso", accelerate=False),
    "firefly": replace(PLAIN, algo="firefly", accelerate=False),
}


def speed(setup: Setup) -> Iterator[Table]:
    """Yield the experiment of Li, Yang and He: serial FCM against their improved FCM."""
    chosen = setup.pictures or [pictures.resized(size) for size in PAPER_SIZES]
    rows = [row for picture in chosen for row in _speed_rows(setup, picture)]
    yield Table("Textbook FCM against ifcm, c = 8", rows, [SPEED_NOTE])


def _speed_rows(setup: Setup, picture: Picture) -> list[Row]:
    """Return a row for textbook FCM, then one for `ifcm` on each device."""
    rows: list[Row] = []
    for device in setup.devices:
        timing, result = setup.time_fit(picture, IFCM, device)
        row: Row = {"method": f"ifcm, {device}", "iterations": result.iterations, "seconds": timing}
        rows.append(row | picture.score(result.centers, result))
    doing, m = f"{picture.name}: textbook FCM", IFCM.m
    setup.announce(doing)
    # From the same seeds, since a random start can take several times as many iterations.
    first_step = replace(IFCM, accelerate=False, max_iter=1)
    start = segment_image(picture.image, first_step, device="cpu").centers
    values, counts = picture.distinct
    centers, iterations = textbook.fit(values, start, m, counts)
    on_pixels = partial(textbook.fit, picture.points, start, m, tol=0)
    slow = setup.extrapolate(doing, lambda count: on_pixels(max_iter=count), iterations)
    row = {"method": "textbook", "iterations": iterations, "seconds": slow}
    return [
        {"image": picture.name, **row, "speedup": slow.median / row["seconds"].median}
        for row in (row | picture.score(centers, result), *rows)
    ]


def quality(setup: Setup) -> Iterator[Table]:
    """Yield the experiment of Yang, Yang, Yu and Feng: four methods, here beside the optimum."""
    for picture in setup.pictures or [pictures.bundled("camera.png")]:
        # On several channels no optimum is known, and `kmeans` takes the best of many starts.
        reference = "optimum" if picture.image.channels == 1 else "restarts"
        methods = PAPER_METHODS | {reference: replace(PLAIN, algo="kmeans")}
        rows: list[Row] = []
        for clusters in CLUSTERS:
            group = []
            for name, options in methods.items():
                setup.announce(f"{picture.name}: {name}, c = {clusters}")
                measured = _over_seeds(picture, replace(options, clusters=clusters), setup.runs)
                group.append({"clusters": clusters, "method": name, **measured})
            rows += with_ratios(group, group[-1])
        note = (
            f"Medians over {setup.runs} seeds on the CPU, with the centers of the median PSNR, and "
            "the worst seed's PSNR. The papers' methods iterate plainly. The ratio is time over "
            f"that of the row '{reference}', which is --algo kmeans."
        )
        yield Table(f"Quality on {picture.name}", rows, [note])


def _over_seeds(picture: Picture, options: Options, seeds: int) -> Row:
    """Return the medians of a method over so many seeds, and each seed's own figures."""
    fit = partial(segment_image, picture.image, device="cpu")
    fit(options)  # warms up
    runs: list[Row] = []
    for seed in range(seeds):
        seconds, result = stopwatch(partial(fit, replace(options, seed=seed)))
        found = {"iterations": result.iterations, "psnr": result.psnr}
        runs.append({"seed": seed, "seconds": seconds, **found, "centers": result.centers.tolist()})
    ranked = sorted(runs, key=lambda run: math.inf if run["psnr"] is None else run["psnr"])
    typical = ranked[(seeds - 1) // 2]
    return {
        "centers": typical["centers"],
        "iterations": statistics.median_low(run["iterations"] for run in runs),
        "seconds": Timing(tuple(run["seconds"] for run in runs)),
        "psnr": typical["psnr"],
        "worst_psnr": ranked[0]["psnr"],
        "seeds": runs,
    }
