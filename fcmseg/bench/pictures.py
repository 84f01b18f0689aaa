"""The images that the suites run on: the user's, the bundled ones, and large ones made of those."""

import math
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from fcmseg.arrays import Array
from fcmseg.bench import phantoms, textbook
from fcmseg.core.rules import Rule
from fcmseg.core.rules.fuzzy import FuzzyRule
from fcmseg.image import Image
from fcmseg.io.input import read_image
from fcmseg.threads import blocks, cached_property

# Enough sensor noise to give 12 megapixels about a million colours, as a camera does.
NOISE_LEVELS = 2.0
SCORED_ROWS = 1 << 14


@dataclass(frozen=True)
class Picture:
    name: str
    image: Image

    @cached_property
    def points(self) -> Array:
        """The valid, finite pixels, as (n, channels)."""
        pixels, valid = self.image.pixels, self.image.valid
        points = pixels.reshape(-1, self.image.channels) if valid is None else pixels[valid]
        return points[np.isfinite(points).all(axis=1)] if points.dtype.kind == "f" else points

    @cached_property
    def distinct(self) -> tuple[Array, Array]:
        """The distinct points and their counts, on which slow reference code is exact too."""
        ordered = self.points.take(np.lexsort(self.points.T), axis=0)
        firsts = np.flatnonzero(np.append(True, (ordered[1:] != ordered[:-1]).any(axis=1)))
        return ordered[firsts], np.diff(firsts, append=len(ordered))

    def score(self, centers: Array, peak: float, rule: Rule) -> dict[str, Any]:
        """Return the centers' FCM objective, or k-means's without `m`, and PSNR, in float64."""
        if not np.isfinite(centers).all():
            raise ValueError("its centers are not finite")
        values, counts = self.distinct
        centers = centers.astype(np.float64)
        palette = centers if values.dtype.kind == "f" else centers.round()
        objective = error = 0.0
        for span in blocks(len(values), SCORED_ROWS):
            points, weights = values[span], counts[span]
            distances = textbook.squared_distances(points, centers)
            error += weights @ np.square(points - palette[distances.argmin(axis=1)]).sum(axis=1)
            if not isinstance(rule, FuzzyRule):
                objective += weights @ distances.min(axis=1)
            else:
                objective += textbook.step(points, centers, rule.m, weights)[1]
        psnr = 20 * math.log10(peak / math.sqrt(error / self.points.size)) if error else None
        return {"objective": float(objective), "psnr": psnr}


def bundled(name: str) -> Picture:
    return Picture(name, read_image(Path(str(files("fcmseg") / "sample_images" / name))))


def resized(width: int, height: int) -> Picture:
    """Return the bundled astronaut at another size."""
    return Picture(f"{width}x{height}", Image.from_array(_resize("astronaut.png", width, height)))


def photo(width: int, height: int, source: str = "astronaut.png") -> Picture:
    """Return a bundled photo at another size, with noise."""
    pixels = _with_noise(_resize(source, width, height))
    pixels = pixels.clip(0, 255, out=pixels).round(out=pixels).astype(np.uint8)
    return Picture(f"{_megapixels(width, height)} photo", Image.from_array(pixels))


def six_bands(width: int, height: int) -> Picture:
    """Return two photos as the float bands of one image, with noise, so that all pixels differ."""
    bands = [_resize(name, width, height) for name in ("astronaut.png", "coffee.png")]
    pixels = _with_noise(np.concatenate(bands, axis=-1)) / 255
    return Picture(f"{_megapixels(width, height)}, 6 float bands", Image.from_array(pixels, -1))


def mixed_bands(width: int, height: int, channels: int, dtype: str, source: str) -> Picture:
    """Return noisy bands on a 12-bit scale, each its own mixture of a photo's channels."""
    mixture = np.random.default_rng(0).dirichlet(np.ones(3), channels).T.astype(np.float32)
    pixels = np.abs(16 * _with_noise(_resize(source, width, height) @ mixture)).astype(dtype)
    name = f"{_megapixels(width, height)}, {channels} x {dtype}"
    return Picture(name, Image.from_array(pixels, -1))


def top(bands: Picture, rows: int) -> Picture:
    pixels = bands.image.pixels[:rows]
    name = f"{_megapixels(pixels.shape[1], rows)},{bands.name.partition(',')[2]}"
    return Picture(name, Image.from_array(pixels, -1))


def half_missing(picture: Picture) -> Picture:
    pixels = picture.image.pixels.copy()
    pixels[:, ::2] = np.nan
    return Picture(f"{picture.name}, half NaN", Image.from_array(pixels, -1))


def flat(width: int, height: int) -> Picture:
    pixels = np.full((height, width, 3), 128, np.uint8)
    return Picture(f"{_megapixels(width, height)} of one colour", Image.from_array(pixels))


def noise(width: int, height: int) -> Picture:
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    return Picture(f"{_megapixels(width, height)} of colour noise", Image.from_array(pixels))


def volume(side: int) -> Picture:
    """Return a cube of bytes that holds three classes of blobs under noise."""
    tile = phantoms.grey(phantoms.blobs((side // 4,) * 3, 3, 3)).astype(np.float32)
    noisy: Array = np.tile(tile, (4, 4, 4))
    noisy += 0.1 * np.random.default_rng(0).standard_normal(noisy.shape, np.float32)
    return Picture(f"{side}^3 volume", Image.from_array(phantoms.as_bytes(noisy), None))


def _resize(name: str, width: int, height: int) -> Array:
    source = PIL.Image.fromarray(bundled(name).image.pixels)
    return np.asarray(source.resize((width, height), PIL.Image.Resampling.BICUBIC))


def _with_noise(pixels: Array) -> Array:
    noisy = np.random.default_rng(0).standard_normal(pixels.shape, np.float32)
    noisy *= NOISE_LEVELS
    noisy += pixels
    return noisy


def _megapixels(width: int, height: int) -> str:
    count = width * height / 1e6
    return f"{count:.0f} MP" if count >= 1 else f"{width}x{height}"
