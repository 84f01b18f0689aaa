"""Numbers the objects of a label image: its connected parts, or what a watershed makes of those."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fcmseg.arrays import Array
from fcmseg.errors import InputError
from fcmseg.objects.blocks import PixelMap, Space
from fcmseg.objects.parts import Parts, Runs, Seams, connected_parts, faces_of
from fcmseg.threads import import_name

if TYPE_CHECKING:
    from fcmseg.objects.watershed import Relief

# What the work on a block takes a pixel, without the watershed and with it.
PIXEL_BYTES, MAX_BLOCK_PIXELS = (64, 128), (1 << 21, 1 << 22)
# What an object takes until its table is written, besides its means.
OBJECT_BYTES, MEAN_BYTES = 200, 24
MAX_OBJECTS = np.iinfo(np.uint32).max


class Numbered(NamedTuple):
    """These are an image's objects, numbered from 1 in the order of their first pixels."""

    numbers: PixelMap  # uint32, and 0 outside the objects
    labels: Array  # the label of each object's class


def number_objects(
    labels: PixelMap,
    chosen: Sequence[bool],
    space: Space,
    contrasts: PixelMap | None = None,
    min_size: int = 0,
    channels: int = 1,
) -> Numbered:
    """Return the objects of the classes that are `chosen`, which has an entry for each from 1.

    With the pixels' `contrasts`, those that touch are split, into no piece under `min_size` pixels.
    InputError is raised if a table of so many `channels` would not fit the memory.
    """
    split = contrasts is not None
    watershed = import_name("fcmseg.objects.watershed") if split else None
    kept = (np.arange(len(chosen) + 1) * [False, *chosen]).astype(labels.dtype)
    blocks = space.blocks(PIXEL_BYTES[split], MAX_BLOCK_PIXELS[split])
    limit = min(space.memory // (OBJECT_BYTES + MEAN_BYTES * channels), MAX_OBJECTS)
    terrain = watershed and watershed.Terrain.of(labels, kept, contrasts, blocks)
    numbers = space.new_map(np.uint32)

    def survey(index: int) -> tuple[Parts, dict[tuple[int, ...], Array], "Relief | None"]:
        block, relief = blocks[index], None
        classes = space.read(labels, block.overlapped)
        if watershed:
            found, count, relief = watershed.basins(terrain, block)
        else:
            found, count = connected_parts(classes if all(chosen) else kept.take(classes))
        numbers.write(block.window, found[block.own])
        return Parts.of(block, found, count, classes), faces_of(block, found), relief

    seams, tables, offsets, reliefs = Seams(), [], [], []
    for parts, faces, relief in space.map(survey, len(blocks)):
        offsets.append(seams.add(faces, len(parts.sizes) - 1))
        tables.append(parts)
        reliefs.append(relief)
        if seams.count > limit:
            raise InputError(
                f"There is no room in --memory for over {limit:,} objects. Raise it, drop the "
                "specks with --min-size, or name fewer classes in --objects."
            )
    groups = seams.groups()
    parts = Parts.listed(tables).merged(groups)
    if watershed:
        basins = watershed.flooded(parts, watershed.joined(reliefs, offsets, groups), min_size)
        parts, groups = parts.merged(basins), basins[groups]
    order = 1 + np.argsort(parts.firsts[1:], kind="stable")
    ranks = np.zeros(len(parts.sizes), np.uint32)
    ranks[order] = np.arange(1, len(ranks))

    def renumber(index: int) -> None:
        window, start = blocks[index].window, offsets[index]
        table = ranks[groups[start : start + len(tables[index].sizes)]]
        table[0] = 0
        runs = Runs.of(numbers.read(window))
        numbers.write(window, table[runs.values].repeat(runs.lengths))

    list(space.map(renumber, len(blocks)))
    return Numbered(numbers, parts.classes[order])
