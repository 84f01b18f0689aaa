"""Mean-field updates of a Potts Markov random field, over costs that stay as they are."""

import itertools
import math

import numpy as np

from fcmseg.algorithms.spatial import MAX_PASSES, likelihood
from fcmseg.algorithms.spatial.guides import filtered
from fcmseg.arrays import Array, Floats
from fcmseg.backends._native import WHOLE_MEMBERSHIP
from fcmseg.backends.protocol import Buffer, label_dtype
from fcmseg.backends.spatial_passes import Planes
from fcmseg.image import Window
from fcmseg.model import Model, SpatialTerm
from fcmseg.threads import CACHE_VALUES, Threads, blocks, cached_property

# The strength of the Potts prior, in nats, that suits most images. A greater one would freeze
# boundaries where they start, so it is reached gradually from this.
USUAL_STRENGTH = 7.0
# The strength for noisy regions that are so large that nearly all neighbours agree.
MAX_STRENGTH = 12.0
# Filters take at most this share of the passes that a halo allows.
MAX_FILTER_SHARE = 0.25
# Half a step for a pixel's own class, so that it has the most even where rounding made a tie.
TIE_BREAK = 0.5


def pass_counts(term: SpatialTerm, rank: int) -> tuple[int, int]:
    """Return how many filters and updates label an image that has `rank` axes of space."""
    filters = min(term.filters, int(MAX_FILTER_SHARE * MAX_PASSES[rank]))
    # A stronger prior moves boundaries further, and the strongest takes all that a halo allows.
    updates = math.ceil(MAX_PASSES[rank] * term.strength / MAX_STRENGTH)
    return filters, min(updates, MAX_PASSES[rank] - filters)


class MeanField:
    """Every pixel's memberships and class under a model, on the device."""

    def __init__(self, model: Model, planes: Planes, features: Buffer) -> None:
        """Start from the costs, or under noise from a guide, and take a fixed number of updates."""
        term, stencil = model.spatial, planes.lattice.stencil()
        assert term is not None
        filters, updates = pass_counts(term, planes.lattice.rank)
        # From this cost, no neighbours could give a class any membership.
        cap = term.strength + math.log(2 * WHOLE_MEMBERSHIP)
        start = costs = likelihood.costs(model, planes, features, cap)
        if filters:
            guide = next(itertools.islice(filtered(planes, features), filters - 1, None))
            start = likelihood.nearest_costs(model, planes, guide, cap)
            del guide
        self.planes, self.classes = planes, planes.zeros(1, np.uint16)
        # An update reads one and writes the other, so that the order of pixels cannot matter.
        self.memberships, spare = (planes.zeros(costs.shape[0], np.uint8) for _ in range(2))
        for strength in np.linspace(min(USUAL_STRENGTH, term.strength), term.strength, updates + 1):
            planes.update(stencil, strength, start, cap, self.memberships, spare, self.classes)
            self.memberships, spare, start = spare, self.memberships, costs


class SpatialMemberships:
    """A window's labels, and its memberships in 8 bits, which stay on the device until used."""

    def __init__(self, field: MeanField, m: float, threads: int, window: Window) -> None:
        """Take a window of a field, whose memberships are to have the fuzziness `m`."""
        self._planes, self._buffer = field.planes, field.memberships
        self._m, self._threads, self._window = m, threads, window
        clusters = self._buffer.shape[0]
        numbers = np.arange(1, clusters + 1, dtype=label_dtype(clusters))
        self.labels = field.planes.collect(field.classes, numbers)[window].ravel()

    def at(self, pixels: slice | Array) -> Array:
        """Return (n, c) float32 for these flat pixel indices; 0 for pixels that are left out."""
        labels = self.labels[pixels]
        maps = self._downloaded[:, pixels].astype(np.float32)
        maps += np.float32(TIE_BREAK) * (labels == np.arange(1, len(maps) + 1)[:, np.newaxis])
        if self._m != 2:
            maps /= np.maximum(maps.max(axis=0), TIE_BREAK)
            maps **= 1 / (self._m - 1)
        maps /= np.maximum(maps.sum(axis=0), TIE_BREAK)
        return np.ascontiguousarray(maps.T)

    def partition_sums(self) -> Floats:
        """Return the sums of u^2 and of -u ln u over all pixels and classes."""

        def part(span: slice) -> Floats:
            maps = self.at(span)
            logs = np.log(np.maximum(maps, np.finfo(np.float32).tiny))
            return np.array([(maps * maps).sum(), -(maps * logs).sum()], np.float64)

        spans = blocks(self._downloaded.shape[1], 2 * CACHE_VALUES // self._buffer.shape[0])
        return sum(Threads(self._threads).map(part, spans), np.zeros(2))

    @cached_property
    def _downloaded(self) -> Array:
        planes = self._planes.device.download(self._buffer)
        images = [self._planes.lattice.image_of(plane)[self._window] for plane in planes]
        return np.array(images, order="C").reshape(len(images), -1)
