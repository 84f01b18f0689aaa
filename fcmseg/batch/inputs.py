"""Turns the command's arguments into the files to segment."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from fcmseg.batch.request import EXTRAS, STREAM, Request
from fcmseg.errors import InputError, OptionError
from fcmseg.io import IMAGE_SUFFIXES, stem, suffix_of
from fcmseg.io.names import is_zarr, pair_of
from fcmseg.options import ALGORITHMS
from fcmseg.report import read_report

Identity = tuple[int, int] | str

_OUTPUT_STEM = re.compile(rf"(.+)_(?:{'|'.join(ALGORITHMS)})(?:[2-9]|[1-9]\d+|auto)(?:_.+)?")
_EXTRA_ENDING = re.compile(f"(?:{'|'.join(EXTRAS.values())})$")


@dataclass(frozen=True)
class Source:
    """An input, under the name that the user knows it by."""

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
        return self.content is None and (os.path.isfile(self.path) or is_zarr(self.path))  # noqa: PTH113

    def stamp(self) -> str:
        """Changes when the content does."""
        if self.content is None:
            return stamp(self.path)
        return hashlib.sha256(self.content).hexdigest()

    def fill(self, template: str, own_stem: str | None = None) -> Path:
        """`template` with this input's {dir} and {stem}. Other braces are part of the name."""
        parts = {"{dir}": str(self.path.parent), "{stem}": own_stem or stem(self.path)}
        return Path(re.sub(r"\{dir\}|\{stem\}", lambda found: parts[found[0]], template))


def find_sources(arguments: Sequence[str], request: Request, stdin: bytes | None) -> list[Source]:
    """The files named, and the images directly in each folder named, in that order."""
    if arguments.count(STREAM) > 1:
        raise OptionError("Standard input can be read only once. Give - once.")
    sources: list[Source] = []
    listed: set[Source] = set()
    for name in arguments:
        if name == STREAM:
            sources.append(Source(name, stdin))
        elif is_folder(name):
            sources += (found := _sources_in(name))
            listed.update(found)
        else:
            sources.append(Source(name))
    unwanted = _overlays(sources, request) & listed
    if request.writing.skip_existing or request.reading.stack:
        # Given again, a shell pattern also matches the last run's outputs.
        unwanted |= set(map(Source, _named_after_others(source.name for source in sources)))
    sources = [source for source in sources if source not in unwanted]
    if not sources:
        raise InputError("The inputs hold only masks. Name the images to segment.")
    return sources if request.reading.stack else _each_once(sources)


def identity(path: Path) -> Identity:
    """Equal for all the names of one file, through links of either kind."""
    # `new/../a.png` leads nowhere now, but to `a.png` once the folder has been made.
    real = Path(os.path.realpath(path))
    real = (*pair_of(real), real)[0]  # The two files of a pair are one image.
    try:
        status = real.stat()
    except OSError:
        return str(real)
    return status.st_dev, status.st_ino


def stamp(path: Path) -> str:
    try:
        # A chunk can change without a trace on the store's own folder.
        files = path.rglob("*") if is_zarr(path) else pair_of(path) or [path]
        parts = [each.stat() for each in files]
    except OSError:
        return path.name
    size, times = sum(part.st_size for part in parts), sum(part.st_mtime_ns for part in parts)
    return f"{path.name} {size} {times}"


def digest(texts: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(texts))).hexdigest()[:32]


def is_folder(name: str) -> bool:
    """A Zarr store is not one, but an image."""
    # Path.is_dir raises where access is denied.
    return os.path.isdir(name) and not is_zarr(Path(name))  # noqa: PTH112


def _sources_in(folder: str) -> list[Source]:
    try:
        with os.scandir(folder) as entries:
            files = {entry.name for entry in entries if not is_folder(entry.path)}
    except OSError as error:
        problem = f"Cannot list {folder}: {error.strerror}. Check its permissions."
        return [Source(folder, problem=problem)]
    images = {name for name in files if name[0] != "." and _is_image(Path(folder, name))}
    images -= _named_after_others(images) | _listed_in_reports(Path(folder), images, files)
    if not images:
        problem = (
            f"{folder} holds no images to segment. Subfolders, hidden files and earlier outputs "
            "are passed over: name those that you want."
        )
        return [Source(folder, problem=problem)]
    return [Source(str(Path(folder, name))) for name in sorted(images)]


def _is_image(path: Path) -> bool:
    """A pair counts once, by its header."""
    return suffix_of(path) in IMAGE_SUFFIXES or path in pair_of(path)[:1]


def _named_after_others(names: Iterable[str]) -> set[str]:
    """Those that are called as an output of another would be. Their reports may be gone."""
    paths = {name: Path(name) for name in names}
    origins = {(path.parent, stem(path)) for path in paths.values()}
    origins |= {(path.parent, stem_with_extension(path)) for path in paths.values()}
    return {
        name
        for name, path in paths.items()
        if (found := _OUTPUT_STEM.fullmatch(stem(path))) and (path.parent, found[1]) in origins
    }


def _listed_in_reports(folder: Path, images: set[str], files: set[str]) -> set[str]:
    stems = {stem(Path(name)) for name in images}
    stems |= {_EXTRA_ENDING.sub("", each) for each in stems}
    outputs: set[str] = set()
    for name in files.intersection(f"{each}.json" for each in stems):
        try:
            outputs.update(
                Path(path).name for path in read_report(folder / name)["outputs"].values()
            )
        except InputError:
            continue  # another program's sidecar
    return outputs


def stem_with_extension(path: Path) -> str:
    """`a_jpg` for `a.jpg`."""
    return stem(path) + path.name.removeprefix(stem(path)).replace(".", "_")


def _overlays(sources: Sequence[Source], request: Request) -> set[Source]:
    """The sources that are the mask or the truth of another."""
    templates = list(filter(None, (request.reading.mask, request.reading.truth)))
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
    real_folder = cache(os.path.realpath)
    first: dict[object, Source] = {}
    for source in sources:
        place = real_folder(source.path.parent), source.path.name, source.name == STREAM
        first.setdefault(place, source)
    return list(first.values())
