"""Mends centers where k-means has spent a class on the in-between values of blurred edges."""

import numpy as np

from fcmseg.arrays import Floats, Mask
from fcmseg.backends.protocol import Buffer
from fcmseg.core.solver import least_gap
from fcmseg.spatial.denoise import Blurred
from fcmseg.spatial.gain import Cluster
from fcmseg.spatial.probe import Probe
from fcmseg.spatial.separation import squared_distances

# A pixel is on an edge if its squared slope is this many times the median.
STEEP = 4
# A class is a band if less than this share of it is level.
BAND = 0.3
# The halves of one class lie 1.6 deviations of the noise apart. True classes need this many.
LEAST_GAP = 2.5
# And the variance within them is at most this many times that of the noise.
MOST_LEFT = 2.0


def without_bands(
    probe: Probe, image: Blurred, values: Floats, centers: Floats, cluster: Cluster
) -> Floats:
    """The centers of the level pixels alone, if there is a band and they are true classes."""
    count, noise = len(centers), image.noise_variance
    labels = squared_distances(centers, values).argmin(axis=0)
    level = _is_level(probe, image.features)
    if (np.bincount(labels, level) >= BAND * np.bincount(labels)).all():
        return centers
    mended = cluster(values[level], count)
    left = squared_distances(mended, values[level]).min(axis=0).mean() / values.shape[1]
    apart = len(mended) == count and least_gap(mended) ** 2 > LEAST_GAP**2 * noise
    return mended if apart and left < MOST_LEFT * noise else centers


def _is_level(probe: Probe, features: Buffer) -> Mask:
    """By central differences, so that the middle of a line or a spot is level."""
    stencil = probe.planes.lattice.stencil(most_axes=1)
    offsets = np.stack([stencil.offsets, -stencil.offsets])[..., np.newaxis]
    ahead, behind = probe.read(features, offsets)
    weights = stencil.weights[:, np.newaxis] * probe.has(offsets).all(axis=0)
    slopes = (weights * np.square(ahead - behind).sum(axis=-1)).sum(axis=0)
    return np.asarray(slopes <= STEEP * np.median(slopes))
