"""One input's work, as a value that can be sent to a thread or to another process."""

import math
import os
from dataclasses import asdict, field, replace
from pathlib import Path
from typing import cast

import numpy as np

from fcmseg.batch import EXTRAS, OBJECT_OUTPUTS, OUTPUTS
from fcmseg.batch.inputs import Source, files_of_side, stamp
from fcmseg.batch.names import Names
from fcmseg.batch.overwrite import Identity, Ownership, digest, place_of
from fcmseg.batch.request import MASK_ROLES, Reading, Request
from fcmseg.core.marks import check_numbers
from fcmseg.errors import FcmsegError, InputError
from fcmseg.image import Image
from fcmseg.io.centers import read_centers
from fcmseg.io.file import NamedBytes, Selection, Side
from fcmseg.io.formats import requested_suffix
from fcmseg.io.input import Input, open_input
from fcmseg.io.layer import Kind, Layer
from fcmseg.io.metadata import metadata_of
from fcmseg.io.sides import SIDE_INPUTS
from fcmseg.io.tiling import Tiling
from fcmseg.io.writer import output_suffix, writer_for
from fcmseg.model import Model
from fcmseg.options import DEFAULTS
from fcmseg.pipeline.memory import Layout, plan_layout
from fcmseg.records import record
from fcmseg.report.document import Report, plain

# Settings that name files. A file counts by its stamp, however its path was spelt.
_FILE_SETTINGS = *SIDE_INPUTS, "model", "centers_file"
# Settings that shape only the outputs of --objects.
_OBJECT_SETTINGS = "objects", "split"
_OLD_DEFAULTS = {"fuzziness": 2, "metric": "euclidean", "tol": 1e-5}


@record(kw_only=True)
class Job:
    """A job is one input, with the names of its outputs and all that the command asks for."""

    request: Request
    # One, or the channels of a --stack, or the --slices of a volume.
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

    def side_paths(self, *roles: str) -> list[Path]:
        """Return this input's own side inputs: those with one of the `roles`, or else all."""
        sides = self.request.reading.sides
        return [
            self.sources[0].fill(each.template) for each in sides if not roles or each.role in roles
        ]

    @property
    def is_stored(self) -> bool:
        """Whether the files can be read again, and by another process, unlike a pipe."""
        sides = (Source(str(path)) for path in self.side_paths())
        return all(source.is_stored for source in (*self.sources, *sides))

    def sent(self) -> "Job":
        """Return the job for another process, which makes the outputs but writes no file."""
        return replace(self, inputs=frozenset(), folder=Path.cwd(), threads=1)

    def side_files(self) -> list[Path]:
        """Return the files that are read besides the sources."""
        model, centers = self.request.model, self.request.reading.centers_file
        tables = [model and Path(model), centers and self.sources[0].fill(centers)]
        return self.side_paths() + [path for path in tables if path]

    def with_own_centers(self) -> "Job":
        """Return the job with the centers of its input's own file, if --centers names one."""
        request, (first, *others) = self.request, self.sources
        template = request.reading.centers_file
        if template is None or request.options.centers is not None or first.problem:
            return self
        try:
            options = replace(request.options, centers=read_centers(first.fill(template)))
        except FcmsegError as error:  # it fails in its turn
            return replace(self, sources=(replace(first, problem=str(error)), *others))
        return replace(self, request=replace(request, options=options))

    def fingerprint(self) -> str:
        """Return a digest that changes when any file that shapes the result does."""
        sources = (source.stamp() for source in self.sources)
        sides = (stamp(path, files_of_side(path)) for path in self.side_files())
        return digest([*sources, *sides, self.peers])

    def settings(self) -> Report:
        """Return the report's `options`."""
        request = self.request
        settings = asdict(request.options) | asdict(request.reading)
        settings["smoothing"] = request.options.strength
        for role in SIDE_INPUTS:
            names = [str(path) for path in self.side_paths(role)]
            settings[role] = names if len(names) > 1 else next(iter(names), None)
        chosen = [side.values for side in request.reading.sides if side.role in MASK_ROLES]
        settings["mask_values"] = chosen if any(chosen) else None
        settings |= {"joint": request.joint, "model": request.model}
        settings |= {name: getattr(request.writing, name) for name in _OBJECT_SETTINGS}
        if isinstance(nodata := settings["nodata"], float) and not math.isfinite(nodata):
            settings["nodata"] = str(nodata)
        return dict(plain(settings))

    def open(self, *, with_truth: bool = True) -> Input:
        """Return the input with its headers read."""
        if problem := next(filter(None, (source.problem for source in self.sources)), None):
            raise InputError(problem)
        reading = self.request.reading
        sources = (
            each.path if each.content is None else NamedBytes("standard input", each.content)
            for each in self.sources
        )
        sides = (
            Side(role, self.sources[0].fill(template), values)
            for role, template, values in reading.sides
            if with_truth or role != "truth"
        )
        return open_input(
            Selection(
                sources=tuple(sources),
                slices=reading.slices,
                series=reading.series,
                bands=reading.bands,
                channel_axis=reading.channel_axis,
                nodata=reading.nodata,
                sides=tuple(sides),
                folder=self.folder,
            )
        )

    def layout(self, opened: Input, memory: int) -> Layout:
        """Return how the input is cut to fit `memory`, or raise `TooLargeError`."""
        request = self.request
        layout = self._layout(opened, memory, request)
        if not request.reading.train:
            return layout
        # The marks tell the number of classes, and may be read only once they are known to fit.
        count = len(self.model.centers) if self.model else _count_marks(opened, layout.tiling)
        options = replace(request.options, clusters=max(count, 2))
        return self._layout(opened, memory, replace(request, options=options))

    def _layout(self, opened: Input, memory: int, request: Request) -> Layout:
        header = opened.header
        channels = 1 if request.options.space == "gray" else header.channels
        palette = np.empty((request.options.max_classes, channels), header.pixels.dtype)
        # Left-out pixels need alpha. A held image counts its mask among its bytes.
        has_gaps = metadata_of(header).nodata is not None or bool(self.side_paths(*MASK_ROLES))
        has_gaps |= opened.held_bytes > header.pixels.nbytes
        has_alpha = opened.has_alpha and request.options.transparency == "weigh"
        layers = {
            path: Layer(
                cast(Kind, kind), palette, has_gaps, has_alpha=has_alpha and kind == "image"
            )
            for kind, path in self.output_paths(header).items()
            if OUTPUTS[kind].suffix is None
        }

        def output_bytes(tiling: Tiling) -> dict[str, int]:
            sizes = {
                path.name: writer_for(path, header, layer, tiling).held_bytes()
                for path, layer in layers.items()
            }
            if self.names is None and tiling.is_tiled:
                sizes = {"standard output": sum(sizes.values()) + header.pixels.nbytes}
            return sizes

        return plan_layout(
            self.name,
            opened,
            request.options,
            memory,
            fits=request.model is None,
            pixel_bytes=request.float_bytes(channels),
            output_bytes=output_bytes,
            has_objects=request.writing.objects is not None,
        )

    def output_paths(self, header: Image) -> dict[str, Path]:
        """Return the files to write, by kind, but for the report."""
        names, channels = self.names, 1 if self.request.options.space == "gray" else None
        if names is None:
            suffix = output_suffix(header, "image", channels=channels, to_stream=True)
            return {"image": Path(f"image{suffix}")}
        requested = requested_suffix(names.chosen) if names.chosen else None
        suffixes = {"image": output_suffix(header, "image", channels=channels, requested=requested)}
        for kind in self.request.writing.extras:
            suffixes[kind] = OUTPUTS[kind].suffix or output_suffix(header, cast(Kind, kind))
        return {kind: names.path(kind, suffix) for kind, suffix in suffixes.items()}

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
            or not _has_settings(report["options"], self.settings())
            or report.get("fingerprint") != ownership.fingerprint
            or report.get("origin", {}).get("others") not in (None, ownership.others)
            # A joint fit changes too when an input that could not be read now can.
            or (self.request.joint and not self._has_model(report["model"]))
        ):
            return None
        outputs = ownership.intact_outputs(report) | {"report": ownership.report}
        stored, asked = report["options"], self.settings()
        if asked["objects"] and any(stored.get(name) != asked[name] for name in _OBJECT_SETTINGS):
            outputs = {kind: path for kind, path in outputs.items() if kind not in OBJECT_OUTPUTS}
        names = {kind: str(path) for kind, path in outputs.items()}
        return report | {"input": self.name, "outputs": names}

    def _has_model(self, stored: Report) -> bool:
        """Return whether a report's model is the job's, if the job has one yet."""
        model, min_size = self.model, self.request.options.min_size
        return model is None or stored == replace(model, min_size=min_size).to_dict()

    def after(self, current: Report) -> "Job":
        """Return the job that also remakes what counts objects among the `current` outputs.

        A new report needs the earlier objects to count them, and a page shows the new counts.
        """
        writing, stored, earlier = self.request.writing, current["options"], current["outputs"]
        if not writing.objects and earlier.keys() & OBJECT_OUTPUTS:
            classes = stored["objects"]
            objects = tuple(classes) if isinstance(classes, list) else classes
            writing = replace(writing, objects=objects, split=stored["split"])
        if not writing.objects:
            return self
        kinds = {*writing.extras, *OBJECT_OUTPUTS, *(earlier.keys() & {"html"})}
        writing = replace(writing, extras=tuple(kind for kind in EXTRAS if kind in kinds))
        return replace(self, request=replace(self.request, writing=writing))

    def is_finished(self, current: Report | None) -> bool:
        """Return whether the `current` report has every output that this job would write."""
        if current is None or self.names is None:
            return False
        outputs = current["outputs"]
        has_all = {"image", *self.request.writing.extras} <= outputs.keys()
        return has_all and self.names.chosen in (None, Path(outputs["image"]))


def _count_marks(opened: Input, tiling: Tiling) -> int:
    """Return how many classes --train marks, or raise InputError if they are no classes."""
    numbers = np.empty(0, np.int64)
    for window in tiling.windows:
        marks = opened.read_side("train", window).values
        check_numbers(numbers := np.union1d(numbers, marks[marks != 0]))
    return len(numbers)


def _has_settings(stored: Report, settings: Report) -> bool:
    """Return whether a report's `options` are those of a job."""

    def comparable(options: Report) -> Report:
        files = {name: options.get(name) is not None for name in _FILE_SETTINGS}
        return options | files | dict.fromkeys(_OBJECT_SETTINGS)

    # A report that is older than an option was made without giving it.
    defaults = DEFAULTS | asdict(Reading()) | dict.fromkeys([*_FILE_SETTINGS, "mask_values"])
    defaults = plain(defaults)
    if "outliers" not in stored:  # nor could it tell 0.1.0's defaults from a choice of them
        was_default = (name for name, value in _OLD_DEFAULTS.items() if stored.get(name) == value)
        stored = stored | {name: "auto" for name in was_default if settings[name] == "auto"}
    return comparable(defaults | stored) == comparable(settings)
