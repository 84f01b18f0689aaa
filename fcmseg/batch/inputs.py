"""Turns the command's arguments into the files to segment."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import field
from functools import cache
from pathlib import Path

from fcmseg.batch import EXTRAS
from fcmseg.batch.overwrite import identity, is_listed, place_of, read_records
from fcmseg.batch.request import STREAM, Request
from fcmseg.errors import InputError, OptionError
from fcmseg.io.formats import is_image, stem
from fcmseg.io.opening import files_of, parts_of, slices_in
from fcmseg.io.paths import dicom_files, in_natural_order, is_directory, is_file, is_zarr
from fcmseg.options import ALGORITHMS
from fcmseg.records import record
from fcmseg.threads import cached_property

Warn = Callable[[str], None]

_RUN_ENDING = re.compile(rf"_(?:{'|'.join(ALGORITHMS)})(?:[2-9]|[1-9]\d+|auto|trained)$")
_EXTRA_ENDING = re.compile(f"(?:{'|'.join(EXTRAS.values())})$")


@record
class Source:
    """A source is an input file, under the name that the user knows it by."""

    name: str
    # The bytes of standard input, which can be read only once.
    content: bytes | None = field(default=None, repr=False)
    # Why a folder gave no inputs. It keeps its place among them, and fails in its turn.
    problem: str | None = None

    @property
    def path(self) -> Path:
        return Path("stdin" if self.name == STREAM else self.name)

    @property
    def is_stored(self) -> bool:
        return self.content is None and (is_file(self.path) or is_directory(self.path))

    @cached_property
    def parts(self) -> tuple[Path, ...]:
        """The files that hold the image. They are found once, since that opens the input."""
        return parts_of(self.path)

    @cached_property
    def files(self) -> list[Path]:
        """All the files that shape the image, sidecars too."""
        return files_of(self.path, self.parts)

    @cached_property
    def stem(self) -> str:
        """The name without its extension. A folder of DICOM files has none."""
        return place_of(self.path).name if is_folder(str(self.path)) else stem(self.path)

    @property
    def place(self) -> Path | str:
        """What tells this input from all others: its absolute path, or its content's hash."""
        if self.content is None:
            return place_of(self.path)
        return hashlib.sha256(self.content).hexdigest()

    def stamp(self) -> str:
        """Return a text that changes when the content does."""
        return stamp(self.path, self.files) if self.content is None else str(self.place)

    def fill(self, template: str, own_stem: str | None = None) -> Path:
        """Fill in this input's {dir} and {stem}. Other braces are part of the name."""
        parts = {"{dir}": str(self.path.parent), "{stem}": own_stem or self.stem}
        return Path(re.sub(r"\{dir\}|\{stem\}", lambda found: parts[found[0]], template))


def find_sources(
    arguments: Sequence[str], request: Request, stdin: bytes | None, warn: Warn
) -> tuple[list[Source], set[Source]]:
    """Return the files named and the images in the folders named, and the outputs passed over."""
    if arguments.count(STREAM) > 1:
        raise OptionError("Standard input can be read only once. Give - once.")
    sources: list[Source] = []
    listed: set[Source] = set()
    for name in arguments:
        if name == STREAM:
            sources.append(Source(name, stdin))
        elif is_folder(name):
            sources += (found := _sources_in(name, request, warn))
            listed.update(found)
        else:
            sources.append(Source(name))
    earlier: set[Source] = set()
    if request.writing.skip_existing or request.reading.combines:
        # Given again, a shell pattern also matches the last run's outputs.
        earlier = _earlier_outputs(sources, request, warn, of_any_input=False)
    unwanted = earlier | (_overlays(sources, request) & listed)
    sources = [source for source in sources if source not in unwanted]
    if not sources:
        raise InputError("The inputs hold only masks. Name the images to segment.")
    if request.reading.slices:
        sources.sort(key=lambda source: in_natural_order(source.name))
    return sources if request.reading.stack else _each_once(sources), earlier


def stamp(path: Path, files: Iterable[Path]) -> str:
    """Return the name of the image at `path`, and the size and time of its `files`."""
    try:
        # A chunk can change without a trace on the store's own folder.
        files = path.rglob("*") if is_zarr(path) else files
        parts = [each.stat() for each in filter(os.path.exists, files)]
    except OSError:
        return path.name
    size, times = sum(part.st_size for part in parts), sum(part.st_mtime_ns for part in parts)
    return f"{path.name} {size} {times}" if parts else path.name


def files_of_side(path: Path) -> list[Path]:
    """Return the files that are read for a side input, which may be a folder of slices."""
    return [file for each in slices_in(path, Path()) or [path] for file in files_of(each)]


def is_folder(name: str) -> bool:
    """Return whether the name is a folder's. A Zarr store is an image, and does not count."""
    return is_directory(name) and not is_zarr(Path(name))


def _sources_in(folder: str, request: Request, warn: Warn) -> list[Source]:
    try:
        paths = sorted(path for path in Path(folder).iterdir() if path.name[0] != ".")
    except OSError as error:
        problem = f"Cannot list {folder}: {error.strerror}. Check its permissions."
        return [Source(folder, problem=problem)]

    # The DICOM files are one input, whatever their names.
    sources, scan = [], set(dicom_files(Path(folder)))
    for source in (Source(str(path)) for path in paths if path not in scan and is_image(path)):
        # A link that leads nowhere is an input that fails, where a pipe could wait for ever.
        if is_file(source.path) or is_zarr(source.path) or not os.path.exists(source.name):  # noqa: PTH110
            sources.append(source)
        elif not is_folder(source.name):
            warn(f"{source.name} was passed over, as it is a pipe or a device. Name it to read it.")
    earlier = _earlier_outputs(sources, request, warn, of_any_input=True)
    problem = (
        f"{folder} holds no images to segment. Subfolders, hidden files and earlier outputs "
        "are passed over: name those that you want."
    )
    sources = [Source(folder)] * bool(scan) + [each for each in sources if each not in earlier]
    return sources or [Source(folder, problem=problem)]


def _earlier_outputs(
    sources: Sequence[Source], request: Request, warn: Warn, *, of_any_input: bool
) -> set[Source]:
    """Return the sources that a report lists, or that are named as another's output would be.

    Unless `of_any_input`, the report must be of a file that is called as one of the sources is.
    """
    real_folder, records = cache(os.path.realpath), cache(read_records)
    names = {source.path.name for source in sources}

    def key(path: Path, own_stem: str) -> tuple[str, str]:
        return real_folder(path.parent), own_stem

    stored = [source for source in sources if source.content is None]
    owners = {key(s.path, own): s for s in stored for own in _stems(s.path)}
    # Without --skip-existing, a file that -o would replace is protected as an input.
    template = request.writing.output or ""
    repeats = (
        request.writing.skip_existing and "{stem}" in template and not request.reading.combines
    )
    chosen = {
        key(path, stem(path)): source
        for source in (stored if repeats else ())
        for path in (source.fill(template, own) for own in _stems(source.path))
    }
    found = set()
    for source in stored:
        path, bases = source.path, {stem(source.path), _EXTRA_ENDING.sub("", stem(source.path))}
        reports = [path.parent / f"{base}.json" for base in bases]
        if any(
            is_listed(path, record, report)
            and (of_any_input or path.name != Path(record["input"]).name in names)
            for report in reports
            for record in records(report)
        ):
            found.add(source)
            continue
        origins = [chosen.get(key(path, base)) for base in bases]
        origins += (owners.get(key(path, own)) for own in _input_stems(bases, request))
        if origin := next((each for each in origins if each not in (None, source)), None):
            found.add(source)
            warn(
                f"{source.name} was passed over, as it is named like an output of {origin.name}. "
                "To segment it, name it alone."
            )
    return found


def _stems(path: Path) -> set[str]:
    return {stem(path), stem_with_extension(path)}


def _input_stems(output_stems: set[str], request: Request) -> Iterator[str]:
    """Yield the stems of the inputs that this run, or any without --tag, gives these stems."""
    for output in output_stems:
        shorter = output.removesuffix(f"_{request.run_name}"), _RUN_ENDING.sub("", output)
        yield from (each for each in shorter if each != output)


def stem_with_extension(path: Path) -> str:
    """Return the stem with the extension in it: `a_jpg` for `a.jpg`."""
    return stem(path) + path.name.removeprefix(stem(path)).replace(".", "_")


def _overlays(sources: Sequence[Source], request: Request) -> set[Source]:
    """Return the sources that are a side input of another, such as its mask."""
    templates = [side.template for side in request.reading.sides]
    if not templates:
        return set()
    files = {source: identity(source.path) for source in sources}
    overlays = {
        overlay
        for source in sources
        for template in templates
        if (overlay := identity(source.fill(template))) != files[source]
    }
    return {source for source in sources if files[source] in overlays}


def _each_once(sources: Sequence[Source]) -> list[Source]:
    """Return the first name of each image. One of several files has as many names."""
    real_folder = cache(os.path.realpath)
    first: dict[object, Source] = {}
    for source in sources:
        places = frozenset((real_folder(part.parent), part.name) for part in source.parts)
        first.setdefault((places, source.name == STREAM), source)
    return list(first.values())
