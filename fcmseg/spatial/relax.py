"""Mean-field updates, with the histograms, strength and gain field refitted between them."""

from dataclasses import dataclass

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.spatial_passes import Tally
from fcmseg.options import Options
from fcmseg.spatial.histograms import Bins
from fcmseg.spatial.start import Start
from fcmseg.spatial.strength import RAMP_UPDATES, Pairs, ramped

# The classes have settled when an update changes this share of the boundary pixels or less, or
# when this many in a row have changed no fewer than an earlier one: a few pixels swing for ever.
SETTLED, PATIENCE = 0.01, 4
GAIN_UPDATES = range(1, RAMP_UPDATES, 2)


@dataclass(frozen=True, eq=False)
class Relaxed:
    centers: Floats  # the classes' mean features
    counts: Array
    strength: float
    history: tuple[float, ...]  # the objective after each update
    converged: bool


def relax(start: Start, options: Options) -> Relaxed:
    source, noise, field = start
    stencil = field.planes.lattice.stencil()
    bins = Bins.covering(source.probed(), field.memberships.shape[0])
    codes = source.encode(bins)
    counts = field.count(codes, bins.levels.shape[1])
    pairs = Pairs.draw(source.probe, stencil, options.seed)
    values = pairs.values(codes, bins)
    aim, strength, settled = 0.0, 0.0, False
    history: list[float] = []
    changes: list[int] = []
    for update in range(options.max_iter):
        roughness = pairs.roughness(field.classes, values, bins.means(counts))
        wanted = roughness.strength if options.smoothing == "auto" else options.smoothing
        # Halfway there, since the strength and the roughness feed back on each other.
        aim = wanted if update == 0 else (wanted + aim) / 2
        strength = ramped(aim, update)
        costs = bins.costs(counts, noise.redundancy)
        tally = field.update(stencil, strength, costs, codes)
        counts = tally.counts
        history.append(_objective(tally, costs, strength))
        refitting = source.shading is not None and update <= GAIN_UPDATES[-1]
        if source.shading is not None and update in GAIN_UPDATES:
            source.shading.refit(field.classes)
            counts = field.count(source.encode(bins, codes), bins.levels.shape[1])
            values = pairs.values(codes, bins)
        if not refitting and strength == aim:
            changes.append(tally.changed)
            if settled := _has_settled(changes, roughness.boundaries * counts[0].sum()):
                break
    return Relaxed(bins.means(counts), counts[0].sum(axis=1), strength, tuple(history), settled)


def _objective(tally: Tally, costs: Floats, strength: float) -> float:
    """The classes' Potts energy in nats. The dissent counts each pair from both sides."""
    return float((tally.counts * costs).sum() + strength * tally.dissent / 2)


def _has_settled(changes: list[int], boundary_pixels: float) -> bool:
    stalled = len(changes) - 1 - int(np.argmin(changes)) >= PATIENCE
    return stalled or changes[-1] <= SETTLED * boundary_pixels
