"""Finds a file's format, its reader and the files that go with it, and names it in every error."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from fcmseg.errors import FcmsegError, InputError, require_extra
from fcmseg.io.formats import Format, format_of_content, format_of_path, is_image
from fcmseg.io.paths import in_natural_order, is_directory, is_file, visible_in
from fcmseg.io.reader import Reader, Request, open_source
from fcmseg.io.sidecars import sidecars_of, with_sidecars


class _NamedError(InputError):
    """This names a damaged file, so the name of the input that it is a part of is not added."""


def identify(source: Path | bytes, name: str) -> tuple[Format, tuple[Path, ...]]:
    """Return the format of a file, a folder or some content, and its files if it has several."""
    if isinstance(source, Path) and (found := format_of_path(source)):
        return found
    with system_errors(name), open_source(source) as stream, explained(name):
        return format_of_content(stream, name), ()


def open_reader(request: Request) -> Reader:
    """Return the reader for a request, with its header read."""
    row = request.format
    if row.extra:
        extra, library = row.extra
        require_extra(extra, f"Reading {request.name}, which is {row.name},", library)
    with explained(request.name):
        return with_sidecars(row.load(row.reader)(request))


def parts_of(path: Path) -> tuple[Path, ...]:
    """Return the files that hold the image at `path`, such as a header and its data.

    Names that give the same files are one image. It never raises, and never opens a pipe.
    """
    if found := format_of_path(path):
        return found[1]
    with suppress(Exception):  # reported when the file is read
        if is_file(path):
            with path.open("rb") as stream:
                row = format_of_content(stream, path.name)
            return tuple(row.load(row.reader).files_of(path))
    return (path,)


def files_of(path: Path, parts: Sequence[Path] = ()) -> list[Path]:
    """Return all the files that shape the image at `path`: its `parts`, and their sidecars."""
    parts = parts or parts_of(path)
    if path not in parts and is_directory(path):  # DICOM has no sidecars.
        return list(parts)
    return [file for part in parts for file in (part, *sidecars_of(part))]


def slices_in(source: Path, start: Path) -> tuple[Path, ...]:
    """Return the images of a folder in natural order, unless it is an image itself."""
    folder = start / source
    listed = visible_in(folder)
    files = filter(is_image, listed) if listed and not format_of_path(folder) else ()
    return tuple(sorted((source / file.name for file in files), key=in_natural_order))


@contextmanager
def system_errors(name: str) -> Iterator[None]:
    """Turn the system's refusal to open a file into an error that names it."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot open {name}: {error.strerror}. Check the path and its permissions."
        ) from error


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn whatever goes wrong in a reader into an error that names the file."""
    try:
        yield
    except _NamedError:
        raise
    except FcmsegError as error:
        if name in str(error):
            raise
        raise InputError(f"{name}: {error}") from error
    except ImportError as error:
        raise InputError(
            f"Cannot read {name}: a library that its format needs does not load ({error}). "
            "Install fcmseg again."
        ) from error
    except MemoryError as error:
        raise InputError(f"{name} does not fit in memory. Free some, or crop it.") from error
    except Exception as error:  # Decoders raise every kind of exception for a damaged file.
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise _NamedError(
            f"Cannot read {name}: it is truncated, damaged or of an unsupported kind "
            f"({cause}). Copy or export it again."
        ) from error
