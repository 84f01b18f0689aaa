"""Arrays as inputs that are read in windows, and their labelling with a halo."""

import itertools
import pickle
from dataclasses import replace

import numpy as np

from fcmseg import algorithms
from fcmseg.algorithms.spatial.fit import add_spatial_term
from fcmseg.algorithms.spatial.labeller import Labeller
from fcmseg.backends.cpu import CpuBackend
from fcmseg.core.chunks import Held
from fcmseg.core.features import pixel_rows
from fcmseg.core.samples import collect
from fcmseg.image import Image, padded, within
from fcmseg.model import PixelType
from fcmseg.options import Options
from fcmseg.threads import Threads, one_blas_thread

CPU = CpuBackend(Threads(1))


def shipped(value):
    """Return `value` as another process would receive it."""
    return pickle.loads(pickle.dumps(value))


class Cut:
    """An image or array in windows of one shape, which counts the passes over it."""

    def __init__(self, image, window_shape=None, mask=None):
        self.image = image if isinstance(image, Image) else Image.from_array(image, mask=mask)
        pixels, shape = self.image.pixels, self.image.shape
        self.header = replace(
            self.image, pixels=np.broadcast_to(pixels.dtype.type(), pixels.shape), valid=None
        )
        spans = [
            [slice(start, min(start + step, length)) for start in range(0, length, step)]
            for length, step in zip(shape, window_shape or shape, strict=True)
        ]
        self.windows, self.passes = list(itertools.product(*spans)), 0

    def read(self, window):
        valid = None if self.image.valid is None else self.image.valid[window]
        return replace(self.image, pixels=self.image.pixels[window], valid=valid)

    def map(self, work):
        self.passes += 1
        return (shipped(shipped(work)(self.read(window), window)) for window in self.windows)


def survey_of(inputs, gray):
    rows = [
        pixel_rows(each.image.pixels, each.image.valid, gray, CPU.threads).finite(CPU.threads)
        for each in inputs
    ]
    return collect(Held(rows), CPU)


@one_blas_thread()
def fit(inputs, clusters=3, algo="sfcm", **settings):
    options = Options(algo=algo, clusters=clusters, **settings)
    samples = survey_of(inputs, options.space == "gray")
    model = algorithms.fit(samples, options, pixel_type=PixelType.of(inputs[0].header.pixels))
    return add_spatial_term(model, inputs, samples, options)[0] if options.is_spatial else model


@one_blas_thread()
def apply(model, source, backend=CPU):
    """Return the labels and memberships of `source`, put together from its padded windows."""
    labeller, shape = shipped(Labeller(model, source, backend)), source.image.shape
    labels, maps = np.zeros(shape, int), np.zeros((*shape, len(model.centers)), np.float32)
    for window in source.windows:
        around = padded(window, labeller.halo, shape)
        found = labeller.label(source.read(around), around, within(window, around), backend)
        labels[window] = found.labels.reshape(labels[window].shape)
        maps[window] = found.at(slice(None)).reshape(maps[window].shape)
    return labels, maps
