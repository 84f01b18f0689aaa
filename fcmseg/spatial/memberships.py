"""The memberships of a spatial fit. They stay on the device until someone asks for them."""

from dataclasses import dataclass

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.protocol import Buffer
from fcmseg.backends.spatial_passes import Planes
from fcmseg.threads import CACHE_VALUES, Threads, blocks, cached_property

# Half a step for a pixel's own class: it then has the most, even where rounding made a tie.
TIE_BREAK = 0.5


@dataclass(frozen=True, eq=False)
class SpatialMemberships:
    planes: Planes
    buffer: Buffer
    order: Array  # the plane of each label
    labels: Array  # flat
    m: float
    threads: int

    def at(self, pixels: slice | Array) -> Array:
        labels = self.labels[pixels]
        maps = self._bytes[:, pixels].astype(np.float32)
        maps += np.float32(TIE_BREAK) * (labels == np.arange(1, len(maps) + 1)[:, np.newaxis])
        if self.m != 2:
            maps /= np.maximum(maps.max(axis=0), TIE_BREAK)
            maps **= 1 / (self.m - 1)
        maps /= np.maximum(maps.sum(axis=0), TIE_BREAK)
        return np.ascontiguousarray(maps.T)

    def partition_sums(self) -> Floats:
        def part(span: slice) -> Floats:
            maps = self.at(span)
            logs = np.log(np.maximum(maps, np.finfo(np.float32).tiny))
            return np.array([(maps * maps).sum(), -(maps * logs).sum()], np.float64)

        spans = blocks(self._bytes.shape[1], 2 * CACHE_VALUES // len(self.order))
        return sum(Threads(self.threads).map(part, spans), np.zeros(2))

    @cached_property
    def _bytes(self) -> Array:
        """(c, pixels)."""
        planes = self.planes.device.download(self.buffer)
        images = [self.planes.lattice.image_of(planes[index]) for index in self.order]
        return np.array(images, order="C").reshape(len(images), -1)
