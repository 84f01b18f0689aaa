"""Brings the centers that a user gives into the samples' units, and into their feature space."""

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.core.features import luma
from fcmseg.core.samples import Extent
from fcmseg.core.space import MAX_FEATURE, FeatureSpace, white_of
from fcmseg.errors import InputError
from fcmseg.options import DEFAULTS, Center, Options, flag


def center_values(options: Options, extent: Extent, channels: int, peak: float | None) -> Floats:
    """Return the options' centers as (c, d) values of the samples.

    `channels` is the image's own count, where its samples are grey, and `peak` its full intensity.
    """
    size = len(extent.low)

    def row(center: Center) -> Floats:
        if isinstance(center, str):
            white = white_of(extent.high, options.peak or peak)
            values = np.frombuffer(bytes.fromhex(center[1:]), np.uint8) * white / 255
        else:
            values = np.array(center)
        if size == 1 and (isinstance(center, str) or len(values) == channels):
            return np.asarray(luma(values[np.newaxis]))
        if len(values) != size:
            raise InputError(
                f"The image has {channels} channel{'s' * (channels > 1)}, but one of --centers has "
                f"{len(values)}. Part a center's values by commas and centers by semicolons, or "
                "give a CSV file with a row for each."
            )
        return values

    return np.array([row(center) for center in options.centers or ()])


def center_features(centers: Floats, space: FeatureSpace) -> Floats:
    """Return the features of centers, or raise InputError if float32 cannot measure from them."""
    with np.errstate(over="ignore", invalid="ignore"):
        features = space.map.to_features(centers)
    if not np.abs(features).max() <= max(MAX_FEATURE, 2 * space.reach):
        raise InputError(
            "One of --centers is far beyond the image's values. Give them in its units."
        )
    return features


def idle_settings(options: Options, source: str, iterates: bool) -> list[str]:
    """Return a warning for each setting that was changed, but that given classes leave idle."""
    names = ["init", *([] if iterates else ["tol", "max_iter", "accelerate"])]
    changed = (name for name in names if getattr(options, name) != DEFAULTS[name])
    return [f"{flag(name)} has no effect with {source}." for name in changed]
