"""The steps of `--algo regions`, which divides an image where the others fit classes to it."""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from fcmseg.algorithms import label_order
from fcmseg.algorithms.regions.fit import Regions, find_regions
from fcmseg.algorithms.regions.sketch import Appearance
from fcmseg.backends.cpu import CpuBackend
from fcmseg.backends.protocol import label_dtype
from fcmseg.core.chunks import clamp_rows
from fcmseg.core.features import FeatureMap, pixel_rows
from fcmseg.core.measures import Measures
from fcmseg.core.samples import Extent
from fcmseg.image import Image, Window
from fcmseg.model import Fit, Model, PixelType, rule_type
from fcmseg.pipeline.screening import Screened
from fcmseg.threads import Threads


class Division(NamedTuple):
    """A division is an image's regions, by rising brightness, and a model that has their means."""

    model: Model
    regions: Regions


def divide(screened: Screened) -> Division:
    """Return the regions of a screened raster, which are for the pixels of its `whole` survey."""
    (usual, options, decided), survey = screened.for_fit(), screened.whole
    header, machine, extent = survey.header, survey.machine, usual.samples.extent
    threads = survey.home.threads if survey.is_held else Threads(1)
    appearance = Appearance.of(usual.samples, options, header)
    run = partial(machine.run, rasters=survey.rasters)
    regions = find_regions(header, run, survey.census.valid, appearance, options, threads)

    work = partial(_measure, regions, extent, bool(decided.strays), survey.gray, threads)
    measures = reduce(Measures.__add__, run("averaging", work=work, halo=regions.halo))
    # A region of a few pixels can lose them all when its borders are placed.
    filled = np.flatnonzero(measures.counts)
    means = measures.means[filled].clip(extent.low, extent.high)
    order = label_order(means)
    numbers = np.zeros(regions.count + 1, label_dtype(len(order)))
    numbers[filled[order] + 1] = np.arange(1, len(order) + 1)
    features = FeatureMap(extent.low.astype(np.float64), np.full(len(extent.low), extent.scale()))
    model = Model(
        algo=options.algo,
        rule=rule_type(options.algo)(),
        pixel_type=PixelType.of(header.pixels),
        gray=survey.gray,
        features=features,
        centers=means[order],
        feature_centers=features.to_features(means[order]),
        metric="euclidean" if options.is_euclidean else options.metric,
        screen=decided,
        fit=Fit(warnings=_count_warnings(len(order), options.clusters)),
    )
    return Division(model, regions.renumbered(numbers))


def _measure(
    regions: Regions,
    usual: Extent,
    has_strays: bool,
    gray: bool,
    threads: Threads,
    image: Image,
    window: Window,
) -> Measures:
    """Return the measures of a window's regions, in which a stray counts as a `usual` value."""
    own = image.without_halo(window, regions.halo, regions.shape)
    rows = pixel_rows(np.asarray(own.pixels), None, gray, threads)
    if has_strays:
        rows = rows._replace(values=clamp_rows(rows.values, usual.low, usual.high))
    labels, origins = regions.label(image, window), np.tile(usual.low, (regions.count, 1))
    return Measures.of(rows, labels.reshape(-1), origins, usual, CpuBackend(threads))


def _count_warnings(found: int, wanted: int | str) -> tuple[str, ...]:
    if isinstance(wanted, str) or found == wanted:
        return ()
    if found < wanted:
        return (f"There is room for only {found} of the {wanted} regions.",)
    return (
        f"There are {found:,} regions, not {wanted}: each piece that the left-out pixels cut off "
        "is a region of its own.",
    )
