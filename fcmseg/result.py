"""A segmented image: its classes, their measurements, and each pixel's label and memberships."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.core.measures import Measures
from fcmseg.core.screen import Findings, stray_note
from fcmseg.core.solver import least_gap
from fcmseg.errors import OptionError
from fcmseg.image import (
    Image,
    size_unit,
    stored_value,
)
from fcmseg.io.metadata import metadata_of
from fcmseg.keywords import in_keywords, speaking
from fcmseg.model import Model
from fcmseg.options import USUAL_FUZZINESS, Options, check_has_classes, listed_classes
from fcmseg.threads import blocks, cached_property

if TYPE_CHECKING:
    from fcmseg.io.data_arrays import Frame

PIECE_VALUES = 1 << 22


@dataclass(frozen=True, eq=False, repr=False)
class Objects:
    """The connected objects of some classes, in the order of their first pixels.

    Attributes
    ----------
    labels : array of uint32
        The number of each pixel's object, from 1, and 0 outside them.
    table : dict of str to ndarray
        Columns with a row for each object, as ``pandas.DataFrame`` takes them.
    size_unit : str or None
        The unit of the table's sizes, such as "mm^3", if the input has one.
    """

    labels: Array
    table: dict[str, Array]
    size_unit: str | None = None

    def __len__(self) -> int:
        return len(self.table["object"])

    def __repr__(self) -> str:
        return f"<Objects: {len(self):,} in shape {tuple(self.labels.shape)}>"


class Maps(Protocol):
    """Maps give what is known of each pixel, as NumPy arrays or as lazy Dask ones."""

    @property
    def labels(self) -> Any: ...

    def painted(self, table: Array) -> Any:
        """Return `table[labels]`, where the table has a row for each label from 0."""

    def corrected(self) -> Any:
        """Return every pixel's values without its bias, along a last axis of channels."""

    def memberships(self) -> Any:
        """Return every pixel's memberships, along a last axis of classes."""

    def memberships_at(self, pixels: slice | Array) -> Array:
        """Return the (n, c) memberships of the pixels with these flat indices."""


class Origin(Protocol):
    """An origin knows how a caller's result was made, and so can write it and show it."""

    def save(self, result: "Result", **choices: object) -> dict[str, Path]: ...

    def html(self, result: "Result") -> str: ...


def _with_spacing(header: Image, spacing: Sequence[float]) -> Image:
    """Return an image with a spacing in the caller's unit, or raise OptionError."""
    with suppress(TypeError, ValueError):
        steps = tuple(map(float, spacing))
        if len(steps) == len(header.shape) and all(0 < step < math.inf for step in steps):
            return replace(header, spacing=steps, unit="")
    raise OptionError(f"spacing must be {len(header.shape)} lengths above 0, not {spacing!r}.")


def _unchanged(array: Array) -> Array:
    return array


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """A segmented image, as `segment` returns it.

    Classes are numbered from 1 by rising brightness, unless the caller has given them. The result
    refers to the input array, so take what you need of it before you change that.

    Attributes
    ----------
    labels : array
        The number of each pixel's class, and 0 where it is left out.
    image : array
        The input with each pixel replaced by its class's center.
    centers, means, spreads : ndarray of shape (c, channels)
        Each class's center, and the mean and the standard deviation of its pixels.
    counts : ndarray of shape (c,)
        The number of pixels in each class.
    psnr, rmse : float
        How near `image` is to the input.
    objective : float
        The algorithm's objective at the centers.
    model : Model
        All that is needed to label another image alike.
    notes, warnings : list of str
        What was decided about the data, and what may be wrong. Nothing is printed.
    device : str
        What did the work.
    seconds : dict of str to float
        The time that fitting and labelling took.
    """

    header: Image
    options: Options
    model: Model
    palette: Array  # (c, channels): what each class is painted with, in the image's type
    measures: Measures
    findings: Findings
    objective: float
    # Gives the sums of u^2 and of -u ln u. It may take a pass, so it is called only when needed.
    partition_sums: Callable[[], Floats]
    maps: Maps | None  # None where the windows went straight to files
    device: str
    seconds: dict[str, float]
    warnings: list[str]
    # Gives an array with an entry for each pixel in the input's own kind of memory.
    export: Callable[[Any], Array] = _unchanged
    # Takes the header, whether each class has objects, and whether to split them.
    find_objects: Callable[[Image, list[bool], bool], Objects] | None = None
    # The input's dimensions and coordinates, if it came from xarray.
    frame: "Frame | None" = None
    origin: Origin | None = None  # None in the command

    def __repr__(self) -> str:
        one, many = ("region", "regions") if self.model.has_regions else ("class", "classes")
        found = f"{len(self.centers)} {many if len(self.centers) > 1 else one}"
        return f"<Result of {self.model.algo}: {found}, shape {self.header.shape}>"

    def _repr_html_(self) -> str | None:
        return self.origin.html(self) if self.origin else None

    @cached_property
    def labels(self) -> Array:
        """The number of each pixel's class, and 0 where it is left out."""
        maps, table = self._maps(), self.model.renumbering
        labels = maps.labels if table is None else maps.painted(table[:, None])[..., 0]
        return self._as_labels(labels, "labels")

    @property
    def numbers(self) -> tuple[int, ...]:
        """The number of each class in `labels`: 1 to c, unless `train` gave others."""
        return self.model.class_numbers

    @property
    def centers(self) -> Floats:
        """The (c, channels) centers, unrounded, in the image's units. NaN in an empty band."""
        centers, empty = self.model.centers, self.findings.empty_bands
        if not empty or self.model.gray:
            return centers
        return np.where([band in empty for band in range(centers.shape[1])], np.nan, centers)

    @property
    def fuzziness(self) -> float | None:
        """The m of the fit, or None if its algorithm has none."""
        return cast(float | None, self.model.rule.to_dict().get("m"))

    @property
    def metric(self) -> str | None:
        """The metric of the fit, or None if its stored model does not say."""
        return self.model.metric

    @property
    def notes(self) -> list[str]:
        """A line for each decision that was made about the data, with how to turn it off."""
        return list(map(in_keywords, self._notes())) if self.origin else self._notes()

    def _notes(self) -> list[str]:
        notes, options = self.findings.notes(), self.options
        if self.model.fit is None:
            return notes
        if strays := self.model.screen.strays:
            notes.append(stray_note(strays))
        if options.metric == "auto" and self.metric == "diagonal":
            notes.append("Weighed all bands alike. Go by their ranges with --metric euclidean.")
        if options.fuzziness == "auto" and self.fuzziness not in (None, USUAL_FUZZINESS):
            notes.append(
                f"Lowered m to {self.fuzziness:g} to keep the classes apart. Undo that with -m 2."
            )
        return notes

    @property
    def thresholds(self) -> Floats | None:
        """The c - 1 boundaries between the classes of one channel, or None."""
        return self.model.thresholds

    @property
    def counts(self) -> Array:
        """The number of pixels in each class."""
        return self.measures.counts

    @property
    def means(self) -> Floats:
        """Each class's mean in each channel."""
        return self.measures.means

    @property
    def spreads(self) -> Floats:
        """Each class's standard deviation in each channel."""
        return self.measures.spreads

    @property
    def peak(self) -> float:
        """The peak value of the PSNR."""
        declared = self.header.peak
        # Some files declare fewer bits than their values have.
        is_credible = declared is not None and not (self.measures.extent.high > declared).any()
        given = self.options.peak or (declared if is_credible else None)
        return given or self.measures.default_peak(self.palette.dtype)

    @property
    def rmse(self) -> float:
        """The root mean square error of `image` against the input, over the valid pixels."""
        return self.measures.rmse

    @property
    def psnr(self) -> float | None:
        """The PSNR of `image` against the input, over the valid pixels. None if they are equal."""
        return self.measures.psnr(self.peak)

    @property
    def iterations(self) -> int:
        """The number of passes that the fit made over all the samples."""
        return len(self.model.fit.history) if self.model.fit else 0

    @property
    def converged(self) -> bool:
        """Whether the fit ended before its limit on iterations."""
        return self.model.fit.converged if self.model.fit else True

    @cached_property
    def image(self) -> Array:
        """The input with each pixel replaced by its class's center, and with any alpha.

        A pixel that is left out holds the input's nodata value, or the fill that was found, or 0.
        """
        table = np.pad(self.palette, ((1, 0), (0, 0)))
        values = metadata_of(self.header).nodata, self.findings.nodata
        stored = (stored_value(value, table.dtype) for value in values if value is not None)
        if (fill := next((value for value in stored if value is not None), None)) is not None:
            table[0] = fill
        if not self.model.gray:
            table[:, list(self.findings.empty_bands)] = (
                np.nan if table.dtype.kind == "f" else table[0, 0]
            )
        painted: Array = self._maps().painted(table)
        if (alpha := self.header.alpha) is not None:
            shown = alpha * (self._maps().labels != 0)
            return self._like_input(
                np.concatenate([painted, shown[..., np.newaxis]], axis=-1), fill
            )
        return self._like_input(self._in_input_layout(painted), fill)

    def corrected(self) -> Array:
        """Return the input without its bias field.

        Returns
        -------
        array of float32
            In the input's layout, with 0 where a pixel is left out.

        Raises
        ------
        OptionError
            Unless the image was segmented with ``bias=True``.
        """
        if not (
            (self.options.bias and self.options.is_spatial)
            or (self.model.spatial and self.model.spatial.bias)
        ):
            raise OptionError('A corrected image needs bias=True, with algo="sfcm" or "gmm".')
        return self._like_input(self._in_input_layout(self._maps().corrected()), None)

    @cached_property
    def validity(self) -> dict[str, float | None] | None:
        """The partition coefficient, partition entropy and Xie-Beni index of a fuzzy result."""
        if not self.model.rule.is_fuzzy:
            return None
        squares, entropy = map(float, self.partition_sums())
        model, pixels = self.model, self.measures.extent.weight
        gap = model.features.in_metric_units(least_gap(model.feature_centers) ** 2)
        has_gap = model.by_value and model.rule.has_distances and 0 < gap < np.inf
        return {
            "partition_coefficient": squares / pixels,
            "partition_entropy": max(0.0, entropy / pixels),
            "xie_beni": self.objective / pixels / gap if has_gap else None,
        }

    def memberships(self) -> Array:
        """Return each pixel's membership of each class.

        Returns
        -------
        array of float32
            With a last axis of classes, along which it sums to 1, or 0 where a pixel is left out.

        Raises
        ------
        OptionError
            If the algorithm has hard classes.
        """
        maps = self.export(self._fuzzy_maps().memberships())
        return (
            cast(Array, self.frame.by_class(maps, "memberships", self.numbers))
            if self.frame
            else maps
        )

    def membership_pieces(self) -> Iterator[Array]:
        """Give the memberships a piece at a time, for when the whole is too large.

        Returns
        -------
        iterator of array of shape (n, c)
            The memberships of the next n pixels, in C order.
        """
        spans = blocks(math.prod(self.header.shape), PIECE_VALUES // len(self.centers))
        return map(self.export, map(self._fuzzy_maps().memberships_at, spans))

    def objects(
        self,
        classes: int | Iterable[int] | None = None,
        split: bool = False,
        *,
        spacing: Sequence[float] | None = None,
    ) -> Objects:
        """Return the connected objects of some classes.

        Parameters
        ----------
        classes : int or iterable of int, optional
            The classes' numbers, by default all.
        split : bool, default=False
            Whether to part objects that touch.
        spacing : sequence of float, optional
            A pixel's length along each axis but that of the channels, by default the input's own.
            It gives the table's sizes, and the distances by which objects are split.

        Returns
        -------
        Objects
            A label image and a table.
        """
        chosen = self.model.chosen(listed_classes(classes, self.numbers, "classes"))
        header = self.header if spacing is None else _with_spacing(self.header, spacing)
        assert self.find_objects is not None
        with speaking():
            found = self.find_objects(header, chosen, bool(split))
        labels = self._as_labels(found.labels, "objects")
        return replace(found, labels=labels, size_unit=size_unit(header))

    def save(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        labels: bool = False,
        memberships: bool = False,
        corrected: bool = False,
        objects: bool | int | Iterable[int] = False,
        split: bool = False,
        preview: bool = False,
        html: bool = False,
        out_dir: str | os.PathLike[str] | None = None,
        tag: str | None = None,
        force: bool = False,
    ) -> dict[str, Path]:
        """Write the segmented image and its JSON report as the command does, with all metadata.

        Parameters
        ----------
        path : path, optional
            The segmented image, whose suffix gives its format. The other files go beside it. An
            image that was read from a file has the command's own name for it by default.
        labels : bool, default=False
            Whether to write the label map too.
        memberships : bool, default=False
            Whether to write the membership maps too.
        corrected : bool, default=False
            Whether to write the image without its bias field too.
        objects : bool, int or iterable of int, default=False
            The classes whose connected objects to write as an image and a table, or True for all.
        split : bool, default=False
            Whether to part objects that touch.
        preview : bool, default=False
            Whether to write a PNG of the classes in distinct colours too.
        html : bool, default=False
            Whether to write the visual report too.
        out_dir : path, optional
            Without `path`: the folder for the files, by default the input's.
        tag : str, optional
            Without `path`: text to add to their names.
        force : bool, default=False
            Whether to replace existing files. A file that was read for the result never is.

        Returns
        -------
        dict of str to Path
            The files, by kind: "image", "report", "labels" and so on.

        Raises
        ------
        OutputError
            If a file exists, or cannot be written. Then none is.
        """
        assert self.origin is not None
        switches = {"labels": labels, "memberships": memberships, "corrected": corrected}
        return self.origin.save(
            self,
            switches=switches | {"preview": preview, "html": html},
            objects=objects,
            split=bool(split),
            output=None if path is None else os.fspath(path),
            out_dir=None if out_dir is None else os.fspath(out_dir),
            tag=tag,
            force=force,
        )

    def _as_labels(self, values: Array, name: str) -> Array:
        """Return a number for each pixel, with 0 for none, as an array of the input's kind."""
        values = self.export(values)
        return cast(Array, self.frame.on_pixels(values, name, fill=0)) if self.frame else values

    def _like_input(self, values: Array, fill: Any) -> Array:
        """Return values in the input's layout as an array of its kind."""
        values = self.export(values)
        return cast(Array, self.frame.like_input(values, fill)) if self.frame else values

    def _in_input_layout(self, values: Array) -> Array:
        """Return values whose channels are last with those where the input had them."""
        axis, channels = self.header.channel_axis, values.shape[-1]
        if axis is None or channels < self.header.channels:
            return values if channels > 1 else values[..., 0]
        return np.moveaxis(values, -1, axis)

    def _maps(self) -> Maps:
        assert self.maps is not None
        return self.maps

    @speaking()
    def _fuzzy_maps(self) -> Maps:
        check_has_classes(self.model.algo, "memberships()")
        if not self.model.rule.is_fuzzy:
            raise OptionError(
                f'algo="{self.model.algo}" has hard classes and no memberships. Use fcm or gmm.'
            )
        return self._maps()
