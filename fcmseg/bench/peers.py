"""The suite `peers`: fcmseg against whichever other libraries are installed."""

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from fcmseg.arrays import Array
from fcmseg.bench import pictures
from fcmseg.bench.pictures import PLAIN, Picture
from fcmseg.bench.table import Column, Row, Table, show_ratio, with_ratios
from fcmseg.bench.timing import Setup
from fcmseg.options import Options
from fcmseg.result import Result

Clusters = tuple[Array, Array]  # the centers and the labels
FCM = replace(PLAIN, algo="fcm", clusters=8)
KMEANS = replace(PLAIN, algo="kmeans", clusters=8)
OTSU = replace(PLAIN, algo="kmeans", clusters=5)
FCM_ITERATIONS = 100
MAX_VALUES_IN_FULL = 2_000_000
COLUMNS = {"ratio": Column("time / ours", show_ratio)}

FCM_NOTE = f"fcmseg converges; the peers run {FCM_ITERATIONS} iterations."
KMEANS_NOTE = (
    "Each library stops by its own rule, and faiss fits on a subsample, so read each time beside "
    "its quality."
)


class Library(NamedTuple):
    """Another library, called as its documentation shows."""

    name: str
    module: str
    # Takes the module first. Here it goes on (points, clusters), and for FCM the iterations.
    call: Callable[..., Any]
    install: str = "pip install 'fcmseg[bench]'"
    takes: Callable[[Array, int], bool] = lambda points, clusters: True


def _fuzzy_c_means(fcmeans: ModuleType, points: Array, clusters: int, iterations: int) -> Clusters:
    # The lowest tolerance that it accepts, so that it runs every iteration.
    model = fcmeans.FCM(n_clusters=clusters, max_iter=iterations, error=1e-9, random_state=0)
    model.fit(points.astype(np.float64))
    return model.centers, model.u.argmax(axis=1)


def _scikit_fuzzy(skfuzzy: ModuleType, points: Array, clusters: int, iterations: int) -> Clusters:
    data = points.T.astype(np.float64)
    centers, shares, *_ = skfuzzy.cmeans(data, clusters, 2, error=0, maxiter=iterations, seed=0)
    return centers, shares.argmax(axis=0)


def _faiss(faiss: ModuleType, points: Array, clusters: int) -> Clusters:
    points = np.ascontiguousarray(points, np.float32)
    model = faiss.Kmeans(points.shape[1], clusters)
    model.train(points)
    return model.centroids, model.index.search(points, 1)[1].ravel()


def _scikit_learn(cluster: ModuleType, points: Array, clusters: int) -> Clusters:
    model = cluster.KMeans(clusters, random_state=0).fit(points.astype(np.float32))
    return model.cluster_centers_, model.labels_


def _libimagequant(imagequant: ModuleType, points: Array, clusters: int) -> Clusters:
    opaque = np.full((len(points), 4), 255, np.uint8)
    opaque[:, :3] = points
    # Without dithering, the picture's shape matters little. It shares rows out among its threads.
    width = max(side for side in range(1, math.isqrt(len(points)) + 1) if len(points) % side == 0)
    indices, palette = imagequant.quantize_raw_rgba_bytes(
        opaque.tobytes(), len(points) // width, width, dithering_level=0, max_colors=clusters
    )
    return np.reshape(palette, (-1, 4))[:clusters, :3], np.frombuffer(indices, np.uint8)


def _is_palette(points: Array, clusters: int) -> bool:
    return points.dtype == np.uint8 and points.shape[1] == 3 and clusters <= 256


def _opencv(cv2: ModuleType, points: Array, clusters: int) -> Clusters:
    points = points.astype(np.float32, order="C")
    # Its tutorial's rule: until no center moves by one level of 255.
    level = (float(points.max()) - float(points.min())) / 255
    stop = cv2.TERM_CRITERIA_EPS + cv2.TERM_CRITERIA_MAX_ITER, 100, level
    cv2.setRNGSeed(0)
    _, labels, centers = cv2.kmeans(points, clusters, None, stop, 1, cv2.KMEANS_PP_CENTERS)
    return centers, labels.ravel()


def _multi_otsu(filters: ModuleType, points: Array, clusters: int) -> Clusters:
    values = points.ravel()
    labels = np.digitize(values, filters.threshold_multiotsu(values, clusters), right=True)
    return (np.bincount(labels, values) / np.bincount(labels))[:, None], labels


# It pins an old NumPy, with which it would replace ours.
_WITHOUT_PINS = "pip install pydantic tabulate tqdm typer && pip install --no-deps fuzzy-c-means"

FUZZY_C_MEANS = Library("fuzzy-c-means", "fcmeans", _fuzzy_c_means, _WITHOUT_PINS)
FCM_PEERS = (FUZZY_C_MEANS, Library("scikit-fuzzy", "skfuzzy", _scikit_fuzzy))
FAISS = Library("faiss", "faiss", _faiss)
INTELEX = Library(
    "scikit-learn-intelex", "sklearnex.cluster", _scikit_learn, "pip install scikit-learn-intelex"
)
LIBIMAGEQUANT = Library("libimagequant", "imagequant", _libimagequant, takes=_is_palette)
KMEANS_PEERS = (
    FAISS,
    Library("scikit-learn", "sklearn.cluster", _scikit_learn),
    Library("OpenCV", "cv2", _opencv),
)
OTSU_PEERS = (Library("scikit-image", "skimage.filters", _multi_otsu),)


def run(setup: Setup) -> Iterator[Table]:
    for picture in setup.pictures or [pictures.bundled("astronaut.png")]:
        yield compare(setup, picture, FCM, FCM_PEERS)
        yield compare(setup, picture, KMEANS, (*KMEANS_PEERS, INTELEX, LIBIMAGEQUANT))
    for picture in setup.pictures or [pictures.bundled("camera.png")]:
        # On more levels than 8 bits have, multi-Otsu would take days.
        if picture.image.channels == 1 and picture.image.pixels.dtype == "uint8":
            yield compare(setup, picture, OTSU, OTSU_PEERS)


def compare(setup: Setup, picture: Picture, options: Options, peers: Sequence[Library]) -> Table:
    """Return a table with a row for fcmseg on each device, then one for each installed peer."""
    rows = []
    for device in setup.devices:
        timing, ours = setup.time_fit(picture, options, device)
        quality = picture.score(ours.centers, ours)
        rows.append({"method": f"fcmseg, {device}", "seconds": timing, **quality})
    notes = {FCM: [FCM_NOTE], KMEANS: [KMEANS_NOTE]}.get(options, [])
    able = [each for each in peers if each.takes(picture.points, len(ours.centers))]
    rows += measured(able, lambda peer: _measure(setup, picture, peer, ours), notes)
    rows = with_ratios(rows, rows[0])
    work = {FCM: "FCM", KMEANS: "K-means", OTSU: "Multi-Otsu"}[options]
    return Table(f"{work}, c = {len(ours.centers)}, on {picture.name}", rows, notes, COLUMNS)


def measured(
    peers: Sequence[Library], measure: Callable[[Library], Row], notes: list[str]
) -> list[Row]:
    """Return a row for each peer that can be measured, and add to `notes` why any other cannot."""
    rows = []
    for peer in peers:
        try:
            rows.append({"method": peer.name, **measure(peer)})
        except ImportError:
            notes.append(f"{peer.name} is not installed: {peer.install}")
        except Exception as error:  # each library has its own, for data that it cannot take
            notes.append(f"{peer.name} failed on this image: {textwrap.shorten(repr(error), 120)}")
    return rows


def _measure(setup: Setup, picture: Picture, peer: Library, ours: Result) -> Row:
    """Return a peer's time and quality, or only an extrapolated time if it would take too long."""
    doing = f"{picture.name}: {peer.name}"
    work = partial(peer.call, import_module(peer.module), picture.points, len(ours.centers))
    if ours.model.rule.is_fuzzy:
        if picture.points.size > MAX_VALUES_IN_FULL:
            return {"seconds": setup.extrapolate(doing, work, FCM_ITERATIONS)}
        work = partial(work, FCM_ITERATIONS)
    timing, (centers, _) = setup.time(doing, work)
    return {"seconds": timing, **picture.score(centers, ours)}
