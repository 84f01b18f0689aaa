"""The cleaner image from which the first classes are taken."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.backends.lattice import Stencil
from fcmseg.backends.protocol import Buffer
from fcmseg.backends.spatial_passes import OWN_WEIGHT
from fcmseg.spatial.probe import Probe

STAGES = (4, 8, 16, 32)
WAVES = 24


class Blurred(NamedTuple):
    features: Buffer
    blurs: int
    noise_variance: float  # what is left of it


def despeckled(probe: Probe) -> Buffer:
    planes = probe.planes
    target = planes.zeros(probe.features.shape[0], np.float32)
    planes.despeckle(planes.lattice.stencil(most_axes=3), probe.features, target)
    return target


def blurred(probe: Probe, current: Buffer, noise_variance: float) -> Iterator[Blurred]:
    """Blur for as long as Stein's estimate of the error falls. Gives each stage, and the last.

    `current` is the despeckled image. It is overwritten, as is each stage by the next.
    """
    planes = probe.planes
    stencil, noisy = planes.lattice.stencil(), probe.tamed(probe.read(probe.features))
    response = _frequency_response(stencil)
    trial = planes.zeros(current.shape[0], np.float32)
    least_error, blurs = noise_variance, 0

    def stage() -> Blurred:
        return Blurred(current, blurs, noise_variance * float(np.mean(response ** (2 * blurs))))

    while blurs < STAGES[-1]:
        planes.blur(stencil, current, trial)
        own_share = np.mean(response ** (blurs + 1))
        residual = np.square(probe.tamed(probe.read(trial)) - noisy).mean(dtype=np.float64)
        error = residual + noise_variance * (2 * own_share - 1)
        if error >= least_error:
            break
        current, trial, least_error, blurs = trial, current, error, blurs + 1
        if blurs in STAGES:
            yield stage()
    if blurs not in STAGES:
        yield stage()


def _frequency_response(stencil: Stencil) -> Floats:
    """What one blur keeps of each wave. A power's mean is a value's share in its own result."""
    rank = stencil.steps.shape[1]
    waves = np.indices((WAVES,) * rank).reshape(rank, -1) * (2 * np.pi / WAVES)
    neighbours = (
        stencil.weights @ np.cos(stencil.steps @ waves, dtype=np.float32) / stencil.weights.sum()
    )
    return np.asarray((OWN_WEIGHT + neighbours) / (OWN_WEIGHT + 1))
