"""The cleaner image from which the first classes are taken."""

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.backends.lattice import Stencil
from fcmseg.backends.protocol import Buffer
from fcmseg.backends.spatial_passes import OWN_WEIGHT
from fcmseg.spatial.probe import Probe

MOST_BLURS = 16


def despeckled(probe: Probe) -> Buffer:
    planes = probe.planes
    target = planes.zeros(probe.features.shape[0], np.float32)
    planes.despeckle(planes.lattice.stencil(most_axes=3), probe.features, target)
    return target


def blurred(probe: Probe, current: Buffer, noise_variance: float) -> tuple[Buffer, int]:
    """Blur for as long as Stein's estimate of the error falls, and count the blurs.

    `current` is the despeckled image, and is overwritten.
    """
    planes = probe.planes
    stencil, noisy = planes.lattice.stencil(), probe.tamed(probe.read(probe.features))
    response = _frequency_response(stencil)
    trial = planes.zeros(current.shape[0], np.float32)
    least_error = noise_variance
    for blurs in range(MOST_BLURS):
        planes.blur(stencil, current, trial)
        own_share = np.mean(response ** (blurs + 1))
        residual = np.square(probe.tamed(probe.read(trial)) - noisy).mean(dtype=np.float64)
        error = residual + noise_variance * (2 * own_share - 1)
        if error >= least_error:
            return current, blurs
        current, trial, least_error = trial, current, error
    return current, MOST_BLURS


def _frequency_response(stencil: Stencil) -> Floats:
    """What one blur keeps of each wave. The mean of a power is a value's share in its own result."""
    rank = stencil.steps.shape[1]
    waves = np.indices((MOST_BLURS,) * rank).reshape(rank, -1) * (2 * np.pi / MOST_BLURS)
    neighbours = stencil.weights @ np.cos(stencil.steps @ waves) / stencil.weights.sum()
    return np.asarray((OWN_WEIGHT + neighbours) / (OWN_WEIGHT + 1))
