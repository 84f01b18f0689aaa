"""Mean-field updates, with the histograms, strength and gain field refitted between them."""

from dataclasses import dataclass

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.spatial_passes import Tally
from fcmseg.options import Options
from fcmseg.spatial.field import outvoting_lone_pixels
from fcmseg.spatial.histograms import Bins
from fcmseg.spatial.start import Start
from fcmseg.spatial.strength import Pairs, ramped

# The classes have settled when an update changes this share of the boundary pixels or less, or
# when this many in a row have changed no fewer than an earlier one: a few pixels swing for ever.
SETTLED, PATIENCE = 0.01, 4
GAIN_UPDATES = range(2, 17, 2)
# Residuals this correlated are gradual shades that the classes cut into bands. The histograms then
# stay as they are, or they and the bands would follow each other down the slopes.
GRADED = 0.7


@dataclass(frozen=True, eq=False)
class Relaxed:
    centers: Floats  # the classes' mean features
    counts: Array
    strength: float
    history: tuple[float, ...]  # the objective after each update
    converged: bool


def relax(start: Start, options: Options) -> Relaxed:
    """First the strength is ramped up and the gain field refined; then the classes settle."""
    state = _State(start, options)
    shading = start.source.shading
    gain_updates = GAIN_UPDATES if shading else range(0)
    changes: list[int] = []
    settled = ready = False
    state.update()
    for update in range(1, options.max_iter):
        if shading and update in gain_updates:
            shading.refit(start.field.classes)
            state.encode()
        elif not ready and update >= gain_updates.stop and state.strength == state.aim:
            state.learn_from_lone_pixels()
            ready = True
        changed = state.update()
        if ready:
            changes.append(changed)
            if settled := _has_settled(changes, state.boundary_pixels):
                break
    centers = state.bins.means(state.bins.without_strays(state.counts))
    sizes = state.counts[0].sum(axis=1)
    return Relaxed(centers, sizes, state.strength, tuple(state.history), settled)


class _State:
    def __init__(self, start: Start, options: Options) -> None:
        self._source, self._noise, self._field = start
        self._smoothing = options.smoothing
        planes = self._field.planes
        self._stencil = planes.lattice.stencil()
        self._pairs = Pairs.draw(self._source.probe, self._stencil, options.seed)
        self._codes = planes.zeros(self._source.features.shape[0], np.uint16)
        self.bins = Bins.covering(self._source.probed(), self._field.memberships.shape[0])
        self.aim = self.strength = self.boundary_pixels = 0.0
        self.history: list[float] = []
        self.encode()

    def encode(self) -> None:
        """Bin the pixels under the present gain field."""
        self._source.encode(self.bins, self._codes)
        self.counts = self._field.count(self._codes, self.bins.size)
        self._values = self._pairs.values(self._codes, self.bins)

    def update(self) -> int:
        """Returns how many pixels changed class."""
        means = self.bins.means(self.counts)
        roughness = self._pairs.roughness(self._field.classes, self._values, means)
        self.boundary_pixels = roughness.boundaries * self.counts[0].sum()
        wanted = roughness.strength if self._smoothing == "auto" else self._smoothing
        # Halfway there, since the strength and the roughness feed back on each other.
        self.aim = (wanted + self.aim) / 2 if self.history else wanted
        self.strength = ramped(self.aim, len(self.history))
        if not self.history or roughness.correlation < GRADED:
            self._costs = self.bins.costs(self.counts, self._noise.redundancy)
        tally = self._field.update(self._stencil, self.strength, self._costs, self._codes)
        self.counts = tally.counts
        self.history.append(_objective(tally, self._costs, self.strength))
        return tally.changed

    def learn_from_lone_pixels(self) -> None:
        """Under a weak pull, rare noise leaves its class, whose histogram would then bar it."""
        voters = outvoting_lone_pixels(self._stencil)
        self.counts = self._field.count(self._codes, self.bins.size, voters)


def _objective(tally: Tally, costs: Floats, strength: float) -> float:
    """The classes' Potts energy in nats. The dissent counts each pair from both sides."""
    return float((tally.counts * costs).sum() + strength * tally.dissent / 2)


def _has_settled(changes: list[int], boundary_pixels: float) -> bool:
    stalled = len(changes) - 1 - int(np.argmin(changes)) >= PATIENCE
    return stalled or changes[-1] <= SETTLED * boundary_pixels
