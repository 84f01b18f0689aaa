"""A segmented image."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.errors import OptionError
from fcmseg.image import Image
from fcmseg.measures import Measures
from fcmseg.memberships import Memberships, validity
from fcmseg.model import Model
from fcmseg.options import Options
from fcmseg.threads import CACHE_VALUES, blocks, cached_property

PIECE_VALUES = 1 << 22


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """Classes are numbered from 1 by rising brightness; label 0 marks a pixel that is left out."""

    source: Image
    options: Options
    model: Model
    labels: Array
    palette: Array  # (c, channels): what each class is painted with, in the image's type
    measures: Measures
    objective: float
    fuzzy: Memberships | None = None
    device: str = ""
    seconds: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return (
            f"<Result of {self.model.algo}: {len(self.centers)} classes, shape {self.labels.shape}>"
        )

    @property
    def centers(self) -> Floats:
        """(c, channels), unrounded, in the image's units."""
        return self.model.centers

    @property
    def thresholds(self) -> Floats | None:
        return self.model.thresholds

    @property
    def counts(self) -> Array:
        return self.measures.counts

    @property
    def means(self) -> Floats:
        return self.measures.means

    @property
    def spreads(self) -> Floats:
        """Each class's standard deviation in each channel."""
        return self.measures.spreads

    @property
    def peak(self) -> float:
        return (
            self.options.peak or self.source.peak or self.measures.default_peak(self.palette.dtype)
        )

    @property
    def rmse(self) -> float:
        return self.measures.rmse

    @property
    def psnr(self) -> float | None:
        """Of `image` against the input, over the valid pixels. None if they are equal."""
        return self.measures.psnr(self.peak)

    @property
    def iterations(self) -> int:
        """Passes over all the samples."""
        return self.model.fit.iterations if self.model.fit else 0

    @property
    def converged(self) -> bool:
        return self.model.fit.converged if self.model.fit else True

    @cached_property
    def image(self) -> Array:
        """Each pixel replaced by its class's center; 0 where it is left out."""
        table = self._paints()
        labels = self.labels.reshape(-1)
        painted = np.empty((len(labels), table.shape[1]), table.dtype)
        for span in blocks(len(labels), CACHE_VALUES):
            table.take(labels[span], axis=0, out=painted[span], mode="clip")
        return self._laid_out(painted.reshape(*self.labels.shape, -1))

    @cached_property
    def validity(self) -> dict[str, float | None] | None:
        """The partition coefficient, partition entropy and Xie-Beni index of a fuzzy result."""
        if self.fuzzy is None:
            return None
        pixels = self.measures.extent.pixels
        return validity(self.model, self.fuzzy.partition_sums(), self.objective, pixels)

    def memberships(self) -> Array:
        """float32, with a last axis of classes that sums to 1 on valid pixels."""
        return self._fuzzy().at(slice(None)).reshape(*self.labels.shape, -1)

    def membership_pieces(self) -> Iterator[Array]:
        """The same as (n, c) pieces in pixel order, for when the whole is too large."""
        return map(self._fuzzy().at, blocks(self.labels.size, PIECE_VALUES // len(self.centers)))

    def memberships_at(self, pixels: Array) -> Array:
        """(n, c) for these flat pixel indices."""
        return self._fuzzy().at(pixels)

    def _paints(self) -> Array:
        """A row for each label, from 0."""
        return np.concatenate([np.zeros_like(self.palette[:1]), self.palette])

    def _laid_out(self, painted: Array) -> Array:
        """With its channels, which are last, where the input had them."""
        axis, channels = self.source.channel_axis, painted.shape[-1]
        if axis is None or channels < self.source.channels:
            return painted if channels > 1 else painted[..., 0]
        return np.moveaxis(painted, -1, axis)

    def _fuzzy(self) -> Memberships:
        if self.fuzzy is None:
            raise OptionError(
                f"--algo {self.model.algo} has hard classes and no memberships. Use fcm or ifcm."
            )
        return self.fuzzy
