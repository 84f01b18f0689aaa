"""The experiment of Yang, Yang, Yu and Feng: four ways to cluster, here beside the optimum."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from fcmseg.api import segment_image
from fcmseg.bench import pictures
from fcmseg.bench.pictures import Picture
from fcmseg.bench.table import (
    ITERATIONS,
    METHOD,
    PSNR,
    TIME,
    Column,
    Row,
    Table,
    Timing,
    show_ratio,
)
from fcmseg.bench.timing import Setup, stopwatch
from fcmseg.options import Options

CLUSTERS = (3, 4, 7)
PAPER_METHODS = {
    "K-means": Options(algo="kmeans", init="random", accelerate=False),
    "T-FFCM": Options(algo="fcm", init="random", accelerate=False),
    "PSO-FFCM": Options(algo="fcm", init="pso", accelerate=False),
    "firefly": Options(algo="firefly", accelerate=False),
}


def _show_centers(centers: list[list[float]]) -> str:
    whole = max(abs(value) for center in centers for value in center) >= 30
    return " ".join(
        ",".join(format(value, ".0f" if whole else ".3g") for value in center) for center in centers
    )


COLUMNS = (
    Column("clusters", "c", "c={}".format, names_row=True),
    METHOD,
    Column("centers", "centers", _show_centers),
    ITERATIONS,
    TIME,
    Column("ratio", "ratio", show_ratio),
    PSNR,
    replace(PSNR, key="worst_psnr", heading="worst"),
)


def run(setup: Setup) -> Iterator[Table]:
    for picture in setup.pictures or [pictures.bundled("camera.png")]:
        # On several channels no optimum is known, and `kmeans` takes the best of many starts.
        reference = "optimum" if picture.image.channels == 1 else "restarts"
        methods = PAPER_METHODS | {reference: Options(algo="kmeans")}
        rows = [row for count in CLUSTERS for row in _compare(setup, picture, methods, count)]
        note = (
            f"Medians over {setup.runs} seeds on the CPU, with the centers of the median PSNR, and "
            "the worst seed's PSNR. The papers' methods iterate plainly. The ratio is time over "
            f"that of the row '{reference}', which is --algo kmeans."
        )
        yield Table(f"Quality on {picture.name}", COLUMNS, rows, [note])


def _compare(
    setup: Setup, picture: Picture, methods: dict[str, Options], clusters: int
) -> list[Row]:
    rows = []
    for name, options in methods.items():
        setup.announce(f"{picture.name}: {name}, c = {clusters}")
        measured = _over_seeds(picture, replace(options, clusters=clusters), setup.runs)
        rows.append({"clusters": clusters, "method": name, **measured})
    return [row | {"ratio": row["seconds"].median / rows[-1]["seconds"].median} for row in rows]


def _over_seeds(picture: Picture, options: Options, seeds: int) -> Row:
    fit = partial(segment_image, picture.image, device="cpu")
    fit(options)  # warms up
    runs: list[Row] = []
    for seed in range(seeds):
        seconds, result = stopwatch(partial(fit, replace(options, seed=seed)))
        runs.append(
            {
                "seed": seed,
                "seconds": seconds,
                "iterations": result.iterations,
                "psnr": result.psnr,
                "centers": result.centers.tolist(),
            }
        )
    ranked = sorted(runs, key=lambda run: math.inf if run["psnr"] is None else run["psnr"])
    typical = statistics.median_low(range(seeds))
    return {
        "centers": ranked[typical]["centers"],
        "iterations": statistics.median_low(run["iterations"] for run in runs),
        "seconds": Timing(tuple(run["seconds"] for run in runs)),
        "psnr": ranked[typical]["psnr"],
        "worst_psnr": ranked[0]["psnr"],
        "seeds": runs,
    }
