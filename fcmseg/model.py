"""What a fit finds: all that is needed to label another image the same way."""

import base64
import zlib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.host import has_keys, key_bits, rows_of
from fcmseg.backends.protocol import label_dtype
from fcmseg.core.chunks import Chunk
from fcmseg.core.features import FeatureMap, finite_array
from fcmseg.core.rules import Rule
from fcmseg.core.rules.thresholds import ThresholdRule
from fcmseg.core.screen import Screen
from fcmseg.core.workspace import Workspace
from fcmseg.errors import InputError
from fcmseg.image import stored_value
from fcmseg.options import (
    ALGORITHMS,
    CLUSTERINGS,
    MAX_NUMBER,
    MAX_SMOOTHING,
    Options,
    check_has_classes,
)
from fcmseg.records import record
from fcmseg.threads import import_name

# Up to this many classes, measuring a colour's distances is quicker than a look-up in 2^24 entries.
MAX_DIRECT_CLUSTERS = 16
# A table of labels for every possible row of this many bits stays in the cache.
MAX_LISTED_BITS = 16
# The spatial kernels hold a pixel's bin in 16 bits.
MAX_BINS = 1 << 16


class PixelType(NamedTuple):
    """The kind of pixel that a model applies to."""

    dtype: str
    channels: int

    @classmethod
    def of(cls, pixels: Array) -> "PixelType":
        """Return the type of an array's pixels, whose channels are last."""
        return cls(pixels.dtype.name, pixels.shape[-1])

    def __str__(self) -> str:
        return f"{self.channels} channel{'s' * (self.channels > 1)} of {self.dtype}"


@record
class Fit:
    """How the fit went. An exact solver takes no iterations."""

    history: tuple[float, ...] = ()  # the objective at each pass over all samples
    converged: bool = True
    entropy: float | None = None  # the Kapur entropy that a search reached, in nats
    entropy_thresholds: Array | None = None  # and where
    scores: dict[int, float | None] | None = None  # of each candidate for `clusters="auto"`
    warnings: tuple[str, ...] = ()


class ClassHistograms(NamedTuple):
    """The likelihood of `sfcm` under noise, in feature space and label order."""

    levels: Floats  # (channels, bins), rising; the last level in use is repeated to fill a row
    counts: Array  # (channels, classes, bins)
    redundancy: Floats  # what each channel's log-likelihood is divided by

    def to_dict(self) -> dict[str, Any]:
        """Return the histograms in JSON's types, with their tables compressed and in Base64."""
        return {
            "bins": self.levels.shape[1],
            "levels": _pack(self.levels, "<f8"),
            "counts": _pack(self.counts, "<i8"),
            "redundancy": self.redundancy.tolist(),
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any], classes: int, channels: int) -> "ClassHistograms":
        bins = int(stored["bins"])
        if not 2 <= bins <= MAX_BINS or bins.bit_count() != 1:
            raise ValueError(f"its histograms have {bins} bins")
        levels = _unpack(stored["levels"], "<f8", (channels, bins))
        counts = _unpack(stored["counts"], "<i8", (channels, classes, bins))
        redundancy = finite_array(stored["redundancy"], (channels,))
        if np.diff(levels).min() < 0 or counts.min() < 0 or redundancy.min() < 1:
            raise ValueError("its histograms hold impossible numbers")
        return cls(levels, counts, redundancy)


class ClassSpreads(NamedTuple):
    """The likelihood of `sfcm` without heavy noise: a round Gaussian at each center."""

    variances: Floats  # in feature space
    weights: Floats

    def to_dict(self) -> dict[str, Any]:
        return {"variances": self.variances.tolist(), "weights": self.weights.tolist()}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], classes: int) -> "ClassSpreads":
        spreads = cls(*(finite_array(stored[name], (classes,)) for name in cls._fields))
        if np.min(spreads) <= 0:
            raise ValueError("its variances or its weights are not positive")
        return spreads


class SpatialTerm(NamedTuple):
    """What a model needs beside its centers, where neighbours have a say in a pixel's class.

    A mixture's likelihood is its rule's. Reports of 0.1.0 have none: each image then gives its own.
    """

    strength: float  # of the Potts prior, in nats
    bias: bool  # whether each image's own bias field is removed
    filters: int = 0  # the denoising passes that the first classes need
    histograms: ClassHistograms | None = None
    spreads: ClassSpreads | None = None
    # Classes in the image's units, to whose brightness a bias field brings each image.
    reference: Floats | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the term in JSON's types."""
        stored: dict[str, Any] = {
            "strength": self.strength,
            "bias": self.bias,
            "filters": self.filters,
        }
        if self.reference is not None:
            stored["reference"] = self.reference.tolist()
        likelihoods = {"histograms": self.histograms, "spreads": self.spreads}
        return stored | {name: each.to_dict() for name, each in likelihoods.items() if each}

    @classmethod
    def from_dict(
        cls, stored: dict[str, Any], classes: int, channels: int, features: int
    ) -> "SpatialTerm":
        """Return what `to_dict` stored, or raise KeyError, TypeError or ValueError."""
        strength, bias, filters = float(stored["strength"]), stored["bias"], int(stored["filters"])
        if not (isinstance(bias, bool) and 0 <= strength < MAX_SMOOTHING and (strength or bias)):
            raise ValueError(f"its spatial term has the strength {strength} and the bias {bias!r}")
        if filters < 0:
            raise ValueError(f"its spatial term has {filters} filters")
        histograms, spreads, reference = None, None, None
        if "histograms" in stored:
            histograms = ClassHistograms.from_dict(stored["histograms"], classes, features)
        if "spreads" in stored:
            spreads = ClassSpreads.from_dict(stored["spreads"], classes)
        if "reference" in stored:
            reference = finite_array(stored["reference"], (len(stored["reference"]) or 1, channels))
        return cls(strength, bias, filters, histograms, spreads, reference)


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """Fitted classes in label order, and the rule that gives a pixel to one of them.

    Take one from `Result.model` or `from_dict`, and apply it with ``segment(image, model=...)``.
    It applies to images with as many channels, in a type whose values mean the same: any float type
    for another, and an integer type of 32 or 64 bits for another of at least 16, or the reverse.

    Attributes
    ----------
    algo : str
        The algorithm that was fitted.
    centers : ndarray of shape (c, channels)
        The classes' centers, in the image's units.
    thresholds : ndarray of shape (c - 1,) or None
        The boundaries between the classes of one channel.
    """

    algo: str
    rule: Rule
    pixel_type: PixelType
    gray: bool
    features: FeatureMap
    centers: Floats  # in the image's units
    feature_centers: Floats
    spatial: SpatialTerm | None = None
    # The classes' rising numbers, if the user gave the classes. No step may then move or sort them.
    numbers: tuple[int, ...] | None = None
    metric: str | None = None  # None where a report does not say
    screen: Screen = field(default_factory=Screen)
    min_size: int = 0  # of the run that gave it, for `settings` to pass on
    fit: Fit | None = None  # None once stored

    @property
    def by_value(self) -> bool:
        """Whether a pixel's class follows from its value alone, without its neighbours."""
        return self.spatial is None and not self.has_regions

    @property
    def has_regions(self) -> bool:
        """Whether the classes are the regions of one image, so that the model fits no other."""
        return self.algo not in CLUSTERINGS

    @property
    def thresholds(self) -> Floats | None:
        """The boundaries between the classes of one channel."""
        if self.centers.shape[1] != 1 or not self.by_value:
            return None
        if self.numbers and (self.centers[1:] <= self.centers[:-1]).any():
            return None
        return self.rule.boundaries(self.centers[:, 0])

    @property
    def class_numbers(self) -> tuple[int, ...]:
        """The number that outputs give to each class."""
        return self.numbers or tuple(range(1, len(self.centers) + 1))

    def chosen(self, classes: Collection[int] | None) -> list[bool]:
        """Return whether each class has one of these numbers. None stands for all."""
        return [classes is None or number in classes for number in self.class_numbers]

    @property
    def renumbering(self) -> Array | None:
        """The output's number for each label from 0, or None if that is the label itself."""
        if self.numbers is None or self.numbers[-1] == len(self.numbers):
            return None
        return np.array([0, *self.numbers], label_dtype(self.numbers[-1]))

    @property
    def state(self) -> Floats:
        """The classes as the rule's methods take them."""
        return self.rule.state(self.feature_centers)

    def label(
        self, pixels: Chunk, workspace: Workspace, known: tuple[Chunk, Array] | None = None
    ) -> Array:
        """Return the class of each row by its value, and 0 for the rows that are not valid.

        `known` is the samples of these pixels and the samples' labels, which only save time.
        """
        values, _, valid = pixels
        if known is not None and known[0].weights is None:  # they are the valid pixels, in order
            if valid is None:
                return known[1]
            labels = np.zeros(len(values), known[1].dtype)
            labels[valid] = known[1]
            return labels
        bits = key_bits(values) if has_keys(values) else None
        if known is None and bits and bits <= MAX_LISTED_BITS and len(values) > 1 << bits:
            every = Chunk(rows_of(np.arange(1 << bits), values))
            known = every, self._label_rows(every, workspace)
        if known is not None and bits and (bits <= MAX_LISTED_BITS or self._is_slow(values)):
            labels = workspace.backend.look_up(values, known[0].values, known[1])
        else:
            labels = self._label_rows(pixels, workspace)
        if valid is not None:
            labels = np.asarray(labels)  # the mask is on the host
            labels *= valid
        return labels

    def _label_rows(self, rows: Chunk, workspace: Workspace) -> Array:
        rule, thresholds = self.rule, self.thresholds
        # Integers can lie right on a boundary, where float32 must not contradict the thresholds.
        if rule.thresholds is None and thresholds is not None and has_keys(rows.values):
            rule = ThresholdRule.at(thresholds)
        return rule.label_rows(rows, self.features, self.state, workspace)

    def _is_slow(self, values: Array) -> bool:
        """Return whether labelling a colour takes longer than looking it up."""
        in_kernels = self.rule.thresholds is None and self.features.runs_in_kernels(values.dtype)
        return not in_kernels or len(self.centers) > MAX_DIRECT_CLUSTERS

    def for_pixels(self, pixels: Array) -> Self:
        """Return the model for channels-last pixels, or raise InputError if it does not apply."""
        check_has_classes(self.algo, "--model")
        own, found = self.pixel_type, PixelType.of(pixels)
        if found == own:
            return self
        if found.channels != own.channels or not _mean_the_same(own.dtype, found.dtype):
            remedy = "Fit a model on images of this kind."
            if found.channels == own.channels:
                remedy = f"If its values are on the model's scale, convert it to {own.dtype}."
            raise InputError(
                f"The model is for images with {own}, but this one has {found}. {remedy}"
            )
        fills = []
        for fill in self.screen.fills:
            values = [stored_value(value, pixels.dtype) for value in fill.value]
            if all(value is not None for value in values):  # else no pixel can hold it
                fills.append(fill._replace(value=tuple(np.array(values).tolist())))
        return replace(self, pixel_type=found, screen=replace(self.screen, fills=tuple(fills)))

    def settings(self, options: Options) -> Options:
        """Return the options with those that the model decides replaced by its own."""
        check_has_classes(self.algo, "--model")
        term, space = self.spatial, "native" if self.features.lab_white is None else "lab"
        return replace(
            options,
            algo=self.algo,
            clusters=max(len(self.centers), 2),
            fuzziness=self.rule.to_dict().get("m", Options.fuzziness),
            space="gray" if self.gray else space,
            metric=self.metric or Options.metric,
            smoothing=term.strength if term else 0,
            bias=bool(term and term.bias),
            min_size=self.min_size,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the model in JSON's types, as the `model` key of a report holds it.

        Returns
        -------
        dict
            All that `from_dict` needs.
        """
        return {
            "algo": self.algo,
            "m": None,
            "dtype": self.pixel_type.dtype,
            "channels": self.pixel_type.channels,
            "gray": self.gray,
            "features": self.features.to_dict(),
            "centers": self.centers.tolist(),
            "feature_centers": self.feature_centers.tolist(),
            "metric": self.metric,
            "screen": self.screen.to_dict(),
            **self._stored_rule(),
            **({"spatial": self.spatial.to_dict()} if self.spatial else {}),
        }

    def _stored_rule(self) -> dict[str, Any]:
        """Return the rule's keys. Additions rename it, so a version without them refuses it."""
        stored = self.rule.to_dict()
        if self.has_regions:
            return {"rule": "regions"}
        if self.numbers is not None:
            stored |= {"rule": f"numbered {stored['rule']}", "numbers": list(self.numbers)}
        if self.min_size > 1:
            stored |= {"rule": f"sieved {stored['rule']}", "min_size": self.min_size}
        return stored

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Return the model that `to_dict` stored.

        Parameters
        ----------
        stored : dict
            What `to_dict` returned, or the `model` key of a report.

        Returns
        -------
        Model
            A model that labels as the stored one did.

        Raises
        ------
        InputError
            If it is damaged.
        """
        try:
            return cls._parse(stored)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"The model is damaged: {cause}. Fit it again.") from error

    @classmethod
    def _parse(cls, stored: dict[str, Any]) -> Self:
        pixel_type = PixelType(np.dtype(stored["dtype"]).name, int(stored["channels"]))
        shape = len(stored["centers"]), 1 if stored["gray"] else pixel_type.channels
        algo = Options(algo=stored["algo"], clusters=max(shape[0], 2)).algo  # which checks both
        check_has_classes(algo, "--model")
        mapped = shape[0], min(shape[1], ALGORITHMS[algo].max_features or shape[1])
        rule = rule_type(algo).from_dict(stored, mapped)
        numbers = _numbers(stored["numbers"], shape[0]) if "numbers" in stored else None
        min_size = Options(min_size=stored.get("min_size", 0)).min_size
        additions = "sieved " * (min_size > 1) + "numbered " * bool(numbers)
        if stored["rule"] != additions + rule.to_dict()["rule"]:
            raise ValueError(f"its rule is {stored['rule']!r}")
        if "spatial" in stored and "smoothing" not in ALGORITHMS[algo].settings:
            raise ValueError(f"{algo} has no spatial term")
        spatial = (
            SpatialTerm.from_dict(stored["spatial"], *shape, mapped[1])
            if "spatial" in stored
            else None
        )
        return cls(
            algo=algo,
            rule=rule,
            pixel_type=pixel_type,
            gray=bool(stored["gray"]),
            features=FeatureMap.from_dict(stored["features"], shape[1], mapped[1]),
            centers=finite_array(stored["centers"], shape),
            feature_centers=finite_array(stored["feature_centers"], mapped),
            spatial=spatial,
            numbers=numbers,
            min_size=min_size,
            metric=Options(metric=stored["metric"]).metric if stored.get("metric") else None,
            screen=Screen.from_dict(stored["screen"], *pixel_type)
            if "screen" in stored
            else Screen(),
        )


def _mean_the_same(*dtypes: str) -> bool:
    """Return whether a number stands for the same quantity in two types.

    That is not so where either type implies a scale: white is 255, or 65,535, or 1 in floats.
    """
    narrow, wide = sorted(map(np.dtype, dtypes), key=lambda dtype: dtype.itemsize)
    are_whole = {narrow.kind, wide.kind} <= {"i", "u"}
    return narrow.kind == wide.kind == "f" or (
        are_whole and narrow.itemsize >= 2 and wide.itemsize >= 4
    )


def _numbers(stored: object, classes: int) -> tuple[int, ...]:
    """Return stored class numbers, or raise ValueError."""
    numbers = finite_array(stored, (classes,))
    if (np.diff([0, *numbers, MAX_NUMBER + 1]) < 1).any() or (numbers % 1).any():
        raise ValueError(f"its numbers do not rise from 1 to at most {MAX_NUMBER}")
    return tuple(map(int, numbers))


def rule_type(algo: str) -> type[Rule]:
    """Return the class of an algorithm's rule."""
    found: type[Rule] = import_name(f"fcmseg.core.rules.{ALGORITHMS[algo].rule}")
    return found


def _pack(array: Array, dtype: str) -> str:
    """Return an array's values as `dtype`, compressed with zlib and in Base64."""
    return base64.b64encode(zlib.compress(array.astype(dtype).tobytes())).decode()


def _unpack(text: str, dtype: str, shape: tuple[int, ...]) -> Array:
    """Return the array that `_pack` stored. Raise ValueError unless it is finite and whole."""
    size, stream = np.dtype(dtype).itemsize * int(np.prod(shape)), zlib.decompressobj()
    try:
        data = stream.decompress(base64.b64decode(text), size + 1)
    except zlib.error as error:
        raise ValueError("a table of it cannot be decompressed") from error
    if len(data) != size or not stream.eof:
        raise ValueError(f"a table of shape {shape} is missing")
    return finite_array(np.frombuffer(data, dtype).reshape(shape), shape).astype(dtype)
