"""Decides which existing files a run may replace, and which inputs an earlier run has finished.

A report names its input in `origin` and its outputs' content in `checksums`. While outputs are
renamed there is no report, so a hidden journal holds those keys of the old and the new one.
"""

import hashlib
import json
import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from xxhash import xxh128

from fcmseg.batch import EXTRAS
from fcmseg.batch.request import STREAM, Writing
from fcmseg.errors import InputError, OutputError
from fcmseg.io.file import Selection
from fcmseg.io.formats import stem
from fcmseg.io.input import open_input
from fcmseg.io.paths import pair_of
from fcmseg.records import record
from fcmseg.report.document import Report, is_foreign, is_report
from fcmseg.threads import cached_property

# Equal for all the names of one file.
Identity = tuple[int, int] | str

_COMPARED_BYTES = 1 << 20
_TIMES = re.compile(rb'^  "(device|seconds)".*', re.DOTALL | re.MULTILINE)


def identity(path: Path) -> Identity:
    """Return a value that is equal for all the names of one file, through links of either kind."""
    # `new/../a.png` leads nowhere now, but to `a.png` once the folder has been made.
    real = Path(os.path.realpath(path))
    real = (*pair_of(real), real)[0]  # The two files of a pair are one image.
    try:
        status = real.stat()
    except OSError:
        return str(real)
    return status.st_dev, status.st_ino


def digest(texts: Iterable[str]) -> str:
    """Return a short hash of some texts."""
    return hashlib.sha256(os.fsencode("\0".join(texts))).hexdigest()[:32]


def checksum(path: Path) -> str:
    """Return the XXH128 of a file, or a digest of the names and checksums in a folder.

    It guards against mishaps, not forgery, and SHA-256 would take as long as the segmentation.
    """
    if not path.is_file():
        return digest(f"{name} {checksum(file)}" for name, file in sorted(_files(path).items()))
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, xxh128).hexdigest()


def read_records(report: Path) -> list[Report]:
    """Return what runs have recorded under a report's name: the report, and its journal."""
    return _parse([*_read_regular(_journal(report)).splitlines(), _read_regular(report)])


def outputs_in(record: Report, report: Path) -> dict[str, Path]:
    """Return the outputs that a record lists, by kind, as they now lie beside its report."""
    paths = {kind: report.parent / Path(name).name for kind, name in record["outputs"].items()}
    return {
        kind: path
        for kind, path in paths.items()
        if stem(path) == report.stem + EXTRAS.get(kind, "")
    }


def is_listed(path: Path, record: Report, report: Path) -> bool:
    """Return whether `path` is an output in a record, and has not become another file since."""
    for kind, output in outputs_in(record, report).items():
        if output == path:
            with suppress(OSError, KeyError):
                return not _is_newer(path, report) or record["checksums"][kind] == checksum(path)
            return True
    return False


def refuse_inputs(paths: Iterable[Path], inputs: frozenset[Identity]) -> None:
    """Raise if any of the outputs `paths` is one of the `inputs`, under any name."""
    for path in paths:
        if identity(path) in inputs:
            raise OutputError(
                f"{path} is an input, and is never overwritten. "
                "Choose another name, or use --tag or --out-dir."
            )


def refuse_existing(paths: Iterable[Path]) -> None:
    """Raise if anything has the name of one of the outputs `paths`."""
    for path in filter(os.path.lexists, paths):
        raise OutputError(
            f"{path} exists. Replace it with --force, or use another name or --tag. "
            "To resume a batch, use --skip-existing."
        )


def not_ours(path: Path, source: str) -> OutputError:
    """Return the error for a file that --skip-existing may not replace."""
    return OutputError(
        f"{path} exists, and is not a file that fcmseg wrote for {source}, or has been changed. "
        "Move it, use another name or --tag, or replace it with --force."
    )


def is_contained(old: Path, new: Path) -> bool:
    """Return whether replacing `old` loses nothing: it is `new`, whole or cut short."""
    if old.is_symlink() or old.is_dir() != new.is_dir():
        return False
    if old.is_dir():
        return all(is_contained(file, new / name) for name, file in _files(old).items())
    if not (old.is_file() and new.is_file()):
        return False
    with old.open("rb") as earlier, new.open("rb") as later:
        while block := earlier.read(_COMPARED_BYTES):
            if block != later.read(len(block)):
                return False
    return True


@record
class Ownership:
    """This is one input's right to the names beside its report."""

    report: Path
    name: str  # of the input, as it was given
    places: tuple[Path | str, ...]  # each source's absolute path, or its content's hash
    others: str  # a digest of where its mask, truth, model and joint inputs lie
    fingerprint: str
    writing: Writing
    inputs: frozenset[Identity]  # of the whole run

    @cached_property
    def origin(self) -> dict[str, str]:
        """The report's `origin`: digests of where the input and the other files read lie.

        `absolute` still holds when the outputs are moved, and `relative` when the input goes along.
        """
        folder = os.path.realpath(self.report.parent)
        relative = (p if isinstance(p, str) else os.path.relpath(p, folder) for p in self.places)
        absolute = digest(map(str, self.places))
        return {"absolute": absolute, "relative": digest(relative), "others": self.others}

    def own_report(self) -> Report | None:
        """Return the report that is on disk, if it is of this same input."""
        return next(filter(self._is_own, _parse([_read_regular(self.report)])), None)

    def own_records(self) -> list[Report]:
        """Return the report and the journal's lines that are of this same input."""
        return list(filter(self._is_own, read_records(self.report)))

    def intact_outputs(self, record: Report, ignored: Container[Path] = ()) -> dict[str, Path]:
        """Return the outputs in `record` that are as its run left them, and are not `ignored`."""
        checksums = record.get("checksums")

        def is_intact(kind: str, path: Path) -> bool:
            with suppress(OSError, InputError):
                if checksums is not None:
                    return bool(checksums.get(kind) == checksum(path))
                # A report of 0.1.0 has none, so an output that is newer must at least be readable.
                if not _is_newer(path, self.report):
                    return any(file.stat().st_size for file in _files(path).values())
                if kind == "html":
                    return path.read_bytes().endswith(b"</html>")
                open_input(Selection(sources=(path,))).load()
                return True
            return False

        outputs = outputs_in(record, self.report)
        return {kind: p for kind, p in outputs.items() if p not in ignored and is_intact(kind, p)}

    def check(self, outputs: Iterable[Path] = ()) -> None:
        """Refuse, before any work, the names that this run will not be allowed to take."""
        paths = [*outputs, self.report]
        refuse_inputs(paths, self.inputs)
        if not self.writing.replaces:
            refuse_existing(paths)
        elif not self.writing.force:
            records = read_records(self.report)
            # The last record is the report, or without one, that of the run that was killed.
            if is_foreign(self.report) or (records and not self._is_own(records[-1])):
                raise not_ours(self.report, self.name)

    @contextmanager
    def claim(self, report: Report, staged: Mapping[Path, Path]) -> Iterator[list[Path]]:
        """Refuse the names in `staged` that may not be taken, or else yield outdated extras.

        The block renames the files. If it is cut short, the journal stays and says whose they are.
        """
        self.check(staged)
        records = read_records(self.report) if self.writing.force else self.own_records()
        records = list(map(self._with_checksums, records))
        forced = staged if self.writing.force else ()  # these go unread
        written = {
            path: kind
            for record in records
            for kind, path in self.intact_outputs(record, forced).items()
        }
        for final, hidden in staged.items() if self.writing.skip_existing else ():
            if os.path.lexists(final) and not (final in written or self._may_go(final, hidden)):
                raise not_ours(final, self.name)

        journal = _journal(self.report)
        with journal.open("a") as stream:
            stream.writelines(f"\n{json.dumps(record)}" for record in [*records, report])
        listed = outputs_in(report, self.report).values()
        try:
            yield [
                path
                for path, kind in written.items()
                if kind in EXTRAS and path not in listed and identity(path) not in self.inputs
            ]
        finally:
            if self.report.exists():  # the new one, or the old one beside untouched outputs
                journal.unlink()

    def _is_own(self, record: Report) -> bool:
        if "origin" in record:
            return any(record["origin"].get(k) == self.origin[k] for k in ("absolute", "relative"))
        # A report of 0.1.0 has its paths as they were typed, in a folder that it does not name.
        typed = Path(record["outputs"].get("report", ""))
        names = [Path(name) for name in record.get("inputs", [record["input"]])]
        if names[0].is_absolute() and tuple(map(place_of, names)) == self.places:
            return True
        is_unchanged = record.get("fingerprint") == self.fingerprint
        if record["input"] == STREAM:
            return is_unchanged
        if names[0].is_absolute() == typed.is_absolute() and ".." not in typed.parts:
            beside = (self.report.parent / os.path.relpath(name, typed.parent) for name in names)
            return tuple(map(place_of, beside)) == self.places
        # That folder cannot be told, so the input's path must end alike.
        ending = tuple(part for part in names[0].parts if part != "..")
        return is_unchanged and Path(self.places[0]).parts[-len(ending) :] == ending

    def _with_checksums(self, record: Report) -> Report:
        """Give a report of 0.1.0 the checksums of the outputs that are no newer than it is."""
        if "checksums" in record:
            return record
        checksums = {
            kind: checksum(path)
            for kind, path in self.intact_outputs(record).items()
            if not _is_newer(path, self.report)
        }
        origin = {"origin": self.origin} if self._is_own(record) else {}
        return record | {"checksums": checksums} | origin

    def _may_go(self, final: Path, hidden: Path) -> bool:
        """Return whether a file that no checksum vouches for can be replaced without loss."""
        if final != self.report:
            return is_contained(final, hidden)
        if self.own_report():
            return True
        damaged = _TIMES.sub(b"", _read_regular(final))
        return final.is_file() and hidden.read_bytes().startswith(damaged)


def place_of(path: Path) -> Path:
    """Return where a file's name stands, whichever links led to its folder."""
    absolute = Path(os.path.abspath(path)) if path.name in ("", "..") else path  # noqa: PTH100
    return Path(os.path.realpath(absolute.parent), absolute.name)


def _is_newer(output: Path, report: Path) -> bool:
    written = report.stat().st_mtime_ns
    return any(file.stat().st_mtime_ns > written for file in _files(output).values())


def _journal(report: Path) -> Path:
    return report.with_name(f".fcmseg-{digest([report.name])}.journal")


def _parse(texts: Iterable[bytes]) -> list[Report]:
    """Return those of the texts that are reports."""
    parsed = []
    for text in texts:
        with suppress(ValueError, RecursionError):
            parsed.append(json.loads(text))
    return list(filter(is_report, parsed))


def _read_regular(path: Path) -> bytes:
    """Return a regular file's content, and nothing for a pipe, which could block for ever."""
    with suppress(OSError):
        return path.read_bytes() if path.is_file() else b""
    return b""


def _files(path: Path) -> dict[Path, Path]:
    """Return a regular file, or those in a folder, by their paths within it."""
    found = path.rglob("*") if path.is_dir() else [path]
    return {file.relative_to(path): file for file in found if file.is_file()}
