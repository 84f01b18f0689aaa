"""Yang's firefly algorithm, searching for the thresholds with the highest Kapur entropy."""

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.thresholds.entropy import Entropy

# The random step shrinks to this share of alpha: about half a level of 256 at alpha = 0.5.
LAST_STEP = 0.003


def firefly_cuts(
    weights: Array,
    count: int,
    rng: np.random.Generator,
    *,
    fireflies: int,
    iterations: int,
    beta0: float,
    gamma: float,
    alpha: float,
) -> tuple[Array, float]:
    """The best `count` cuts that the swarm finds in a histogram, and their entropy.

    `weights` are positive. A cut is the index of the last level of a lower class, so a histogram
    of `count` levels or fewer gives one cut fewer than it has levels.
    """
    count = min(count, len(weights) - 1)
    entropy = Entropy(weights)
    slots = len(weights) - count

    def cuts_at(positions: Floats) -> Array:
        # Adding its rank to each cut leaves no class empty, wherever a firefly is.
        return np.minimum((positions * slots).astype(np.intp), slots - 1) + np.arange(count)

    # On a unit axis: over 256 levels, gamma = 1 would leave no attraction.
    positions = np.sort(rng.random((fireflies, count)), axis=1)
    light = entropy.of_cuts(cuts_at(positions))
    for step in alpha * np.geomspace(1, LAST_STEP, iterations):
        order = np.argsort(-light, kind="stable")
        positions, light = positions[order], light[order]
        brighter = (rng.random(fireflies) * np.arange(fireflies)).astype(np.intp)
        toward = positions[brighter] - positions
        attraction = beta0 * np.exp(-gamma * np.square(toward).sum(axis=1, keepdims=True))
        moved = positions + attraction * toward + step * (rng.random(positions.shape) - 0.5)
        moved = np.sort(np.clip(moved, 0, 1), axis=1)
        moved_light = entropy.of_cuts(cuts_at(moved))
        no_dimmer = moved_light >= light
        positions[no_dimmer], light[no_dimmer] = moved[no_dimmer], moved_light[no_dimmer]
    brightest = light.argmax()
    return cuts_at(positions[brightest]), float(light[brightest])
