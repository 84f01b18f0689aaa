"""The suite `shapes`: many classes and many bands, beside the fastest and the best k-means."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from math import log10

from fcmseg.bench import peers, pictures
from fcmseg.bench.pictures import Picture, Size
from fcmseg.bench.table import Column, Row, Table, Timing, show_ratio
from fcmseg.bench.targets import AT_MOST, MAX_DECIBELS_BEHIND
from fcmseg.bench.timing import Setup
from fcmseg.options import Options

PEERS = peers.FAISS, peers.INTELEX, peers.LIBIMAGEQUANT
# K-means may be slower than faiss only under this time, and FCM this many times slower.
INSTANT_SECONDS, MAX_FCM_RATIO = 0.01, 5
MEAN_SPEEDUP = 1.5
# Ten times the work may take this many times as long.
MAX_GROWTH = 12
# Beyond so many pixels x classes, a peer that fits every pixel takes minutes.
MAX_PEER_WORK = 1e9
OWN_CLUSTERS = 8, 64, 256

COLUMNS = {
    "seconds": Column("kmeans"),
    "peer_seconds": Column("faiss"),
    "ratio": Column("fcm / faiss", show_ratio),
}
NOTE = (
    f"kmeans must be within {MAX_DECIBELS_BEHIND} dB of the best peer's squared error, and no "
    f"slower than faiss or under {INSTANT_SECONDS * 1e3:.0f} ms. fcm, with its defaults, may take "
    f"{MAX_FCM_RATIO} times as long as faiss."
)


def run(setup: Setup, scale: float = 1.0) -> Iterator[Table]:
    """Yield the cases, and how times grow. `scale` shrinks the generated images."""

    def sized(*sides: int) -> Size:
        setup.announce("making an image")
        return tuple(max(8, round(side * scale)) for side in sides)

    notes, rows = {NOTE: None}, []
    for picture, counts in _cases(setup, sized):
        rows += [_row(setup, picture, clusters, notes) for clusters in counts]
    if speedups := [row["speedup"] for row in rows if "speedup" in row]:
        mean = statistics.geometric_mean(speedups)
        rows.append({"work": "geometric mean", "speedup": mean, "met": mean >= MEAN_SPEEDUP})
    yield Table("Many classes and many bands", rows, [*notes], COLUMNS)
    if not setup.pictures:
        yield _growth(setup, sized)


def judge(kmeans: Timing, fcm: Timing, faiss: Timing, lead: float) -> Row:
    """Return a case's ratios, and whether they meet the targets. `lead` is in dB."""
    speedup, ratio = faiss.median / kmeans.median, fcm.median / faiss.median
    is_quick = speedup >= 1 or kmeans.median < INSTANT_SECONDS
    met = is_quick and lead >= -MAX_DECIBELS_BEHIND and ratio <= MAX_FCM_RATIO
    return {"peer_seconds": faiss, "speedup": speedup, "ratio": ratio, "met": met}


def _cases(setup: Setup, sized: Callable[..., Size]) -> Iterator[tuple[Picture, tuple[int, ...]]]:
    if setup.pictures:
        yield from ((picture, OWN_CLUSTERS) for picture in setup.pictures)
        return
    yield pictures.photo(sized(768, 512), "coffee.png"), (8, 256)
    yield pictures.photo(sized(4000, 3000), "coffee.png"), (64, 256)
    yield pictures.spectra(sized(1920, 1920), 12, "uint16"), (8, 32)
    yield pictures.spectra(sized(580, 580), 200, "float32"), (16, 64)


def _row(setup: Setup, picture: Picture, clusters: int, notes: dict[str, None]) -> Row:
    """Return one case. What keeps a peer from it is added to `notes`."""
    seconds, ours = setup.time_fit(picture, replace(peers.KMEANS, clusters=clusters))
    fcm, _ = setup.time_fit(picture, Options(clusters=clusters))
    row: Row = {"work": picture.name, "clusters": clusters, "seconds": seconds, "fcm_seconds": fcm}
    own_error = picture.squared_error(ours.centers)
    found: dict[str, Row] = {}
    for peer in PEERS:
        if not peer.takes(picture.points, clusters):
            continue
        if peer is peers.INTELEX and len(picture.points) * clusters > MAX_PEER_WORK:
            notes[f"{peer.name} would take minutes on {picture.name} at c = {clusters}."] = None
            continue
        try:
            work = partial(peer.call, import_module(peer.module), picture.points, clusters)
        except ImportError:
            notes[f"{peer.name} is not installed: {peer.install}"] = None
            continue
        timing, (centers, _) = setup.time(f"{picture.name}: {peer.name}", work)
        error = picture.squared_error(centers)
        lead = 10 * log10(error / own_error) if error and own_error else 0.0
        found[peer.name] = {"seconds": timing, "psnr_lead": lead}
    if not found:
        return row
    row["psnr_lead"] = min(each["psnr_lead"] for each in found.values())
    row["peers"] = {
        name: each | {"seconds": each["seconds"].median} for name, each in found.items()
    }
    if faiss := found.get(peers.FAISS.name):
        row |= judge(seconds, fcm, faiss["seconds"], row["psnr_lead"])
    return row


def _growth(setup: Setup, sized: Callable[..., Size]) -> Table:
    """Return how much longer ten times the pixels, the bands or the classes take."""
    photo = partial(pictures.photo, source="coffee.png")
    few, many = (pictures.spectra(sized(500, 500), bands, "float32") for bands in (20, 200))
    small, large = photo(sized(1200, 1000)), photo(sized(4000, 3000))
    pairs = {
        "1.2 to 12 MP of colour": ((small, 64), (large, 64)),
        "0.25 to 2.5 MP of 20 bands": (
            (few, 16),
            (pictures.spectra(sized(2500, 1000), 20, "float32"), 16),
        ),
        "20 to 200 bands": ((few, 16), (many, 16)),
        "25 to 250 classes of colour": ((large, 25), (large, 250)),
        "8 to 80 classes of 200 bands": ((many, 8), (many, 80)),
    }
    rows = []
    for work, pair in pairs.items():
        for algo in "kmeans", "fcm":
            first, second = (
                setup.time_fit(picture, Options(algo=algo, clusters=clusters))[0]
                for picture, clusters in pair
            )
            ratio = second.median / first.median
            rows.append(
                {"work": work, "method": algo, "seconds": second, "ratio": ratio}
                | {"target": MAX_GROWTH, "met": ratio <= MAX_GROWTH}
            )
    return Table("Ten times the work", rows, [], AT_MOST)
