"""Images whose classes are known, and ways to spoil them. Values run from 0 to 1."""

import numpy as np
from scipy import ndimage

from fcmseg.arrays import Array, Floats

# Apart from the seeds of the noise, which would otherwise repeat the draws that placed the classes.
LAYOUT_SEED = 1 << 32
COLOURS = (
    np.array([[200, 60, 60], [60, 160, 80], [70, 80, 190], [210, 200, 90], [40, 40, 40]]) / 255
)


def shapes(size: int = 256) -> Array:
    """Return three classes in large regions: a ring, and a wave along the bottom."""
    y, x = np.indices((size, size)) / size
    radius = np.hypot(y - 0.36, x - 0.42)
    return np.where(y > 0.8 + 0.08 * np.sin(7 * x), 0, np.where(abs(radius - 0.2) < 0.09, 1, 2))


def blobs(shape: tuple[int, ...], classes: int, scale: float) -> Array:
    """Return classes in patches that are a few times `scale` pixels wide."""
    draws = np.random.default_rng(LAYOUT_SEED).standard_normal((classes, *shape))
    return np.asarray(ndimage.gaussian_filter(draws, (0, *[scale] * len(shape))).argmax(axis=0))


def lines(size: int = 128) -> Array:
    """Return two classes as halves, crossed by straight and curved one-pixel lines of a third."""
    truth = np.zeros((size, size), int)
    truth[:, size // 2 :] = 1
    along = np.arange(size // 8, size - size // 8)
    curve = np.rint(size * (0.8 + 0.08 * np.sin(10 * along / size))).astype(int)
    truth[size // 10, along] = truth[along, size // 10] = 2
    truth[along, along] = truth[curve, along] = 2
    return truth


def grey(truth: Array, darkest: float = 0.2, lightest: float = 0.8) -> Floats:
    return np.linspace(darkest, lightest, truth.max() + 1)[truth]


def gaussian(image: Floats, variance: float, seed: int = 0) -> Floats:
    return image + np.random.default_rng(seed).normal(0, variance**0.5, image.shape)


def speckle(image: Floats, variance: float, seed: int = 0) -> Floats:
    return image * gaussian(np.ones_like(image), variance, seed)


def salt_and_pepper(image: Floats, share: float, seed: int = 0) -> Floats:
    draws = np.random.default_rng(seed).random(image.shape)
    return np.where(draws < share, draws < share / 2, image)


def shaded(image: Floats, depth: float) -> Floats:
    """Return a grey image under a gain from `1 - depth` to `1 + depth`, which is no polynomial."""
    places = np.meshgrid(*(np.linspace(-1, 1, extent) for extent in image.shape), indexing="ij")
    bump = np.exp(-sum(np.square(place - 0.3) for place in places))
    return np.asarray(image * np.interp(bump, (bump.min(), bump.max()), (1 - depth, 1 + depth)))


def as_bytes(image: Floats) -> Array:
    return np.asarray(np.rint(255 * image.clip(0, 1)), np.uint8)
