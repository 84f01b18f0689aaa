"""One input's work, as a value that can be sent to a thread or to another process."""

import math
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from fcmseg.batch.inputs import Source, digest, stamp
from fcmseg.batch.names import Names
from fcmseg.batch.request import Request
from fcmseg.errors import FcmsegError, InputError, OutputError
from fcmseg.image import Image
from fcmseg.io import TooLargeError, read_image, select_bands, stack
from fcmseg.model import Model
from fcmseg.report import Report, is_foreign, plain, read_report

# Settings that name files. A file counts by its stamp, however its path was spelt.
_FILE_SETTINGS = "mask", "truth", "model"


@dataclass(frozen=True, kw_only=True)
class Job:
    request: Request
    # One, or the channels of a --stack.
    sources: tuple[Source, ...]
    # None sends the segmented image to standard output, and writes no file.
    names: Names | None
    # The names that an output could take and that are an input's.
    forbidden: frozenset[Path] = frozenset()
    # A digest of all the inputs of a joint fit, since each shapes the result of the others.
    peers: str = ""
    model: Model | None = None
    threads: int | None = None

    @property
    def name(self) -> str:
        return self.sources[0].name

    @property
    def mask(self) -> Path | None:
        return self._own(self.request.reading.mask)

    @property
    def truth(self) -> Path | None:
        return self._own(self.request.reading.truth)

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

    def read(self) -> Image:
        images: list[Image] = []
        for source in self.sources:
            taken = sum(image.pixels.nbytes for image in images)
            images.append(self._read_source(source, self.request.memory - taken))
        image = stack(images, [source.name for source in self.sources])
        bands = self.request.reading.bands
        return select_bands(image, bands) if bands else image

    def declared_size(self) -> int:
        """The bytes that the sources will decode to, from their headers alone."""
        size = 0
        # A pipe can be read only once.
        for source in (each for each in self.sources if os.path.isfile(each.path)):  # noqa: PTH113
            try:
                self._read_source(source, memory=0)
            except TooLargeError as error:
                size += error.size
            except FcmsegError:
                continue  # reported when the job runs
        return size

    def finished_report(self) -> Report | None:
        """With --skip-existing, the report of an earlier run that did all that this one would."""
        if self.names is None or not self.request.writing.skip_existing:
            return None
        try:
            report = read_report(self.names.report)
        except InputError:
            return None
        # The earlier run may have been started from another folder.
        outputs = {
            kind: self.names.folder / Path(path).name for kind, path in report["outputs"].items()
        }
        wanted = "image", *self.request.writing.extras
        if (
            _comparable(report["options"]) != _comparable(self.settings())
            or report.get("fingerprint") != self.fingerprint()
            or not all(kind in outputs and outputs[kind].is_file() for kind in wanted)
            or self.names.chosen not in (None, outputs["image"])
        ):
            return None
        present = {kind: str(path) for kind, path in outputs.items() if path.is_file()}
        return report | {"input": self.name, "outputs": present}

    def check_free(self, paths: Iterable[Path]) -> None:
        check_free(paths, self.forbidden, self.request.writing.replaces)

    def check_report_free(self) -> None:
        """--skip-existing replaces a report, even a damaged one, but no other program's JSON."""
        if self.names is not None:
            report, writing = self.names.report, self.request.writing
            replace = writing.force or (writing.skip_existing and not is_foreign(report))
            check_free([report], self.forbidden, replace)

    def _own(self, template: str | None) -> Path | None:
        return None if template is None else self.sources[0].fill(template)

    def _read_source(self, source: Source, memory: int) -> Image:
        if source.problem:
            raise InputError(source.problem)
        reading = self.request.reading
        return read_image(
            source.path if source.content is None else source.content,
            name=source.name if source.content is None else "standard input",
            series=reading.series,
            channel_axis=reading.channel_axis,
            nodata=reading.nodata,
            mask=self.mask,
            memory=memory,
        )


def check_free(paths: Iterable[Path], inputs: frozenset[Path], replace: bool) -> None:
    """Refuse outputs that are among `inputs`, and those that exist, unless told to `replace`."""
    paths = list(paths)
    if taken := [path for path in paths if path in inputs]:
        raise OutputError(
            f"{taken[0]} is an input, and is never overwritten. "
            "Choose another name, or use --tag or --out-dir."
        )
    if not replace and (taken := list(filter(os.path.lexists, paths))):
        raise OutputError(
            f"{taken[0]} exists. Replace it with --force, or use another name or --tag. "
            "To resume a batch, use --skip-existing."
        )


def _comparable(settings: Report) -> Report:
    return settings | {name: settings.get(name) is not None for name in _FILE_SETTINGS}
