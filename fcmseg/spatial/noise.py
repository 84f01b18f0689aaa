"""What the probed pixels and their neighbours tell of the noise, before there are any classes."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends.protocol import Buffer
from fcmseg.spatial.probe import Probe
from fcmseg.spatial.separation import squared_distances

MOST_NEIGHBOURS = 1 << 17
# Under Gaussian noise, the mean square step to the likest of 8 neighbours, over the variance.
LIKEST_OF_EIGHT = 0.16
# And the median of that step, over the standard deviation.
MEDIAN_ISOLATION = 0.16
# A correlation counts from this many standard errors. Heavy tails would drown it, so it is also
# sought with the values drawn in to this many mean deviations.
SIGNIFICANT, USUAL_DEVIATIONS = 4.0, 3
# Where less than this share of it is left at the second step, regions are too small to smooth.
LEAST_REACH = 0.35


@dataclass(frozen=True, eq=False)
class Noise:
    """The part of the features that neighbours do not share."""

    variance: float  # the mean over channels
    # How many channels' worth of each channel's noise there is: 3 for grey saved as RGB.
    redundancy: Floats
    # Each probed pixel's distance to its likest neighbour; 0 throughout a clean line or region.
    isolation: Floats
    has_regions: bool

    @property
    def usual_deviation(self) -> float:
        """The standard deviation, were it not for impulses."""
        return float(np.median(self.isolation)) / MEDIAN_ISOLATION

    @classmethod
    def of(cls, probe: Probe) -> Self:
        """Edges inflate second differences, and impulses the step to the likest neighbour.

        So the variance is the lesser of the two estimates, each along the quietest axes.
        """
        around = Surroundings.of(probe, probe.features, most_axes=3)
        covariance, squares = around.bend_covariance(), around.squared_steps()
        likest = [squares[pairs].min(axis=(0, 1)) for pairs in _in_each_plane(around.steps)]
        variances = [_finite_mean(least) / LIKEST_OF_EIGHT for least in likest]
        isolation = np.sqrt(squares.sum(axis=-1).min(axis=(0, 1)), dtype=np.float64)
        return cls(
            min(float(covariance.diagonal().mean()), *variances),
            _redundancy(covariance),
            np.nan_to_num(isolation, posinf=0),
            around.show_regions(),
        )


@dataclass(frozen=True, eq=False)
class Surroundings:
    """Probed pixels and their neighbours, as deviations from the mean."""

    steps: Array  # (pairs, rank)
    mean: Array
    own: Array  # (pixels, channels)
    others: Array  # (pairs, 2, pixels, channels); 0 where not present
    present: Mask  # (pairs, 2, pixels)

    @classmethod
    def of(cls, probe: Probe, features: Buffer, most_axes: int = 1) -> Self:
        stencil = probe.planes.lattice.stencil(most_axes)
        stride = math.ceil(2 * len(stencil.offsets) * len(probe.sites) / MOST_NEIGHBOURS)
        probe = probe.only(slice(None, None, stride))
        offsets = np.stack([stencil.offsets, -stencil.offsets], axis=1)[..., np.newaxis]
        present = probe.has(offsets)
        own, others = (probe.tamed(probe.read(features, at)) for at in (0, offsets))
        mean = own.mean(axis=0, dtype=np.float64).astype(np.float32)
        others = (others - mean) * present[..., np.newaxis]
        return cls(stencil.steps, mean, own - mean, others, present)

    def squared_steps(self) -> Array:
        squares = np.square(self.others - self.own)
        squares[~self.present] = np.inf
        return np.asarray(squares)

    def bend_covariance(self) -> Floats:
        """The noise's covariance by second differences, along the axis where they are least."""
        bends = [
            (self.others[pair].sum(axis=0) - 2 * self.own).compress(whole, axis=0)
            for pair in self._straight()
            if (whole := self.present[pair].all(axis=0)).any()
        ]
        covariances = [(bend.T @ bend).astype(np.float64) / (6 * len(bend)) for bend in bends]
        return min(covariances, key=np.trace, default=np.zeros((self.own.shape[1],) * 2))

    def like_neighbours(self, centers: Floats) -> Floats:
        """For each center that is nearest to some pixels, how many of their neighbours share it."""
        own, others = (
            squared_distances(centers - self.mean, values.reshape(-1, len(self.mean))).argmin(0)
            for values in (self.own, self.others)
        )
        alike = ((others.reshape(self.present.shape) == own) & self.present).sum(axis=(0, 1))
        classes = np.unique(own)
        return np.asarray(np.bincount(own, alike)[classes] / np.bincount(own)[classes])

    def show_regions(self) -> bool:
        """Whether, in any channel, pixels resemble their neighbours, and those two steps away."""
        usual = USUAL_DEVIATIONS * np.abs(self.own).mean(axis=0)
        return any(
            (drawn_in._are_correlated() & drawn_in._reach_far()).any()
            for drawn_in in map(self._within, (usual, np.full_like(usual, np.inf)))
        )

    def _within(self, bound: Array) -> Self:
        own = self.own.clip(-bound, bound)
        shift = own.mean(axis=0)
        others = (self.others.clip(-bound, bound) - shift) * self.present[..., np.newaxis]
        return replace(self, mean=self.mean + shift, own=own - shift, others=others)

    def _are_correlated(self) -> Mask:
        weights = 1 / np.count_nonzero(self.steps, axis=1).astype(np.float32)
        around = np.einsum("p,psij->ij", weights, self.others)
        terms = np.square(weights) @ np.count_nonzero(self.present, axis=(1, 2))
        error = self.own.var(axis=0) * math.sqrt(terms)
        return np.asarray((self.own * around).sum(axis=0) > SIGNIFICANT * error)

    def _reach_far(self) -> Mask:
        straight = self._straight()
        before, after = self.others[straight].swapaxes(0, 1)
        whole = np.expand_dims(self.present[straight].all(axis=1), -1)
        one_step = (self.own * (before + after) * whole).sum(axis=(0, 1)) / 2
        return np.asarray((before * after).sum(axis=(0, 1)) >= LEAST_REACH * one_step)

    def _straight(self) -> Array:
        return np.flatnonzero(np.count_nonzero(self.steps, axis=1) == 1)


def _in_each_plane(steps: Array) -> list[Array]:
    """For each two axes, the steps that move along no other."""
    rank = steps.shape[1]
    return [
        np.flatnonzero(~np.delete(steps, plane, axis=1).any(axis=1))
        for plane in itertools.combinations(range(rank), min(rank, 2))
    ]


def _finite_mean(values: Array) -> float:
    finite = values[np.isfinite(values)]
    return float(finite.mean(dtype=np.float64)) if finite.size else math.inf


def _redundancy(covariance: Floats) -> Floats:
    variances = np.where(covariance.diagonal() > 0, covariance.diagonal(), 1)
    squared_correlations = np.square(covariance) / np.outer(variances, variances)
    return np.asarray(squared_correlations.sum(axis=1).clip(min=1))
