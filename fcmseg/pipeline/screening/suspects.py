"""Picks the values that may be fill, from the samples alone, and measures their gaps."""

from typing import Any, NamedTuple

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.core.chunks import Chunk
from fcmseg.core.sampling import Draw, quantiles
from fcmseg.core.screen import Fill
from fcmseg.image import Image, across_channels, full_scale
from fcmseg.pipeline.screening.colours import is_8_bit
from fcmseg.pipeline.screening.planes import plane_axes
from fcmseg.pipeline.screening.survey import Survey

# A value's gap is its distance from the nearest others, as a share of their range. Both leave out
# this share of the others. The nearest are no more than that share of the value's own pixels.
TAIL_SHARE, RIM_SHARE = 0.005, 0.05
# The least gap of any fill, of a sentinel such as -9999, and of what no instrument could measure.
MIN_GAP, SENTINEL_GAP, ABSURD_GAP = 0.04, 5, 1000
# A gap counts only if it is this many times the usual step from one level to the next.
MIN_GAP_LEVELS = 2.5
# A value among the others matters only if this share of the pixels has it.
COMMON_SHARE = 0.02
COARSE_LEVELS = 512
MIN_PIXELS, MIN_OTHER_VALUES, MAX_CHANNELS = 4, 8, 8


class Suspect(NamedTuple):
    """A value that may be fill, and how it lies among the others."""

    fill: Fill
    gap: float
    is_above: bool  # whether it is above the others, in every channel
    is_between: bool  # whether it is among them, in every channel
    channels: Array  # those that were compared
    ranges: Floats  # of the other values, in those channels

    @property
    def may_be_signal(self) -> bool:
        """Whether an instrument could have measured the value."""
        return min(self.fill.value) >= 0 and self.gap < ABSURD_GAP

    @property
    def may_be_saturation(self) -> bool:
        """Whether the value could be that of cells or clouds that are too bright to measure."""
        return self.is_above and self.may_be_signal

    def is_class_of(self, centers: Floats) -> bool:
        """Return whether one of a model's centers is nearer to the value than to the others."""
        own = np.broadcast_to(centers, (len(centers), len(self.fill.value)))[:, self.channels]
        distances = relative_distances(own, np.take(self.fill.value, self.channels), self.ranges)
        return bool(distances.min() < self.gap / 2)


def may_have_fill(header: Image) -> bool:
    """Return whether to look for fill: not in a table or a picture, whose backdrop is a class."""
    is_picture = header.pixels.itemsize == 1 or (header.subject, header.channels) == ("picture", 3)
    return bool(plane_axes(header)) and not (is_picture and _may_be_picture(header))


def has_repeated_extreme(survey: Survey) -> bool:
    """Return whether the lowest or highest level is commoner than one further in, as in no tail."""
    counts = survey.profile.repeats
    if not survey.has_levels or len(counts) <= MIN_OTHER_VALUES:
        return False
    ends, inner = counts[[0, -1]], counts[[MIN_OTHER_VALUES, -1 - MIN_OTHER_VALUES]]
    return bool((ends > 2 * inner + MIN_PIXELS).any())


def candidates(survey: Survey, known: tuple[Fill, ...] = ()) -> list[Fill]:
    """Return the commonest value and the extremes, unless a quick look shows them to be data."""
    rows, extent, header = survey.profile, survey.samples.extent, survey.header
    values, repeats, found = rows.values, rows.repeats, []
    if len(values) <= MIN_OTHER_VALUES:
        return []
    commonest = int(repeats.argmax())
    most = repeats.item(commonest)
    if most > COMMON_SHARE * extent.weight and np.count_nonzero(repeats > most / 3) < 3:
        is_end = survey.has_levels and commonest in (0, len(values) - 1)
        found += [values[commonest]] * (not is_end or is_volume(header))
    by_band = [Fill(fill.value, by_band=True) for fill in known if fill.scalar is not None]
    for extreme, is_high in (extent.low, False), (extent.high, True):
        if header.subject == "map" and not extreme.any():
            found.append(extreme)
        elif survey.has_levels:
            found += [extreme] * _stands_off(values[:, 0], repeats, is_high)
        else:
            # A draw can miss a small area, so how far the value lies must tell.
            band = extreme.argmax() if is_high else extreme.argmin()
            value = extreme[band].item()
            is_far, own = _lies_far(values[:, band], value), values[repeats >= MIN_PIXELS]
            is_repeated = len(own) and (own[own[:, band] == value] == extreme).all(axis=1).any()
            found += [extreme] * bool(is_repeated or (is_far and (extreme == value).all()))
            # Zeros in one band are often real, unless they fill whole pixels too.
            by_band += [Fill((value,) * len(extreme), by_band=True)] * (is_far and value != 0)
    if not found and not by_band:
        return []
    # Adding 0 turns -0.0 into 0.0.
    fills = [Fill(tuple((row + 0).tolist())) for row in found] + by_band * (header.channels > 1)
    return [fill for fill in dict.fromkeys(fills) if fill not in known]


def _stands_off(levels: Array, counts: Floats, is_high: bool) -> bool:
    """Return whether the lowest or highest of the levels is repeated, and may have a fill's gap."""
    if (own := counts.item(-1 if is_high else 0)) < MIN_PIXELS:
        return False
    levels, counts = (levels[::-1], counts[::-1]) if is_high else (levels, counts)
    value = levels.item(0)
    start = 2 if _is_twin(levels.item(1), value) else 1
    levels, counts = levels[start:], counts[start:]
    if (size := len(counts) // COARSE_LEVELS) > 1:
        # A long running sum is slow. Groups of levels can only overstate the gap.
        grouped = np.add.reduceat(counts, np.arange(0, len(counts), size))
        near, first, last = (size * rank for rank in _tail_ranks(grouped, own))
        if first + size >= last:
            return True
        near, first = near + size - 1, first + size - 1
    else:
        near, first, last = _tail_ranks(counts, own)
    gap, reach = levels.item(near) - value, levels.item(last) - levels.item(first)
    return bool(abs(gap) >= MIN_GAP * abs(reach))


def _tail_ranks(counts: Floats, own: float) -> list[int]:
    """Return where the others' rim ends, and where their range starts and ends."""
    running = counts.cumsum()
    others = running.item(-1)
    rim, tail = RIM_SHARE * own, TAIL_SHARE * others
    return list(running.searchsorted((min(rim, tail), tail, others - tail)).tolist())


def _is_twin(values: Any, value: float) -> Any:
    """Return which values are a second code beside this one, as -9998 is beside -9999."""
    return (not 0 <= value <= 255) & ((values == value - 1) | (values == value + 1))


def _lies_far(column: Array, value: float) -> bool:
    """Return whether a value has a sentinel's gap from all the others that were drawn."""
    few = np.sort(column[::16])
    few = few[few != value]
    if not len(few):
        return False
    low, high = few.item(len(few) // 100), few.item(-1 - len(few) // 100)

    def has_gap(others: Array) -> bool:
        gap = others.min().item() - value if value < low else value - others.max().item()
        return bool(gap > SENTINEL_GAP * (high - low))

    return has_gap(few) and has_gap(column[column != value])


def is_volume(header: Image) -> bool:
    """Return whether this is a volume, or a slice of a subject, where a surround is usual."""
    return sum(length > 1 for length in header.shape) > 2 or header.subject == "anatomy"


def _may_be_picture(header: Image) -> bool:
    is_scan = header.channels == 1 and is_volume(header) and header.subject != "picture"
    return header.channels <= 4 and header.subject not in ("map", "anatomy") and not is_scan


def is_backdrop(suspect: Suspect, header: Image, values: Array) -> bool:
    """Return whether it is a colour picture's black or white, or a converted 8-bit level."""
    if not _may_be_picture(header):
        return False
    white = full_scale(values.dtype)
    is_plain = header.channels == 3 and suspect.fill.scalar in (0, white) and values.min() >= 0
    # Measurements seldom use half of their type's range.
    if is_plain and values.max() <= white and np.quantile(values, 0.98) > white / 2:
        return True
    return is_8_bit(np.vstack([values, suspect.fill.row(values.dtype)]))


def place(rows: Draw, fill: Fill) -> Suspect | None:
    """Return how a value lies among the others, or None if they are only a few flat values."""
    value = fill.row(rows.values.dtype)
    is_equal = rows.values == value
    if fill.by_band:  # in the band that has most of it, or else comes nearest
        distances = np.abs(rows.values[0] / 2 - value / 2)
        counts = rows.weights @ is_equal
        channels = np.array([counts.argmax() if counts.any() else distances.argmin()])
        is_own = is_equal[:, channels[0]]
    else:
        channels = np.arange(0, len(value), -(-len(value) // MAX_CHANNELS))
        is_own = across_channels(np.logical_and, is_equal)
    compared = rows.values.take(channels, axis=1)
    is_twin = across_channels(np.logical_and, _is_twin(compared, fill.value[channels[0]]))
    others, weights, _ = Chunk(compared, rows.weights, ~(is_own | is_twin)).compacted()
    if weights is None or len(others) < MIN_OTHER_VALUES:
        return None
    low, high = quantiles(others, weights, np.array([TAIL_SHARE, 1 - TAIL_SHARE])).astype(float)
    if not (varies := low < high).any():
        return None
    channels, low, high = channels[varies], low[varies], high[varies]
    value, ranges = value[channels].astype(np.float64), high / 2 - low / 2
    distances = relative_distances(others[:, varies], value, ranges)
    share = min(TAIL_SHARE, RIM_SHARE * rows.weights[is_own].sum() / weights.sum())
    gap = quantiles(distances[:, np.newaxis], weights, np.array([share])).item()
    steps = np.diff(np.unique(distances)) if MIN_GAP <= gap < np.inf else ()
    if len(steps) and gap < MIN_GAP_LEVELS * np.median(steps):
        gap = 0
    is_between = bool(((low < value) & (value < high)).all())
    return Suspect(fill, gap, bool((value >= high).all()), is_between, channels, ranges)


def relative_distances(rows: Array, value: Floats, half_ranges: Floats) -> Floats:
    """Return each row's largest difference from the value, in ranges. Halves cannot overflow."""
    with np.errstate(over="ignore", invalid="ignore"):
        return across_channels(np.maximum, np.abs(rows / 2.0 - value / 2) / half_ranges)
