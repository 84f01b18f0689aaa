"""`fcmseg.segment` for a Dask array: each chunk is a window, and the labels are lazy."""

import itertools
import math
import sys
import zlib
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
from dask.base import compute

from fcmseg.arrays import Array
from fcmseg.errors import InputError
from fcmseg.image import (
    ChannelAxis,
    Image,
    Window,
    checked_marks,
    checked_mask,
    padded,
    placeholder,
    shape_of,
    within,
)
from fcmseg.pipeline.labelled import Labelled
from fcmseg.pipeline.labelling import Labeller
from fcmseg.pipeline.passes import Machine, Raster, Scheduler, Task, in_waves
from fcmseg.pipeline.refining import LabelImage
from fcmseg.pipeline.segmentation import Segmentation
from fcmseg.records import record
from fcmseg.result import Objects, Result
from fcmseg.threads import Threads, cached_property

if TYPE_CHECKING:
    from fcmseg.objects.blocks import PixelMap


def lazy_result(segmentation: Segmentation, min_size: int, threads: int | None) -> Result:
    """Measure now, and return a result whose maps are Dask arrays."""
    if not segmentation.is_measured:
        deque(segmentation.label(bool), maxlen=0)
    final = segmentation.final
    refined = _packed(final.labels, segmentation.raster.windows) if final else None
    maps = LazyMaps(segmentation.raster, segmentation.labeller, threads, refined)
    return replace(segmentation.result(maps), find_objects=partial(maps.objects, min_size))


def as_raster(
    array: Any, channel_axis: ChannelAxis, mask: Any = None, exclude: Any = None, train: Any = None
) -> Raster:
    """Return a Dask array as a raster whose windows are its chunks, each with all channels."""
    if any(map(math.isnan, (*array.shape, *np.shape(mask), *np.shape(exclude)))):
        raise InputError("The array's chunks have unknown sizes. Call compute_chunk_sizes().")
    no_mask = None if mask is None else placeholder(np.shape(mask), bool)
    header = Image.from_array(placeholder(array.shape, array.dtype), channel_axis, no_mask)
    if exclude is not None:
        checked_mask(placeholder(np.shape(exclude), bool), header.shape)
        kept = da.asarray(exclude) == 0
        mask = kept if mask is None else kept & (da.asarray(mask) != 0)
    axis = header.channel_axis
    pixels = array[..., np.newaxis] if axis is None else da.moveaxis(array, axis, -1)
    chunks = tuple(tuple(filter(None, lengths)) for lengths in pixels.chunks[:-1])
    layers = {"array": pixels.rechunk((*chunks, -1)).to_delayed()[..., 0]}
    if train is not None:
        train = da.asarray(train)
        header = replace(header, marks=placeholder(header.shape, np.uint16))
        checked_marks(
            placeholder(train.shape, bool if train.dtype.kind == "f" else train.dtype), header.shape
        )
    for name, layer in ("mask", mask), ("train", train):
        if layer is not None:
            layers[name] = da.asarray(layer).rechunk(chunks).to_delayed()
    edges = [np.cumsum([0, *lengths]).tolist() for lengths in chunks]
    spans = [list(itertools.starmap(slice, itertools.pairwise(each))) for each in edges]

    return Raster(header, list(itertools.product(*spans)), partial(_reader, layers, spans, edges))


def _reader(
    layers: dict[str, Any], spans: list[list[slice]], edges: list[Any], window: Window
) -> Task:
    """Return the task that joins the blocks which a window touches."""
    touched = tuple(
        slice(bisect_right(each, at.start) - 1, bisect_left(each, at.stop))
        for each, at in zip(edges, window, strict=True)
    )
    places = list(itertools.product(*(own[at] for own, at in zip(spans, touched, strict=True))))
    blocks = tuple(block for layer in layers.values() for block in layer[touched].flat)
    return Task(partial(_assemble, list(layers), window, places), blocks)


@record
class LazyMaps:
    """These maps are Dask arrays in the chunks of the input, which are labelled when computed."""

    raster: Raster
    labeller: Labeller
    threads: int | None
    refined: list[Task] | None  # for each window, where the labels are not the model's own

    @cached_property
    def labels(self) -> Any:
        if self.refined:
            return self._joined(self.refined, (), self.labeller.label_dtype)
        return self._array(attrgetter("labels"), (), self.labeller.label_dtype)

    def machine(self) -> Machine:
        """Return a machine for further passes, on the scheduler that is current now."""
        return Machine(current_scheduler(self.threads), self.labeller.device, self.threads)

    def refined_windows(self) -> Iterator[Array] | None:
        """Return each window's labels, or None if they are the model's own."""
        return (task.run() for task in self.refined) if self.refined else None

    def objects(self, min_size: int, header: Image, chosen: list[bool], split: bool) -> Objects:
        """Return the objects of the `chosen` classes, which are found and measured now."""
        raster, labeller = replace(self.raster, header=header), self.labeller
        machine, windows = self.machine(), self.refined_windows()
        if windows is None:
            work = partial(_labels, labeller)
            windows = machine.run("labelling", [raster], work, labeller.halo)
        image = LabelImage.gathered(raster, labeller, machine, windows)
        numbers, table = image.with_objects(chosen, split, min_size).measured_objects()
        return Objects(self._joined(_packed(numbers, raster.windows), (), np.uint32), table)

    def painted(self, table: Array) -> Any:
        chunks, rank = (*self.labels.chunks, table.shape[1]), self.labels.ndim
        paint, meta = partial(table.take, axis=0), np.empty((0,) * (rank + 1), table.dtype)
        return self.labels.map_blocks(paint, chunks=chunks, new_axis=rank, meta=meta)

    def memberships(self) -> Any:
        return self._array(Labelled.memberships, self.labeller.palette.shape[:1], np.float32)

    def corrected(self) -> Any:
        return self._array(Labelled.corrected, self.labeller.palette.shape[1:], np.float32)

    def memberships_at(self, pixels: slice | Array) -> Array:
        return np.asarray(self.memberships().reshape(-1, len(self.labeller.palette))[pixels])

    def _array(self, take: Callable[[Labelled], Array], last: tuple[int, ...], dtype: Any) -> Any:
        """Return what `take` gives of every labelled window, which has the `last` axes too."""
        labeller = self.labeller

        def task(window: Window) -> Task:
            read, arguments = self.raster.reader(padded(window, labeller.halo, labeller.shape))
            return Task(partial(_label, labeller, read, window, take), arguments)

        return self._joined(map(task, self.raster.windows), last, dtype)

    def _joined(self, tasks: Iterable[Task], last: tuple[int, ...], dtype: Any) -> Any:
        """Return the array whose chunks are the results of each window's task."""
        windows = self.raster.windows
        grid = [len({span.start for span in spans}) for spans in zip(*windows, strict=True)]
        blocks = np.empty(len(windows), object)
        for index, (window, task) in enumerate(zip(windows, tasks, strict=True)):
            blocks[index] = da.from_delayed(task.delayed(), shape_of(window) + last, dtype)
        return da.block(blocks.reshape(*grid, *(1,) * len(last)).tolist())


class DaskThreads(Scheduler):
    """This scheduler has Dask compute the tasks' arguments, on threads of the calling process."""

    def run(self, tasks: Iterable[Task], ahead: int) -> Iterator[Any]:
        # Dask's own pool would outlive the call, and hang in a forked child.
        with ThreadPoolExecutor(self.threads, "fcmseg") as pool, ThreadPoolExecutor(2) as callers:

            def start(wave: list[Any]) -> Callable[[], Iterable[Any]]:
                return callers.submit(compute, *wave, scheduler="threads", pool=pool).result

            yield from in_waves(start, tasks, ahead)


def current_scheduler(threads: int | None) -> Scheduler:
    """Return the caller's `distributed.Client` as a scheduler if there is one, or else threads."""
    if distributed := sys.modules.get("distributed"):
        from fcmseg.pipeline.cluster import Cluster

        with suppress(ValueError):
            return Cluster(distributed.get_client())
    return DaskThreads(Threads(threads).count)


def _assemble(names: list[str], window: Window, places: list[Window], *blocks: Array) -> Image:
    """Return a window as an image, from the blocks at `places`: each named layer's in turn."""
    layers = []
    for first in range(0, len(blocks), len(places)):
        own = blocks[first : first + len(places)]
        if places == [window]:
            layers.append(own[0])
            continue
        arrays = np.ma if any(map(np.ma.is_masked, own)) else np
        layer = arrays.empty(shape_of(window) + own[0].shape[len(window) :], own[0].dtype)
        for place, block in zip(places, own, strict=True):
            pairs = zip(window, place, strict=True)
            shared = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
            layer[within(shared, window)] = block[within(shared, place)]
        layers.append(layer)
    named = dict(zip(names, layers, strict=True))
    image = Image.from_array(named["array"], -1, named.get("mask"))
    if "train" in named:
        return replace(image, marks=checked_marks(named["train"], image.shape))
    return image


def _labels(labeller: Labeller, image: Image, window: Window) -> Array:
    return labeller.label(image, window, measure=False)[0].labels


def _packed(values: "PixelMap", windows: Iterable[Window]) -> list[Task]:
    """Return tasks that hold a map's windows compressed, so that any worker can give them."""

    def task(window: Window) -> Task:
        packed = zlib.compress(values.read(window).tobytes(), level=1)
        return Task(partial(_unpack, packed, shape_of(window), values.dtype))

    return list(map(task, windows))


def _unpack(packed: bytes, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    return np.frombuffer(bytearray(zlib.decompress(packed)), dtype).reshape(shape)


def _label(
    labeller: Labeller,
    read: Callable[..., Image],
    window: Window,
    take: Callable[[Labelled], Array],
    *blocks: Array,
) -> Array:
    labelled, _ = labeller.label(read(*blocks), window, measure=False)
    return take(labelled)
