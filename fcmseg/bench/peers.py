"""fcmseg against whichever other libraries are installed."""

import textwrap
from collections.abc import Iterator, Sequence
from functools import partial
from types import ModuleType

from fcmseg.bench import libraries, pictures
from fcmseg.bench.libraries import Library
from fcmseg.bench.pictures import Picture
from fcmseg.bench.scores import score
from fcmseg.bench.table import METHOD, OBJECTIVE, PSNR, TIME, Column, Row, Table, show_ratio
from fcmseg.bench.timing import Setup
from fcmseg.options import Options
from fcmseg.result import Result

FCM = Options(algo="fcm", clusters=8)
KMEANS = Options(algo="kmeans", clusters=8)
OTSU = Options(algo="kmeans", clusters=5)
FCM_ITERATIONS = 100
MOST_VALUES_IN_FULL = 2_000_000
COLUMNS = (METHOD, TIME, Column("ratio", "time / ours", show_ratio), OBJECTIVE, PSNR)

FCM_NOTE = f"fcmseg converges; the peers run {FCM_ITERATIONS} iterations."
KMEANS_NOTE = (
    "Each library stops by its own rule, and faiss fits on a subsample, so read each time beside "
    "its quality."
)


def run(setup: Setup) -> Iterator[Table]:
    for picture in setup.pictures or [pictures.bundled("astronaut.png")]:
        yield compare(setup, picture, FCM, libraries.FCM)
        yield compare(setup, picture, KMEANS, libraries.KMEANS)
    for picture in setup.pictures or [pictures.bundled("camera.png")]:
        # On more levels than 8 bits have, multi-Otsu would take days.
        if picture.image.channels == 1 and picture.points.dtype == "uint8":
            yield compare(setup, picture, OTSU, libraries.OTSU)


def compare(setup: Setup, picture: Picture, options: Options, peers: Sequence[Library]) -> Table:
    """A row for fcmseg on each device, then one for each peer that is installed."""
    rows = []
    for device in setup.devices:
        timing, ours = setup.time_fit(picture, options, device)
        quality = score(picture, ours.centers, ours.peak, options.m)
        rows.append({"method": f"fcmseg, {device}", "seconds": timing, **quality})
    notes = {FCM: [FCM_NOTE], KMEANS: [KMEANS_NOTE]}.get(options, [])
    for peer in peers:
        if not (module := peer.load()):
            notes.append(f"{peer.name} is not installed: {peer.install}")
            continue
        try:
            rows.append({"method": peer.name, **_measure(setup, picture, peer, module, ours)})
        except Exception as error:  # each library has its own, for data that it cannot take
            notes.append(f"{peer.name} failed on this image: {textwrap.shorten(repr(error), 120)}")
    rows = [row | {"ratio": row["seconds"].median / rows[0]["seconds"].median} for row in rows]
    work = {FCM: "FCM", KMEANS: "K-means", OTSU: "Multi-Otsu"}[options]
    return Table(f"{work}, c = {len(ours.centers)}, on {picture.name}", COLUMNS, rows, notes)


def _measure(
    setup: Setup, picture: Picture, peer: Library, module: ModuleType, ours: Result
) -> Row:
    doing, m = f"{picture.name}: {peer.name}", ours.options.m
    work = partial(peer.call, module, picture.points, len(ours.centers))
    if m is not None and picture.points.size > MOST_VALUES_IN_FULL:
        return {"seconds": setup.extrapolate(doing, work, FCM_ITERATIONS)}
    timing, (centers, _) = setup.time(doing, work if m is None else partial(work, FCM_ITERATIONS))
    return {"seconds": timing, **score(picture, centers, ours.peak, m)}
