"""Tells when lone pixels were no noise, but one of the classes that the user asked for."""

import numpy as np

from fcmseg.core.solver import least_gap
from fcmseg.spatial.gain import Cluster
from fcmseg.spatial.relax import Relaxed
from fcmseg.spatial.separation import are_separated, squared_distances
from fcmseg.spatial.start import Start

# A class has dwindled if it holds less than this share of the pixels nearest to its center.
DWINDLED = 0.05


def were_a_class(begun: Start, relaxed: Relaxed, cluster: Cluster) -> bool:
    """A class has dwindled or repeats another, though the values alone show every one clearly."""
    centers, values = relaxed.centers, begun.source.probed()
    nearest = np.bincount(squared_distances(centers, values).argmin(axis=0), minlength=len(centers))
    kept = relaxed.counts / relaxed.counts.sum() > DWINDLED * nearest / len(values)
    if kept.all() and least_gap(centers) > begun.noise.usual_deviation:
        return False
    by_value = cluster(values, len(centers))
    variance = squared_distances(by_value, values).min(axis=0).mean()
    return len(by_value) == len(centers) and are_separated(by_value, variance)
