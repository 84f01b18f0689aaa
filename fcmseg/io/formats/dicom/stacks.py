"""Sorts DICOM frames into stacks of parallel slices, and finds each stack's grid."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.errors import InputError, describe_shape
from fcmseg.io.formats.dicom.frames import AXIAL, Frame
from fcmseg.io.metadata import LPS_TO_RAS
from fcmseg.io.paths import in_natural_order

# Headers round their cosines and pixel sizes by less than this.
_TOLERANCE = 1e-3
# Frames that are closer than this many millimetres lie at one place.
_SAME_PLACE = 1e-3
# On an even grid, a slice may be off by this share of the step, and by the rounding of a position.
_STEP_SLACK, _ROUNDING_MM = 0.02, 0.06


class Stack(NamedTuple):
    """A stack has a row of frames for each slice. Several frames at one place are channels."""

    slices: list[list[Frame]]
    # From column, row and slice to RAS. None if the frames do not say how large a pixel is.
    affine: Floats | None
    is_placed: bool  # whether the frames have positions, and are not a film or a pile of views
    # A sentence that says why the slices are on no even grid, if they are not.
    flaw: str | None = None


def group_frames(frames: Iterable[Frame]) -> list[list[Frame]]:
    """Return the frames of each image: by series number and then by size, with scouts last."""
    groups: dict[tuple[Any, ...], list[Frame]] = defaultdict(list)
    orientations: dict[object, list[Any]] = defaultdict(list)
    # A copy of a file adds nothing.
    distinct = {(f.instance or f.name, f.series, f.number, f.order, f.position): f for f in frames}
    for frame in distinct.values():
        storage = frame.storage
        # Views without a place, such as radiographs, are one image only if they are alike.
        kind: object = (
            (storage.shape, frame.spacing, storage.samples > 1 or storage.photometric)
            if storage.frames == 1
            else frame.name
        )
        if _is_placed(frame):
            seen = orientations[frame.series]
            kind = next((each for each in seen if _agree(each, frame.orientation)), None)
            if kind is None:
                seen.append(kind := frame.orientation)
        groups[frame.series, storage.samples, kind].append(frame)
    # An MR localizer is seldom marked as one, but has no plane that most of its images share.
    totals = Counter(frame.series for frame in distinct.values() if _is_placed(frame))
    mains = {own[0].series for own in groups.values() if 2 * len(own) > totals[own[0].series]}

    def rank(group: list[Frame]) -> tuple[Any, ...]:
        series = group[0].series
        return series[0] or series not in mains, series, -len(group), min(map(_in_order, group))

    return sorted(groups.values(), key=rank)


def describe_group(frames: Sequence[Frame]) -> str:
    """Return the words by which a user can choose among the images of a folder."""
    first = frames[0]
    modality = first.modality if first.modality.isalpha() else "DICOM"
    shape = describe_shape((len(frames), *first.storage.shape))
    return f"{modality} series {first.series[1]:.0f}, {shape}"


def arrange(frames: Sequence[Frame]) -> Stack:
    """Return one image's frames in the order of their places, or refuse them if they disagree."""
    frames = sorted(frames, key=_in_order)
    first = frames[0]
    for frame in frames:
        _check_alike(frame, first)
    along, down = np.array(first.orientation if _is_placed(first) else AXIAL).reshape(2, 3)
    normal = np.cross(along, down)
    normal /= np.linalg.norm(normal)
    slices = _by_place(frames, normal) if _is_placed(first) else [[frame] for frame in frames]
    if first.spacing is None:
        return Stack(slices, None, _is_placed(first))
    positions = np.array([row[0].position or (0.0, 0.0, 0.0) for row in slices])
    step, flaw = normal * (first.thickness or 1), None
    if _is_placed(first) and len(slices) > 1:
        step = (positions[-1] - positions[0]) / (len(slices) - 1)
        flaw = _find_flaw(positions, step, normal)
    affine = np.eye(4)
    affine[:3] = np.column_stack(
        [along * first.spacing[1], down * first.spacing[0], step, positions[0]]
    )
    return Stack(slices, LPS_TO_RAS @ affine, _is_placed(first), flaw)


def _is_placed(frame: Frame) -> bool:
    if frame.position is None or frame.orientation is None:
        return False
    x, y, z, u, v, w = frame.orientation
    return any((y * w - z * v, z * u - x * w, x * v - y * u))


def _in_order(frame: Frame) -> tuple[Any, ...]:
    return frame.order, in_natural_order(frame.name), frame.number


def _agree(first: Any, second: Any) -> bool:
    if first is None or second is None:
        return first is second
    return all(abs(a - b) <= _TOLERANCE for a, b in zip(first, second, strict=True))


def _check_alike(frame: Frame, first: Frame) -> None:
    """Refuse a frame that cannot be a slice of the first one's volume."""
    own, usual = frame.storage, first.storage
    for what, is_same in {
        "size": own.shape == usual.shape,
        "pixel spacing": _agree(
            *(each.spacing and np.log(each.spacing) for each in (frame, first))
        ),
        "photometric interpretation": own.samples > 1 or own.photometric == usual.photometric,
    }.items():
        if not is_same:
            raise InputError(
                f"{frame.name} and {first.name} are slices of one series, but differ in their "
                f"{what}. Move the files that do not belong to it."
            )


def _by_place(frames: Sequence[Frame], normal: Floats) -> list[list[Frame]]:
    """Return the frames at each place along the normal, of which all must have as many."""
    heights = np.array([frame.position for frame in frames]) @ normal
    order = np.argsort(heights, kind="stable")
    places = np.split(order, np.flatnonzero(np.diff(heights[order]) > _SAME_PLACE) + 1)
    slices = [[frames[index] for index in sorted(place)] for place in places]
    few, many = min(slices, key=len), max(slices, key=len)
    if len(few) != len(many):
        raise InputError(
            f"The series has {len(many)} images at the place of {many[0].name}, but {len(few)} at "
            f"that of {few[0].name}. Add those that are missing, or move those that are repeated."
        )
    for row in slices:
        if np.ptp([frame.position for frame in row], axis=0).max() > _ROUNDING_MM:
            raise InputError(
                f"{row[0].name} is one of several tiles that lie side by side, which are not "
                "joined. Convert the series to one image."
            )
    return slices


def _find_flaw(positions: Floats, step: Floats, normal: Floats) -> str | None:
    """Return why the slices are not where equal steps would put them, or None if they are."""
    even = positions[0] + np.arange(len(positions))[:, np.newaxis] * step
    length = float(np.linalg.norm(step))
    slack = min(_STEP_SLACK * length + _ROUNDING_MM, length / 5)
    if np.linalg.norm(positions - even, axis=1).max() <= slack:
        return None
    gaps = np.diff(positions @ normal)
    if np.ptp(gaps) <= slack / len(gaps):
        return "The slices are shifted unevenly against each other"
    return f"The slices are unevenly spaced, from {gaps.min():.4g} to {gaps.max():.4g} mm apart"
