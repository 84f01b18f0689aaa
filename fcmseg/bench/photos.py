"""The suite `accuracy` for photos that people have divided into regions."""

import statistics
import zipfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np

from fcmseg.api import segment_image
from fcmseg.arrays import Array
from fcmseg.bench.partitions import Agreement
from fcmseg.bench.peers import Library
from fcmseg.bench.pictures import LabelledPicture
from fcmseg.bench.table import Column, Row, Table, Timing
from fcmseg.bench.timing import Setup, stopwatch
from fcmseg.errors import InputError, describe_shape
from fcmseg.image import Image
from fcmseg.io.input import open_input
from fcmseg.options import Options

# The best of a few settings on photos of BSDS500. The defaults give thousands of regions.
FELZENSZWALB = {"scale": 500, "sigma": 0.8, "min_size": 2000}
OURS = {
    "regions": Options(algo="regions", clusters="auto"),
    "fcm -c 3": Options(algo="fcm", clusters=3),
}
COLUMNS = {
    "seconds": Column("time", lambda timing: str(timing).removesuffix(" once")),
    "pri": Column("PRI", "{:.3f}".format),
    "vi": Column("VI", "{:.3f}".format),
    "covering": Column("covering", "{:.3f}".format),
    "regions": Column("regions", "{:.1f}".format),
}
NOTE = (
    "Means over the images and over each one's truths. PRI is the probabilistic Rand index, VI the "
    "variation of information in bits, of which less is better, and covering that of the truth. "
    "Time is for one image, on the CPU. Felzenszwalb has "
    + ", ".join(f"{name}={value}" for name, value in FELZENSZWALB.items())
    + "."
)


def _ours(options: Options, image: Image) -> Array:
    return segment_image(image, options, device="cpu").labels


def _felzenszwalb(segmentation: ModuleType, image: Image) -> Array:
    pixels = image.pixels.reshape(*np.atleast_2d(image.pixels[..., 0].squeeze()).shape, -1)
    return np.reshape(segmentation.felzenszwalb(pixels, **FELZENSZWALB), image.shape)


PEER = Library("scikit-image Felzenszwalb", "skimage.segmentation", _felzenszwalb)


def compare(setup: Setup, title: str) -> Table:
    """Return each method's agreement with the true regions of the user's images."""
    methods: dict[str, Callable[[Image], Array]] = {
        name: partial(_ours, options) for name, options in OURS.items()
    }
    notes, scores = [NOTE], defaultdict(list)
    try:
        methods[PEER.name] = partial(PEER.call, import_module(PEER.module))
    except ImportError:
        notes.append(f"{PEER.name} is not installed: {PEER.install}")
    for picture in setup.labelled:
        image, truths = _read(picture)
        scored = np.ones(image.shape, bool)
        for name, method in methods.items():
            setup.announce(f"{picture.name}: {name}")
            seconds, labels = stopwatch(partial(method, image))
            if name == "regions":  # which is first, and tells what pixels are left out
                scored = labels != 0
            row = Agreement.of(labels[scored], truths[:, scored])._asdict()
            row |= {"regions": len(np.unique(labels[scored])), "seconds": seconds}
            scores[name].append({"image": picture.name, **row})
    return Table(title, [_summary(name, scores[name]) for name in methods], notes, COLUMNS)


def _read(picture: LabelledPicture) -> tuple[Image, Array]:
    """Return an image, and its true partitions along a first axis."""
    if picture.partitions is None:
        image, truth, _ = picture.read()
        return image, truth[np.newaxis]
    image = open_input(picture.selection).read()
    return image, _read_partitions(picture.partitions, image.shape)


def _read_partitions(path: Path, shape: tuple[int, ...]) -> Array:
    """Return the label images of this shape that an .npz file holds, singly or in stacks."""
    arrays = []
    try:
        with path.open("rb") as stream, suppress(ValueError, EOFError, zipfile.BadZipFile):
            arrays = [*np.lib.npyio.NpzFile(stream).values()]
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror}.") from error
    arrays = [np.asarray(each) for each in arrays]
    if not arrays or any(
        each.shape[-len(shape) :] != shape or each.dtype.kind not in "bui" or not each.size
        for each in arrays
    ):
        raise InputError(
            f"{path} must hold only label images of {describe_shape(shape)} whole numbers, or "
            "stacks of them."
        )
    return np.concatenate([each.reshape(-1, *shape) for each in arrays])


def _summary(name: str, images: list[Row]) -> Row:
    means = {key: statistics.mean(image[key] for image in images) for key in COLUMNS}
    return {"method": name, **means, "seconds": Timing((means["seconds"],)), "images": images}
