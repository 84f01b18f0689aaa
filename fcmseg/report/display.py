"""Turns an image's values into the 8-bit colours that a page or a preview shows."""

from collections.abc import Mapping

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.io.metadata import bands_of
from fcmseg.result import Result

# The source's channels that are shown as red, green and blue. Two give magenta and green.
SHOWN_CHANNELS = {1: [0], 2: [0, 1, 0], 3: [0, 1, 2]}
STRETCH_PERCENTILES = (0.1, 99.9)
# An 8-bit grey image that stays below this level is stretched, as deeper ones are.
DIM_GREY = 192
LARGEST = 1e305


def for_display(
    result: Result, shown: Mapping[str | int, Array]
) -> tuple[Array, Array, str | None]:
    """Return the original's planes and the classes' values as 8-bit colours, and a note on how."""
    source = result.header
    channels = SHOWN_CHANNELS[min(source.channels, 3)]
    planes = [shown[channel] for channel in channels]
    kept = shown["labels"] != 0
    notes = []
    if source.channels not in (1, 3):
        numbers = (bands_of(source)[channel].number for channel in channels)
        notes.append("channels {}, {} and {} as red, green and blue".format(*numbers))
    is_bright_grey = source.channels == 1 and (planes[0][kept] >= DIM_GREY).any()
    is_bright = source.channels == 3 or is_bright_grey
    if source.pixels.dtype == np.uint8 and is_bright and source.peak in (None, 255):
        ranges = [(0.0, 255.0)] * len(planes)
    else:
        ranges = [_display_range(plane[kept]) for plane in planes]
        if source.channels == 3 or result.model.gray:  # one range keeps the hues
            lows, highs = zip(*ranges, strict=True)
            ranges = [(min(lows), max(highs))] * len(planes)
        span = " from {:.6g} to {:.6g}".format(*ranges[0]) if len(set(ranges)) == 1 else ""
        notes.append("contrast stretched" + span)
    original = _to_bytes(planes, ranges)
    original[~kept] = 0  # what a mask hides does not travel with the page
    values = np.broadcast_to(result.palette, (len(result.palette), source.channels))
    palette = _to_bytes([values[:, channel] for channel in channels], ranges)
    return original, np.broadcast_to(palette, (len(palette), 3)), ", ".join(notes) or None


def _display_range(values: Array) -> tuple[float, float]:
    """Return the range that is spread from black to white. A few outliers do not widen it."""
    if values.size == 0:
        return 0.0, 1.0
    for percentiles in STRETCH_PERCENTILES, (0, 100):
        low, high = map(float, np.percentile(drawable(values), percentiles, method="nearest"))
        if low < high:
            return low, high
    return min(low, 0.0), max(high, 0.0) if high else 1.0


def _to_bytes(planes: list[Array], ranges: list[tuple[float, float]]) -> Array:
    scaled = np.empty((*planes[0].shape, len(planes)), np.uint8)
    for channel, (plane, (low, high)) in enumerate(zip(planes, ranges, strict=True)):
        if plane.dtype == np.uint8 and (low, high) == (0, 255):
            scaled[..., channel] = plane
            continue
        # A slice at a time, to keep the float copies small.
        for part, target in zip(
            np.atleast_2d(plane), np.atleast_2d(scaled[..., channel]), strict=True
        ):
            level: Floats = np.nan_to_num(part.astype(np.float64), nan=low).clip(low, high)
            target[...] = np.rint((level - low) / (high - low) * 255)
    return scaled


def drawable(values: Array) -> Array:
    """Return the values, with wide floats clipped so that their differences do not overflow."""
    is_wide = values.dtype.kind == "f" and values.itemsize > 4
    return np.asarray(values.clip(-LARGEST, LARGEST)) if is_wide else values
