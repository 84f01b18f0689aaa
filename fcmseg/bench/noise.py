"""The suite `noise`: sfcm, FCM, and FCM after a median filter, on noisy and shaded phantoms."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from scipy import ndimage

from fcmseg.api import segment_image
from fcmseg.arrays import Array, Floats
from fcmseg.bench import phantoms
from fcmseg.bench.phantoms import COLOURS, gaussian, grey, salt_and_pepper, shaded, speckle
from fcmseg.bench.table import Column, Row, Table, Timing
from fcmseg.bench.timing import Setup, stopwatch
from fcmseg.image import Image
from fcmseg.options import Options
from fcmseg.report.truth import score

MEDIAN_WIDTHS = (3, 5, 7)
PERCENT = "{:.2%}".format
COLUMNS = (
    Column("phantom", "phantom", names_row=True),
    Column("spoiled_by", "spoiled by", names_row=True),
    Column("fcm", "fcm", PERCENT),
    Column("median_fcm", "median + fcm", PERCENT),
    Column("sfcm", "sfcm", PERCENT),
    Column("seconds", "sfcm time"),
)


@dataclass(frozen=True)
class Case:
    phantom: str
    spoiled_by: str
    truth: Array
    draw: Callable[[int], Floats]  # the image, given a seed
    bias: bool = False


def run(setup: Setup) -> Iterator[Table]:
    rows = [_measure(case, setup) for case in cases()]
    note = (
        f"Pixels in the right class: the mean over {setup.runs} draws of the noise, on the CPU. "
        "Gaussian noise and speckle are given as variances on a scale of 0 to 1, and clipped. The "
        f"median filter has the best of the widths {MEDIAN_WIDTHS} for each row. sfcm has its "
        "defaults, with --bias on the shaded rows."
    )
    ignored = ["This suite needs known classes, so it uses no IMAGE."] if setup.pictures else []
    yield Table("Noise and shading", COLUMNS, rows, [note, *ignored])


def cases() -> Iterator[Case]:
    shapes, lines = phantoms.shapes(), phantoms.lines()
    patches, fine = phantoms.blobs((256, 256), 5, 8), phantoms.blobs((256, 256), 3, 2)
    volume = phantoms.blobs((40, 48, 48), 3, 4)
    for name, truth, clean, spoil, amount in (
        ("shapes", shapes, grey(shapes), gaussian, 0.03),
        ("shapes", shapes, grey(shapes), gaussian, 0.1),
        ("shapes", shapes, grey(shapes), salt_and_pepper, 0.3),
        ("shapes", shapes, grey(shapes), speckle, 0.1),
        ("5 colours", patches, COLOURS[patches], gaussian, 0.05),
        ("5 colours", patches, COLOURS[patches], salt_and_pepper, 0.4),
        ("fine grain", fine, grey(fine), gaussian, 0.02),
        ("volume", volume, grey(volume), gaussian, 0.05),
        ("thin lines", lines, grey(lines), gaussian, 0),
        ("thin lines", lines, grey(lines), gaussian, 0.002),
    ):
        how = f"{spoil.__name__.replace('_', ' ')} {amount}" if amount else "nothing"
        yield Case(name, how, truth, partial(spoil, clean, amount))
    for name, truth in ("shapes", shapes), ("volume", volume):
        draw = partial(gaussian, shaded(grey(truth, 0.25, 0.65), 0.4), 0.005)
        yield Case(name, "40% shading, gaussian 0.005", truth, draw, bias=True)


def _measure(case: Case, setup: Setup) -> Row:
    setup.announce(f"{case.phantom}: {case.spoiled_by}")
    plain = Options(clusters=int(case.truth.max()) + 1)
    spatial = replace(plain, algo="sfcm", bias=case.bias)
    axis = None if case.draw(0).shape == case.truth.shape else -1
    draws = [phantoms.as_bytes(case.draw(seed)) for seed in range(setup.runs)]

    def labels(pixels: Array, options: Options) -> Array:
        return segment_image(Image.from_array(pixels, axis), options, device="cpu").labels

    def accuracy(found: Iterator[Array]) -> float:
        return statistics.mean(float(score(each, case.truth)["accuracy"]) for each in found)

    def after_median(width: int) -> float:
        median = partial(ndimage.median_filter, size=width, axes=tuple(range(case.truth.ndim)))
        return accuracy(labels(median(pixels), plain) for pixels in draws)

    timed = [stopwatch(partial(labels, pixels, spatial)) for pixels in draws]
    return {
        "phantom": case.phantom,
        "spoiled_by": case.spoiled_by,
        "fcm": accuracy(labels(pixels, plain) for pixels in draws),
        "median_fcm": max(map(after_median, MEDIAN_WIDTHS)),
        "sfcm": accuracy(found for _, found in timed),
        "seconds": Timing(tuple(seconds for seconds, _ in timed)),
    }
