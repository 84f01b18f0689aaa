"""Completes pixels that lack some bands, from the prototype that is nearest in the other bands.

This is the nearest-prototype strategy of Hathaway and Bezdek (2001). A pixel's class then follows
from the bands that it has, under any algorithm and on any device.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Floats, Mask
from fcmseg.core.chunks import Chunk, in_dtype
from fcmseg.core.sampling import draw_samples
from fcmseg.core.seeding import plus_plus_seeds
from fcmseg.image import Image, across_channels
from fcmseg.model import Model
from fcmseg.pipeline.devices import RoamingBackend
from fcmseg.pipeline.passes import WindowChunks
from fcmseg.pipeline.screening.survey import Survey
from fcmseg.threads import CACHE_VALUES, Threads, blocks

DRAW_SIZE, LLOYD_STEPS = 4096, 12
# A fit's pixels are completed from twice as many prototypes as classes, within these limits.
MIN_PROTOTYPES, MAX_PROTOTYPES = 16, 64
# Scaled values are clamped here, so that a fill value's square cannot hide the others.
MAX_SCALED = 1e6


class Prototypes(NamedTuple):
    """Whole pixels that stand in for what others lack."""

    values: Floats  # (k, d), in the image's units
    scale: Floats  # what each band's differences are multiplied by
    penalties: Floats | float = 0.0  # what is added to each one's squared distances

    @classmethod
    def of_model(cls, model: Model) -> "Prototypes":
        """Return a model's centers, so that a pixel goes to the class nearest in its bands."""
        shape = len(model.centers), model.pixel_type.channels
        features = model.features
        scale = features.scale if features.lab_white is None else features.scale.max()
        return cls(np.broadcast_to(model.centers, shape), np.broadcast_to(scale, shape[1:]))

    def complete(self, threads: Threads, image: Image) -> Image:
        """Return the image with a value in each of its `gaps`."""
        if image.gaps is None:
            return image
        pixels = np.array(image.pixels, order="C")
        rows, gaps = pixels.reshape(-1, image.channels), image.gaps.reshape(-1, image.channels)
        offset, table = np.median(self.values, axis=0), in_dtype(self.values, pixels.dtype)
        points = _scaled(self.values, offset, self.scale)

        def fill(span: slice) -> None:
            own = span.start + np.flatnonzero(across_channels(np.logical_or, gaps[span]))
            values, lacks = rows[own], gaps[own]
            scaled = _scaled(np.where(lacks, offset, values), offset, self.scale)
            nearest = _costs(scaled, ~lacks, points, self.penalties).argmin(axis=1)
            rows[own] = np.where(lacks, table[nearest], values)

        threads.map(fill, blocks(len(rows), CACHE_VALUES // max(image.channels, len(table))))
        return replace(image, pixels=pixels)


def marked(image: Image) -> Image:
    """Return the image with its NaNs and infinities as gaps."""
    if image.pixels.dtype.kind != "f" or (finite := np.isfinite(image.pixels)).all():
        return image
    return image.lacking(~finite)


def without_gaps(policy: str, image: Image) -> Image:
    """Return a marked image under `--gaps drop`, or under `keep`, which drops only what it must."""
    if image.gaps is None:
        return image
    lacking = image.gaps if policy == "drop" else ~np.isfinite(image.pixels)
    return replace(image, gaps=None).only(~across_channels(np.logical_or, lacking))


def without_bands(bands: tuple[int, ...], image: Image) -> Image:
    """Return the image with these bands as gaps throughout."""
    return image.lacking(np.broadcast_to(np.isin(range(image.channels), bands), image.pixels.shape))


def find_prototypes(survey: Survey, classes: int, seed: int) -> Prototypes:
    """Return k-means centers of a draw of the pixels, by distances over the bands that each has."""
    chunks = WindowChunks(survey.machine, [raster.cut() for raster in survey.rasters], _open_rows)
    draw = draw_samples(chunks, DRAW_SIZE, RoamingBackend(survey.machine.device, survey.home))
    values, weights = draw.values.astype(np.float64), draw.weights
    has = np.isfinite(values)
    # A band that the draw never has is a constant, within the range of the others.
    values[:, ~has.any(axis=0)] = np.median(values[has])
    shares = [0.01, 0.5, 0.99]
    low, offset, high = np.nanquantile(
        np.where(np.isinf(values), np.nan, values), shares, axis=0, method="nearest"
    )
    scale = 0.5 / np.where(high / 2 - low / 2 > 1e-300, high / 2 - low / 2, 0.5)
    points = _scaled(np.where(has, values, offset), offset, scale)

    count = min(max(2 * classes, MIN_PROTOTYPES), MAX_PROTOTYPES, len(points))
    centers = plus_plus_seeds(points, weights, count, 1, 2, np.random.default_rng(seed))[0]
    penalties: Floats | float = 0.0
    for _ in range(LLOYD_STEPS):
        nearest = _costs(points, has, centers, penalties).argmin(axis=1)
        members = (nearest == np.unique(nearest)[:, np.newaxis]) * weights
        seen = members @ has
        centers = members @ points / np.where(seen > 0, seen, 1)
        errors = np.square(points - (members > 0).T @ centers)
        _borrow_unseen(centers, seen > 0)
        # As in a mixture, rare prototypes pay. Otherwise one that joins the bands of two classes
        # would keep the pixels that have the bands of only one.
        variance = (weights @ (errors * has)).sum() / seen.sum()
        penalties = -2 * variance * np.log(members.sum(axis=1) / weights.sum())
    return Prototypes(2 * (centers / (2 * scale) + offset / 2), scale, penalties)


def _borrow_unseen(centers: Floats, seen: Mask) -> None:
    """Give each center the bands that none of its pixels has, from the nearest that has them."""
    own = centers.copy()
    for index in np.flatnonzero(~seen[:, seen.any(axis=0)].all(axis=1)):
        shared = seen & seen[index]
        squares = (np.square(own - own[index]) * shared).sum(axis=1)
        order = np.argsort((squares + 1e-9) / (shared.sum(axis=1) + 1e-18), kind="stable")
        lenders = order[seen[order].argmax(axis=0)]
        centers[index] = np.where(seen[index], own[index], own[lenders, range(own.shape[1])])


def _scaled(values: Floats, offset: Floats, scale: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.asarray(((values - offset) * scale).clip(-MAX_SCALED, MAX_SCALED))


def _costs(points: Floats, has: Mask, centers: Floats, penalties: Floats | float) -> Floats:
    """Return squared distances, but for a constant, over the bands that each point has.

    A point must be 0 in its other bands.
    """
    return np.asarray(has @ np.square(centers.T) - points @ (2 * centers.T) + penalties)


def _open_rows(image: Image) -> Chunk:
    """Return the valid pixels as floats, with infinity in their gaps."""
    rows = Chunk.of_pixels(image.pixels, image.valid)
    values = rows.values.astype(np.result_type(rows.values, np.float32))
    if image.gaps is not None:
        values[image.gaps.reshape(-1, image.channels)] = np.inf
    return rows._replace(values=values).compacted()
