"""What the page's viewer draws: the original, the labels and the uncertainty, packed small."""

import io
import math
import zlib
from base64 import b64encode
from collections.abc import Mapping
from typing import Any

import numpy as np
import PIL.Image

from fcmseg.arrays import Array, Floats
from fcmseg.image import Image
from fcmseg.io.metadata import bands_of
from fcmseg.records import record
from fcmseg.report.grid import Grid
from fcmseg.report.html.charts import drawable
from fcmseg.report.html.shown import UNCERTAINTY_STEPS
from fcmseg.result import Result

# The source's channels that are shown as red, green and blue. Two give magenta and green.
SHOWN_CHANNELS = {1: [0], 2: [0, 1, 0], 3: [0, 1, 2]}
STRETCH_PERCENTILES = (0.1, 99.9)
# An 8-bit grey image that stays below this level is stretched, as deeper ones are.
DIM_GREY = 192
# Up to this many pixels, the original is stored without loss, since it is shown enlarged.
LOSSLESS_PIXELS = 400_000
JPEG_QUALITY = 85
THUMBNAIL_SIDE = 144
MAX_ASPECT = 12


@record
class Viewer:
    data: dict[str, Any]  # for the page's script
    aspect: float
    thumbnail: str
    note: str | None  # how the picture differs from the stored values


def build_viewer(
    result: Result, grid: Grid, shown: Mapping[str | int, Array], colours: Array
) -> Viewer:
    """Pack the `shown` layers, each as (plane, row, column). `colours` has a row for each class."""
    labels = shown["labels"]
    original, palette, note = _for_display(result, shown)
    # Bytes of one kind compress better together than interleaved.
    layers = [labels.astype(np.uint8), (labels.astype(np.uint16) >> 8).astype(np.uint8)]
    if "uncertainty" in shown:
        layers.append(shown["uncertainty"])
    lossless = labels.size <= LOSSLESS_PIXELS
    data = {
        "width": labels.shape[2],
        "height": labels.shape[1],
        "picks": [grid.picks[axis].tolist() for axis in grid.stack_axes],
        "originals": [_data_url(plane, lossless) for plane in original],
        "layers": b64encode(zlib.compress(np.stack(layers, axis=1).tobytes(), 3)).decode(),
        "steps": UNCERTAINTY_STEPS,
        "colours": colours.tolist(),
        "numbers": result.numbers,
        "palette": palette.tolist(),
        "start": _first_plane(labels),
    }
    aspect = _aspect(result.header, grid)
    return Viewer(data, aspect, _thumbnail(labels[data["start"]], colours, aspect), note)


def _for_display(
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
        # A slice at a time, to keep the float copies small.
        for part, target in zip(
            np.atleast_2d(plane), np.atleast_2d(scaled[..., channel]), strict=True
        ):
            level: Floats = np.nan_to_num(part.astype(np.float64), nan=low).clip(low, high)
            target[...] = np.rint((level - low) / (high - low) * 255)
    return scaled


def _first_plane(labels: Array) -> int:
    """Return the plane to open on: the middle one of those with most labelled pixels."""
    filled = np.count_nonzero(labels, axis=(1, 2))
    fullest = np.flatnonzero(filled == filled.max())
    return int(fullest[len(fullest) // 2])


def _aspect(image: Image, grid: Grid) -> float:
    """Return width over height, by the voxel size. Strips are widened so that they show."""
    if len(grid.plane_axes) == 1:
        return MAX_ASPECT
    down, across = grid.plane_axes
    aspect = image.shape[across] / image.shape[down]
    if image.spacing and all(0 < image.spacing[axis] < math.inf for axis in grid.plane_axes):
        aspect *= image.spacing[across] / image.spacing[down]
    return min(max(aspect, 1 / MAX_ASPECT), MAX_ASPECT)


def _thumbnail(labels: Array, colours: Array, aspect: float) -> str:
    size = round(THUMBNAIL_SIDE * min(aspect, 1)), round(THUMBNAIL_SIDE / max(aspect, 1))
    picture = PIL.Image.fromarray(np.insert(colours, 0, 24, axis=0)[labels])
    return _data_url(np.asarray(picture.resize(size, PIL.Image.Resampling.BOX)), lossless=False)


def _data_url(pixels: Array, lossless: bool) -> str:
    picture = PIL.Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    kind = "png" if lossless else "jpeg"
    stream = io.BytesIO()
    picture.save(stream, kind, quality=JPEG_QUALITY, compress_level=3)
    return f"data:image/{kind};base64,{b64encode(stream.getvalue()).decode()}"
