"""Every pixel's memberships and class, kept on the device from one update to the next."""

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.lattice import Stencil
from fcmseg.backends.protocol import Buffer
from fcmseg.backends.spatial_passes import Planes, Tally

# As a strength or a cost, it leaves no doubt.
CERTAIN = 1e4
# Makes a pixel its own only neighbour.
ITSELF = Stencil(np.zeros((1, 0), int), np.zeros(1, int), np.ones(1, int))
# A pixel's vote, as a share of all its neighbours'. It holds a line's end, but not a lone pixel.
OWN_VOTE = 0.9


def outvoting_lone_pixels(stencil: Stencil) -> Stencil:
    own = round(OWN_VOTE * stencil.weights.sum())
    steps = np.pad(stencil.steps, ((0, 1), (0, 0)))
    return Stencil(steps, np.append(stencil.offsets, 0), np.append(stencil.weights, own))


class Field:
    def __init__(self, planes: Planes, clusters: int) -> None:
        self.planes = planes
        self.classes = planes.zeros(1, np.uint16)
        # An update reads one and writes the other, so that the order of pixels cannot matter.
        self.memberships = planes.zeros(clusters, np.uint8)
        self._spare = planes.zeros(clusters, np.uint8)

    def update(self, stencil: Stencil, strength: float, costs: Floats, codes: Buffer) -> Tally:
        tally = self._step(stencil, strength, costs, codes)
        self.memberships, self._spare = self._spare, self.memberships
        return tally

    def assign(self, costs: Floats, codes: Buffer) -> Tally:
        """Set the memberships by the costs alone."""
        return self.update(ITSELF, 0.0, costs, codes)

    def count(self, codes: Buffer, bins: int, voters: Stencil = ITSELF) -> Array:
        """The histograms of the classes that `voters` choose. The memberships stay as they are."""
        no_costs = np.zeros((codes.shape[0], self.memberships.shape[0], bins))
        return self._step(voters, CERTAIN, no_costs, codes).counts

    def _step(self, stencil: Stencil, strength: float, costs: Floats, codes: Buffer) -> Tally:
        buffers = codes, self.memberships, self._spare, self.classes
        return self.planes.update(stencil, strength, costs, *buffers)
