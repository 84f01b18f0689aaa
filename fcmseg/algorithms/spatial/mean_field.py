"""Mean-field updates of a Potts Markov random field, and the fit that alternates with them."""

import math

import numpy as np

from fcmseg.algorithms.spatial.histograms import Bins
from fcmseg.algorithms.spatial.start import Start
from fcmseg.arrays import Array, Floats
from fcmseg.backends.lattice import Stencil
from fcmseg.backends.protocol import Buffer, label_dtype
from fcmseg.backends.spatial_passes import Planes, Tally
from fcmseg.core.solver import least_gap
from fcmseg.image import Window
from fcmseg.model import ClassHistograms
from fcmseg.options import Options
from fcmseg.threads import CACHE_VALUES, Threads, blocks, cached_property

# A strength or a cost of this many nats leaves no doubt.
CERTAIN = 1e4
# The stencil in which a pixel is its own only neighbour.
ITSELF = Stencil(np.zeros((1, 0), int), np.zeros(1, int), np.ones(1, int))
# A pixel's vote, as a share of all its neighbours'. It holds a line's end, but not a lone pixel.
OWN_VOTE = 0.9
# Half a step for a pixel's own class, so that it has the most even where rounding made a tie.
TIE_BREAK = 0.5
# The strength of the MRF prior, in nats: what a class gains where all the neighbours have it.
MIN_STRENGTH, WHITE_NOISE_STRENGTH, MAX_STRENGTH, STRENGTH_PER_RARITY = 2.0, 7.0, 10.0, 2.1
# Residuals this correlated are structure that the classes miss, not noise. Texture is such
# structure too, so each unit of correlation takes this share off the strength.
STRUCTURED, TEXTURE_DISCOUNT = 0.12, 0.3
# Residuals this correlated are gradients that the classes cut into bands. The histograms then
# stay as they are, or they and the bands would follow each other down the slopes.
GRADED = 0.7
# A strong prior freezes boundaries where they start, so it is reached over this many updates.
RAMP_UPDATES, RAMP_START = 20, 0.5
# The fit has converged when an update changes this share of the boundary pixels or less, or when
# this many in a row have changed no fewer than an earlier one: a few pixels swing for ever.
SETTLED, PATIENCE = 0.01, 4
BIAS_UPDATES = range(2, 17, 2)


class MeanField:
    """Every pixel's memberships and class, kept on the device from one update to the next."""

    def __init__(self, planes: Planes, centers: Floats, bins: Bins, codes: Buffer) -> None:
        """Give each pixel wholly to the center that is nearest to the levels of its `codes`."""
        self.planes, self.classes = planes, planes.zeros(1, np.uint16)
        # An update reads one and writes the other, so that the order of pixels cannot matter.
        self.memberships, self._spare = (planes.zeros(len(centers), np.uint8) for _ in range(2))
        costs = np.square(bins.levels[:, np.newaxis] - centers.T[..., np.newaxis])
        unit = max(min(least_gap(centers) ** 2, costs.max()), 1e-12 * costs.max())
        self.update(ITSELF, 0.0, costs * (CERTAIN / (unit or 1)), codes)

    def update(self, stencil: Stencil, strength: float, costs: Floats, codes: Buffer) -> Tally:
        """Set each pixel's memberships from its neighbours' and from the costs of its codes."""
        tally = self._step(stencil, strength, costs, codes)
        self.memberships, self._spare = self._spare, self.memberships
        return tally

    def count(self, codes: Buffer, bins: Bins, voters: Stencil = ITSELF) -> Array:
        """Return the histograms of the classes that `voters` choose, and keep the memberships."""
        no_costs = np.zeros((codes.shape[0], self.memberships.shape[0], bins.levels.shape[1]))
        return self._step(voters, CERTAIN, no_costs, codes).counts

    def _step(self, stencil: Stencil, strength: float, costs: Floats, codes: Buffer) -> Tally:
        buffers = codes, self.memberships, self._spare, self.classes
        return self.planes.update(stencil, strength, costs, *buffers)


class SpatialMemberships:
    """A window's labels, and its memberships in 8 bits, which stay on the device until used."""

    def __init__(
        self, field: MeanField, order: Array, m: float, threads: int, window: Window = ()
    ) -> None:
        """Give the label k + 1 to the class `order[k]`. The default window is the whole image."""
        self._planes, self._buffer = field.planes, field.memberships
        self._order, self._m, self._threads, self._window = order, m, threads, window
        numbers = np.zeros(self._buffer.shape[0], label_dtype(len(order)))
        numbers[order] = np.arange(len(order)) + 1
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

        spans = blocks(self._downloaded.shape[1], 2 * CACHE_VALUES // len(self._order))
        return sum(Threads(self._threads).map(part, spans), np.zeros(2))

    @cached_property
    def _downloaded(self) -> Array:
        planes = self._planes.device.download(self._buffer)
        images = [self._planes.lattice.image_of(planes[k])[self._window] for k in self._order]
        return np.array(images, order="C").reshape(len(images), -1)


class MeanFieldFit:
    """Runs mean-field updates, and refits the histograms, strength and bias field between them."""

    def __init__(self, start: Start, options: Options) -> None:
        """Run the fit: ramp up the strength and refine any bias field, then let classes settle."""
        self.start, self._smoothing = start, options.smoothing
        probe, bias = start.features.probe, start.features.bias
        self.field = MeanField(probe.planes, start.centers, start.bins, start.codes)
        self.bins = Bins.covering(start.features.probed(), len(start.centers))
        self.history: list[float] = []  # the Potts energy in nats, after each update
        self.strength = self._target = self._boundary_pixels = 0.0
        self._stencil = stencil = probe.planes.lattice.stencil()
        # Each probed pixel is paired with an adjacent one, along an axis drawn by its weight.
        weights = stencil.weights * (np.count_nonzero(stencil.steps, axis=1) == 1)
        random = np.random.default_rng(options.seed)
        ways = random.choice(stencil.offsets, len(probe.sites), p=weights / weights.sum())
        paired = probe.is_valid(ways)
        self._probe, self._pairs = probe.subset(paired), np.stack([0 * ways, ways])[:, paired]

        bias_updates = BIAS_UPDATES if bias else range(0)
        changes: list[int] = []
        self.converged = settling = False
        self._encode()
        self._update()
        for update in range(1, options.max_iter):
            if bias and update in bias_updates:
                bias.refit(self.field.classes)
                self._encode()
            elif not settling and update >= bias_updates.stop and self.strength == self._target:
                self._reclaim_lone_pixels()
                settling = True
            changed = self._update()
            if settling:
                changes.append(changed)
                stalled = len(changes) - 1 - int(np.argmin(changes)) >= PATIENCE
                self.converged = bool(stalled or changed <= SETTLED * self._boundary_pixels)
                if self.converged:
                    break
        self.centers = self.bins.means(self.bins.without_outliers(self._counts))
        self.sizes: Array = self._counts[0].sum(axis=1)

    def histograms(self, order: Array) -> ClassHistograms:
        """Return the histograms that the last update used, of the classes in `order`."""
        start, counts = self.start, self._histograms[:, order]
        return ClassHistograms(self.bins.levels, counts, start.noise.redundancy, start.filters)

    def _encode(self) -> None:
        """Bin the pixels under the present bias field, over the start's codes."""
        codes, probe = self.start.codes, self._probe
        self.start.features.encode(self.bins, codes)
        self._counts = self.field.count(codes, self.bins)
        self._values = probe.winsorize(self.bins.values(probe.read(codes, self._pairs)))

    def _update(self) -> int:
        """Refit the strength and costs, run one update, and return how many pixels changed."""
        boundaries, weighted, correlation = self._roughness()
        self._boundary_pixels = boundaries * self._counts[0].sum()
        wanted = _strength(weighted, correlation) if self._smoothing == "auto" else self._smoothing
        # Halfway there, since the strength and the roughness feed back on each other.
        self._target = (wanted + self._target) / 2 if self.history else wanted
        self.strength = ramped(self._target, len(self.history) / RAMP_UPDATES)
        if not self.history or correlation < GRADED:
            self._histograms = self._counts
            self._costs = self.bins.costs(self._counts, self.start.noise.redundancy)
        tally = self.field.update(self._stencil, self.strength, self._costs, self.start.codes)
        self._counts = tally.counts
        # The Potts penalty counts each pair from both sides.
        energy = (tally.counts * self._costs).sum() + self.strength * tally.potts_penalty / 2
        self.history.append(float(energy))
        return tally.changed

    def _roughness(self) -> tuple[float, float, float]:
        """Return two shares of the adjacent pairs that differ in class, and their correlation.

        The correlation is that of the residuals from the classes' means. The second share weights
        the pairs by their squared residuals, so that a blank area has no say.
        """
        labels = self._probe.read(self.field.classes, self._pairs)[..., 0]
        own, other = self._values - self.bins.means(self._counts).take(labels, axis=0)
        energies = np.einsum("ij,ij->i", own, own) + np.einsum("ij,ij->i", other, other)
        energy, differ = energies.sum(), labels[0] != labels[1]
        boundaries = np.count_nonzero(differ) / max(len(differ), 1)
        if not energy > 0:
            return boundaries, boundaries, 0.0
        correlation = 2 * np.einsum("ij,ij", own, other) / energy
        return boundaries, float(energies[differ].sum() / energy), float(correlation)

    def _reclaim_lone_pixels(self) -> None:
        """Count lone pixels with the class around them, whose histogram would else bar them."""
        stencil = self._stencil
        weights = np.append(stencil.weights, round(OWN_VOTE * stencil.weights.sum()))
        steps = np.pad(stencil.steps, ((0, 1), (0, 0)))
        voters = Stencil(steps, np.append(stencil.offsets, 0), weights)
        self._counts = self.field.count(self.start.codes, self.bins, voters)


def ramped(strength: float, progress: float) -> float:
    """Return `strength`, held back while `progress` through the ramp is under 1."""
    return min(strength, (RAMP_START + (1 - RAMP_START) * progress) * max(strength, MAX_STRENGTH))


def _strength(boundaries: float, correlation: float) -> float:
    """Return the prior's strength: high where boundaries are rare, or the residuals white."""
    rarity, structure = -math.log(max(boundaries, 1e-9)), max(correlation, 0)
    from_rarity = STRENGTH_PER_RARITY * rarity * (1 - TEXTURE_DISCOUNT * structure)
    from_whiteness = WHITE_NOISE_STRENGTH * (1 - structure / STRUCTURED)
    return min(max(from_rarity, from_whiteness, MIN_STRENGTH), MAX_STRENGTH)
