"""Gives each sample, and each pixel, its class under a model."""

import numpy as np

from fcmseg.arrays import Array
from fcmseg.backends import host
from fcmseg.backends.keys import has_keys, key_bits
from fcmseg.backends.protocol import label_dtype
from fcmseg.features.colour import luma
from fcmseg.model import Cuts, Model
from fcmseg.samples.chunks import Chunk, in_dtype
from fcmseg.solver.workspace import Workspace
from fcmseg.threads import CACHE_VALUES, Threads, blocks

# Up to this many classes, measuring a colour's distances is quicker than a look-up in 2^24 entries.
MOST_DIRECT_CLUSTERS = 16
# A table for every possible row of this size stays in the cache.
MOST_LISTED_BITS = 16


def label_rows(model: Model, chunk: Chunk, workspace: Workspace) -> Array:
    """A label for every row, valid or not. It depends on the row's values alone."""
    if cuts := _cuts(model, chunk.values):
        return _label_by_cuts(model, cuts, chunk.values, workspace.backend.threads)
    return workspace.load(chunk, model.features).labels(model.feature_centers)


def label_pixels(
    model: Model, pixels: Chunk, samples: Chunk, sample_labels: Array, workspace: Workspace
) -> Array:
    """Spread the samples' labels over the pixels, with 0 for those that are left out."""
    if samples.weights is None:  # the samples are the valid pixels, in order
        if pixels.valid is None:
            return sample_labels
        labels = np.zeros(len(pixels.values), sample_labels.dtype)
        labels[pixels.valid] = sample_labels
        return labels
    if _table_is_quicker(model, pixels.values):
        threads = workspace.backend.threads
        labels = host.look_up(pixels.values, samples.values, sample_labels, threads)
    else:
        labels = label_rows(model, pixels, workspace)
    return _masked(labels, pixels)


def label_values(model: Model, pixels: Chunk, workspace: Workspace) -> Array:
    """What `label_pixels` gives, for pixels whose samples are not at hand."""
    values = pixels.values
    if has_keys(values) and (bits := key_bits(values)) <= MOST_LISTED_BITS:
        keys = np.arange(1 << bits, dtype=f"u{bits // 8}")
        every = Chunk(keys.view(values.dtype).reshape(len(keys), -1))
        table = label_rows(model, every, workspace)
        labels = host.look_up(values, every.values, table, workspace.backend.threads)
    else:
        labels = label_rows(model, pixels, workspace)
    return _masked(labels, pixels)


def _masked(labels: Array, pixels: Chunk) -> Array:
    if pixels.valid is not None:
        labels *= pixels.valid
    return labels


def _cuts(model: Model, values: Array) -> Cuts | None:
    """Integers can lie right on a boundary, where float32 must not contradict the thresholds."""
    thresholds = model.thresholds
    if model.cuts is None and thresholds is not None and has_keys(values):
        return Cuts(thresholds, np.arange(1, len(model.centers) + 1))
    return model.cuts


def _label_by_cuts(model: Model, cuts: Cuts, values: Array, threads: Threads) -> Array:
    labels = np.empty(len(values), label_dtype(len(model.centers)))
    clamp = model.features.clamp

    def label(span: slice) -> None:
        rows = values[span] if clamp is None else values[span].clip(*in_dtype(clamp, values.dtype))
        labels[span] = cuts.labels[np.searchsorted(cuts.thresholds, luma(rows))]

    threads.map(label, blocks(len(values), CACHE_VALUES))
    return labels


def _table_is_quicker(model: Model, values: Array) -> bool:
    return has_keys(values) and (
        key_bits(values) <= MOST_LISTED_BITS
        or model.cuts is not None
        or len(model.centers) > MOST_DIRECT_CLUSTERS
        or not model.features.runs_in_kernels(values.dtype)
    )
