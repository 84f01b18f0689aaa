"""Tells an image that holds only noise, such as an empty well, from one that shows something."""

from functools import partial

import numpy as np

from fcmseg.algorithms.auto import is_one_class
from fcmseg.arrays import Floats
from fcmseg.pipeline.screening.planes import Planes, map_planes
from fcmseg.pipeline.screening.strays import common_range, exact_solid_range
from fcmseg.pipeline.screening.survey import Survey

# Noise differs about as much over the far lag as over the near one. Objects differ more.
NEAR, FAR, MAX_GROWTH = 2, 12, 1.6
# No block of noise lies beyond the common values by this many times their range.
MAX_REACH = 1
MAX_CHANNELS = 16


def is_blank(survey: Survey) -> bool:
    """Return whether the pixels are one class of noise."""
    return is_featureless(survey) and is_one_class(survey.samples)


def is_featureless(survey: Survey) -> bool:
    """Return whether, in every band, pixels that lie apart differ little more than near ones.

    A few small objects change that too little, so no 2 x 2 block may stand out from the noise.
    """
    scale = survey.samples.extent.scale()
    parts = [*map_planes(survey.machine, survey.rasters, partial(_variogram, scale), FAR)]
    if not parts:
        return False
    near, far = np.sum(parts, axis=0)
    if not far[0] or (far[1:] * near[0] > MAX_GROWTH * near[1:] * far[0]).any():
        return False
    solid, (low, high) = exact_solid_range(survey), common_range(survey) * scale
    margin = MAX_REACH * (high - low)
    return solid is not None and bool(
        ((solid * scale >= low - margin) & (solid * scale <= high + margin)).all()
    )


def _variogram(scale: float, planes: Planes) -> Floats:
    """Return, for each lag along the rows, a count of pairs and some bands' squared steps."""
    image, rows = planes.image, planes.measured_rows()
    pixels = image.pixels[..., rows, :, :: -(-image.channels // MAX_CHANNELS)]
    valid = planes.valid[..., rows, :]
    values = np.where(valid[..., np.newaxis], pixels, 0).astype(np.float64) * scale
    sums = []
    for lag in NEAR, FAR:
        count = max(min(planes.own[-1].stop, valid.shape[-1] - lag), 0)
        paired = valid[..., :count] & valid[..., lag : count + lag]
        steps = (values[..., :count, :] - values[..., lag : count + lag, :])[paired]
        sums.append([len(steps), *np.einsum("ij,ij->j", steps, steps)])
    return np.array(sums)
