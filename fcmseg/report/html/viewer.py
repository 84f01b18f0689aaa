"""What the page's viewer draws: the original, the labels and the uncertainty, packed small."""

import io
import math
import zlib
from base64 import b64encode
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from fcmseg.arrays import Array
from fcmseg.image import Image
from fcmseg.records import record
from fcmseg.report.borders import LINE_COLOUR
from fcmseg.report.display import for_display
from fcmseg.report.grid import Grid
from fcmseg.report.html.shown import UNCERTAINTY_STEPS
from fcmseg.result import Result

# Up to this many pixels, the original is stored without loss, since it is shown enlarged.
LOSSLESS_PIXELS = 400_000
LOSSLESS_STILL_VALUES = 50_000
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
    original, palette, note = for_display(result, shown)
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
        "line": LINE_COLOUR,
        "noun": "Region" if result.model.has_regions else "Class",
        "numbers": result.numbers,
        "palette": palette.tolist(),
        "start": _first_plane(labels),
    }
    aspect = _aspect(result.header, grid)
    return Viewer(data, aspect, _thumbnail(labels[data["start"]], colours, aspect), note)


class Stills(NamedTuple):
    """These are one plane's original and its classes, as data URLs."""

    original: str
    classes: str
    aspect: float
    note: str | None


def still_pictures(
    result: Result, grid: Grid, shown: Mapping[str | int, Array], colours: Array
) -> Stills:
    """Draw the first plane of the `shown` layers, which are as `build_viewer` takes them."""
    original, _, note = for_display(result, shown)
    is_small = original[0].size <= LOSSLESS_STILL_VALUES
    classes = _data_url(_coloured(shown["labels"][0], colours), lossless=True)
    return Stills(_data_url(original[0], is_small), classes, _aspect(result.header, grid), note)


def _coloured(labels: Array, colours: Array) -> Array:
    """Return a picture of labels in their classes' colours, and nearly black where they are 0."""
    return np.asarray(np.insert(colours, 0, 24, axis=0)[labels])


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
    picture = PIL.Image.fromarray(_coloured(labels, colours))
    return _data_url(np.asarray(picture.resize(size, PIL.Image.Resampling.BOX)), lossless=False)


def _data_url(pixels: Array, lossless: bool) -> str:
    picture = PIL.Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    kind = "png" if lossless else "jpeg"
    stream = io.BytesIO()
    picture.save(stream, kind, quality=JPEG_QUALITY, compress_level=3)
    return f"data:image/{kind};base64,{b64encode(stream.getvalue()).decode()}"
