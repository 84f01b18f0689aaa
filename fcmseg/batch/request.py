"""What one command asks for, whatever its inputs."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from fcmseg.errors import OptionError
from fcmseg.options import Options, check_has_classes
from fcmseg.records import record

STREAM = "-"
MASK_ROLES = "mask", "exclude"


class SideName(NamedTuple):
    """A side input as the command names it."""

    role: str  # the option's name
    template: str  # may hold {dir} and {stem}
    values: tuple[int, ...] = ()


@record(kw_only=True)
class Reading:
    """These settings say how files become images."""

    # Each is FILE or FILE=V,V.
    mask: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    truth: str | None = None
    truth_as: str = "auto"
    train: str | None = None
    # The file that the options' centers come from. If it is each input's own, so are the options.
    centers_file: str | None = None
    nodata: float | Literal["auto", "file"] | None = "auto"
    bands: tuple[int, ...] | None = None
    stack: bool = False
    slices: bool = False
    series: int | None = None
    channel_axis: int | Literal["auto"] | None = "auto"

    def __post_init__(self) -> None:
        if self.stack and self.slices:
            raise OptionError(
                "--stack makes channels of the inputs, and --slices a volume. Give one of them."
            )

    @property
    def combines(self) -> bool:
        """Whether several inputs make one image."""
        return self.stack or self.slices

    @property
    def sides(self) -> list[SideName]:
        """The files that are read beside each input."""
        masks = [_mask(role, text) for role in MASK_ROLES for text in getattr(self, role)]
        maps = {"truth": self.truth, "train": self.train}
        return masks + [SideName(role, name) for role, name in maps.items() if name]


def _mask(role: str, text: str) -> SideName:
    """Return the file and the values in FILE=V,V. A file's own name may end like that too."""
    found = re.fullmatch(r"(.+)=(-?\d+(?:,-?\d+)*)", text, re.DOTALL)
    if os.path.lexists(text):
        return SideName(role, text)
    if found is None:
        name, _, values = text.rpartition("=")
        if os.path.lexists(name):
            raise OptionError(
                f"--{role} takes whole numbers after =, such as 4,5,6, not {values!r}."
            )
        return SideName(role, text)
    return SideName(role, found[1], tuple(map(int, found[2].split(","))))


@record(kw_only=True)
class Writing:
    """These settings say which files are written, and where. `output` may hold {dir} and {stem}."""

    output: str | None = None
    out_dir: str | None = None
    tag: str | None = None
    extras: tuple[str, ...] = ()
    # The numbers of the classes whose objects are written, and whether those that touch are parted.
    objects: tuple[int, ...] | Literal["all"] | None = None
    split: bool = False
    csv: str | None = None
    force: bool = False
    skip_existing: bool = False

    def __post_init__(self) -> None:
        if self.force and self.skip_existing:
            raise OptionError("--force redoes what --skip-existing keeps. Give one of them.")
        if self.output is not None and self.out_dir is not None:
            raise OptionError("-o names the folder too. Give -o or --out-dir, not both.")
        if self.tag and {"/", os.sep} & set(self.tag):
            raise OptionError("--tag is part of a file name. For a folder, use --out-dir.")
        if self.split and self.objects is None:
            raise OptionError("--split parts the objects that --objects finds. Give that too.")
        if self.output == STREAM and self.extras:
            raise OptionError(f"--{self.extras[0]} has no place beside -o -. Give -o a file name.")
        if self.csv == STREAM:
            raise OptionError("--csv takes a file name. For standard output, use --json.")

    @property
    def object_classes(self) -> tuple[int, ...] | None:
        """The classes that --objects names, or None if it names none."""
        return None if self.objects == "all" else self.objects

    @property
    def replaces(self) -> bool:
        return self.force or self.skip_existing


@record(kw_only=True)
class Request:
    options: Options
    reading: Reading
    writing: Writing
    memory: int
    joint: bool = False
    # The report whose centers are applied.
    model: str | None = None
    device: str = "auto"
    threads: int | None = None
    # The address of a Dask cluster.
    scheduler: str | None = None

    def __post_init__(self) -> None:
        algo = self.options.algo
        if self.joint and self.model is not None:
            raise OptionError("--joint fits centers, and --model brings them. Give one of them.")
        if self.joint:
            check_has_classes(algo, "--joint")
        reading, options = self.reading, self.options
        options.check_sources(bool(reading.centers_file), bool(reading.train), bool(self.model))
        if self.joint and reading.centers_file and options.centers is None:
            raise OptionError("--joint fits one set of centers. Give --centers one file for all.")
        if "memberships" in self.writing.extras and not options.algorithm.has_memberships:
            check_has_classes(algo, "--memberships")
            raise OptionError(f"{algo} has hard classes and no --memberships. Use --algo fcm.")
        if "corrected" in self.writing.extras and not (
            self.options.bias and self.options.is_spatial
        ):
            raise OptionError("--corrected needs --bias, with --algo sfcm or gmm.")

    @property
    def membership_maps(self) -> int:
        """How many membership maps are written, at most."""
        return self.options.max_classes * ("memberships" in self.writing.extras)

    def float_bytes(self, channels: int) -> int:
        """Return what the outputs of floats take for each pixel: as made, stored, and encoded."""
        return 12 * (self.membership_maps + channels * ("corrected" in self.writing.extras))

    @property
    def run_name(self) -> str:
        """The part of the outputs' names that describes this run, such as `ifcm8`."""
        tag = f"_{self.writing.tag}" if self.writing.tag else ""
        return (
            f"{self.options.algo}{'trained' if self.reading.train else self.options.clusters}{tag}"
        )


def default_budget(root: Path = Path("/")) -> int:
    """Return half of what the machine, or the container that this runs in, allows."""
    physical: int = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *_control_group_limits(root)]) // 2


def _control_group_limits(root: Path) -> Iterator[int]:
    """Yield the memory limits on this process's cgroup, of either version, and those above it."""
    mount = root / "sys/fs/cgroup"
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        group = PurePosixPath(name.lstrip("/"))
        for level in group, *group.parents:
            if (limit := _text(mount / controllers / level / file).strip()).isdigit():
                yield int(limit)


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
