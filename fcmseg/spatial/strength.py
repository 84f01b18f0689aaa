"""How strongly neighbours pull, judged from the classes as they stand."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.lattice import Stencil
from fcmseg.backends.protocol import Buffer
from fcmseg.spatial.histograms import Bins
from fcmseg.spatial.probe import Probe

# In nats: what a class gains where all of a pixel's neighbours have it.
LEAST, UNDER_WHITE_NOISE, MOST = 2.0, 7.0, 10.0
PER_NAT_OF_RARITY = 2.1
# Residuals this correlated are structure that the classes miss, not noise.
STRUCTURED = 0.12
# Texture is such structure too, so each unit of correlation takes this share off the pull.
TEXTURE_DISCOUNT = 0.3
# A strong pull freezes boundaries where they start, so it is reached over this many updates.
RAMP_UPDATES, RAMP_START = 20, 0.5


@dataclass(frozen=True)
class Roughness:
    boundaries: float  # the share of adjacent pixels that differ in class
    # The same with pixels weighted by their squared deviation, so that a blank area has no say.
    noisy_boundaries: float
    correlation: float  # of adjacent pixels' deviations from their classes' means

    @property
    def strength(self) -> float:
        """Rare boundaries earn a strong pull. So do white residuals: no detail is being lost."""
        rarity, structure = -math.log(max(self.noisy_boundaries, 1e-9)), max(self.correlation, 0)
        from_rarity = PER_NAT_OF_RARITY * rarity * (1 - TEXTURE_DISCOUNT * structure)
        from_whiteness = UNDER_WHITE_NOISE * (1 - structure / STRUCTURED)
        return min(max(from_rarity, from_whiteness, LEAST), MOST)


@dataclass(frozen=True, eq=False)
class Pairs:
    """The probed pixels, each with one adjacent pixel, along axes drawn by their weight."""

    probe: Probe
    offsets: Array  # (2, pixels): 0, and the way to the partner

    @classmethod
    def draw(cls, probe: Probe, stencil: Stencil, seed: int) -> Self:
        weights = stencil.weights * (np.count_nonzero(stencil.steps, axis=1) == 1)
        random = np.random.default_rng(seed)
        ways = random.choice(stencil.offsets, len(probe.sites), p=weights / weights.sum())
        kept = probe.has(ways)
        return cls(probe.only(kept), np.stack([0 * ways[kept], ways[kept]]))

    def values(self, codes: Buffer, bins: Bins) -> Floats:
        return self.probe.tamed(bins.values(self.probe.read(codes, self.offsets)))

    def roughness(self, classes: Buffer, values: Floats, means: Floats) -> Roughness:
        labels = self.probe.read(classes, self.offsets)[..., 0]
        own, other = values - means.take(labels, axis=0)
        energies = np.einsum("ij,ij->i", own, own) + np.einsum("ij,ij->i", other, other)
        energy, differ = energies.sum(), labels[0] != labels[1]
        boundaries = np.count_nonzero(differ) / max(len(differ), 1)
        if not energy > 0:
            return Roughness(boundaries, boundaries, 0.0)
        correlation = 2 * np.einsum("ij,ij", own, other) / energy
        return Roughness(boundaries, float(energies[differ].sum() / energy), float(correlation))


def ramped(strength: float, update: int) -> float:
    """`strength`, held back in the first updates."""
    share = RAMP_START + (1 - RAMP_START) * update / RAMP_UPDATES
    return min(strength, share * max(strength, MOST))
