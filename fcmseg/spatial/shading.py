"""Keeps a gain field up to date with the classes, from the probed pixels."""

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.backends.protocol import Buffer
from fcmseg.backends.spatial_passes import GainTerms
from fcmseg.spatial.gain import Cluster, first_gain
from fcmseg.spatial.probe import Probe

# How far apart the pixels of a pair can be, as a share of the image's extent.
PAIR_REACH = 1 / 16
# Pixels at boundaries mix two classes, which looks like shading. Only those count whose
# neighbours have at least this share of their weight in the same class.
LEAST_AGREEMENT = 0.7


class Shading:
    def __init__(self, probe: Probe, guide: Buffer, black: Floats, cluster: Cluster) -> None:
        """The first field is fitted to `guide`, which is the features or a cleaner copy."""
        self._probe, self._black = probe, black
        self._values = probe.tamed(probe.read(probe.features)) - black
        lattice, here = probe.planes.lattice, probe.coordinates
        extents = np.array(lattice.shape[1:])[:, np.newaxis]
        reach = np.ceil(extents * PAIR_REACH).astype(int)
        near = here.copy()
        near[1:] += np.random.default_rng(0).integers(-reach, reach + 1, here[1:].shape)
        near[1:] = near[1:].clip(0, extents - 1)
        # A pixel paired with itself says nothing of the slope.
        near = np.where(probe.has(lattice.sites_at(near) - probe.sites), near, here)
        offsets = lattice.sites_at(near) - probe.sites
        pairs = probe.tamed(probe.read(guide, np.stack([0 * offsets, offsets]))) - black
        self._gain = first_gain(lattice.shape[1:], (here[1:], near[1:]), pairs, cluster)
        self._basis = self._gain.basis(here[1:])

    @property
    def terms(self) -> GainTerms:
        return self._gain.terms(self._black)

    def removed(self, probed: Floats) -> Floats:
        return (probed - self._black) / self._gain.at(self._basis) + self._black

    def refit(self, classes: Buffer) -> None:
        probe = self._probe
        stencil = probe.planes.lattice.stencil()
        offsets = np.concatenate([stencil.offsets, -stencil.offsets])[:, np.newaxis]
        labels = probe.read(classes)[:, 0]
        alike = (probe.read(classes, offsets)[..., 0] == labels) & probe.has(offsets)
        inner = np.tile(stencil.weights, 2) @ alike >= LEAST_AGREEMENT * stencil.total
        self._gain = self._gain.refit(self._basis, self._values, labels, inner.astype(float))
