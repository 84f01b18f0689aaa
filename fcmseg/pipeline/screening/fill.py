"""Finds fill that no file declares: one exact value on a solid area of an otherwise noisy image.

It must lie apart from the other values, or else sharply surround them. A background that is clipped
at 0, and cells that saturate, run on into the values beside them, and so are data.
"""

from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.core.chunks import Chunk
from fcmseg.core.sampling import Draw, quantiles
from fcmseg.core.screen import Fill
from fcmseg.image import Image, Window, across_channels, full_scale
from fcmseg.pipeline.screening.colours import is_8_bit
from fcmseg.pipeline.screening.planes import Planes, map_planes, over_blocks, plane_axes
from fcmseg.pipeline.screening.strays import MAX_SHARE
from fcmseg.pipeline.screening.survey import Survey

# A value's gap is its distance from the nearest others, as a share of their range. Both leave out
# this share of the others. The nearest are no more than that share of the value's own pixels.
TAIL_SHARE, RIM_SHARE = 0.005, 0.05
# The least gaps of fill: of a large area at the edge, of most, and of a sentinel such as -9999.
EDGE_GAP, LOW_GAP, SENTINEL_GAP = 0.04, 0.1, 5
# Above the others, where saturation lies: at a map's edge, elsewhere, and beyond any instrument.
WHITE_EDGE_GAP, HIGH_GAP, ABSURD_GAP = 0.25, 1, 1000
# A gap counts only if it is this many times the usual step from one level to the next.
MIN_GAP_LEVELS = 2.5
# 2 x 2 blocks for each pixel: of a strip, of a patch that is no mere spot, and of a large area.
STRIP, PATCH, AREA = 0.25, 0.75, 0.98
# An image is not noisy if this share of its other neighbours are equal.
MAX_FLAT_SHARE = 0.8
# A border is sharp if the step across it is this many times that between other neighbours.
SHARP_STEP = 3
# A value among the others matters only if this share of the pixels has it.
COMMON_SHARE = 0.02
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
        distances = _distances(own, np.take(self.fill.value, self.channels), self.ranges)
        return bool(distances.min() < self.gap / 2)


class _Evidence(NamedTuple):
    """Where a value lies in an image. All but the sums of steps count pixels, or pairs of them."""

    pixels: float
    blocks: float
    on_edge: float
    edge: float  # all valid pixels there
    border_pairs: float
    border_steps: float
    other_pairs: float
    other_steps: float
    flat_pairs: float


def holds(fill: Fill, image: Image) -> Mask:
    """Return where valid pixels hold the fill. Their gaps are not compared."""
    equal = _equal(fill, image.pixels)
    if fill.by_band:
        found = across_channels(np.logical_or, equal)
    else:
        found = across_channels(np.logical_and, equal if image.gaps is None else equal | image.gaps)
    return found if image.valid is None else found & image.valid


def _equal(fill: Fill, pixels: Array) -> Mask:
    row = fill.row(pixels.dtype)
    return np.asarray(pixels == (row if fill.scalar is None else row[0]))  # which is far quicker


def without_fills(fills: tuple[Fill, ...], image: Image) -> Image:
    """Return the image without the pixels, or the single values, that are fill."""
    for fill in fills:
        if fill.by_band:
            image = image.lacking(_equal(fill, image.pixels))
        else:
            image = image.only(~holds(fill, image))
    return image


def count_fills(survey: Survey, fills: tuple[Fill, ...]) -> Array:
    """Return how many pixels hold each fill, and none of those before it."""
    return reduce(np.add, survey.machine.run("screening", survey.rasters, partial(_count, fills)))


def _count(fills: tuple[Fill, ...], image: Image, _: Window) -> Array:
    counts = np.zeros(len(fills), int)
    for index, fill in enumerate(fills):
        counts[index] = np.count_nonzero(holds(fill, image))
        if counts[index] and index + 1 < len(fills):
            image = without_fills((fill,), image)
    return counts


def may_have_fill(header: Image) -> bool:
    """Return whether to look for fill: not in a table or a picture, whose backdrop is a class."""
    is_picture = header.pixels.itemsize == 1 or (header.subject, header.channels) == ("picture", 3)
    return bool(plane_axes(header)) and not (is_picture and _may_be_picture(header))


def candidates(survey: Survey, known: tuple[Fill, ...] = ()) -> list[Fill]:
    """Return the commonest value and the extremes, unless a quick look shows them to be data."""
    rows, extent, header = survey.profile, survey.samples.extent, survey.header
    values, repeats, found = rows.values, rows.repeats, []
    if len(values) <= MIN_OTHER_VALUES:
        return []
    commonest = repeats.argmax()
    is_common = repeats[commonest] > COMMON_SHARE * extent.weight
    if is_common and np.count_nonzero(3 * repeats > repeats[commonest]) < 3:
        is_end = survey.has_levels and commonest in (0, len(values) - 1)
        found += [values[commonest]] * (not is_end or _is_volume(header))
    by_band = [Fill(fill.value, by_band=True) for fill in known if fill.scalar is not None]
    for extreme, is_high in (extent.low, False), (extent.high, True):
        if header.subject == "map" and not extreme.any():
            found.append(extreme)
        elif survey.has_levels:
            found += [extreme] * _stands_off(values[:, 0], repeats, is_high)
        else:
            # A draw can miss a small area, so how far the value lies must tell.
            band = extreme.argmax() if is_high else extreme.argmin()
            value, column = extreme[band].item(), values[:, band]
            is_far, own = _lies_far(column, value), np.flatnonzero(column == value)
            repeated = repeats[own] @ (values[own] == extreme).all(axis=1) if len(own) else 0
            found += [extreme] * bool(
                repeated >= MIN_PIXELS or (is_far and (extreme == value).all())
            )
            # Zeros in one band are often real, unless they fill whole pixels too.
            by_band += [Fill((value,) * len(extreme), by_band=True)] * (is_far and value != 0)
    # Adding 0 turns -0.0 into 0.0.
    fills = [Fill(tuple((row + 0).tolist())) for row in found] + by_band * (header.channels > 1)
    return [fill for fill in dict.fromkeys(fills) if fill not in known]


def _stands_off(levels: Array, counts: Floats, is_high: bool) -> bool:
    """Return whether the lowest or highest of the levels is repeated, and may have a fill's gap."""
    if counts[-1 if is_high else 0] < MIN_PIXELS:
        return False
    levels, counts = (levels[::-1], counts[::-1]) if is_high else (levels, counts)
    running = counts[1:].cumsum()
    others = running[-1].item()
    rim, tail = RIM_SHARE * counts[0].item(), TAIL_SHARE * others
    near, first, last = levels[1:][
        running.searchsorted((min(rim, tail), tail, others - tail))
    ].tolist()
    return bool(abs(near - levels[0].item()) >= EDGE_GAP * abs(last - first))


def _lies_far(column: Array, value: float) -> bool:
    """Return whether a value has a sentinel's gap from all the others that were drawn."""
    others = column[column != value]
    if not len(others):
        return False
    few = np.sort(others[::16])
    low, high = few[[len(few) // 100, -1 - len(few) // 100]].tolist()
    gap = others.min().item() - value if value < low else value - others.max().item()
    return bool(gap > SENTINEL_GAP * (high - low))


def find_fills(survey: Survey, known: tuple[Fill, ...]) -> Iterator[tuple[Suspect, int]]:
    """Yield each value of one raster that passes for fill, with its number of pixels."""
    header = survey.header
    for fill in candidates(survey, known):
        suspect = _place(survey.profile, fill)
        if suspect is None or not _is_worth_a_pass(suspect, header, known):
            continue
        if not _is_backdrop(suspect, header, survey.profile.values):
            parts = map_planes(survey.machine, survey.rasters, partial(_gather, suspect))
            evidence = _Evidence(*np.sum([*parts], axis=0))
            if _is_fill(suspect, evidence, header, survey.census.valid):
                yield suspect, int(evidence.pixels)


def _is_worth_a_pass(suspect: Suspect, header: Image, known: tuple[Fill, ...]) -> bool:
    """Return whether a value may be fill, before its place in the image is known."""
    fill, gap = suspect.fill, suspect.gap
    if fill.by_band:
        return gap >= (LOW_GAP if Fill(fill.value) in known else SENTINEL_GAP)
    least = _least_gap(suspect, header, on_edge=True) if suspect.may_be_saturation else EDGE_GAP
    return gap >= least or _is_volume(header) or _is_map_zero(fill, header)


def _least_gap(suspect: Suspect, header: Image, *, on_edge: bool) -> float:
    """Return the gap from which a solid area is fill."""
    if not suspect.may_be_saturation:
        return LOW_GAP
    return WHITE_EDGE_GAP if on_edge and header.subject == "map" else HIGH_GAP


def _is_volume(header: Image) -> bool:
    """Return whether this is a volume, or a slice of a subject, where a surround is usual."""
    return sum(length > 1 for length in header.shape) > 2 or header.subject == "anatomy"


def _is_fill(suspect: Suspect, found: _Evidence, header: Image, valid: int) -> bool:
    if found.pixels < MIN_PIXELS or not found.flat_pairs < MAX_FLAT_SHARE * found.other_pairs:
        return False
    fill, gap, solidity = suspect.fill, suspect.gap, found.blocks / found.pixels
    if gap > SENTINEL_GAP and found.pixels > MAX_SHARE * valid:  # too many to be strays
        return True
    if solidity < (PATCH if suspect.may_be_saturation and not found.on_edge else STRIP):
        return False
    if gap >= _least_gap(suspect, header, on_edge=found.on_edge > 0):
        return True
    if not found.on_edge:
        return False
    usual_step = found.other_steps / found.other_pairs
    step = found.border_steps / max(found.border_pairs, 1) / usual_step
    is_sharp = step >= SHARP_STEP
    if _is_map_zero(fill, header):  # but a map of rainfall or height runs smoothly down to 0
        return header.channels > 1 or step >= 1
    if _is_volume(header) and 2 * found.on_edge > found.edge:
        is_background = header.subject == "anatomy" and fill.scalar == 0
        return is_sharp or suspect.is_between or is_background
    return is_sharp and gap >= EDGE_GAP and solidity >= AREA and not suspect.may_be_saturation


def _is_map_zero(fill: Fill, header: Image) -> bool:
    """Return whether this is 0 on a map, where by custom it lies around the scene."""
    return fill.scalar == 0 and not fill.by_band and header.subject == "map"


def _may_be_picture(header: Image) -> bool:
    is_scan = header.channels == 1 and _is_volume(header) and header.subject != "picture"
    return header.channels <= 4 and header.subject not in ("map", "anatomy") and not is_scan


def _is_backdrop(suspect: Suspect, header: Image, values: Array) -> bool:
    """Return whether it is a colour picture's white, or a level of a converted 8-bit one."""
    if not _may_be_picture(header):
        return False
    white = full_scale(values.dtype)
    if header.channels == 3 and suspect.fill.scalar == white and suspect.gap < SENTINEL_GAP:
        return True
    return is_8_bit(np.vstack([values, suspect.fill.row(values.dtype)]))


def _place(rows: Draw, fill: Fill) -> Suspect | None:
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
    others, weights, _ = Chunk(
        rows.values.take(channels, axis=1), rows.weights, ~is_own
    ).compacted()
    if weights is None or len(others) < MIN_OTHER_VALUES:
        return None
    low, high = quantiles(others, weights, np.array([TAIL_SHARE, 1 - TAIL_SHARE])).astype(float)
    if not (varies := low < high).any():
        return None
    channels, low, high = channels[varies], low[varies], high[varies]
    value, ranges = value[channels].astype(np.float64), high / 2 - low / 2
    distances = _distances(others[:, varies], value, ranges)
    share = min(TAIL_SHARE, RIM_SHARE * rows.weights[is_own].sum() / weights.sum())
    gap = quantiles(distances[:, np.newaxis], weights, np.array([share])).item()
    steps = np.diff(np.unique(distances)) if EDGE_GAP <= gap < np.inf else ()
    if len(steps) and gap < MIN_GAP_LEVELS * np.median(steps):
        gap = 0
    is_between = bool(((low < value) & (value < high)).all())
    return Suspect(fill, gap, bool((value >= high).all()), is_between, channels, ranges)


def _distances(rows: Array, value: Floats, half_ranges: Floats) -> Floats:
    """Return each row's largest difference from the value, in ranges. Halves cannot overflow."""
    with np.errstate(over="ignore", invalid="ignore"):
        return across_channels(np.maximum, np.abs(rows / 2.0 - value / 2) / half_ranges)


def _gather(suspect: Suspect, planes: Planes) -> Floats:
    """Return a window's `_Evidence`."""
    image, own, valid = planes.image, planes.own, planes.valid
    found = holds(suspect.fill, image)
    blocks = np.count_nonzero(over_blocks(np.logical_and, found[..., np.newaxis]))
    edges = np.zeros(2)
    for axis in -2, -1:
        span, length = planes.window[axis], planes.shape[axis]
        for index in [0] * (span.start == 0) + [-1] * (span.stop == length):
            edges += [
                np.count_nonzero(np.moveaxis(each[own], axis, 0)[index]) for each in (found, valid)
            ]

    # Each pixel of some rows is paired with the next along its row, and with the one below.
    rows, columns = planes.measured_rows(), slice(min(own[-1].stop, image.shape[-1] - 1))
    rows = slice(rows.start, min(rows.stop, image.shape[-2] - 1), rows.step)
    first = np.s_[..., rows, columns]
    sums = np.zeros(5)
    for down, right in (0, 1), (1, 0):
        other = np.s_[
            ..., rows.start + down : rows.stop + down : rows.step, right : columns.stop + right
        ]
        a, b = (
            image.pixels[(*at, slice(None))].take(suspect.channels, axis=-1)
            for at in (first, other)
        )
        steps = _distances(a.astype(np.float64), b.astype(np.float64), suspect.ranges).clip(max=1)
        paired = valid[first] & valid[other]
        border = steps[paired & (found[first] != found[other])]
        inner = steps[paired & ~(found[first] | found[other])]
        sums += np.array([len(border), border.sum(), len(inner), inner.sum(), (inner == 0).sum()])
    return np.array([np.count_nonzero(found[own]), blocks, *edges, *sums])
