"""What one command asks for, whatever its inputs. Loads no NumPy, so that help stays quick."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from fcmseg.errors import OptionError
from fcmseg.options import Options

STREAM = "-"


class Output(NamedTuple):
    """This is a row of the table of outputs."""

    ending: str  # what it adds to the stem of the segmented image
    suffix: str | None  # None for an image format that suits the input
    collector: str  # the function in `fcmseg.batch.outputs` that makes it
    help: str = ""  # of the option that asks for it


OUTPUTS = {
    "image": Output("", None, "layer"),
    "labels": Output("_labels", None, "layer", "the label map: 1 to c, and 0 where left out"),
    "memberships": Output("_memberships", None, "layer", "the membership maps, as float32"),
    "preview": Output("_preview", ".png", "preview", "an 8-bit PNG in distinct colours"),
    "html": Output("", ".html", "page", "a visual report, and an index for a batch"),
}
# The ending of each output that is written only on request.
EXTRAS = {kind: row.ending for kind, row in OUTPUTS.items() if row.help}


@dataclass(frozen=True, kw_only=True)
class Reading:
    """These settings say how files become images. `mask` and `truth` may hold {dir} and {stem}."""

    mask: str | None = None
    truth: str | None = None
    nodata: float | Literal["auto"] | None = "auto"
    bands: tuple[int, ...] | None = None
    stack: bool = False
    series: int | None = None
    channel_axis: int | Literal["auto"] | None = "auto"


@dataclass(frozen=True, kw_only=True)
class Writing:
    """These settings say which files are written, and where. `output` may hold {dir} and {stem}."""

    output: str | None = None
    out_dir: str | None = None
    tag: str | None = None
    extras: tuple[str, ...] = ()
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
        if self.output == STREAM and self.extras:
            raise OptionError(f"--{self.extras[0]} has no place beside -o -. Give -o a file name.")
        if self.csv == STREAM:
            raise OptionError("--csv takes a file name. For standard output, use --json.")

    @property
    def replaces(self) -> bool:
        return self.force or self.skip_existing


@dataclass(frozen=True, kw_only=True)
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
        if "memberships" in self.writing.extras and not self.options.algorithm.has_memberships:
            raise OptionError(f"{algo} has hard classes and no --memberships. Use --algo fcm.")

    @property
    def membership_maps(self) -> int:
        """How many membership maps are written, at most."""
        return self.options.max_classes * ("memberships" in self.writing.extras)

    @property
    def run_name(self) -> str:
        """The part of the outputs' names that describes this run, such as `ifcm8`."""
        tag = f"_{self.writing.tag}" if self.writing.tag else ""
        return f"{self.options.algo}{self.options.clusters}{tag}"


def parse_size(text: str) -> int:
    """Return the bytes in a size such as 300MB, 2G or 1.5GiB."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([KMGT])(I)?)?B?", text.strip().upper())
    if found:
        number, prefix, binary = found.groups()
        power = "KMGT".index(prefix) + 1 if prefix else 0
        if size := int(float(number) * (1024 if binary else 1000) ** power):
            return size
    raise OptionError(f"--memory must be a size such as 500MB or 2GB, not {text!r}.")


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
