"""One input's work, as a value that can be sent to a thread or to another process."""

import math
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from fcmseg.batch.inputs import Source, stamp
from fcmseg.batch.names import Names
from fcmseg.batch.overwrite import Identity, Ownership, digest, place_of
from fcmseg.batch.request import Request
from fcmseg.errors import FcmsegError, InputError
from fcmseg.image import Image
from fcmseg.io import Input, NamedBytes, Selection, open_input
from fcmseg.io.pixels import count_partial_nodata, noting_partial_nodata
from fcmseg.model import Model
from fcmseg.report.document import Report, plain

# Settings that name files. A file counts by its stamp, however its path was spelt.
_FILE_SETTINGS = "mask", "truth", "model"
# A job at its peak holds the image, its labels, its samples and an encoder's copy.
MEMORY_PER_IMAGE_BYTE = 4


@dataclass(frozen=True, kw_only=True)
class Job:
    request: Request
    # One, or the channels of a --stack.
    sources: tuple[Source, ...]
    # None sends the segmented image to standard output, and writes no file.
    names: Names | None
    # All the files that the run reads, which no output may replace.
    inputs: frozenset[Identity] = frozenset()
    # Digests of all the inputs of a joint fit, since each shapes the result of the others.
    peers: str = ""
    peer_places: str = ""
    model: Model | None = None
    threads: int | None = None
    # Where the inputs' relative paths start.
    folder: Path = field(default_factory=Path)

    @property
    def name(self) -> str:
        return self.sources[0].name

    @property
    def mask(self) -> Path | None:
        return self._own(self.request.reading.mask)

    @property
    def truth(self) -> Path | None:
        return self._own(self.request.reading.truth)

    @property
    def is_stored(self) -> bool:
        """Whether the sources can be read again, and by another process, unlike a pipe."""
        return all(source.is_stored for source in self.sources)

    def sent(self) -> "Job":
        """The job for another process. The sender writes, so it is for it to mind what exists."""
        return replace(self, inputs=frozenset(), folder=Path.cwd(), threads=1)

    def side_files(self) -> list[Path]:
        """What is read besides the sources."""
        model = self.request.model
        return [path for path in (self.mask, self.truth, model and Path(model)) if path]

    def fingerprint(self) -> str:
        """Changes when any file that shapes the result does."""
        sources = (source.stamp() for source in self.sources)
        return digest([*sources, *map(stamp, self.side_files()), self.peers])

    def settings(self) -> Report:
        """The report's `options`."""
        request = self.request
        settings = asdict(request.options) | asdict(request.reading)
        settings |= {
            "mask": self.mask and str(self.mask),
            "truth": self.truth and str(self.truth),
            "joint": request.joint,
            "model": request.model,
        }
        if isinstance(nodata := settings["nodata"], float) and not math.isfinite(nodata):
            settings["nodata"] = str(nodata)
        return dict(plain(settings))

    def open(self, with_truth: bool = False) -> Input:
        """Return the input with its headers read."""
        if problem := next(filter(None, (source.problem for source in self.sources)), None):
            raise InputError(problem)
        reading = self.request.reading
        sources = (
            each.path if each.content is None else NamedBytes("standard input", each.content)
            for each in self.sources
        )
        return open_input(
            Selection(
                sources=tuple(sources),
                series=reading.series,
                bands=reading.bands,
                channel_axis=reading.channel_axis,
                nodata=reading.nodata,
                mask=self.mask,
                truth=self.truth if with_truth else None,
                folder=self.folder,
            )
        )

    def read(self, opened: Input | None = None) -> Image:
        image = (opened or self.open()).read()
        return noting_partial_nodata(image, count_partial_nodata(image))

    def footprint(self) -> int:
        """The bytes that the job takes if it reads its sources whole, from their headers alone."""
        if not self.is_stored or (self.mask and self.mask.is_fifo()):
            return 0
        try:
            return MEMORY_PER_IMAGE_BYTE * self.open().header.pixels.nbytes
        except FcmsegError:
            return 0  # reported when the job runs

    def ownership(self) -> Ownership | None:
        """Return the job's right to its outputs' names, or None if it writes no file."""
        if self.names is None:
            return None
        start = place_of(self.sources[0].path).parent
        sides = (os.path.relpath(place_of(path), start) for path in self.side_files())
        return Ownership(
            report=self.names.report,
            name=self.name,
            places=tuple(source.place for source in self.sources),
            others=digest([*sides, self.peer_places]),
            fingerprint=self.fingerprint(),
            writing=self.request.writing,
            inputs=self.inputs,
        )

    def current_report(self, ownership: Ownership | None) -> Report | None:
        """With --skip-existing, return the report of an earlier run on these files and options.

        Its `outputs` are those that are still intact.
        """
        if ownership is None or not self.request.writing.skip_existing:
            return None
        report = ownership.own_report()
        if (
            report is None
            or _comparable(report["options"]) != _comparable(self.settings())
            or report.get("fingerprint") != ownership.fingerprint
            or report.get("origin", {}).get("others") not in (None, ownership.others)
        ):
            return None
        outputs = ownership.intact_outputs(report) | {"report": ownership.report}
        names = {kind: str(path) for kind, path in outputs.items()}
        return report | {"input": self.name, "outputs": names}

    def is_finished(self, current: Report | None) -> bool:
        """Return whether the `current` report has every output that this job would write."""
        if current is None or self.names is None:
            return False
        outputs = current["outputs"]
        has_all = {"image", *self.request.writing.extras} <= outputs.keys()
        return has_all and self.names.chosen in (None, Path(outputs["image"]))

    def _own(self, template: str | None) -> Path | None:
        return None if template is None else self.sources[0].fill(template)


def _comparable(settings: Report) -> Report:
    return settings | {name: settings.get(name) is not None for name in _FILE_SETTINGS}
