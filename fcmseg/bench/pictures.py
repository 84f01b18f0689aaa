"""The images that the suites run on: the user's, the bundled ones, and large ones made of those."""

import math
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from fcmseg.api import segment_image
from fcmseg.arrays import Array, Mask
from fcmseg.backends.host import has_keys
from fcmseg.bench import phantoms, textbook
from fcmseg.core.chunks import Chunk, merge
from fcmseg.core.rules.fuzzy import FuzzyRule
from fcmseg.image import Image, whole
from fcmseg.io.file import Selection
from fcmseg.io.input import open_input, read_image
from fcmseg.options import Options
from fcmseg.records import record
from fcmseg.result import Result
from fcmseg.threads import Threads, blocks, cached_property

# Enough sensor noise to give 12 megapixels about a million colours, as a camera does.
NOISE_LEVELS = 2.0
SCORED_ROWS = 1 << 14
SIX_BANDS = ", 6 float bands"

# The problem that peers and papers solve, so that objectives compare: no pixel is treated apart.
PLAIN = Options(metric="euclidean", fuzziness=2, outliers="keep", gaps="drop", transparency="cut")

Size = tuple[int, ...]  # width and height


@record
class Picture:
    """A picture is an image and its name in the tables."""

    name: str
    image: Image

    @cached_property
    def points(self) -> Array:
        """The valid, finite pixels, as (n, channels)."""
        rows = Chunk.of_pixels(self.image.pixels, self.image.valid)
        return rows.finite(Threads(1)).compacted().values

    @cached_property
    def distinct(self) -> tuple[Array, Array]:
        """The distinct points and their counts, on which slow reference code is exact too."""
        distinct = merge(Chunk(self.points))
        return distinct.values, distinct.counts()

    def squared_error(self, centers: Array) -> float:
        """Return the points' squared distances from their nearest centers, summed in float64."""
        points, counts = self.distinct if has_keys(self.points) else (self.points, None)
        origin, total = centers.mean(axis=0, dtype=np.float64), 0.0
        centers = centers - origin
        for span in blocks(len(points), SCORED_ROWS // 4):
            rows = points[span] - origin
            errors = (np.vecdot(centers, centers) - 2 * rows @ centers.T).min(axis=1)
            errors += np.vecdot(rows, rows)
            total += errors.sum() if counts is None else errors @ counts[span]
        return max(float(total), 0.0)

    def score(self, centers: Array, ours: Result) -> dict[str, Any]:
        """Return the centers' objective and PSNR, by the rule and the peak of `ours`."""
        if not np.isfinite(centers).all():
            raise ValueError("its centers are not finite")
        (values, counts), rule, peak = self.distinct, ours.model.rule, ours.peak
        centers = centers.astype(np.float64)
        palette = centers if values.dtype.kind == "f" else centers.round()
        objective = error = 0.0
        for span in blocks(len(values), SCORED_ROWS):
            points, weights = values[span], counts[span]
            distances = textbook.squared_distances(points, centers)
            error += weights @ np.square(points - palette[distances.argmin(axis=1)]).sum(axis=1)
            if isinstance(rule, FuzzyRule):
                objective += textbook.step(points, centers, rule.m, weights)[1]
            else:
                objective += weights @ distances.min(axis=1)
        psnr = 20 * math.log10(peak / math.sqrt(error / self.points.size)) if error else None
        return {"objective": float(objective), "psnr": psnr}


@record
class LabelledPicture:
    """A labelled picture names an image and its truth, which are read when their turn comes."""

    name: str
    selection: Selection
    truth_as: str = "auto"
    partitions: Path | None = None  # an .npz file of several true partitions, in place of a truth

    def read(self) -> tuple[Image, Array, Mask | None]:
        """Return the image, its true values, and where those are known if not everywhere."""
        opened = open_input(self.selection)
        image = opened.read()
        return image, *opened.read_side("truth", whole(image.shape))


def labelled_pixels(image: Image) -> Mask:
    """Return where fcmseg gives an image's pixels a class: not at its fill, for one."""
    return np.asarray(
        segment_image(image, Options(algo="kmeans", clusters=2), device="cpu").labels != 0
    )


def from_file(name: str, path: Path) -> Picture:
    """Return a user's image without its fill and incomplete pixels, as every method is given it."""
    image = read_image(path)
    valid = labelled_pixels(image) & np.isfinite(image.pixels).all(axis=-1)
    valid &= True if image.gaps is None else ~image.gaps.any(axis=-1)
    return Picture(name, replace(image.only(valid), gaps=None, finds_fill=False))


def bundled(name: str) -> Picture:
    return Picture(name, read_image(Path(str(files("fcmseg") / "sample_images" / name))))


def named(pixels: Array, kind: str = "") -> Picture:
    """Return a picture of (height, width, channels) pixels, whose name is its size and `kind`."""
    height, width, _ = pixels.shape
    size = f"{width * height / 1e6:.0f} MP" if width * height >= 1e6 else f"{width}x{height}"
    return Picture(size + kind, Image.from_array(pixels, -1))


def resized(size: Size) -> Picture:
    """Return the bundled astronaut at another size."""
    return named(_resize("astronaut.png", size))


def photo(size: Size, source: str = "astronaut.png") -> Picture:
    """Return a bundled photo at another size, with noise."""
    pixels = _with_noise(_resize(source, size))
    return named(pixels.clip(0, 255, out=pixels).round(out=pixels).astype(np.uint8), " photo")


def six_bands(size: Size) -> Picture:
    """Return two photos as the float bands of one image, with noise, so that all pixels differ."""
    bands = [_resize(name, size) for name in ("astronaut.png", "coffee.png")]
    return named(_with_noise(np.concatenate(bands, axis=-1)) / 255, SIX_BANDS)


def mixed_bands(size: Size, channels: int, dtype: str, source: str) -> Picture:
    """Return noisy bands on a 12-bit scale, each its own mixture of a photo's channels."""
    mixture = np.random.default_rng(0).dirichlet(np.ones(3), channels).T.astype(np.float32)
    pixels = np.abs(16 * _with_noise(_resize(source, size) @ mixture)).astype(dtype)
    return named(pixels, f", {channels} x {dtype}")


def spectra(size: Size, channels: int, dtype: str) -> Picture:
    """Return noisy 12-bit bands in which two photos' channels mix six smooth spectra."""
    shares = np.concatenate([_resize(name, size) for name in ("astronaut.png", "coffee.png")], -1)
    walks = np.abs(np.random.default_rng(0).standard_normal((6, channels)).cumsum(axis=1))
    mixed = shares @ (walks / walks.sum(axis=0).max()).astype(np.float32)
    return named(np.abs(16 * _with_noise(mixed)).astype(dtype), f", {channels} x {dtype}")


def volume(side: int) -> Picture:
    """Return a cube of bytes that holds three classes of blobs under noise."""
    tile = phantoms.grey(phantoms.blobs((side // 4,) * 3, 3, 3)).astype(np.float32)
    noisy: Array = np.tile(tile, (4, 4, 4))
    noisy += 0.1 * np.random.default_rng(0).standard_normal(noisy.shape, np.float32)
    return Picture(f"{side}^3 volume", Image.from_array(phantoms.as_bytes(noisy), None))


def _resize(name: str, size: Size) -> Array:
    width, height = size
    source = PIL.Image.fromarray(bundled(name).image.pixels)
    return np.asarray(source.resize((width, height), PIL.Image.Resampling.BICUBIC))


def _with_noise(pixels: Array) -> Array:
    noisy = np.random.default_rng(0).standard_normal(pixels.shape, np.float32)
    noisy *= NOISE_LEVELS
    noisy += pixels
    return noisy
