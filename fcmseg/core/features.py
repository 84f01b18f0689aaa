"""The map from an image's values to the well-scaled Euclidean floats that the kernels see."""

from dataclasses import fields
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np

from fcmseg.arrays import FEW_CHANNELS, Array, Floats, Mask
from fcmseg.backends.protocol import KERNEL_DTYPES, Points
from fcmseg.core.chunks import Chunk, clamp_rows, in_dtype
from fcmseg.records import record
from fcmseg.threads import CACHE_VALUES, Threads, blocks

# The kernels apply an offset and a scale in float32 only if they are this far from its limits.
SAFE_MAGNITUDE = 2.0**60

SHIFTED_VALUES = 1 << 16

LUMA_THOUSANDTHS = (299, 587, 114)  # Rec. 601
_SRGB_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
_TO_RELATIVE_XYZ = (_SRGB_TO_XYZ / _SRGB_TO_XYZ.sum(axis=1, keepdims=True)).T
_TO_LAB = np.array([[0.0, 500, 0], [116, -500, 200], [0, 0, -200]])
_LAB_ORIGIN = np.array([16.0, 0, 0])
_KNEE = 6 / 29


@record(eq=False)
class FeatureMap:
    """Applies a clamp, a colour space, an offset, a scale and a whitening, in that order."""

    offset: Floats
    scale: Floats
    unit: float = 1.0  # how long one unit of the metric is in feature space
    clamp: Floats | None = None  # (2, d): the least and the greatest value of each channel
    lab_white: float | None = None  # the value of full intensity, if the space is Lab
    whitening: Floats | None = None  # (d, size)
    unwhitening: Floats | None = None

    @property
    def size(self) -> int:
        """The number of features, which a projection makes fewer than the channels."""
        return len(self.offset) if self.whitening is None else int(self.whitening.shape[1])

    @classmethod
    def identity(cls, channels: int) -> Self:
        return cls(np.zeros(channels), np.ones(channels))

    def to_features(self, values: Array) -> Floats:
        """Return the features of (n, d) values, in float64."""
        if self.clamp is not None:
            values = clamp_rows(values, *self.clamp)
        if self.lab_white is not None:
            values = to_lab(values, self.lab_white)
        # In halves, since the difference of two finite numbers can overflow.
        order: Literal["C", "F"] = "F" if values.shape[1] <= FEW_CHANNELS else "C"
        features: Floats = np.multiply(values, 0.5, dtype=np.float64, order=order)
        features -= 0.5 * self.offset
        features *= 2 * self.scale
        return features if self.whitening is None else features @ self.whitening

    def to_values(self, features: Floats) -> Floats:
        """Return the values, in the image's units, that have these features."""
        if self.unwhitening is not None:
            features = features @ self.unwhitening
        with np.errstate(over="ignore"):  # the largest float can round up; callers clip
            values = 2 * (features / (2 * self.scale) + 0.5 * self.offset)
        return values if self.lab_white is None else from_lab(values, self.lab_white)

    def in_metric_units(self, objective: float) -> float:
        """Return a sum of squared distances between features as the metric measures it."""
        return float(objective) / self.unit / self.unit

    def runs_in_kernels(self, dtype: np.dtype[np.generic]) -> bool:
        """Return whether the kernels can map values of this type themselves, with no copy."""
        if any(step is not None for step in (self.clamp, self.lab_white, self.whitening)):
            return False
        largest = max(np.abs(self.offset).max(), self.scale.max())
        safe = largest < SAFE_MAGNITUDE and self.scale.min() > 1 / SAFE_MAGNITUDE
        return dtype in KERNEL_DTYPES and bool(safe)

    def points(self, chunk: Chunk, threads: Threads) -> Points:
        """Return a chunk as the kernels take it, mapped on the host if they cannot do that."""
        values, offset, scale = chunk.values, self.offset, self.scale
        if not self.runs_in_kernels(np.dtype(np.float32)):
            values = self._mapped(values, threads)
            offset, scale = np.zeros(self.size), np.ones(self.size)
        elif values.dtype not in KERNEL_DTYPES:
            values, offset = _shifted(values, offset, threads), np.zeros(self.size)
        weights = None if chunk.weights is None else chunk.weights.astype(np.float32)
        return Points(values, weights, offset.astype(np.float32), scale.astype(np.float32))

    def to_dict(self) -> dict[str, Any]:
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: np.asarray(value).tolist() for name, value in settings.items()}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], channels: int, size: int) -> Self:
        """Return the map that `to_dict` stored, or raise KeyError, TypeError or ValueError."""

        def read(name: str, *shape: int) -> Any:
            return None if stored[name] is None else finite_array(stored[name], shape)[()]

        scale = finite_array(stored["scale"], (channels,))
        unit = float(finite_array(stored["unit"], ()))
        if min(scale.min(), unit) <= 0:
            raise ValueError("its scale is not positive")
        offset, clamp = finite_array(stored["offset"], (channels,)), read("clamp", 2, channels)
        matrices = read("whitening", channels, size), read("unwhitening", size, channels)
        if size != channels and any(matrix is None for matrix in matrices):
            raise ValueError("its projection is missing")
        return cls(offset, scale, unit, clamp, read("lab_white"), *matrices)

    def _mapped(self, values: Array, threads: Threads) -> Array:
        features = np.empty((len(values), self.size), np.float32)

        def convert(span: slice) -> None:
            with np.errstate(invalid="ignore", over="ignore"):  # pixels that are left out
                mapped = self.to_features(values[span])
                if mapped.shape[1] > FEW_CHANNELS:
                    features[span] = mapped
                else:
                    np.stack(list(mapped.T), axis=1, out=features[span])

        threads.map(convert, blocks(len(values), CACHE_VALUES // values.shape[1]))
        return features


def _shifted(values: Array, offset: Floats, threads: Threads) -> Array:
    """Return `values - offset`, which is rounded to float32 only after the subtraction."""
    shifted = np.empty(values.shape, np.float32)
    # NumPy is slow along short rows, so each span is taken as one.
    spans = blocks(len(values), SHIFTED_VALUES // len(offset))
    offsets = np.tile(offset, spans[0].stop if spans else 0)

    def convert(span: slice) -> None:
        target = shifted[span].reshape(-1)
        with np.errstate(invalid="ignore", over="ignore"):  # pixels that are left out
            np.subtract(values[span].reshape(-1), offsets[: len(target)], out=target)

    threads.map(convert, spans)
    return shifted


def finite_array(stored: object, shape: tuple[int, ...]) -> Floats:
    """Return stored numbers as float64. Raise ValueError unless they are finite and of `shape`."""
    array = np.array(stored, np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"finite numbers of shape {shape} are missing")
    return array


def luma(values: Array) -> Array:
    """Return each row's Rec. 601 luma, or mean unless it has three channels, in the same type."""
    channels = values.shape[1]
    if channels == 1:
        return values[:, 0]
    if channels == 3 and values.dtype.kind == "u" and values.itemsize <= 2:
        parts = map(np.multiply, values.T, np.array(LUMA_THOUSANDTHS, np.uint32))
        return np.asarray(sum(parts, np.uint32(500)) // 1000).astype(values.dtype)
    shares = np.divide(LUMA_THOUSANDTHS, 1000) if channels == 3 else np.full(channels, 1 / channels)
    # Not a matrix product, whose rounding can depend on a row's place in the array.
    with np.errstate(invalid="ignore"):
        if channels > FEW_CHANNELS and len(values) > 1:  # in the same order, and with fewer calls
            total = np.multiply(values.T, shares[:, np.newaxis], order="C").sum(axis=0)
        else:
            total = np.asarray(sum(map(np.multiply, values.T, shares)))
    return in_dtype(total, values.dtype)


def pixel_rows(pixels: Array, valid: Mask | None, gray: bool, threads: Threads) -> Chunk:
    """Return a row for each pixel of a channels-last array, which is its luma if `gray`."""
    rows = Chunk.of_pixels(pixels, valid)
    return to_gray(rows, threads) if gray else rows


def to_gray(pixels: Chunk, threads: Threads) -> Chunk:
    """Return the chunk with luma as its only channel."""
    values = pixels.values
    if values.shape[1] == 1:
        return pixels
    gray = np.empty((len(values), 1), values.dtype)
    spans = blocks(len(values), CACHE_VALUES // values.shape[1])
    threads.map(lambda span: np.copyto(gray[span, 0], luma(values[span])), spans)
    return pixels._replace(values=gray)


def to_lab(values: Array, white: float) -> Floats:
    """Return the CIE L*a*b* (D65) of sRGB values whose full intensity is `white`."""
    if values.dtype.kind == "u" and 256**values.itemsize < values.size:
        linear = _decoded_levels(256**values.itemsize, white).take(values)
    else:
        linear = srgb_to_linear(np.divide(values, white, dtype=np.float64))
    xyz = linear @ _TO_RELATIVE_XYZ
    bent, dark = np.cbrt(xyz), xyz <= _KNEE**3
    bent[dark] = xyz[dark] / (3 * _KNEE**2) + 4 / 29
    lab: Floats = bent @ _TO_LAB
    lab[..., 0] -= _LAB_ORIGIN[0]
    return lab


def from_lab(lab: Floats, white: float) -> Floats:
    """Return the sRGB values of CIE L*a*b* colours, with `white` as full intensity."""
    bent = (lab + _LAB_ORIGIN) @ np.linalg.inv(_TO_LAB)
    xyz = np.where(bent > _KNEE, bent.clip(min=0) ** 3, (bent - 4 / 29) * 3 * _KNEE**2)
    linear = xyz @ np.linalg.inv(_TO_RELATIVE_XYZ)
    curved = 1.055 * np.abs(linear) ** (1 / 2.4) - 0.055
    return np.asarray(np.where(linear > 0.04045 / 12.92, curved, 12.92 * linear) * white)


@lru_cache(1)
def _decoded_levels(levels: int, white: float) -> Floats:
    return srgb_to_linear(np.arange(levels) / white)


def srgb_to_linear(encoded: Floats) -> Floats:
    """Return the linear intensities of sRGB values from 0 to 1."""
    curved = (np.abs(encoded + 0.055) / 1.055) ** 2.4
    return np.where(encoded > 0.04045, curved, encoded / 12.92)
