"""What a fit finds: all that is needed to label another image the same way."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.errors import InputError
from fcmseg.features.map import FeatureMap, finite_array
from fcmseg.image import Image
from fcmseg.options import Options


class PixelType(NamedTuple):
    dtype: str
    channels: int

    @classmethod
    def of(cls, image: Image) -> "PixelType":
        return cls(image.pixels.dtype.name, image.channels)

    def __str__(self) -> str:
        return f"{self.channels} channel{'s' * (self.channels > 1)} of {self.dtype}"


class Entropy(NamedTuple):
    nats: float
    thresholds: Array


class Cuts(NamedTuple):
    """Thresholds on the one channel, or on luma. A value equal to one is in the lower class."""

    thresholds: Array
    labels: Array  # of the intervals, from the lowest


@dataclass(frozen=True)
class Fit:
    """How the fit went. An exact solver takes no iterations."""

    history: tuple[float, ...] = ()  # the objective at each pass over all samples
    converged: bool = True
    entropy_reached: Entropy | None = None
    scores: dict[int, float | None] | None = None  # of each candidate for `clusters="auto"`
    warnings: tuple[str, ...] = ()
    strength: float = 0.0  # of the neighbour term

    @property
    def iterations(self) -> int:
        return len(self.history)

    @property
    def entropy(self) -> float | None:
        return None if self.entropy_reached is None else self.entropy_reached.nats

    @property
    def entropy_thresholds(self) -> Array | None:
        return None if self.entropy_reached is None else self.entropy_reached.thresholds


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """Classes in label order. A pixel takes the nearest of `feature_centers`, or follows `cuts`."""

    algo: str
    m: float | None
    pixel_type: PixelType
    gray: bool
    features: FeatureMap
    centers: Floats  # in the image's units
    feature_centers: Floats
    cuts: Cuts | None = None
    by_value: bool = True  # False where neighbours had a say too, so that no rule gives the labels
    fit: Fit | None = None  # None once stored

    @property
    def thresholds(self) -> Floats | None:
        """The boundaries between the classes of one channel."""
        if self.centers.shape[1] != 1 or not self.by_value:
            return None
        if self.cuts is not None:
            return self.cuts.thresholds.astype(np.float64)
        return self.centers[:-1, 0] / 2 + self.centers[1:, 0] / 2

    def check_fits(self, image: Image) -> None:
        if (found := PixelType.of(image)) != self.pixel_type:
            raise InputError(
                f"The model is for images with {self.pixel_type}, but this one has {found}. "
                "Fit a model on images of this kind."
            )

    def to_dict(self) -> dict[str, Any]:
        stored = {
            "algo": self.algo,
            "m": self.m,
            "dtype": self.pixel_type.dtype,
            "channels": self.pixel_type.channels,
            "gray": self.gray,
            "features": self.features.to_dict(),
            "centers": self.centers.tolist(),
            "feature_centers": self.feature_centers.tolist(),
            "rule": "nearest" if self.cuts is None else "thresholds",
        }
        if self.cuts is not None:
            stored |= {"thresholds": self.cuts[0].tolist(), "labels": self.cuts[1].tolist()}
        return stored

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """The inverse of `to_dict`, which is the `model` key of a report."""
        try:
            return cls._parse(stored)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"The model is damaged: {cause}. Fit it again.") from error

    @classmethod
    def _parse(cls, stored: dict[str, Any]) -> Self:
        pixel_type = PixelType(np.dtype(stored["dtype"]).name, int(stored["channels"]))
        shape = len(stored["centers"]), 1 if stored["gray"] else pixel_type.channels
        fuzziness = 2.0 if stored["m"] is None else stored["m"]
        options = Options(algo=stored["algo"], clusters=max(shape[0], 2), fuzziness=fuzziness)
        cuts = None
        if stored["rule"] == "thresholds":
            finite_array(stored["thresholds"], (shape[0] - 1,))
            cuts = Cuts(np.array(stored["thresholds"]), np.array(stored["labels"], np.intp))
            if sorted(cuts.labels) != list(range(1, shape[0] + 1)):
                raise ValueError("its labels do not number its classes")
        elif stored["rule"] != "nearest":
            raise ValueError(f"its rule is {stored['rule']!r}")
        return cls(
            algo=options.algo,
            m=options.m,
            pixel_type=pixel_type,
            gray=bool(stored["gray"]),
            features=FeatureMap.from_dict(stored["features"], shape[1]),
            centers=finite_array(stored["centers"], shape),
            feature_centers=finite_array(stored["feature_centers"], shape),
            cuts=cuts,
        )
