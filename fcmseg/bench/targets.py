"""The suite `targets`: the project's CPU targets, each measured beside its peer in one run."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from tempfile import TemporaryDirectory

import PIL.Image

from fcmseg.bench import peers, pictures
from fcmseg.bench.pictures import Picture
from fcmseg.bench.table import Column, Row, Table, Timing, show_ratio, show_size, with_ratios
from fcmseg.bench.timing import Setup, peak_bytes, script_command, segment_command
from fcmseg.options import Options

PHOTO_SIZE, BANDS_SIZE = (4000, 3000), (1600, 1250)
MIXTURE_SIZE, MIXTURE_TARGET = (2000, 2000), 100
MAX_DECIBELS_BEHIND = 0.03
MAX_TIMES_FLOOR = 1.5
MAX_TIMES_IMPORTS, IMPORTS, START_SIZE = 1.6, "import numpy, click, PIL.Image", (768, 512)
BASE_BYTES, BYTES_PER_IMAGE_BYTE = 200_000_000, 3
OURS = {"seconds": Column("fcmseg")}
AT_MOST = {"target": Column("at most", show_ratio)}


def run(setup: Setup) -> Iterator[Table]:
    setup = replace(setup, devices=("cpu",))
    setup.announce("making large images")
    small, large = pictures.bundled("astronaut.png"), pictures.photo(PHOTO_SIZE)
    fits = []
    for picture, options, rivals, target in (
        (small, peers.FCM, [peers.FUZZY_C_MEANS], 300),
        (large, peers.FCM, [peers.FUZZY_C_MEANS], 2500),
        (pictures.six_bands(BANDS_SIZE), peers.FCM, [peers.FUZZY_C_MEANS], 300),
        (small, peers.KMEANS, peers.KMEANS_PEERS, 2),
        (large, peers.KMEANS, peers.KMEANS_PEERS, 5),
    ):
        yield (table := peers.compare(setup, picture, options, rivals))
        verdict = judge_fit(table.rows, target, len(rivals), by_quality=options is peers.KMEANS)
        fits.append({"work": f"{options.algo}, {picture.name}", **verdict})
    yield _mixture(setup)
    notes = [
        f"The {large.name} has {len(large.distinct[0]):,} colours. K-means must also come within "
        f"{MAX_DECIBELS_BEHIND} dB of the best peer. A row that lacks a peer is not judged."
    ]
    if setup.pictures:
        notes.append("Targets hold for these images, not yours; --suite peers times yours.")
    yield Table("Targets: fit and label, c = 8", fits, notes, OURS)
    yield _start(setup)
    yield from _whole_command(setup, (small, large))


def _mixture(setup: Setup) -> Table:
    """Return the table of gmm against scikit-learn's mixture, each stopping by its own rule."""
    picture, title = pictures.six_bands(MIXTURE_SIZE), "Targets: a Gaussian mixture, c = 4"
    ours, _ = setup.time_fit(picture, Options(algo="gmm", clusters=4))
    rows: list[Row] = [{"seconds": ours}]
    notes = []
    try:
        model = import_module("sklearn.mixture").GaussianMixture(4, random_state=0)
    except ImportError:
        notes.append("scikit-learn is not installed: pip install 'fcmseg[bench]'")
    else:
        theirs, _ = setup.time("scikit-learn", partial(model.fit_predict, picture.points))
        rows = with_ratios([*rows, {"method": "scikit-learn", "seconds": theirs}], rows[0])
    verdict = judge_fit(rows, MIXTURE_TARGET, 1, by_quality=False)
    return Table(title, [{"work": f"gmm, {picture.name}", **verdict}], notes, OURS)


def judge_fit(rows: list[Row], target: int, peer_count: int, *, by_quality: bool) -> Row:
    """Return whether the first row, fcmseg's, meets its target against the peers' other rows."""
    ours, *others = rows
    verdict = {"seconds": ours["seconds"], "target": target, "met": None}
    if not others:
        return verdict
    fastest = min(others, key=lambda row: row["ratio"])
    lead = ours["psnr"] - max(row["psnr"] for row in others) if by_quality else None
    met = fastest["ratio"] >= target and (lead is None or lead >= -MAX_DECIBELS_BEHIND)
    return verdict | {
        "peer": fastest["method"],
        "peer_seconds": fastest["seconds"],
        "speedup": fastest["ratio"],
        "psnr_lead": lead,
        "met": met if len(others) == peer_count else None,
    }


def _start(setup: Setup) -> Table:
    """Return the table of the command on a small photo, against only importing its libraries."""
    photo = pictures.photo(START_SIZE, "coffee.png")
    with TemporaryDirectory() as folder:
        PIL.Image.fromarray(photo.image.pixels).save(source := f"{folder}/photo.jpg", quality=90)
        command = segment_command(source, "cpu", "--algo", "ifcm", "--clusters", "8")
        ours = setup.time_command("the start of the command", command)
    floor = setup.time_command("the imports", [sys.executable, "-c", IMPORTS])
    row = _against_floor(f"ifcm, {photo.name} as JPEG", ours, floor, MAX_TIMES_IMPORTS)
    notes = [f'The floor is python -c "{IMPORTS}".']
    return Table("Targets: a shell loop", [row], notes, OURS | AT_MOST)


def _against_floor(work: str, ours: Timing, floor: Timing, target: float) -> Row:
    ratio = ours.median / floor.median
    times = {"work": work, "seconds": ours, "floor_seconds": floor}
    return times | {"ratio": ratio, "target": target, "met": ratio <= target}


def _whole_command(setup: Setup, photos: Sequence[Picture]) -> Iterator[Table]:
    times, memory = [], []
    with TemporaryDirectory() as folder:
        source, output = f"{folder}/photo.jpg", f"{folder}/floor.png"
        command = segment_command(source, "cpu")
        least = script_command("floor", source, output)
        for photo in photos:
            work = f"{photo.name} as JPEG"
            PIL.Image.fromarray(photo.image.pixels).save(source, quality=90)
            ours = setup.time_command(f"{work}: the command", command)
            floor = setup.time_command(f"{work}: the floor", least)
            times.append(_against_floor(work, ours, floor, MAX_TIMES_FLOOR))
            peak = peak_bytes(command)
            most = BASE_BYTES + BYTES_PER_IMAGE_BYTE * photo.image.pixels.nbytes
            memory.append({"work": work, "peak_bytes": peak, "target": most, "met": peak <= most})
    note = (
        "The floor imports NumPy, Click, Rich and imageio, decodes, and writes a palette PNG with "
        "the same quick compression as fcmseg."
    )
    yield Table("Targets: the whole command", times, [note], OURS | AT_MOST)
    at_most = {"target": Column("at most", show_size)}
    yield Table("Targets: the command's peak memory", memory, [], at_most)
