"""The suite `accuracy`: every algorithm, and the installed peers, on the user's labelled images."""

import statistics
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from fcmseg.api import segment_image
from fcmseg.arrays import Array, Floats, Mask
from fcmseg.bench import photos
from fcmseg.bench.peers import Library
from fcmseg.bench.pictures import LabelledPicture, labelled_pixels
from fcmseg.bench.table import Column, Row, Table, Timing
from fcmseg.bench.timing import Setup, stopwatch
from fcmseg.errors import InputError
from fcmseg.image import Image
from fcmseg.options import CLUSTERINGS, MAX_CLUSTERS, Options
from fcmseg.records import record
from fcmseg.report.truth import Confusion

MARKS_PER_CLASS = 10
PEER_COMPONENTS = 8
COLUMNS = {"seconds": Column("time", lambda timing: str(timing).removesuffix(" once"))}
SCORES_NOTE = (
    "Means over the images, each with its true number of classes, which are paired one to one with "
    "the truth's. Dice is the mean over the true classes, or the foreground's where the truth has "
    "only that and 0. Time is for one image, on the CPU."
)
PEERS_NOTE = (
    f"scikit-learn gets standardised bands, and at most {PEER_COMPONENTS} principal components."
)
SMOOTH_GMM: dict[str, Any] = {"algo": "gmm", "smoothing": "auto"}
UNAIDED: dict[str, dict[str, Any]] = {
    **{algo: {"algo": algo} for algo in CLUSTERINGS},
    "sfcm --bias": {"algo": "sfcm", "bias": True},
    "gmm --smoothing auto": SMOOTH_GMM,
    "gmm --smoothing auto --bias": SMOOTH_GMM | {"bias": True},
}
TRAINED = {name: UNAIDED[name] for name in ("kmeans", "gmm", "gmm --smoothing auto")}


@record
class Case:
    """A case is an image whose true classes are known, and any marks that the methods may use."""

    image: Image
    valid: Mask  # the pixels that fcmseg labels, which are those that a peer is given
    truth: Array  # from 1, and 0 where a pixel is not scored
    classes: int
    has_background: bool  # whether class 1 is the background of class 2

    @classmethod
    def of(cls, picture: LabelledPicture) -> "Case":
        """Return the case of a picture, reading its truth as `fcmseg segment --truth` does."""
        image, truth, known = picture.read()
        valid = labelled_pixels(image)
        scored = valid if known is None or picture.truth_as != "auto" else valid & known
        if picture.truth_as == "objects" or (
            picture.truth_as == "auto"
            and scored.any()
            and Confusion.of(scored.astype(np.uint8), truth).numbers_objects(truth.shape, 2)
        ):
            truth = truth != 0
        values = np.unique(truth[scored])
        if not 2 <= len(values) <= MAX_CLUSTERS:
            raise InputError(
                f"The truth of {picture.name} has {len(values)} values where the image has data. "
                f"Give a label map of 2 to {MAX_CLUSTERS} classes."
            )
        numbers = ((np.searchsorted(values, truth) + 1) * scored).astype(np.uint16)
        return cls(image, valid, numbers, len(values), len(values) == 2 and values[0] == 0)

    def marked(self, seed: int) -> "Case":
        """Return the case with a few random pixels of each class marked, and no longer scored."""
        rng, marks = np.random.default_rng(seed), np.zeros_like(self.truth)
        for number in range(1, self.classes + 1):
            own = np.flatnonzero(self.truth == number)
            count = min(MARKS_PER_CLASS, (len(own) + 1) // 2)
            marks.flat[rng.choice(own, count, replace=False)] = number
        return replace(self, image=replace(self.image, marks=marks), truth=self.truth - marks)

    def score(self, labels: Array) -> Row:
        """Return the share of the scored pixels that are right, and the Dice."""
        found = Confusion.of(labels * (self.truth != 0), self.truth).score(self.classes)
        dice = dict(zip(found["matched"], found["dice"], strict=True))
        counted = range(1 + self.has_background, self.classes + 1)
        mean_dice = statistics.mean(dice.get(number, 0.0) for number in counted)
        return {"accuracy": found["accuracy"], "dice": mean_dice}

    def points(self) -> Floats:
        """Return the valid pixels in standardised bands, or in their leading components."""
        points = self.image.pixels[self.valid].astype(np.float64)
        points -= points.mean(axis=0)
        spreads = points.std(axis=0)
        points /= np.where(spreads > 0, spreads, 1)
        if points.shape[1] > PEER_COMPONENTS:
            points = points @ np.linalg.eigh(points.T @ points)[1][:, -PEER_COMPONENTS:]
        return points

    def spread(self, indices: Array) -> Array:
        """Return the label map in which the valid pixels have these classes, counted from 0."""
        labels = np.zeros(self.valid.shape, np.uint16)
        labels[self.valid] = indices + 1
        return labels


# Returns a case's label map, or None if the method is not for such images.
Method = Callable[[Case], Array | None]


def _ours(settings: dict[str, Any], case: Case) -> Array:
    options = Options(clusters=case.classes, **settings)
    return segment_image(case.image, options, device="cpu").labels


def _k_means(cluster: ModuleType, case: Case) -> Array:
    return case.spread(cluster.KMeans(case.classes, random_state=0).fit_predict(case.points()))


def _mixture(mixture: ModuleType, case: Case) -> Array:
    model = mixture.GaussianMixture(case.classes, random_state=0)
    return case.spread(model.fit_predict(case.points()))


def _atropos(ants: ModuleType, case: Case) -> Array | None:
    if case.image.channels > 1 or np.squeeze(case.valid).ndim != 3:
        return None
    voxels = np.where(case.valid, case.image.pixels[..., 0], 0)
    volume, mask = (ants.from_numpy(np.squeeze(each).astype("f4")) for each in (voxels, case.valid))
    found = ants.atropos(volume, mask, i=f"Kmeans[{case.classes}]", m="[0.2,1x1x1]", c="[5,0]")
    return np.asarray(found["segmentation"].numpy(), np.uint16).reshape(case.valid.shape)


def _forest(ensemble: ModuleType, case: Case) -> Array:
    assert case.image.marks is not None
    points, marks = case.image.pixels[case.valid], case.image.marks[case.valid]
    model = ensemble.RandomForestClassifier(random_state=0)
    return case.spread(model.fit(points[marks != 0], marks[marks != 0] - 1).predict(points))


UNAIDED_PEERS = (
    Library("scikit-learn KMeans", "sklearn.cluster", _k_means),
    Library("scikit-learn GaussianMixture", "sklearn.mixture", _mixture),
    Library("ANTs Atropos", "ants", _atropos, "pip install antspyx (for volumes)"),
)
TRAINED_PEERS = (Library("scikit-learn random forest", "sklearn.ensemble", _forest),)


def run(setup: Setup) -> Iterator[Table]:
    count = len(setup.labelled)
    on = setup.labelled[0].name if count == 1 else f"{count} images"
    if setup.labelled[0].truth_as == "regions":
        yield photos.compare(setup, f"Regions of {on}")
        return
    rows, notes = _compare(setup, UNAIDED, UNAIDED_PEERS, lambda case: [case])
    yield Table(f"Accuracy on {on}", rows, [SCORES_NOTE, PEERS_NOTE, *notes], COLUMNS)

    seeds = range(setup.runs)
    rows, notes = _compare(setup, TRAINED, TRAINED_PEERS, lambda case: [*map(case.marked, seeds)])
    how = (
        f"{MARKS_PER_CLASS} random pixels of each class are marked, and the rest are scored: the "
        f"mean of {setup.runs} draws."
    )
    yield Table(f"Accuracy with --train on {on}", rows, [how, *notes], COLUMNS)


def _compare(
    setup: Setup,
    ours: dict[str, dict[str, Any]],
    peers: tuple[Library, ...],
    draws: Callable[[Case], list[Case]],
) -> tuple[list[Row], list[str]]:
    """Return a row for each method that took every image, and why any other has none."""
    methods: dict[str, Method] = {name: partial(_ours, each) for name, each in ours.items()}
    notes, scores = [], defaultdict(list)
    for peer in peers:
        try:
            methods[peer.name] = partial(peer.call, import_module(peer.module))
        except ImportError:
            notes.append(f"{peer.name} is not installed: {peer.install}")
    for picture in setup.labelled:
        cases = draws(Case.of(picture))
        for name, method in list(methods.items()):
            setup.announce(f"{picture.name}: {name}")
            try:
                if found := _measure(method, cases):
                    scores[name].append({"image": picture.name, **found})
                else:
                    del methods[name]
            except Exception as error:  # each library has its own, for data that it cannot take
                if name in ours:
                    raise
                notes.append(
                    f"{name} failed on {picture.name}: {textwrap.shorten(repr(error), 120)}"
                )
                del methods[name]
    return [_summary(name, scores[name]) for name in methods], notes


def _measure(method: Method, cases: list[Case]) -> Row | None:
    """Return a method's mean scores and time over an image's cases, unless it is not for them."""
    rows = []
    for case in cases:
        seconds, labels = stopwatch(partial(method, case))
        if labels is None:
            return None
        rows.append(case.score(labels) | {"seconds": seconds})
    return {"clusters": cases[0].classes, **_means(rows)}


def _means(rows: list[Row]) -> Row:
    return {
        key: statistics.mean(row[key] for row in rows) for key in ("accuracy", "dice", "seconds")
    }


def _summary(name: str, images: list[Row]) -> Row:
    means, worst = _means(images), min(image["accuracy"] for image in images)
    timing = Timing((means["seconds"],))
    return {"method": name, **means, "worst": worst, "seconds": timing, "images": images}
