"""Reads what xarray's labels say of an array, and puts those labels on the results."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple, Self, cast

import numpy as np
import xarray as xr

from fcmseg.errors import InputError, OptionError, describe_extra, one_of
from fcmseg.image import (
    ChannelAxis,
    Image,
    default_axes,
    find_channel_axis,
    header_of,
    named_channel_axis,
)
from fcmseg.io.metadata import Band, band_name, subject_of, with_metadata, with_spacing
from fcmseg.records import record
from fcmseg.threads import import_name

BAND, CLASS = "band", "class"
LETTERS = {"x": "X", "lon": "X", "longitude": "X", "y": "Y", "lat": "Y", "latitude": "Y", "z": "Z"}
LETTERS |= {"t": "T", "time": "T"}
FILL_KEYS = "_FillValue", "missing_value", "nodata"
SYSTEM_KEYS = "crs", "crs_wkt", "spatial_ref"
# These say where an array lies, and so hold for its labels too.
PLACE_KEYS = "grid_mapping", "crs", "transform", "res", "AREA_OR_POINT"
# Coordinates are even if none is further than this share of a step from its place.
MAX_JITTER = 0.05


class Unwrapped(NamedTuple):
    """This is a labelled array taken apart."""

    values: Any  # of NumPy, Dask or CuPy
    sides: dict[str, Any]  # likewise, each in the order of the pixels' axes
    channel_axis: ChannelAxis
    frame: "Frame"
    describe: Callable[[Image], Image]  # adds what the labels say to the values' header


def unwrapped(
    labelled: xr.DataArray | xr.Dataset, sides: Mapping[str, Any], channel_axis: ChannelAxis | str
) -> Unwrapped:
    """Take apart an array and its side inputs, such as a mask. Lazy values stay lazy."""
    array = _as_bands(labelled)
    axis = _channel_axis(array, channel_axis)
    frame = Frame.of(array, find_channel_axis(array.shape, axis))
    values = {name: _aligned(side, name, array, frame) for name, side in sides.items()}
    return Unwrapped(array.data, values, axis, frame, partial(_described, array, frame))


def _as_bands(labelled: xr.DataArray | xr.Dataset) -> xr.DataArray:
    """Return a DataArray unchanged, or a Dataset's variables as the bands of one."""
    if isinstance(labelled, xr.DataArray):
        return labelled
    # Variables without axes describe the others, as a coordinate system does.
    dataset = labelled.set_coords([name for name in labelled.data_vars if not labelled[name].dims])
    bands = list(dataset.data_vars.values())
    if len({frozenset(band.dims) for band in bands}) != 1 or BAND in bands[0].dims:
        raise InputError(
            "A Dataset's variables are taken as bands, so they must have the same dimensions, none "
            f"of which is {BAND!r}. Choose among its variables: {', '.join(map(str, dataset))}."
        )
    fill, *others = fills = [_declared_fill(band) for band in bands]
    if any(repr(other) != repr(fill) for other in others):
        pairs = zip(bands, fills, strict=True)
        dataset, fill = dataset.assign({b.name: b.where(b != own) for b, own in pairs}), None
    array = dataset.to_dataarray(BAND)
    array.attrs = _place_of(dataset.attrs) | _place_of(bands[0].attrs)
    array.attrs |= {} if fill is None else {FILL_KEYS[0]: fill}
    array.encoding = _place_of(bands[0].encoding)
    return array


def _channel_axis(array: xr.DataArray, given: ChannelAxis | str) -> ChannelAxis:
    """Return the channel axis that the caller's name for it, or the dimensions' names, give."""
    names = [str(name) for name in array.dims]
    if given == "auto":
        axis = named_channel_axis(names)
        return None if axis == "auto" and names and names[-1].lower() in LETTERS else axis
    if not isinstance(given, str):
        return given
    if given not in names:
        raise OptionError(f"channel_axis must be {one_of(map(repr, names))}, not {given!r}.")
    return names.index(given)


@record(eq=False)
class Frame:
    """A frame is what a DataArray says beside its values. It labels arrays on the same pixels."""

    dims: tuple[Hashable, ...]
    channel_dim: Hashable | None
    coords: xr.Dataset  # which has no variables
    attrs: dict[Hashable, Any]
    encoding: dict[Hashable, Any]
    name: Hashable | None

    @classmethod
    def of(cls, array: xr.DataArray, channel_axis: int | None) -> Self:
        channel_dim = None if channel_axis is None else array.dims[channel_axis]
        coords, encoding = array.coords.to_dataset(), _place_of(array.encoding)
        return cls(array.dims, channel_dim, coords, dict(array.attrs), encoding, array.name)

    @property
    def pixel_dims(self) -> tuple[Hashable, ...]:
        return tuple(dim for dim in self.dims if dim != self.channel_dim)

    def on_pixels(self, values: Any, name: str, fill: float | None = None) -> xr.DataArray:
        """Return an array that has an entry for each pixel, such as labels, with the labels."""
        return self._labelled(values, self.pixel_dims, name, _place_of(self.attrs), fill)

    def by_class(self, values: Any, name: str, numbers: Sequence[int]) -> xr.DataArray:
        """Return an array that has a last axis of classes, with their numbers along it."""
        dims = (*self.pixel_dims, CLASS)
        labelled = self._labelled(values, dims, name, _place_of(self.attrs), None)
        return labelled.assign_coords({CLASS: list(numbers)})

    def like_input(self, values: Any, fill: float | None) -> xr.DataArray:
        """Return an array in the input's layout, or in grey, with the input's attributes."""
        dims = self.dims if values.ndim == len(self.dims) else self.pixel_dims
        attrs = {key: value for key, value in self.attrs.items() if key not in FILL_KEYS}
        return self._labelled(values, dims, self.name, attrs, fill)

    def _labelled(
        self, values: Any, dims: Sequence[Hashable], name: Any, attrs: Any, fill: float | None
    ) -> xr.DataArray:
        kept = {key: each for key, each in self.coords.coords.items() if {*each.dims} <= {*dims}}
        if fill is not None and not np.isnan(fill):
            attrs = attrs | {FILL_KEYS[0]: values.dtype.type(fill)}
        labelled = xr.DataArray(values, kept, dims, name, attrs)
        labelled.encoding = dict(self.encoding)
        return labelled


def _aligned(side: Any, name: str, array: xr.DataArray, frame: Frame) -> Any:
    """Return the values of a side input, such as a mask. A DataArray is matched by its labels."""
    if not isinstance(side, xr.DataArray):
        return side
    # A file of one band is opened with an axis of bands.
    side = side.squeeze([d for d in side.dims if d not in frame.pixel_dims and side.sizes[d] == 1])
    try:
        side, _ = xr.align(side, array, join="exact", copy=False)
        sizes = {dim: array.sizes[dim] for dim in frame.pixel_dims}
        return side.fillna(0).variable.set_dims(sizes).data
    except ValueError as error:
        dims = ", ".join(map(str, frame.pixel_dims))
        raise InputError(
            f"{name} must lie on the array's own coordinates along {dims}, "
            f"but has {dict(side.sizes)} or other coordinates. Bring it there with reindex_like."
        ) from error


def _described(array: xr.DataArray, frame: Frame, header: Image) -> Image:
    """Return an image with what the array's labels say of its axes, bands, fill and place."""
    dims = [str(dim) for dim in frame.pixel_dims]
    letters = "".join(LETTERS.get(dim.lower(), "T") for dim in dims)
    is_named = letters.count("X") == letters.count("Y") == 1 and letters.count("Z") <= 1
    header = replace(header, axes=letters if is_named else _axes_by_place(dims))
    fill = _declared_fill(array)
    header = with_metadata(
        header,
        nodata=np.nan if fill is None and array.dtype.kind == "f" else fill,
        axis_names=tuple(dims),
        is_bare=not is_named,
        bands=_bands(array, frame.channel_dim),
    )
    steps = {
        axis: _step(array, dim) for axis, dim in zip(header.axes, frame.pixel_dims, strict=True)
    }
    holders = array, *array.coords.values()
    if is_named and any(key in holder.attrs for holder in holders for key in SYSTEM_KEYS):
        # Only the projection tells whether a map's units are true lengths.
        plane = _georeferenced(header, array, frame)
        header = replace(header, metadata=plane.metadata, notices=plane.notices)
        down, across = plane.spacing or (0, 0)
        steps |= {"Y": (down, "m"), "X": (across, "m")}
    header = with_spacing(header, steps)
    return replace(header, subject=subject_of(header) if header.alpha is None else header.subject)


def _axes_by_place(dims: Sequence[str]) -> str:
    """Return the letters of dimensions whose names do not give X and Y. Time is still no space."""
    is_time = [LETTERS.get(dim.lower()) == "T" and len(dims) > 2 for dim in dims]
    others = iter(default_axes(is_time.count(False)))
    return "".join("T" if each else next(others) for each in is_time)


def _georeferenced(whole: Image, array: xr.DataArray, frame: Frame) -> Image:
    """Return the header of one plane, in rows and columns, at the array's place on its map."""
    dims = dict(zip(whole.axes, frame.pixel_dims, strict=True))
    header = replace(header_of(whole, tuple(array.sizes[dims[axis]] for axis in "YX")), axes="YX")
    given = [dims[axis] for axis in "XY" if dims[axis] in array.coords]
    if find_spec("rioxarray") is None:
        return _unplaced(header, f"that needs {describe_extra('xarray')}")
    if any(array.sizes[dim] > 1 and _step(array, dim)[0] == 0 for dim in given):
        return _unplaced(header, "the coordinates are not evenly spaced")
    import_name("rioxarray")
    rio = array.copy(deep=False).rio.set_spatial_dims(dims["X"], dims["Y"]).rio
    try:
        place = {"crs": rio.crs, "transform": rio.transform(recalc=True)}
    except (ValueError, RuntimeError):  # rasterio's and pyproj's
        return _unplaced(header, "the coordinate system cannot be read")
    if place["transform"].is_identity:
        return _unplaced(header, "the pixels have no coordinates")
    return cast(Image, import_name("fcmseg.io.formats.gdal.reader:placed")(header, **place))


def _unplaced(header: Image, reason: str) -> Image:
    notice = f"The classes have no area, and a saved file no place on a map: {reason}."
    return replace(header, notices=(*header.notices, notice))


def _step(array: xr.DataArray, dim: Hashable) -> tuple[float, str]:
    """Return the step of a dimension's coordinates, or 0 unless they are even, and its unit."""
    if dim not in array.coords or array[dim].dtype.kind not in "uif" or array.sizes[dim] < 2:
        return 0, ""
    places = array[dim].to_numpy().astype(np.float64)
    even, step = np.linspace(places[0], places[-1], len(places), retstep=True)
    is_even = np.abs(places - even).max() <= MAX_JITTER * abs(step)
    return abs(float(step)) * is_even, str(array[dim].attrs.get("units", ""))


def _bands(array: xr.DataArray, dim: Hashable | None) -> tuple[Band, ...]:
    """Return the bands, if their coordinates or GDAL's descriptions name them."""
    if dim is None:
        return ()
    names = array[dim].to_numpy().tolist()
    if not all(isinstance(name, str) for name in names):
        names = array.attrs.get("long_name")
    if not isinstance(names, list | tuple) or len(names) != array.sizes[dim]:
        return ()
    return tuple(Band(number, band_name(name)) for number, name in enumerate(names, 1))


def _declared_fill(array: xr.DataArray) -> float | None:
    """Return the value that marks no data. Where xarray has decoded it, it is NaN already."""
    values = (np.ravel(array.attrs[key]) for key in FILL_KEYS if key in array.attrs)
    return next((each[0].item() for each in values if each.size and each.dtype.kind in "uif"), None)


def _place_of(attrs: Any) -> dict[Hashable, Any]:
    return {key: attrs[key] for key in PLACE_KEYS if key in attrs}
