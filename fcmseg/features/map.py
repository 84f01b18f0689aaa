"""The feature map: clamp, colour space, offset, scale and metric, in that order."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.protocol import KERNEL_DTYPES, Points
from fcmseg.features.colour import from_lab, to_lab
from fcmseg.samples.chunks import Chunk, clamp_rows
from fcmseg.threads import CACHE_VALUES, Threads, blocks

# The kernels apply an offset and a scale in float32 only if they are this far from its limits.
SAFE_MAGNITUDE = 2.0**60
# NumPy is slow along rows this short, so they are written a channel at a time.
FEW_CHANNELS = 8


@dataclass(frozen=True, eq=False)
class FeatureMap:
    offset: Floats
    scale: Floats
    unit: float = 1.0  # how long one unit of the metric is in feature space
    clamp: Floats | None = None  # (2, d): the least and the greatest value of each channel
    lab_white: float | None = None  # the value of full intensity, if the space is Lab
    whitening: Floats | None = None  # (d, d)
    unwhitening: Floats | None = None

    @classmethod
    def identity(cls, channels: int) -> Self:
        return cls(np.zeros(channels), np.ones(channels))

    def to_features(self, values: Array) -> Floats:
        if self.clamp is not None:
            values = clamp_rows(values, *self.clamp)
        if self.lab_white is not None:
            values = to_lab(values, self.lab_white)
        # In halves, since the difference of two finite numbers can overflow.
        features: Floats = np.multiply(values.T, 0.5, dtype=np.float64, order="C")
        features -= 0.5 * self.offset[:, None]
        features *= 2 * self.scale[:, None]
        return features.T if self.whitening is None else features.T @ self.whitening

    def to_values(self, features: Floats) -> Floats:
        if self.unwhitening is not None:
            features = features @ self.unwhitening
        with np.errstate(over="ignore"):  # the largest float can round up; callers clip
            values = 2 * (features / (2 * self.scale) + 0.5 * self.offset)
        return values if self.lab_white is None else from_lab(values, self.lab_white)

    def in_metric_units(self, objective: float) -> float:
        """A sum of squared distances between features, as the metric measures it."""
        return float(objective) / self.unit / self.unit

    def runs_in_kernels(self, dtype: np.dtype[np.generic]) -> bool:
        """Whether the kernels can map values of this type themselves, so that no copy is made."""
        if any(step is not None for step in (self.clamp, self.lab_white, self.whitening)):
            return False
        largest = max(np.abs(self.offset).max(), self.scale.max())
        safe = largest < SAFE_MAGNITUDE and self.scale.min() > 1 / SAFE_MAGNITUDE
        return dtype in KERNEL_DTYPES and bool(safe)

    def points(self, chunk: Chunk, threads: Threads) -> Points:
        values, kernel_map = chunk.values, self
        if not self.runs_in_kernels(values.dtype):
            values, kernel_map = self._mapped(values, threads), self.identity(len(self.offset))
        return Points(
            values,
            None if chunk.weights is None else chunk.weights.astype(np.float32),
            kernel_map.offset.astype(np.float32),
            kernel_map.scale.astype(np.float32),
        )

    def to_dict(self) -> dict[str, Any]:
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: np.asarray(value).tolist() for name, value in settings.items()}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], channels: int) -> Self:
        """Raises KeyError, TypeError or ValueError for a malformed one."""

        def read(name: str, *shape: int) -> Any:
            return None if stored[name] is None else finite_array(stored[name], shape)[()]

        scale = finite_array(stored["scale"], (channels,))
        unit = float(finite_array(stored["unit"], ()))
        if min(scale.min(), unit) <= 0:
            raise ValueError("its scale is not positive")
        return cls(
            finite_array(stored["offset"], (channels,)),
            scale,
            unit,
            read("clamp", 2, channels),
            read("lab_white"),
            read("whitening", channels, channels),
            read("unwhitening", channels, channels),
        )

    def _mapped(self, values: Array, threads: Threads) -> Array:
        features = np.empty(values.shape, np.float32)

        def convert(span: slice) -> None:
            with np.errstate(invalid="ignore", over="ignore"):  # pixels that are left out
                mapped = self.to_features(values[span])
                if mapped.shape[1] > FEW_CHANNELS:
                    features[span] = mapped
                else:
                    np.stack(list(mapped.T), axis=1, out=features[span])

        threads.map(convert, blocks(len(values), CACHE_VALUES // values.shape[1]))
        return features


def finite_array(stored: object, shape: tuple[int, ...]) -> Floats:
    array = np.array(stored, np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"finite numbers of shape {shape} are missing")
    return array
