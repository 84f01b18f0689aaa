"""Settles where each input's outputs go, so that no two inputs share a name."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from fcmseg.batch import EXTRAS, OUTPUTS
from fcmseg.batch.inputs import Source, is_folder, stem_with_extension
from fcmseg.batch.request import STREAM, Request
from fcmseg.errors import OptionError
from fcmseg.io.formats import OUTPUT_SUFFIXES, requested_suffix, stem
from fcmseg.records import record


@record
class Names:
    """These are the names of one input's outputs, but for the suffixes that its format decides."""

    folder: Path
    stem: str
    # The segmented image's name, if -o gave it.
    chosen: Path | None = None

    @property
    def report(self) -> Path:
        return self.path("report", ".json")

    def path(self, kind: str, suffix: str) -> Path:
        if kind == "image" and self.chosen:
            return self.chosen
        return self.folder / f"{self.stem}{EXTRAS.get(kind, '')}{suffix}"

    def candidates(self, extras: Sequence[str]) -> Iterator[Path]:
        """Yield every file that may be written, whatever the input turns out to hold."""
        yield self.report
        for kind in "image", *extras:
            for suffix in [fixed] if (fixed := OUTPUTS[kind].suffix) else OUTPUT_SUFFIXES:
                yield self.path(kind, suffix)


def settle_names(sources: Sequence[Source], request: Request) -> list[Names | None]:
    """Return each source's names, or None where it goes to standard output or cannot be read."""
    readable = [source for source in sources if source.problem is None]
    if request.writing.output == STREAM:
        if len(sources) > 1:
            raise OptionError("-o - takes one input. For several, use --out-dir.")
        return [None]
    if request.writing.output is None:
        names = _automatic_names(readable, request)
    else:
        names = _chosen_names(readable, request.writing.output)
    _refuse_collisions(readable, names, request.writing.extras)
    return list(map(dict(zip(readable, names, strict=True)).get, sources))


def common_folder(folders: Sequence[Path]) -> Path:
    if len(set(folders)) == 1:
        return folders[0]
    return Path(os.path.commonpath(list(map(_absolute, folders))))


def _automatic_names(sources: Sequence[Source], request: Request) -> list[Names]:
    folders = [source.path.parent for source in sources]
    if request.writing.out_dir is not None and folders:
        # A folder's DICOM files lie among its other images, and do not move them a level down.
        parents = set(folders)
        folders = [each.path if each.path in parents else each.path.parent for each in sources]
        top = _absolute(common_folder(folders))
        folders = [request.writing.out_dir / _absolute(each).relative_to(top) for each in folders]
    stems = _distinct_stems(sources, folders)
    return [
        Names(folder, f"{own_stem}_{request.run_name}")
        for folder, own_stem in zip(folders, stems, strict=True)
    ]


def _chosen_names(sources: Sequence[Source], template: str) -> list[Names]:
    is_emptied_store = template.endswith(".zarr") and not any(Path(template).glob("*"))
    if template.endswith(os.sep) or (is_folder(template) and not is_emptied_store):
        raise OptionError(f"-o takes a file name, and {template} is a folder. Use --out-dir.")
    requested_suffix(Path(template))
    stems = _distinct_stems(sources, [source.path.parent for source in sources])
    paths = [source.fill(template, own) for source, own in zip(sources, stems, strict=True)]
    return [Names(path.parent, stem(path), path) for path in paths]


def _distinct_stems(sources: Sequence[Source], folders: Sequence[Path]) -> list[str]:
    """Return the stems, with the extension in them where that tells two apart."""
    real_folder = cache(os.path.realpath)
    stems = [source.stem for source in sources]
    while True:
        # Many file systems take `A` and `a` for one name.
        sharing = defaultdict(list)
        for index, folder in enumerate(folders):
            sharing[real_folder(folder), stems[index].casefold()].append(index)
        longer = {
            index: stem_with_extension(sources[index].path)
            for group in sharing.values()
            if len(group) > 1
            for index in group
        }
        # `a_jpg`, made of `a.jpg`, may in turn be the stem of `a_jpg.png`.
        if all(stems[index] == text for index, text in longer.items()):
            return stems
        stems = [longer.get(index, text) for index, text in enumerate(stems)]


def _refuse_collisions(
    sources: Sequence[Source], names: Sequence[Names], extras: Sequence[str]
) -> None:
    real_folder = cache(os.path.realpath)
    owners: dict[tuple[str, str], Source] = {}
    for source, own in zip(sources, names, strict=True):
        for ending in {"", *(EXTRAS[kind] for kind in extras)}:
            owner = owners.setdefault((real_folder(own.folder), own.stem + ending), source)
            if owner is not source:
                remedy = (
                    "Put {dir} and {stem} in -o, or use --out-dir."
                    if own.chosen
                    else "Rename one of them."
                )
                raise OptionError(
                    f"The outputs of {owner.name} and {source.name} would share the name "
                    f"{own.folder / (own.stem + ending)}. {remedy}"
                )


def _absolute(path: Path) -> Path:
    """Return the path without `..`, which would lead out of --out-dir, and with its links."""
    return Path(os.path.abspath(path))  # noqa: PTH100
