"""Tells pictures, whose channels are colours on one scale, from bands of measurements."""

import numpy as np

from fcmseg.arrays import Array
from fcmseg.image import full_scale
from fcmseg.options import Options
from fcmseg.pipeline.screening.survey import Survey

# An array's three channels are colours, unless one's range is this many times another's.
MAX_COLOUR_RATIO = 4


def is_euclidean(survey: Survey, options: Options) -> bool:
    """Return whether the channels are compared as they are: on request, or as grey or colours."""
    if options.metric != "auto":
        return options.metric == "euclidean"
    has_metric = "metric" in options.algorithm.settings or options.clusters == "auto"
    if survey.header.channels == 1 or options.space != "native" or not has_metric:
        return True
    subject, extent = survey.header.subject, survey.samples.extent
    low, high, dtype = extent.low, extent.high, survey.header.pixels.dtype
    if len(low) == 4 and low[3] == high[3] in (255, full_scale(low.dtype)):  # opaque alpha
        low, high = low[:3], high[:3]
    if len(low) != 3 or subject == "channels":
        return False
    if subject == "picture" or dtype == np.uint8:
        return True
    if subject != "array":
        return False
    ranges = high / 2 - low / 2
    return ranges.max() / MAX_COLOUR_RATIO <= ranges.min() or is_8_bit(survey.samples.draw.values)


def is_8_bit(values: Array) -> bool:
    """Return whether all values are levels from 0 to 255, as they are or scaled to their type."""
    if values.min() < 0 or values.max() > max(255, full_scale(values.dtype)):
        return False
    forms = (values.astype(np.float64) * by for by in (1, 255 / full_scale(values.dtype)))
    return any(
        levels.max() < 255.5 and np.allclose(levels, np.rint(levels), rtol=1e-6, atol=0)
        for levels in forms
    )
