"""Colour spaces: luma, and CIE L*a*b* for sRGB under D65."""

from functools import lru_cache

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.samples.chunks import Chunk, in_dtype
from fcmseg.threads import CACHE_VALUES, Threads, blocks

LUMA_THOUSANDTHS = (299, 587, 114)  # Rec. 601
_SRGB_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
_TO_RELATIVE_XYZ = (_SRGB_TO_XYZ / _SRGB_TO_XYZ.sum(axis=1, keepdims=True)).T
_TO_LAB = np.array([[0.0, 500, 0], [116, -500, 200], [0, 0, -200]])
_LAB_ORIGIN = np.array([16.0, 0, 0])
_KNEE = 6 / 29


def luma(values: Array) -> Array:
    """Rec. 601 for three channels and the mean for other counts; rounded for integer values."""
    channels = values.shape[1]
    if channels == 1:
        return values[:, 0]
    if channels == 3 and values.dtype.kind == "u" and values.itemsize <= 2:
        parts = (
            column * np.uint32(part)
            for column, part in zip(values.T, LUMA_THOUSANDTHS, strict=True)
        )
        return np.asarray(sum(parts, np.uint32(500)) // 1000).astype(values.dtype)
    shares = np.divide(LUMA_THOUSANDTHS, 1000) if channels == 3 else np.full(channels, 1 / channels)
    # Not a matrix product, whose rounding can depend on a row's place in the array.
    with np.errstate(invalid="ignore"):
        total = np.asarray(
            sum(column * share for column, share in zip(values.T, shares, strict=True))
        )
    return in_dtype(total, values.dtype)


def to_gray(pixels: Chunk, threads: Threads) -> Chunk:
    values = pixels.values
    if values.shape[1] == 1:
        return pixels
    gray = np.empty((len(values), 1), values.dtype)
    spans = blocks(len(values), CACHE_VALUES // values.shape[1])
    threads.map(lambda span: np.copyto(gray[span, 0], luma(values[span])), spans)
    return pixels._replace(values=gray)


def to_lab(values: Array, white: float) -> Floats:
    """`white` is the value of full intensity."""
    if values.dtype.kind == "u" and 256**values.itemsize < values.size:
        linear = _decoded_levels(256**values.itemsize, white).take(values)
    else:
        linear = _decode(np.divide(values, white, dtype=np.float64))
    xyz = linear @ _TO_RELATIVE_XYZ
    bent, dark = np.cbrt(xyz), xyz <= _KNEE**3
    bent[dark] = xyz[dark] / (3 * _KNEE**2) + 4 / 29
    lab: Floats = bent @ _TO_LAB
    lab[..., 0] -= _LAB_ORIGIN[0]
    return lab


def from_lab(lab: Floats, white: float) -> Floats:
    bent = (lab + _LAB_ORIGIN) @ np.linalg.inv(_TO_LAB)
    xyz = np.where(bent > _KNEE, bent.clip(min=0) ** 3, (bent - 4 / 29) * 3 * _KNEE**2)
    linear = xyz @ np.linalg.inv(_TO_RELATIVE_XYZ)
    curved = 1.055 * np.abs(linear) ** (1 / 2.4) - 0.055
    return np.asarray(np.where(linear > 0.04045 / 12.92, curved, 12.92 * linear) * white)


@lru_cache(1)
def _decoded_levels(levels: int, white: float) -> Floats:
    return _decode(np.arange(levels) / white)


def _decode(encoded: Floats) -> Floats:
    curved = (np.abs(encoded + 0.055) / 1.055) ** 2.4
    return np.where(encoded > 0.04045, curved, encoded / 12.92)
