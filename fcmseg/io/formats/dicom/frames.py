"""Lists the frames of a DICOM file from its header: what each holds, and where it lies."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pydicom
from pydicom import uid
from pydicom.multival import MultiValue

from fcmseg.errors import InputError
from fcmseg.io.reader import open_source, too_short

Vector = tuple[float, ...]
AXIAL = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)

# Values of this size are stepped over while a header is read.
_DEFERRED_BYTES = 1024
_PIXEL_TYPES = {"PixelData": None, "FloatPixelData": "f4", "DoubleFloatPixelData": "f8"}
_UNDEFINED_LENGTH = 0xFFFFFFFF
# These order the frames that lie at one place, such as time points or echoes.
_ORDER = "TemporalPositionIdentifier", "EchoNumbers", "InstanceNumber"
# Some scanners number the instances anew for each time point.
_TIMES = "AcquisitionNumber", "TriggerTime", "AcquisitionTime", "ContentTime"
# These do the same within a multi-frame file, whose frames may be stored in any order.
_FRAME_ORDER = (
    ("FrameContentSequence", "TemporalPositionIndex"),
    ("MREchoSequence", "EffectiveEchoTime"),
    ("FrameContentSequence", "DimensionIndexValues"),
)
_STEPS = "SpacingBetweenSlices", "SliceThickness"
_SYNTAXES_BY_ENCODING = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


class Storage(NamedTuple):
    """How a file stores each of its frames."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    bits: int
    samples: int
    photometric: str
    # The stored values that mark padding, from the first to the second.
    padding: tuple[float, float] | None
    has_table: bool  # whether a table takes the place of slope and intercept
    frames: int


class Frame(NamedTuple):
    """One plane of a file. Its places and directions are in LPS, and in millimetres."""

    source: Path | bytes
    name: str
    number: int  # in the file, from 0
    storage: Storage
    # Whether this is a scout view, and its series' number and UID.
    series: tuple[bool, float, str]
    modality: str
    instance: str
    order: Vector
    rescale: tuple[float, float]  # slope and intercept
    position: Vector | None  # of the first pixel's center
    orientation: Vector | None  # the directions along a row, and down a column
    spacing: Vector | None  # between rows, and between columns
    thickness: float | None
    # Its first row and column in the stored frame, if that is a mosaic of slices.
    corner: tuple[int, int] = (0, 0)


def read_dataset(stream: BinaryIO, **options: Any) -> Any:
    """Return a file's data set, with a transfer syntax even if the file names none."""
    dataset: Any = pydicom.dcmread(stream, force=True, **options)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        dataset.file_meta.TransferSyntaxUID = _SYNTAXES_BY_ENCODING[dataset.original_encoding]
    return dataset


def list_frames(source: Path | bytes, name: str) -> list[Frame]:
    """Return a file's frames, which are none if it is not meant to hold an image."""
    with open_source(source) as stream:
        dataset = read_dataset(stream, defer_size=_DEFERRED_BYTES)
        keyword = next((each for each in _PIXEL_TYPES if each in dataset), None)
        if keyword is None:
            _check_is_no_image(dataset)
            return []
        storage = _storage(dataset, keyword, name)
        _check_length(dataset, keyword, storage, stream.seek(0, 2))
        frames = _frames(dataset, source, name, storage)
        return (
            _tiles(frames[0], dataset) if "MOSAIC" in (dataset.get("ImageType") or ()) else frames
        )


def _check_is_no_image(dataset: Any) -> None:
    """Raise for an image that was cut before its pixels, lest its volume lack a slice."""
    kind = uid.UID(
        dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID", "")
    )
    is_named = dataset.get("SOPInstanceUID") or kind == uid.MediaStorageDirectoryStorage
    if not (kind and is_named) or "Image Storage" in kind.name or "BitsAllocated" in dataset:
        raise EOFError("it ends before its pixels do")


def _storage(dataset: Any, keyword: str, name: str) -> Storage:
    """Return how a file stores its frames, or refuse a compression that cannot be decoded."""
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        pydicom.pixels.get_decoder(syntax)
    except NotImplementedError:
        raise InputError(
            f"{name} is compressed as {syntax.name}, which is not read. Export it uncompressed."
        ) from None
    allocated, is_signed = dataset.BitsAllocated, dataset.get("PixelRepresentation") == 1
    dtype = np.dtype(_PIXEL_TYPES[keyword] or f"{'ui'[is_signed]}{max(allocated // 8, 1)}")
    return Storage(
        (dataset.Rows, dataset.Columns),
        dtype,
        dataset.get("BitsStored") or allocated,
        dataset.get("SamplesPerPixel") or 1,
        str(dataset.PhotometricInterpretation),
        _padding(dataset, keyword.removesuffix("PixelData"), dtype),
        bool(dataset.get("ModalityLUTSequence")),
        int((_numbers(dataset, "NumberOfFrames") or [1])[0]) or 1,
    )


def _padding(dataset: Any, prefix: str, dtype: np.dtype[Any]) -> tuple[float, float] | None:
    """Return the least and the greatest stored value that is padding."""
    ends = [dataset.get(f"{prefix}PixelPadding{end}") for end in ("Value", "RangeLimit")]
    if not isinstance(ends[0], int | float):
        return None
    # Scanners write a negative value as an unsigned number, and the reverse.
    stored = np.array([end for end in ends if isinstance(end, int | float)]).astype(dtype)
    return stored.min().item(), stored.max().item()


def _check_length(dataset: Any, keyword: str, storage: Storage, size: int) -> None:
    """Raise if uncompressed pixels are fewer than the header declares, or whole rows more."""
    element, syntax = (
        dataset.get_item(keyword, keep_deferred=True),
        dataset.file_meta.TransferSyntaxUID,
    )
    pixels = math.prod(storage.shape) * storage.frames
    if pixels < 1:
        raise ValueError("it declares no pixels")
    if element.length == _UNDEFINED_LENGTH or syntax.is_compressed:
        if storage.frames > size:
            raise too_short()
        return
    samples = 2 if storage.photometric.endswith("422") else storage.samples
    declared = pixels * samples * dataset.BitsAllocated // 8
    stored = (
        element.length if syntax.is_deflated else min(element.length, size - element.value_tell)
    )
    if stored < declared:
        raise too_short()
    if stored >= declared + max(declared // storage.frames // 8, 256):
        raise ValueError("it holds more pixels than it declares")


def _frames(dataset: Any, source: Path | bytes, name: str, storage: Storage) -> list[Frame]:
    """Return the frames, each by its own functional groups, the shared ones or else the header."""
    own = dataset.get("PerFrameFunctionalGroupsSequence") or [None] * storage.frames
    if len(own) < storage.frames:
        raise ValueError("it describes fewer frames than it declares")
    shared = _first(dataset, "SharedFunctionalGroupsSequence")
    detector, kinds = _first(dataset, "DetectorInformationSequence"), dataset.get("ImageType") or ()
    number = (_numbers(dataset, "SeriesNumber") or [0])[0]
    series = "LOCALIZER" in kinds, number, str(dataset.get("SeriesInstanceUID", ""))
    order = tuple((_numbers(dataset, key) or [0])[0] for key in (*_ORDER, *_TIMES))
    has_own_places = _first(own[0], "PlanePositionSequence") is not None

    def find(group: Any, sequence: str, key: str, count: int = 1) -> Vector | None:
        homes = _first(group, sequence), _first(shared, sequence), dataset, detector
        found = (_numbers(home, key) for home in homes)
        return next((values for values in found if len(values) == count), None)

    frames = []
    for index, group in enumerate(own[: storage.frames]):
        slope = find(group, "PixelValueTransformationSequence", "RescaleSlope") or [1]
        intercept = find(group, "PixelValueTransformationSequence", "RescaleIntercept") or [0]
        spacing = find(group, "PixelMeasuresSequence", "PixelSpacing", 2)
        steps = [find(group, "PixelMeasuresSequence", key) for key in _STEPS]
        indices = (_numbers(_first(group, sequence), key) for sequence, key in _FRAME_ORDER)
        frame = Frame(
            source,
            name,
            index,
            storage,
            series,
            str(dataset.get("Modality", "")),
            str(dataset.get("SOPInstanceUID", "")),
            sum(indices, order) if has_own_places else order,
            (slope[0] or 1, intercept[0]),
            find(group, "PlanePositionSequence", "ImagePositionPatient", 3),
            find(group, "PlaneOrientationSequence", "ImageOrientationPatient", 6),
            spacing if spacing and min(spacing) > 0 else None,
            next((abs(step[0]) for step in steps if step and step[0]), None),
        )
        frames.append(frame)
    return frames if has_own_places or len(frames) == 1 else _spread(frames, dataset, find)


def _spread(frames: list[Frame], dataset: Any, find: Any) -> list[Frame]:
    """Return frames that share one position at their distances from it, or else with none."""
    offsets: Sequence[float] = _numbers(dataset, "GridFrameOffsetVector")
    step = find(None, "PixelMeasuresSequence", "SpacingBetweenSlices")
    is_film = any(key in dataset for key in ("FrameTime", "FrameTimeVector"))
    if len(offsets) != len(frames) and step and step[0] and not is_film:
        slices = _numbers(dataset, "SliceVector")
        places = np.subtract(slices, 1) if len(slices) == len(frames) else np.arange(len(frames))
        offsets = (places * step[0]).tolist()
    if len(offsets) != len(frames):
        return [frame._replace(position=None) for frame in frames]
    orientation = frames[0].orientation or AXIAL
    normal, start = np.cross(orientation[:3], orientation[3:]), frames[0].position or (0, 0, 0)
    return [
        frame._replace(
            position=tuple(start + (offset - offsets[0]) * normal), orientation=orientation
        )
        for frame, offset in zip(frames, offsets, strict=True)
    ]


def _tiles(mosaic: Frame, dataset: Any) -> list[Frame]:
    """Return the slices that a Siemens scanner has laid side by side in one frame."""
    from nibabel.nicom import csareader

    header: Any = csareader.get_csa_header(dataset)
    count = header and csareader.get_n_mosaic(header)
    normal = csareader.get_slice_normal(header) if count else None
    if normal is None or not (mosaic.position and mosaic.orientation and mosaic.spacing):
        raise InputError(
            f"{mosaic.name} is a mosaic of slices, and lacks the private header that places them. "
            "Export it again with that header."
        )
    side = math.ceil(math.sqrt(count))
    height, width = (length // side for length in mosaic.storage.shape)
    # The file's position is that of a slice as large as the mosaic, with the same center.
    margins = np.subtract(mosaic.storage.shape, (height, width)) / 2 * mosaic.spacing
    start = mosaic.position + margins[::-1] @ np.reshape(mosaic.orientation, (2, 3))
    return [
        mosaic._replace(
            storage=mosaic.storage._replace(shape=(height, width)),
            position=tuple(start + index * (mosaic.thickness or 1) * normal),
            corner=(index // side * height, index % side * width),
        )
        for index in range(count)
    ]


def _first(dataset: Any, sequence: str) -> Any:
    """Return the first item of a data set's sequence, or None."""
    items = None if dataset is None else dataset.get(sequence)
    return items[0] if items else None


def _numbers(dataset: Any, key: str) -> Vector:
    """Return an element's numbers, which are none if it is missing, blank or not finite."""
    try:
        value: Any = None if dataset is None else dataset.get(key)
        numbers = tuple(map(float, value if isinstance(value, MultiValue | list) else [value]))
    except (TypeError, ValueError):
        return ()
    return numbers if all(map(math.isfinite, numbers)) else ()
