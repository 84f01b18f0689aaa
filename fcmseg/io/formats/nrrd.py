"""Reads NRRD, with its data attached or in a file of its own. Axes are X, Y, Z, as for NIfTI."""

import io
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import nrrd
import numpy as np

from fcmseg.errors import InputError
from fcmseg.image import Image, find_channel_axis, placeholder, split_alpha
from fcmseg.io.metadata import LPS_TO_RAS, Metadata, millimetres_in, with_affine
from fcmseg.io.pixels import packed
from fcmseg.io.reader import MAX_DEFLATE_RATIO, Reader, Request, too_short

_SPACE_KINDS = ("domain", "space", "???", "none")
# From each world to RAS. ITK takes any other for LPS.
_TO_RAS = {
    "ras": np.eye(4),
    "right-anterior-superior": np.eye(4),
    "las": np.diag([-1.0, 1, 1, 1]),
    "left-anterior-superior": np.diag([-1.0, 1, 1, 1]),
}
_MAX_RATIOS = {"raw": 1, "gz": MAX_DEFLATE_RATIO, "gzip": MAX_DEFLATE_RATIO}


class NrrdReader(Reader):
    """Reads a volume whole. The axes that are not among its first three of space are channels."""

    @staticmethod
    def files_of(path: Path) -> Sequence[Path]:
        with path.open("rb") as stream:
            name = _data_file(_read_fields(stream))
        return (path, path.parent / name) if name else (path,)

    def read_header(self, request: Request) -> None:
        with request.open() as stream:
            fields = self._fields = _read_fields(stream)
        request.choose(1)
        if missing := {"dimension", "encoding", "sizes", "type"} - fields.keys():
            raise ValueError(f"its header lacks the field {min(missing)}")
        sizes, dtype = fields["sizes"].tolist(), _dtype(fields)
        if len(sizes) != fields["dimension"] or min(sizes) < 1:
            raise ValueError("its sizes do not fit its dimension")
        stored_bytes, nbytes = self._stored_bytes(), math.prod(sizes) * dtype.itemsize
        if nbytes > stored_bytes * _MAX_RATIOS.get(fields["encoding"], math.inf):
            raise too_short()
        kinds = [kind.lower() for kind in fields.get("kinds", ["domain"] * len(sizes))]
        self._space = _space_axes(fields, kinds, request)
        others = [axis for axis in range(len(sizes)) if axis not in self._space]
        self._order, colours = [*self._space, *others], [kinds[axis] for axis in others]
        self.has_alpha = colours == ["rgba-color"]
        channels = math.prod(sizes[axis] for axis in others) - self.has_alpha
        is_rgb = channels == 3 and (self.has_alpha or colours == ["rgb-color"])
        image = Image(
            placeholder((*(sizes[axis] for axis in self._space), channels), dtype),
            "XYZ"[: len(self._space)],
            channel_axis=len(self._space) if others else None,
            metadata=Metadata(request.format, suffix=".nii.gz", rgb=is_rgb),
        )
        self.header = _with_geometry(image, fields, self._space)
        # pynrrd holds the file, its uncompressed bytes and a copy of those.
        self.work_bytes = stored_bytes + 2 * nbytes

    def decode(self) -> Image:
        source = self.request.source
        with self.request.open() as stream:
            _read_fields(stream)
            array = nrrd.read_data(self._fields, stream, str(source) if self._is_stored else None)
        pixels = packed(array.transpose(self._order)).reshape(*self.header.shape, -1)
        if not self.has_alpha:
            return replace(self.header, pixels=pixels)
        pixels, alpha = split_alpha(pixels)
        return replace(self.header, pixels=pixels).with_alpha(alpha)

    @property
    def _is_stored(self) -> bool:
        return isinstance(self.request.source, Path)

    def _stored_bytes(self) -> int:
        """Return the size of the file that holds the voxels, or refuse one that is not there."""
        request, name = self.request, _data_file(self._fields)
        if name is None:
            return request.size
        if name.startswith("LIST") or "%" in name.partition(" ")[0] != name:
            raise InputError(
                f"{request.name} has its data in many files, which is not read. Save it as one."
            )
        if not (isinstance(request.source, Path) and (request.source.parent / name).is_file()):
            raise InputError(f"{request.name} is only a header. Put {name} beside it.")
        return (request.source.parent / name).stat().st_size


def _read_fields(stream: BinaryIO) -> dict[str, Any]:
    """Return a header's fields, and leave the stream where any attached data begins."""
    # pynrrd would drop the micro sign of a unit, and leave metres.
    lines = [line.decode(errors="replace") for line in itertools.takewhile(bytes.strip, stream)]
    # Pairs of key and value are free text, and the names after "data file: LIST" are no fields.
    return dict(nrrd.read_header(lines[:1] + [x for x in lines[1:] if ":" in x and ":=" not in x]))


def _data_file(fields: dict[str, Any]) -> str | None:
    name: str | None = fields.get("data file", fields.get("datafile"))
    return name


def _dtype(fields: dict[str, Any]) -> np.dtype[Any]:
    """Return the voxels' type, by having pynrrd read a blank one."""
    one = {"dimension": 1, "sizes": np.array([1]), "encoding": "raw", "endian": "little"}
    blank = nrrd.read_data(one | {"type": fields["type"]}, io.BytesIO(bytes(8)))
    return np.dtype(str(blank.dtype.name))


def _space_axes(fields: dict[str, Any], kinds: list[str], request: Request) -> list[int]:
    """Return up to three stored axes that are space."""
    axes = [axis for axis, kind in enumerate(kinds) if kind in _SPACE_KINDS]
    if "space directions" in fields:
        axes = [axis for axis, step in enumerate(_directions(fields)) if step is not None]
    if request.channel_axis != "auto":
        chosen = find_channel_axis(tuple(fields["sizes"]), request.channel_axis)
        axes = [axis for axis in axes if axis != chosen]
    if not axes or len(kinds) != fields["dimension"]:
        raise ValueError("its axes do not fit its dimension, or none is space")
    return axes[:3]


def _directions(fields: dict[str, Any]) -> list[Any]:
    """Return each stored axis's step in the world, and None for one that is not in space."""
    steps = list(fields["space directions"])
    if len(steps) != fields["dimension"]:
        raise ValueError("its space directions do not fit its dimension")
    return [None if step is None or np.isnan(step).all() else step[:3] for step in steps]


def _with_geometry(image: Image, fields: dict[str, Any], space: list[int]) -> Image:
    """Return a volume with its place and voxel size. A length without a unit is in millimetres."""
    affine, is_placed = np.eye(4), "space directions" in fields
    if is_placed:
        units = fields.get("space units", [])[:3]
        for column, step in enumerate(_directions(fields)[axis] for axis in space):
            affine[:3, column] = np.pad(step, (0, 3 - len(step)))
        if len(space) == 2:
            normal = np.cross(affine[:3, 0], affine[:3, 1])
            affine[:3, 2] = normal / np.linalg.norm(normal)
        origin = np.nan_to_num(fields.get("space origin", [0.0]))[:3]
        affine[: len(origin), 3] = origin
    elif "spacings" in fields:
        units = [fields["units"][axis] for axis in space] if "units" in fields else []
        affine[: len(space), : len(space)] = np.diag(fields["spacings"][space])
    else:
        return image
    scales = [millimetres_in(unit or "mm") for unit in units]
    if None in scales or not np.isfinite(affine).all() or not np.linalg.det(affine):
        return image
    affine[: len(scales)] *= np.array(scales)[:, np.newaxis]
    world = fields.get("space", "").lower().removesuffix("-time")
    return with_affine(image, _TO_RAS.get(world, LPS_TO_RAS) @ affine, is_placed)
