"""The images that the suites run on: the user's, the bundled ones, and large ones made of those."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import PIL.Image

from fcmseg.arrays import Array
from fcmseg.image import Image
from fcmseg.io import read_image

_PACKAGE = Path(__file__).parent.parent
# Enough sensor noise to give 12 megapixels about a million colours, as a camera does.
NOISE_LEVELS = 2.0


@dataclass(frozen=True)
class Picture:
    name: str
    image: Image

    @cached_property
    def points(self) -> Array:
        """(n, channels): the pixels that count."""
        pixels, valid = self.image.pixels, self.image.valid
        points = pixels.reshape(-1, self.image.channels) if valid is None else pixels[valid]
        return points[np.isfinite(points).all(axis=1)] if points.dtype.kind == "f" else points

    @cached_property
    def distinct(self) -> tuple[Array, Array]:
        """The distinct points and their counts, on which slow reference code is exact too."""
        ordered = self.points.take(np.lexsort(self.points.T), axis=0)
        firsts = np.flatnonzero(np.append(True, (ordered[1:] != ordered[:-1]).any(axis=1)))
        return ordered[firsts], np.diff(firsts, append=len(ordered))


def bundled(name: str) -> Picture:
    """A sample image: inside the package in a wheel, and beside it in a checkout."""
    installed = _PACKAGE / "sample_images" / name
    path = installed if installed.exists() else _PACKAGE.parent / "sample_images" / name
    return Picture(name, read_image(path))


def resized(width: int, height: int) -> Picture:
    """The astronaut at another size."""
    return Picture(f"{width}x{height}", Image.from_array(_resize("astronaut.png", width, height)))


def photo(width: int, height: int) -> Picture:
    """The astronaut enlarged, with noise."""
    pixels = _with_noise(_resize("astronaut.png", width, height))
    pixels = pixels.clip(0, 255, out=pixels).round(out=pixels).astype(np.uint8)
    return Picture(f"{_megapixels(width, height)} photo", Image.from_array(pixels))


def six_bands(width: int, height: int) -> Picture:
    """Two photos as the float bands of one image, with noise, so that no two pixels are equal."""
    bands = [_resize(name, width, height) for name in ("astronaut.png", "coffee.png")]
    pixels = _with_noise(np.concatenate(bands, axis=-1)) / 255
    return Picture(f"{_megapixels(width, height)}, 6 float bands", Image.from_array(pixels, -1))


def _resize(name: str, width: int, height: int) -> Array:
    source = PIL.Image.fromarray(bundled(name).image.pixels)
    return np.asarray(source.resize((width, height), PIL.Image.Resampling.BICUBIC))


def _with_noise(pixels: Array) -> Array:
    noisy = np.random.default_rng(0).standard_normal(pixels.shape, np.float32)
    noisy *= NOISE_LEVELS
    noisy += pixels
    return noisy


def _megapixels(width: int, height: int) -> str:
    return f"{width * height / 1e6:.2g} MP"
