"""Every setting of a fit, with its default and its check. The command and the API share them.

Loads no NumPy, so that `--help` and completion stay quick.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, Literal

from fcmseg.errors import OptionError
from fcmseg.records import record

INITS = ("auto", "race", "distance", "firefly", "pso", "kmeans++", "random")
SPACES = ("native", "gray", "lab")
METRICS = ("auto", "euclidean", "diagonal", "mahalanobis")
# What screening does, by the option's name. The default is first.
SCREENING = {
    "outliers": ("ignore", "keep"),
    "gaps": ("label", "drop", "keep"),
    "transparency": ("weigh", "cut"),
}
# The settings that matter when a model is only applied.
APPLIED = "peak", "gaps", "transparency", "min_size"
USUAL_CLUSTERS = 8
USUAL_FUZZINESS = 2.0
USUAL_TOL = 1e-5
MAX_CLUSTERS = 1024
# The highest number that `--train` can give a class: labels have 16 bits.
MAX_NUMBER = 65_535
# Far beyond any strength that changes a label, and far below one that overflows the kernels.
MAX_SMOOTHING = 1_000_000
AUTO_CLUSTERS = range(2, 13)
# A membership's power can be as small as c^-m, which float32 must hold after rescaling.
MAX_WEIGHT_BITS = 180

# A value in each channel, or a colour such as "#ff8000", which suits an image of any depth.
Center = tuple[float, ...] | str


@record
class Algorithm:
    """A row of the table of algorithms. It names its code, which is imported only when used."""

    # A function in `fcmseg.algorithms`, from a `Problem` to its `Classes`. Without one, each image
    # is divided into regions, and there are no classes that could be given, shared or stored.
    fit: str | None
    rule: str  # a class in `fcmseg.core.rules`
    settings: tuple[str, ...] = ()  # those that it reads, beside the ones that all do
    init: str = "auto"  # what `init="auto"` stands for
    has_memberships: bool = False
    max_features: int | None = None  # more channels give way to this many principal components
    smoothing: float | Literal["auto"] = "auto"  # what `smoothing=None` stands for
    clusters: int | Literal["auto"] = USUAL_CLUSTERS  # the count if none is given


_SEARCH = ("init", "max_iter", "tol", "accelerate", "metric", "space")
_SOLVER = (*_SEARCH, "centers", "fixed")
_SPATIAL = ("smoothing", "bias")
_FCM = Algorithm("cmeans:c_means", "fuzzy:FuzzyRule", (*_SOLVER, "fuzziness"), has_memberships=True)
_KMEANS = Algorithm("cmeans:k_means", "hard:HardRule", _SOLVER)
ALGORITHMS = {
    "fcm": _FCM,
    "ifcm": replace(
        _FCM,
        fit="cmeans:improved_c_means",
        settings=(*_FCM.settings, "separation"),
        init="distance",
    ),
    "kmeans": _KMEANS,
    "firefly": replace(_KMEANS, settings=_SEARCH, init="firefly"),
    "kapur": Algorithm("thresholds:kapur", "thresholds:ThresholdRule"),
    "sfcm": replace(_FCM, settings=(*_FCM.settings, *_SPATIAL)),
    "gmm": Algorithm(
        "mixture:gaussian_mixture",
        "gaussian:GaussianRule",
        (*_SOLVER, *_SPATIAL),
        has_memberships=True,
        max_features=8,
        smoothing=0.0,
    ),
    "regions": Algorithm(None, "hard:HardRule", ("metric",), clusters="auto"),
}
# The algorithms that fit classes to the pixels' values.
CLUSTERINGS = tuple(name for name, row in ALGORITHMS.items() if row.fit)
CHOICES = {"algo": tuple(ALGORITHMS), "init": INITS, "space": SPACES, "metric": METRICS}
CHOICES |= SCREENING
# The settings that a seeding reads. Any other reads only the seed.
_SEEDING_SETTINGS = {
    "distance": ("radius",),
    "firefly": ("seed", "fireflies", "swarm_iterations", "beta0", "gamma", "alpha"),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """The settings that decide a result. The device and the thread count do not."""

    algo: str = "fcm"
    clusters: int | Literal["auto"] = USUAL_CLUSTERS
    init: str = "auto"
    centers: tuple[Center, ...] | None = None
    fixed: bool = False
    fuzziness: float | Literal["auto"] = "auto"
    tol: float | Literal["auto"] = "auto"
    max_iter: int = 1000
    seed: int = 0
    accelerate: bool = True
    radius: float = 20.0
    separation: float = 1.0
    smoothing: float | Literal["auto"] | None = None
    bias: bool = False
    space: str = "native"
    metric: str = "auto"
    outliers: str = "ignore"
    gaps: str = "label"
    transparency: str = "weigh"
    clip: float = 0.0
    min_size: int = 0
    peak: float | None = None
    fireflies: int = 60
    swarm_iterations: int = 200
    beta0: float = 0.2
    gamma: float = 1.0
    alpha: float = 0.5

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name != "centers" and not isinstance(value, str) and _has_entries(value):
                raise OptionError(f"{flag(name)} takes one value, not a {type(value).__name__}.")
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise OptionError(f"--{name} must be one of {', '.join(choices)}, not {value!r}.")
        if self.centers is not None:
            object.__setattr__(self, "centers", centers := _as_centers(self.centers))
            self.check_count_is(len(centers), "--centers")
            object.__setattr__(self, "clusters", len(centers))
        if self.clusters != "auto":
            self._check_count("clusters", 2, MAX_CLUSTERS)
        for name, low in ("max_iter", 1), ("seed", 0), ("fireflies", 2), ("swarm_iterations", 1):
            self._check_count(name, low)
        self._check_count("min_size", 0)
        for name in "radius", "separation", "beta0", "gamma", "alpha":
            self._check_number(name)
        if self.tol != "auto":
            self._check_number("tol")
        self._check_number("clip", below=50)
        if self.smoothing not in ("auto", None):
            self._check_number("smoothing", MAX_SMOOTHING)
        if self.peak is not None:
            self._check_number("peak")
            if self.peak == 0:
                raise OptionError("--peak must be above 0.")
        if self.fuzziness != "auto":
            self._check_fuzziness(self.fuzziness)

    @classmethod
    def of(cls, *, algo: str, clusters: int | Literal["auto"] | None, **others: Any) -> "Options":
        """Return the options, with the algorithm's own count if `clusters` is None."""
        if clusters is None:
            clusters = cls(algo=algo).algorithm.clusters
        return cls(algo=algo, clusters=clusters, **others)

    @property
    def algorithm(self) -> Algorithm:
        return ALGORITHMS[self.algo]

    @property
    def max_classes(self) -> int:
        """The most classes that a fit can find."""
        return AUTO_CLUSTERS[-1] if self.clusters == "auto" else self.clusters

    @property
    def m(self) -> float:
        """The fuzziness, which is the usual one until a fit has chosen another."""
        return USUAL_FUZZINESS if self.fuzziness == "auto" else self.fuzziness

    @property
    def tolerance(self) -> float:
        """The share of the data's range within which a fit that runs to its end finds centers."""
        return USUAL_TOL if self.tol == "auto" else self.tol

    @property
    def is_euclidean(self) -> bool:
        """Whether distance is Euclidean, as it is until screening has chosen another metric."""
        return self.metric in ("auto", "euclidean")

    @property
    def races(self) -> bool:
        """Whether the start is the best of many."""
        return self.seeding in ("auto", "race")

    @property
    def seeding(self) -> str:
        return self.algorithm.init if self.init == "auto" else self.init

    @property
    def strength(self) -> float | Literal["auto"]:
        """The smoothing that was asked for, or else the algorithm's own."""
        return self.algorithm.smoothing if self.smoothing is None else self.smoothing

    @property
    def is_spatial(self) -> bool:
        """Whether neighbours or a bias field are to have a say in a pixel's class."""
        return "smoothing" in self.algorithm.settings and (self.strength != 0 or self.bias)

    def unused(self) -> list[str]:
        """Return the names of the settings that the algorithm ignores."""
        used = {"algo", "clusters", "clip", "min_size", "peak", *SCREENING}
        used.update(self.algorithm.settings)
        if self.is_spatial:
            used.add("seed")
        if "init" in used:
            used.update(_SEEDING_SETTINGS.get(self.seeding, ["seed"]))
        if self.clusters == "auto" and self.algorithm.fit:
            used |= {"seed", "metric", "space"}
        if self.space == "gray":
            used.add("space")
        return [name for name in DEFAULTS if name not in used]

    def warnings(self) -> list[str]:
        """Return a warning for each setting that was changed to no effect."""
        return [
            f"{flag(name)} has no effect with --algo {self.algo}."
            for name in self.unused()
            if getattr(self, name) not in (DEFAULTS[name], "auto")
        ]

    def unconverged(self) -> str:
        """Return the warning of a fit that ran out of iterations."""
        return f"Not converged after {self.max_iter} iterations. Raise --max-iter."

    def check_sources(
        self, centers: bool = False, train: bool = False, model: bool = False
    ) -> None:
        """Raise OptionError unless the classes can come from the options that are given."""
        given = {"--centers": centers or self.centers, "--train": train, "--model": model}
        first, *others = [name for name in given if given[name]] or [""]
        if others:
            raise OptionError(f"{first} and {others[0]} both give the classes. Give one of them.")
        if first or self.fixed:
            check_has_classes(self.algo, first or "--fixed")
        if not first and self.fixed:
            raise OptionError("--fixed holds the centers that --centers gives. Give those too.")
        if first and not model and "centers" not in self.algorithm.settings:
            raise OptionError(
                f"{self.algo} searches for thresholds, so it takes no {first}. "
                "Use --algo kmeans or gmm."
            )

    def check_count_is(self, count: int, option: str) -> None:
        """Raise OptionError if `--clusters` asks for another count than this option gives."""
        if self.clusters not in (count, "auto", Options.clusters):
            raise OptionError(
                f"{option} gives {count} classes, and --clusters asks for {self.clusters}. "
                "Leave out --clusters."
            )

    def _check_count(self, name: str, low: int, high: float = math.inf) -> None:
        value = getattr(self, name)
        if not isinstance(value, Integral) or not low <= int(value) <= high:
            bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
            raise OptionError(f"{flag(name)} must be a whole number {bounds}, not {value!r}.")
        object.__setattr__(self, name, int(value))  # a NumPy scalar would not go into JSON

    def _check_number(self, name: str, below: float = math.inf) -> None:
        value = getattr(self, name)
        if not isinstance(value, Real) or not 0 <= float(value) < below:
            bounds = "of at least 0" if below == math.inf else f"from 0 to below {below}"
            raise OptionError(f"{flag(name)} must be a number {bounds}, not {value!r}.")
        object.__setattr__(self, name, float(value))

    def _check_fuzziness(self, m: object) -> None:
        if not isinstance(m, Real) or not float(m) > 1:
            raise OptionError(
                f"--fuzziness must be above 1, or auto, not {m!r}. "
                "For hard classes, use --algo kmeans."
            )
        self._check_number("fuzziness")
        high = MAX_WEIGHT_BITS / math.log2(self.max_classes)
        if "fuzziness" in self.algorithm.settings and self.m > high:
            raise OptionError(
                f"--fuzziness can be at most {math.floor(high)} with {self.max_classes} clusters, "
                f"not {self.m:g}. Values from 1.5 to 2.5 are usual."
            )


DEFAULTS = {field.name: field.default for field in fields(Options)}


def _has_entries(value: object) -> bool:
    """Return whether a value is an array or a list, which could not be compared with a choice."""
    return isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0


def _as_centers(given: Any) -> tuple[Center, ...]:
    """Return rows of numbers, single numbers or hex colours as centers, or raise OptionError."""

    def center(row: Any) -> Center:
        if isinstance(row, str):
            if not re.fullmatch(r"#[0-9a-fA-F]{6}", row):
                raise ValueError
            return row.lower()
        values = tuple(map(float, row if isinstance(row, Iterable) else [row]))
        if not all(map(math.isfinite, values)):
            raise ValueError
        return values

    try:
        centers = tuple(map(center, given))
    except (TypeError, ValueError):
        raise OptionError(
            'Each of --centers must be a finite number, a row of them, or a colour like "#ff8000".'
        ) from None
    if not 2 <= len(centers) <= MAX_CLUSTERS:
        raise OptionError(f"--centers must give 2 to {MAX_CLUSTERS} classes, not {len(centers)}.")
    if len(set(centers)) < len(centers):
        raise OptionError("Two of --centers are the same. Give each class its own.")
    return centers


def check_has_classes(algo: str, option: str) -> None:
    """Raise OptionError if an algorithm finds regions, since this option is about classes."""
    if algo not in CLUSTERINGS:
        raise OptionError(
            f"{option} does not go with --algo {algo}, whose regions belong to one image and are "
            "no classes. Use --algo fcm or gmm."
        )


def check_classes(classes: Iterable[object], numbers: Sequence[int], option: str) -> None:
    """Raise OptionError unless `option` gives some classes, which are all among the `numbers`."""
    given = list(classes)
    wrong = [each for each in given if isinstance(each, bool) or each not in numbers]
    if wrong or not given:
        is_run = numbers[-1] == len(numbers)
        known = f"1 to {len(numbers)}" if is_run else ", ".join(map(str, numbers))
        raise OptionError(f"{option} takes the numbers of classes, {known}, not {wrong or given}.")


def listed_classes(given: Any, numbers: Sequence[int], keyword: str) -> tuple[int, ...] | None:
    """Return a caller's class or classes, or None for "all". They must be among the `numbers`."""
    if given is None or (isinstance(given, str) and given == "all"):
        return None
    classes = list(given) if _has_entries(given) and not isinstance(given, str) else [given]
    check_classes(classes, numbers, keyword)
    return tuple(map(int, classes))


def flag(name: str) -> str:
    """Return the command's spelling of a setting."""
    return "--no-accelerate" if name == "accelerate" else "--" + name.replace("_", "-")


def check_device(device: str) -> str:
    """Return the name of a device, or raise OptionError if it cannot be one."""
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise OptionError(f"--device must be auto, cpu, cuda or cuda:N, not {device!r}.")
    return device


def gpu_index(device: str) -> int:
    """Return the N of "cuda:N", and 0 for any other device."""
    return int(device.partition(":")[2] or 0)
