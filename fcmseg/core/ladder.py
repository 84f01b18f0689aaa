"""The summaries that a fit climbs before it goes over all the samples, and their sizes."""

from fcmseg.backends.host import has_keys
from fcmseg.core.projection import MIN_CHANNELS
from fcmseg.core.samples import DRAW_SIZE, MIN_DISTINCT, Samples
from fcmseg.core.space import FeatureSpace
from fcmseg.core.summary import MAX_GRID_CHANNELS, Summary, summarise

FINE_POINTS, FINE_POINTS_PER_CLASS = 4096, 64
# Where a full pass is dear, a finer summary saves more than it costs.
SAMPLES_PER_FINE_POINT, MAX_FINE_POINTS_PER_CLASS = 128, 1024
# The most that the top has: points a class, and a share of the samples. A projected one costs more
# to make, and less to pass over.
DRAWN_TOP, PROJECTED_TOP = (4096, 1 / 8), (2048, 1 / 2)
MAX_TOP_BYTES = 26 << 20


def pass_length(samples: Samples) -> int:
    """Return how many rows a full pass goes over, as far as the memory budget has no say in it."""
    distinct, extent = samples.distinct, samples.extent
    count = extent.pixels if distinct is None else len(distinct.values)
    return min(count, MIN_DISTINCT) if has_keys(extent.low.reshape(1, -1)) else count


def fine_size(count: int, clusters: int) -> int:
    """Return how many points the first summary of so many samples aims at."""
    affordable = min(count // SAMPLES_PER_FINE_POINT, MAX_FINE_POINTS_PER_CLASS * clusters)
    return max(FINE_POINTS, FINE_POINTS_PER_CLASS * clusters, affordable)


def top_size(count: int, clusters: int, channels: int, itemsize: int) -> int:
    """Return the size of a second summary, which is a power of two, or 0 if it would not pay."""
    per_class, share = DRAWN_TOP if channels < MIN_CHANNELS else PROJECTED_TOP
    most = min(per_class * clusters, share * count, MAX_TOP_BYTES / channels / max(itemsize, 4))
    size = 1 << max(int(most).bit_length() - 1, 0)
    return size if size >= 2 * max(fine_size(count, clusters), DRAW_SIZE) else 0


def plain_ladder(samples: Samples, space: FeatureSpace, fine: int, top: int) -> list[Summary]:
    """Return a summary of about `fine` points, and one of about `top` unless that is 0."""
    if not top:
        return [summarise(samples, space, fine)]
    highest = summarise(samples, space, top)
    # A draw costs a sweep over the samples, so one serves for both.
    if fine > DRAW_SIZE and len(space.low) > MAX_GRID_CHANNELS:
        return down_from(highest, space, fine)
    return [summarise(samples, space, fine), highest]


def down_from(highest: Summary, space: FeatureSpace, size: int) -> list[Summary]:
    """Return a ladder from about `size` points to a larger summary."""
    lower = highest.reduced(space, size)
    return [highest] if lower is highest else [lower, highest]
