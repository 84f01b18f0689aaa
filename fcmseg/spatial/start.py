"""The first classes and gain field, and whether the image needs its neighbours at all."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.backends.protocol import Buffer
from fcmseg.core.solver import least_gap
from fcmseg.options import Options
from fcmseg.spatial import denoise
from fcmseg.spatial.bands import without_bands
from fcmseg.spatial.field import CERTAIN, Field
from fcmseg.spatial.gain import Cluster
from fcmseg.spatial.histograms import Bins
from fcmseg.spatial.mixture import rebalanced
from fcmseg.spatial.noise import Noise, Surroundings
from fcmseg.spatial.probe import Probe
from fcmseg.spatial.separation import are_separated
from fcmseg.spatial.shading import Shading

# An image is clean if no more than this share of its pixels differ from every neighbour by more
# than this share of the gap between centers.
CLEAN_PIXELS, CLEAN_GAP = 1e-3, 0.05
# A pixel of a line has two neighbours in its class, and one of a pair of impulses has one.
LEAST_LIKE_NEIGHBOURS = 1.7
# Light blur is no help to the gain field: it turns fine structure into something like shading.
LEAST_GUIDE_BLURS = 2


@dataclass(frozen=True, eq=False)
class Source:
    """The features on the device, as they are once any shading is removed."""

    probe: Probe
    features: Buffer
    shading: Shading | None

    def probed(self) -> Floats:
        values = self.probe.read(self.features).astype(np.float64)
        return values if self.shading is None else self.shading.removed(values)

    def encode(self, bins: Bins, codes: Buffer | None = None) -> Buffer:
        planes = self.probe.planes
        codes = codes or planes.zeros(self.features.shape[0], np.uint16)
        gain = None if self.shading is None else self.shading.terms
        planes.encode(self.features, bins.edges, gain, codes)
        return codes


class Start(NamedTuple):
    source: Source
    noise: Noise
    field: Field


def start(probe: Probe, black: Floats, options: Options, cluster: Cluster) -> Start | None:
    """None where plain fuzzy c-means cannot be bettered: no noise, or no regions under it."""
    noise = Noise.of(probe)
    automatic = options.smoothing == "auto"
    if automatic and not options.bias and not noise.has_regions:
        return None
    variance = 0.0 if options.smoothing == 0 else noise.variance
    shading = _first_shading(probe, variance, black, cluster) if options.bias else None
    source = Source(probe, probe.features, shading)
    guide = replace(source, features=denoise.despeckled(probe))
    centers = cluster(guide.probed(), None)
    if are_separated(centers, variance):
        if options.smoothing == 0 or (automatic and _is_clean(noise, centers)):
            if shading is None:
                return None
            guide = source
    elif not _despeckling_sufficed(guide, centers):
        guide, centers = _after_blurring(guide, variance, cluster)
    codes, costs = _nearest(guide, centers)
    del guide  # before the memberships take their room
    field = Field(probe.planes, len(centers))
    field.assign(costs, codes)
    return Start(source, noise, field)


def _despeckling_sufficed(guide: Source, centers: Floats) -> bool:
    """It does for sparse impulses, unless those that came in pairs have taken a class."""
    along_axes = Surroundings.of(guide.probe, guide.features)
    if not are_separated(centers, along_axes.bend_covariance().diagonal().mean()):
        return False
    around = Surroundings.of(guide.probe, guide.features, most_axes=3)
    return bool(around.like_neighbours(centers).min() >= LEAST_LIKE_NEIGHBOURS)


def _after_blurring(guide: Source, variance: float, cluster: Cluster) -> tuple[Source, Floats]:
    """Blurs no more than the classes need: each blur widens false bands of in-between classes."""
    for stage in denoise.blurred(guide.probe, guide.features, variance):
        guide = replace(guide, features=stage.features)
        values = guide.probed()
        centers = cluster(values, None)
        if are_separated(centers, stage.noise_variance):
            break
    else:
        centers = rebalanced(values, centers, stage.noise_variance)
    return guide, without_bands(guide.probe, stage, values, centers, cluster)


def _first_shading(probe: Probe, variance: float, black: Floats, cluster: Cluster) -> Shading:
    *_, last = denoise.blurred(probe, denoise.despeckled(probe), variance)
    guide = last.features if last.blurs >= LEAST_GUIDE_BLURS else probe.features
    return Shading(probe, guide, black, cluster)


def _is_clean(noise: Noise, centers: Floats) -> bool:
    return bool(np.mean(noise.isolation > CLEAN_GAP * least_gap(centers)) <= CLEAN_PIXELS)


def _nearest(guide: Source, centers: Floats) -> tuple[Buffer, Floats]:
    """Codes, and costs under which each pixel belongs wholly to the nearest center."""
    bins = Bins.covering(guide.probed(), len(centers))
    costs = bins.squared_distances(centers)
    unit = max(min(least_gap(centers) ** 2, costs.max()), 1e-12 * costs.max())
    return guide.encode(bins), costs * (CERTAIN / (unit or 1))
