"""Lays one file on another's grid where that loses nothing, and refuses it where they disagree."""

import itertools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.errors import InputError, describe_shape
from fcmseg.image import Image, Window, header_of
from fcmseg.io.metadata import is_x_first, metadata_of, unsheared, with_metadata
from fcmseg.io.pixels import packed
from fcmseg.io.reader import Reader

# Headers round their coordinates, so equal grids differ by this part of a pixel.
_GRID_TOLERANCE = 0.02


def on_grid(reader: Reader, grid: Image) -> Reader:
    """Return a reader on the grid of the header `grid`, if its own is only turned or coarser."""
    if turn := _turn_in_the_world(reader.header, grid) or _turn_by_names(reader.header, grid):
        return _Turned(reader, turn)
    picks = _coarse_indices(reader.header, grid)
    return _Repeated(reader, grid, picks) if picks else reader


class _View(Reader):
    """Gives the image of another reader on a new grid. A subclass has `shown` and `read`."""

    def __init__(self, inner: Reader) -> None:
        self._inner, self.request, self.obstacle = inner, inner.request, inner.obstacle
        self.has_alpha, self.has_mask = inner.has_alpha, inner.has_mask
        self.work_bytes, self.notices = inner.work_bytes, inner.notices
        if inner.chunk_shape is None:
            self.work_bytes += inner.header.pixels.nbytes
        self.header = self.described(inner.header)

    def described(self, header: Image) -> Image:
        """Return the inner reader's header on the new grid."""
        raise NotImplementedError

    def shown(self, image: Image) -> Image:
        """Return the inner reader's whole image on the new grid."""
        raise NotImplementedError

    def decode(self) -> Image:
        image = self.shown(self._inner.decode())
        self.header = header_of(image)
        return image

    def settle(self) -> None:
        if self.chunk_shape:
            self._inner.settle()
            self.header = self.described(self._inner.header)


class _Turn(NamedTuple):
    """A new order and direction of an image's axes."""

    order: tuple[int, ...]  # the stored axis that each new one is
    axes: str
    affine: Floats | None
    mirrored: tuple[int, ...] = ()  # the new axes that run against their stored ones

    def reordered(self, stored: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return the entries for the stored axes in the order of the new ones."""
        return tuple(stored[axis] for axis in self.order)

    def described(self, header: Image) -> Image:
        """Return the header of the turned image."""
        return replace(
            with_metadata(header_of(header, self.reordered(header.shape)), affine=self.affine),
            axes=self.axes,
            spacing=header.spacing and self.reordered(header.spacing),
            channel_axis=None if header.channel_axis is None else len(self.order),
        )


class _Turned(_View):
    """Gives an image with its axes in another order, and with some of them mirrored."""

    def __init__(self, inner: Reader, turn: _Turn) -> None:
        self._turn = turn
        super().__init__(inner)
        self.chunk_shape = inner.chunk_shape and turn.reordered(inner.chunk_shape)

    def described(self, header: Image) -> Image:
        return self._turn.described(header)

    def shown(self, image: Image) -> Image:
        order = (*self._turn.order, len(image.shape))
        maps: Any = {
            name: packed(np.flip(each.transpose(order[: each.ndim]), self._turn.mirrored))
            for name, each in image.maps().items()
        }
        return replace(self.described(image), **maps)

    def read(self, window: Window) -> Image:
        spans = list(window)
        for axis in self._turn.mirrored:
            length = self.header.shape[axis]
            spans[axis] = slice(length - window[axis].stop, length - window[axis].start)
        stored = tuple(spans[axis] for axis in np.argsort(self._turn.order))
        return self.shown(self._inner.read(stored))


class _Repeated(_View):
    """Gives a map on a finer grid, where each pixel has the values of the one that it lies in."""

    def __init__(self, inner: Reader, grid: Image, picks: tuple[Array, ...]) -> None:
        self._grid, self._picks = grid, picks
        super().__init__(inner)
        if inner.chunk_shape:
            sides = zip(inner.chunk_shape, grid.shape, inner.header.shape, strict=True)
            self.chunk_shape = tuple(min(n * round(fine / own), fine) for n, fine, own in sides)

    def described(self, header: Image) -> Image:
        grid, place = self._grid, metadata_of(self._grid)
        note = (
            f"Repeated the pixels of {self.request.name} on the finer grid of "
            f"{describe_shape(grid.shape)}."
        )
        notes = (*metadata_of(header).notes, note)
        header = with_metadata(header, geotags=place.geotags, affine=place.affine, notes=notes)
        return replace(header_of(header, grid.shape), spacing=grid.spacing, unit=grid.unit)

    def shown(self, image: Image) -> Image:
        return self._taken(image, self._picks)

    def read(self, window: Window) -> Image:
        picks = [own[span] for own, span in zip(self._picks, window, strict=True)]
        part = self._inner.read(tuple(slice(int(own[0]), int(own[-1]) + 1) for own in picks))
        return self._taken(part, tuple(own - own[0] for own in picks))

    def _taken(self, image: Image, picks: tuple[Array, ...]) -> Image:
        """Return these rows and columns of an image, under the finer grid's description."""
        rows, columns = picks
        maps = {name: each.take(columns, 1).take(rows, 0) for name, each in image.maps().items()}
        return replace(self.described(image), **maps)


def _turn_in_the_world(image: Image, grid: Image) -> _Turn | None:
    """Return the turn that lays a scan on `grid`, if it has those voxels in another orientation."""
    own, other = metadata_of(image).affine, metadata_of(grid).affine
    if own is None or other is None or not own.shape == other.shape == (4, 4):
        return None
    if not all(np.isfinite(each).all() and np.linalg.det(each) for each in (own, other)):
        return None
    # How far each own step, a column, goes in each direction of the grid, a row.
    reach = (other[:3, :3] / np.linalg.norm(other[:3, :3], axis=0)).T @ own[:3, :3]
    targets = np.abs(reach).argmax(axis=0).tolist()
    lengths = _lengths(image)
    to_own, letters, mirrored = np.diag([0.0, 0, 0, 1]), {}, set()
    for axis, target in enumerate(targets):
        letters["XYZ"[axis]], to_own[axis, target] = "XYZ"[target], 1
        if reach[target, axis] < 0 and lengths[axis] > 1:
            to_own[axis, [target, 3]] = -1, lengths[axis] - 1
            mirrored.add("XYZ"[target])
    if len(set(targets)) < 3 or np.array_equal(to_own, np.eye(4)):
        return None
    named = [letters[axis] for axis in image.axes]
    axes = "".join(sorted(named, reverse=not is_x_first(grid)))
    order, flips = tuple(map(named.index, axes)), tuple(map(axes.index, mirrored))
    for affine in own, unsheared(own):
        turn = _Turn(order, axes, affine @ to_own, flips)
        if _lengths(turned := turn.described(image)) == _lengths(grid) and _lies_on(turned, grid):
            return turn
    return None


def _turn_by_names(image: Image, grid: Image) -> _Turn | None:
    """Return the turn by which X meets X, if an image has the axes of `grid` in reverse order."""
    if is_x_first(image) == is_x_first(grid) or squeezed(image.shape)[::-1] != squeezed(grid.shape):
        return None
    # A plain array goes by its indices. Only a TIFF's can be told apart, where they do not fit.
    bare = [own for own in map(metadata_of, (image, grid)) if own.is_bare]
    fits = squeezed(image.shape) == squeezed(grid.shape)
    if any(fits or own.format.is_array for own in bare):
        return None
    order = tuple(reversed(range(len(image.shape))))
    return _Turn(order, image.axes[::-1], metadata_of(image).affine)


def _lengths(scan: Image) -> list[int]:
    """Return a scan's lengths along X, Y and Z."""
    lengths = dict(zip(scan.axes, scan.shape, strict=True))
    return [lengths.get(axis, 1) for axis in "XYZ"]


def _coarse_indices(image: Image, grid: Image) -> tuple[Array, ...]:
    """Return the rows and columns of a coarser map that hold the pixels' centers of `grid`.

    There are none unless it covers them all, and reaches less than one of its pixels beyond.
    """
    own, fine = metadata_of(image), metadata_of(grid)
    if (
        own.affine is None
        or fine.affine is None
        or not own.affine.shape == fine.affine.shape == (3, 3)
        or not len(image.shape) == len(grid.shape) == 2
        or math.prod(image.shape) >= math.prod(grid.shape)
        or (own.crs and fine.crs and own.crs != fine.crs)
        or not np.linalg.det(own.affine)
    ):
        return ()
    to_own, picks = np.linalg.solve(own.affine, fine.affine), []
    for axis, length in enumerate(grid.shape):
        step, skew, start = to_own[axis, [axis, 1 - axis, 2]]
        indices = np.floor(start + step * (np.arange(length) + 0.5)).astype(np.intp)
        is_coarser = 0 < step < 1 - _GRID_TOLERANCE
        is_parallel = abs(skew) * grid.shape[1 - axis] <= _GRID_TOLERANCE
        if not (
            is_coarser and is_parallel and indices[[0, -1]].tolist() == [0, image.shape[axis] - 1]
        ):
            return ()
        picks.append(indices)
    return tuple(picks)


def squeezed(shape: tuple[int, ...]) -> list[int]:
    """Return a shape without its axes of length 1."""
    return [length for length in shape if length != 1]


def other_shape(name: str, other: Image, image: Image, remedy: str) -> InputError:
    """Return the error for the file `name`, whose shape is not the image's."""
    _check_crs(image, other, name)
    shapes = (
        f"{name} has the shape {describe_shape(other.shape)}, but the image has "
        f"{describe_shape(image.shape)}"
    )
    ours, theirs = metadata_of(image), metadata_of(other)
    if ours.is_map or theirs.is_map:
        notice = next(iter(image.notices if ours.is_map else other.notices), "")
        return InputError(f"{shapes}. {notice}")
    area = ", and they do not cover one area" if ours.geotags and theirs.geotags else ""
    return InputError(f"{shapes}{area}. Resample {remedy}.")


def check_placement(image: Image, other: Image, name: str) -> None:
    """Refuse `other` if both files say where they lie in the world, and they disagree."""
    ours, theirs = metadata_of(image).affine, metadata_of(other).affine
    if ours is None or theirs is None or ours.shape != theirs.shape:
        return
    _check_crs(image, other, name)
    if not _lies_on(other, image):
        raise _other_grid(name, "its origin, spacing or orientation differs")


def _lies_on(image: Image, grid: Image) -> bool:
    """Return whether the affines of two scans, or of two maps, agree all over `grid`."""
    own, other = (np.asarray(metadata_of(each).affine) for each in (image, grid))
    rank, offsets = len(own) - 1, [own - other]
    # A scan's affine gives the centers of voxels, so the thickness of one slice plays no part.
    extent = grid.shape[-2:] if rank == 2 else [length - 1 for length in _lengths(grid)]
    if rank == 3:  # What a tool built on ITK saves of a tilted scan has lost the shear.
        offsets += own - unsheared(other), unsheared(own) - other
    corners = np.array([(*corner, 1) for corner in itertools.product(*((0, n) for n in extent))])
    pixel = np.linalg.norm(other[:rank, :rank], axis=0).min()
    return not all(np.abs(each @ corners.T).max() > _GRID_TOLERANCE * pixel for each in offsets)


def _check_crs(image: Image, other: Image, name: str) -> None:
    ours, theirs = metadata_of(image).crs, metadata_of(other).crs
    if ours and theirs and ours != theirs:
        raise _other_grid(name, f"it is in EPSG:{theirs}, not EPSG:{ours}")


def _other_grid(name: str, cause: str) -> InputError:
    return InputError(f"{name} is on another grid: {cause}. Resample it to the image's grid.")
