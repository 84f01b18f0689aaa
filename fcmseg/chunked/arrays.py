"""`fcmseg.segment` for a Dask array: the fit runs at once, and the labels are lazy."""

import itertools
import math
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from fcmseg.arrays import Array
from fcmseg.backends.protocol import label_dtype
from fcmseg.chunked.labeller import Labeller
from fcmseg.chunked.scheduling import LocalThreads, Scheduler
from fcmseg.chunked.segmentation import Segmentation
from fcmseg.chunked.source import Passes, Piece
from fcmseg.errors import InputError, OptionError
from fcmseg.image import ChannelAxis, Image, Window, placeholder
from fcmseg.model import Model
from fcmseg.options import Options
from fcmseg.result import Result
from fcmseg.steps import why_not_in_chunks
from fcmseg.threads import Threads, cached_property


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LazyResult(Result):
    """`labels`, `image` and `memberships()` are Dask arrays, in the chunks of the input."""

    lazy_memberships: Any

    @cached_property
    def image(self) -> Any:
        table = self._paints()
        labels: Any = self.labels
        paint = partial(table.take, axis=0)
        return self._laid_out(_with_last_axis(paint, [labels], labels, table.shape[1], table.dtype))

    def memberships(self) -> Any:
        self._fuzzy()
        return self.lazy_memberships


class ArrayPieces:
    """The blocks of an array, each with all its channels."""

    def __init__(self, array: Any, channel_axis: ChannelAxis, mask: Any) -> None:
        if any(map(math.isnan, (*array.shape, *np.shape(mask)))):
            raise InputError("The array's chunks have unknown sizes. Call compute_chunk_sizes().")
        self.outline = Image.from_array(
            placeholder(array.shape, array.dtype),
            channel_axis,
            None if mask is None else placeholder(np.shape(mask), bool),
        )
        axis = self.outline.channel_axis
        pixels = array[..., np.newaxis] if axis is None else da.moveaxis(array, axis, -1)
        chunks = tuple(tuple(filter(None, lengths)) for lengths in pixels.chunks[:-1])
        self.pixels = pixels.rechunk((*chunks, -1))
        # Both have a last axis of one block, so that their blocks pair up.
        self.arrays = [self.pixels]
        if mask is not None:
            self.arrays.append(da.asarray(mask).rechunk(chunks)[..., np.newaxis])
        windows = itertools.product(*map(_spans, chunks))
        blocks = zip(*(each.to_delayed().ravel() for each in self.arrays), strict=True)
        self.pieces = [Piece(at, _image, own) for at, own in zip(windows, blocks, strict=True)]

    def map(self, work: Callable[[Image], Array], length: int, dtype: Any) -> Any:
        """`work` gives `length` values for each pixel of a block."""
        on_block = partial(_on_block, work)
        return _with_last_axis(on_block, self.arrays, self.pixels[..., 0], length, dtype)


def segment_lazily(
    pieces: ArrayPieces,
    options: Options,
    *,
    model: Model | None,
    device: str | None,
    threads: int | None,
) -> LazyResult:
    if reason := why_not_in_chunks(options.algo) or (model and why_not_in_chunks(model.algo)):
        raise OptionError(f"Pass array.compute(), not a Dask array: {reason}.")
    passes = Passes(pieces.pieces, _current_scheduler(threads))
    image = pieces.outline
    segmentation = Segmentation(image, passes, options, model, device=device, threads=threads)
    if not segmentation.is_measured:
        deque(segmentation.label(_discard), maxlen=0)
    labeller = segmentation.labeller
    classes = len(labeller.palette)
    labels = pieces.map(partial(_label_column, labeller), 1, label_dtype(classes))[..., 0]
    memberships = pieces.map(labeller.memberships, classes, np.float32)
    fields = segmentation.fields(
        replace(image, pixels=pieces.pixels, valid=None),
        lambda pixels: memberships.reshape(-1, classes)[pixels].compute(),
    )
    return LazyResult(labels=labels, lazy_memberships=memberships, **fields)


def _current_scheduler(threads: int | None) -> Scheduler:
    """The caller's `distributed.Client`, if there is one."""
    if distributed := sys.modules.get("distributed"):
        from fcmseg.chunked.cluster import Cluster

        try:
            return Cluster(distributed.get_client())
        except ValueError:
            pass
    return LocalThreads(Threads(threads).count)


def _with_last_axis(work: Any, arrays: list[Any], like: Any, length: int, dtype: Any) -> Any:
    """Maps blocks to those of `like`, with a last axis of this length."""
    axes = tuple(range(like.ndim))
    arguments = [item for each in arrays for item in (each, (*axes, -1)[: each.ndim])]
    return da.blockwise(
        work,
        (*axes, like.ndim),
        *arguments,
        new_axes={like.ndim: length},
        concatenate=True,
        align_arrays=False,
        meta=np.empty((0,) * (like.ndim + 1), dtype),
    )


def _spans(lengths: tuple[int, ...]) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise([0, *itertools.accumulate(lengths)])))


def _image(pixels: Array, mask: Array | None = None) -> Image:
    return Image.from_array(pixels, -1, None if mask is None else mask[..., 0])


def _on_block(work: Callable[[Image], Any], *arrays: Array) -> Any:
    return work(_image(*arrays))


def _label_column(labeller: Labeller, block: Image) -> Array:
    return labeller.labels(labeller.pixels(block)).reshape(*block.shape, 1)


def _discard(block: Image, window: Window, labels: Array) -> None:
    """The pass is made for the measures alone."""
