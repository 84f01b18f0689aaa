"""The suite `noise`: sfcm, FCM, and FCM after a median filter, on noisy and shaded phantoms."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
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
# Returns a noisy copy of an image, given the amount of noise and a seed.
Spoil = Callable[[Floats, float, int], Floats]


def run(setup: Setup) -> Iterator[Table]:
    shapes, lines = phantoms.shapes(), phantoms.lines()
    patches, fine = phantoms.blobs((256, 256), 5, 8), phantoms.blobs((256, 256), 3, 2)
    volume = phantoms.blobs((40, 48, 48), 3, 4)
    rows = [
        _measure(setup, "shapes", shapes, gaussian, 0.03),
        _measure(setup, "shapes", shapes, gaussian, 0.1),
        _measure(setup, "shapes", shapes, salt_and_pepper, 0.3),
        _measure(setup, "shapes", shapes, speckle, 0.1),
        _measure(setup, "5 colours", patches, gaussian, 0.05),
        _measure(setup, "5 colours", patches, salt_and_pepper, 0.4),
        _measure(setup, "fine grain", fine, gaussian, 0.02),
        _measure(setup, "volume", volume, gaussian, 0.05),
        _measure(setup, "thin lines", lines, gaussian, 0),
        _measure(setup, "thin lines", lines, gaussian, 0.002),
        _measure(setup, "shapes", shapes, gaussian, 0.005, shading=0.4),
        _measure(setup, "volume", volume, gaussian, 0.005, shading=0.4),
    ]
    note = (
        f"Pixels in the right class: the mean over {setup.runs} draws of the noise, on the CPU. "
        "Gaussian noise and speckle are given as variances on a scale of 0 to 1, and clipped. The "
        f"median filter has the best of the widths {MEDIAN_WIDTHS} for each row. sfcm has its "
        "defaults, with --bias on the shaded rows."
    )
    ignored = ["This suite needs known classes, so it uses no IMAGE."] if setup.pictures else []
    yield Table("Noise and shading", rows, [note, *ignored], {"seconds": Column("sfcm time")})


def _measure(
    setup: Setup, name: str, truth: Array, spoil: Spoil, amount: float, shading: float = 0
) -> Row:
    """Return each method's accuracy on a phantom, which is grey unless it has five classes."""
    plain = Options(clusters=int(truth.max()) + 1)
    spatial = replace(plain, algo="sfcm", bias=shading > 0)
    how = f"{spoil.__name__.replace('_', ' ')} {amount}" if amount else "nothing"
    clean, axis = (COLOURS[truth], -1) if plain.clusters == len(COLOURS) else (grey(truth), None)
    if shading:
        clean, how = shaded(grey(truth, 0.25, 0.65), shading), f"{shading:.0%} shading, {how}"
    setup.announce(f"{name}: {how}")
    draws = [phantoms.as_bytes(spoil(clean, amount, seed)) for seed in range(setup.runs)]

    def labels(pixels: Array, options: Options) -> Array:
        return segment_image(Image.from_array(pixels, axis), options, device="cpu").labels

    def accuracy(found: Iterator[Array]) -> float:
        return statistics.mean(float(score(each, truth)["accuracy"]) for each in found)

    def after_median(width: int) -> float:
        median = partial(ndimage.median_filter, size=width, axes=tuple(range(truth.ndim)))
        return accuracy(labels(median(pixels), plain) for pixels in draws)

    timed = [stopwatch(partial(labels, pixels, spatial)) for pixels in draws]
    return {
        "phantom": name,
        "spoiled_by": how,
        "fcm": accuracy(labels(pixels, plain) for pixels in draws),
        "median_fcm": max(map(after_median, MEDIAN_WIDTHS)),
        "sfcm": accuracy(found for _, found in timed),
        "seconds": Timing(tuple(seconds for seconds, _ in timed)),
    }
