"""The first classes and gain field, and whether the image needs its neighbours at all."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.backends.protocol import Buffer
from fcmseg.options import Options
from fcmseg.spatial import denoise
from fcmseg.spatial.field import CERTAIN, Field
from fcmseg.spatial.gain import Cluster
from fcmseg.spatial.histograms import Bins
from fcmseg.spatial.mixture import rebalanced
from fcmseg.spatial.probe import Noise, Probe
from fcmseg.spatial.shading import Shading

# Centers this many deviations of the noise apart need no blur, which would lose thin lines.
WELL_SEPARATED = 4.5
# An image is clean if no more than this share of its pixels differ from every neighbour by more
# than this share of the gap between centers.
CLEAN_PIXELS, CLEAN_GAP = 1e-3, 0.05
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
    """None for a clean image, on which plain fuzzy c-means cannot be bettered."""
    noise = probe.noise()
    variance = 0.0 if options.smoothing == 0 else noise.variance
    shading = _first_shading(probe, variance, black, cluster) if options.bias else None
    source = Source(probe, probe.features, shading)
    guide = replace(source, features=denoise.despeckled(probe))
    centers = cluster(guide.probed(), None)
    if not _are_separated(centers, variance):
        guide, centers = _after_blurring(guide, variance, cluster)
    elif options.smoothing == 0 or (options.smoothing == "auto" and _is_clean(noise, centers)):
        if shading is None:
            return None
        guide = source
    return Start(source, noise, _nearest(guide, centers))


def _after_blurring(guide: Source, variance: float, cluster: Cluster) -> tuple[Source, Floats]:
    """Blurs no more than the classes need: each blur widens false bands of in-between classes."""
    for stage in denoise.blurred(guide.probe, guide.features, variance):
        guide = replace(guide, features=stage.features)
        centers = cluster(guide.probed(), None)
        if _are_separated(centers, stage.noise_variance):
            return guide, centers
    return guide, rebalanced(guide.probed(), centers, stage.noise_variance)


def _first_shading(probe: Probe, variance: float, black: Floats, cluster: Cluster) -> Shading:
    *_, last = denoise.blurred(probe, denoise.despeckled(probe), variance)
    guide = last.features if last.blurs >= LEAST_GUIDE_BLURS else probe.features
    return Shading(probe, guide, black, cluster)


def _are_separated(centers: Floats, noise_variance: float) -> bool:
    return _least_gap(centers) > WELL_SEPARATED * math.sqrt(noise_variance)


def _least_gap(centers: Floats) -> float:
    gaps = [np.linalg.norm(centers[:k] - centers[k], axis=1).min() for k in range(1, len(centers))]
    return float(min(gaps, default=math.inf))


def _is_clean(noise: Noise, centers: Floats) -> bool:
    return bool(np.mean(noise.isolation > CLEAN_GAP * _least_gap(centers)) <= CLEAN_PIXELS)


def _nearest(guide: Source, centers: Floats) -> Field:
    bins = Bins.covering(guide.probed(), len(centers))
    codes, costs = guide.encode(bins), bins.squared_distances(centers)
    field = Field(guide.probe.planes, len(centers))
    unit = max(min(_least_gap(centers) ** 2, costs.max()), 1e-12 * costs.max())
    field.assign(costs * (CERTAIN / (unit or 1)), codes)
    return field
