"""Finds fill that no file declares: one exact value on a solid area of an otherwise noisy image.

It must lie apart from the other values, or else sharply surround them. A background that is clipped
at 0, and cells that saturate, run on into the values beside them, and so are data.
"""

from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.core.screen import Fill
from fcmseg.image import Image, Window, across_channels
from fcmseg.pipeline.screening.planes import Planes, map_planes, over_blocks
from fcmseg.pipeline.screening.strays import MAX_SHARE
from fcmseg.pipeline.screening.survey import Survey
from fcmseg.pipeline.screening.suspects import (
    MIN_GAP,
    MIN_PIXELS,
    SENTINEL_GAP,
    Suspect,
    candidates,
    is_backdrop,
    is_volume,
    place,
    relative_distances,
)

# The least gap of most fill. Above the other values, where saturation lies, those at a map's edge
# and elsewhere.
LOW_GAP, WHITE_EDGE_GAP, HIGH_GAP = 0.1, 0.25, 1
# 2 x 2 blocks for each pixel: of a strip two pixels wide, and of a large area.
STRIP, AREA = 0.25, 0.98
# So many separate bright patches within an image are cells.
MIN_CELLS = 3
# An image is not noisy if this share of its other neighbours are equal.
MAX_FLAT_SHARE = 0.8
# A border is sharp if the step across it is this many times that between other neighbours.
SHARP_STEP = 3


class _Evidence(NamedTuple):
    """Where a value lies in an image. All but the sums of steps count pixels, or pairs of them."""

    pixels: float
    blocks: float
    patches: float  # the Euler number: separate patches, less their holes
    on_edge: float
    edge: float  # all valid pixels there
    edge_runs: float  # how often the value reaches the edge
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


def find_fills(survey: Survey, known: tuple[Fill, ...]) -> Iterator[tuple[Suspect, int]]:
    """Yield each value that passes for fill, with its number of pixels."""
    header = survey.header
    for fill in candidates(survey, known):
        suspect = place(survey.profile, fill)
        if suspect is None or not _is_worth_a_pass(suspect, header, known):
            continue
        if not is_backdrop(suspect, header, survey.profile.values):
            parts = map_planes(survey.machine, survey.rasters, partial(_gather, suspect))
            evidence = _Evidence(*np.sum([*parts], axis=0))
            if _is_fill(suspect, evidence, header, survey.census.valid):
                yield suspect, int(evidence.pixels)


def _is_worth_a_pass(suspect: Suspect, header: Image, known: tuple[Fill, ...]) -> bool:
    """Return whether a value may be fill, before its place in the image is known."""
    fill, gap = suspect.fill, suspect.gap
    if fill.by_band:
        return gap >= (LOW_GAP if Fill(fill.value) in known else SENTINEL_GAP)
    least = _least_gap(suspect, header, on_edge=True) if suspect.may_be_saturation else MIN_GAP
    return gap >= least or is_volume(header) or _is_map_zero(fill, header)


def _least_gap(suspect: Suspect, header: Image, *, on_edge: bool) -> float:
    """Return the gap from which a solid area is fill."""
    if not suspect.may_be_saturation:
        return LOW_GAP
    return WHITE_EDGE_GAP if on_edge and header.subject == "map" else HIGH_GAP


def _is_fill(suspect: Suspect, found: _Evidence, header: Image, valid: int) -> bool:
    if found.pixels < MIN_PIXELS or not found.flat_pairs < MAX_FLAT_SHARE * found.other_pairs:
        return False
    fill, gap, solidity = suspect.fill, suspect.gap, found.blocks / found.pixels
    if solidity < STRIP:  # scattered values are strays, unless they are too many for that
        return gap > SENTINEL_GAP and found.pixels > MAX_SHARE * valid
    are_cells = found.patches >= MIN_CELLS and found.patches > found.edge_runs
    if are_cells and suspect.may_be_saturation and header.subject != "map":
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
    if is_volume(header) and 2 * found.on_edge > found.edge:
        is_background = header.subject == "anatomy" and fill.scalar == 0
        return is_sharp or suspect.is_between or is_background
    return is_sharp and gap >= MIN_GAP and solidity >= AREA and not suspect.may_be_saturation


def _is_map_zero(fill: Fill, header: Image) -> bool:
    """Return whether this is 0 on a map, where by custom it lies around the scene."""
    return fill.scalar == 0 and not fill.by_band and header.subject == "map"


def _gather(suspect: Suspect, planes: Planes) -> Floats:
    """Return a window's `_Evidence`."""
    image, own, valid = planes.image, planes.own, planes.valid
    found = holds(suspect.fill, image)
    pixels, blocks = (
        np.count_nonzero(found[own]),
        np.count_nonzero(over_blocks(np.logical_and, found[..., np.newaxis])),
    )
    pairs, edges = 0, np.zeros(3)
    for axis, along in (-2, -1), (-1, -2):
        span, length = planes.window[axis], planes.shape[axis]
        # The window's own lines along the other axis, each with any pixel beyond its end.
        lines = np.moveaxis(found, axis, 0)[own[axis]]
        paired = lines[..., :-1] & lines[..., 1:]
        pairs += int(np.count_nonzero(paired))
        for index in [0] * (span.start == 0) + [-1] * (span.stop == length):
            on_edge = np.count_nonzero(lines[index][..., own[along]])
            all_valid = np.count_nonzero(np.moveaxis(valid[own], axis, 0)[index])
            edges += np.array([on_edge, all_valid, on_edge - np.count_nonzero(paired[index])])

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
        steps = relative_distances(a.astype(np.float64), b.astype(np.float64), suspect.ranges).clip(
            max=1
        )
        paired = valid[first] & valid[other]
        border = steps[paired & (found[first] != found[other])]
        inner = steps[paired & ~(found[first] | found[other])]
        sums += np.array([len(border), border.sum(), len(inner), inner.sum(), (inner == 0).sum()])
    return np.array([pixels, blocks, pixels - pairs + blocks, *edges, *sums])
