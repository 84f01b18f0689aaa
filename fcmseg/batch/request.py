"""What one command asks for, whatever its inputs."""

import os
from dataclasses import dataclass
from typing import Literal

from fcmseg.errors import OptionError
from fcmseg.options import AUTO_CLUSTERS, Options

STREAM = "-"
# Each extra file, and what it adds to the segmented image's stem.
EXTRAS = {"labels": "_labels", "memberships": "_memberships", "preview": "_preview", "html": ""}


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How files become images. `mask` and `truth` may hold {dir} and {stem}."""

    mask: str | None = None
    truth: str | None = None
    nodata: float | Literal["auto"] | None = "auto"
    bands: tuple[int, ...] | None = None
    stack: bool = False
    series: int | None = None
    channel_axis: int | Literal["auto"] | None = "auto"


@dataclass(frozen=True, kw_only=True)
class Writing:
    """Which files are written, and where. `output` may hold {dir} and {stem}."""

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
        if self.options.algorithm.spatial and (self.joint or self.model is not None):
            raise OptionError(
                f"{'--joint' if self.joint else '--model'} does not work with {algo}, whose "
                "classes depend on each image's neighbourhoods. Use --algo fcm."
            )
        if "memberships" in self.writing.extras and not self.options.algorithm.has_memberships:
            raise OptionError(f"{algo} has hard classes and no --memberships. Use --algo fcm.")

    @property
    def membership_maps(self) -> int:
        """How many are written, at most."""
        clusters = self.options.clusters
        most = AUTO_CLUSTERS[-1] if clusters == "auto" else clusters
        return most if "memberships" in self.writing.extras else 0

    @property
    def run_name(self) -> str:
        """What the outputs' names say of this run, such as `ifcm8`."""
        tag = f"_{self.writing.tag}" if self.writing.tag else ""
        return f"{self.options.algo}{self.options.clusters}{tag}"
