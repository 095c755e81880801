"""Reading text, and writing files so that an interruption never leaves half of one."""

import contextlib
import errno
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfadvmeta.errors import UserError


@contextlib.contextmanager
def replacing(path: Path, keep_old_as: Path | None = None) -> Iterator[Path]:
    """Yields a scratch path beside `path`, which takes its place if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.stem}.{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield scratch
        sync(scratch)  # or a power cut could keep the new name and lose the content
        if keep_old_as and path.exists():
            path.replace(keep_old_as)
        scratch.replace(path)
    except OSError as error:
        # A failed write names no file, and the scratch name means nothing to the user.
        if error.errno and (error.filename is None or str(scratch) in map(str, (error.filename, error.filename2))):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def remove_scratch_files(folder: Path) -> None:
    """Removes the scratch files that killed processes left. The caller must be the folder's only writer."""
    for path in folder.glob(f".*.{'[0-9a-f]' * 8}.*"):
        path.unlink()


def sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def read_text(path: Path) -> str:
    """Reads a user's UTF-8 text file, with or without a byte-order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None


def read_json(path: Path, format_version: int) -> dict[str, Any]:
    """Reads one of our own records, which must have that format version or an earlier one."""
    try:
        record = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}: not valid JSON ({error})") from None
    check_format(path, record, format_version)
    return record


def check_format(path: Path, record: Any, format_version: int) -> None:
    found = record.get("format_version") if isinstance(record, dict) else None
    if not isinstance(found, int):
        raise UserError(f"{path}: not written by tfadvmeta (it has no format_version)")
    if found > format_version:
        raise UserError(f"{path}: format {found} is newer than this release reads; upgrade tfadvmeta")


def public_name(place: str | os.PathLike[str]) -> str:
    """Returns a name for a file or folder that does not reveal where the user keeps it.

    A path below the working directory stays as it was typed, and any other is cut to its last part.
    """
    path = Path(place)
    outside = path.is_absolute() or os.fspath(place).startswith("~") or ".." in path.parts
    return Path(os.path.normpath(path)).name if outside else os.fspath(place)


def check_path(place: str | os.PathLike[str], flag: str) -> None:
    """Refuses a path that no file can have, on which pathlib would raise errors of its own."""
    try:
        Path(place).expanduser().stat()
    except (RuntimeError, ValueError) as error:  # an unknown user's home, or a NUL
        raise UserError(f"--{flag}={place}: {error}") from None
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
            raise UserError(f"--{flag}={place}: {error.strerror}") from None


def existing(path: str | os.PathLike[str], flag: str) -> Path:
    check_path(path, flag)
    found = Path(path).expanduser()
    if not found.exists():
        raise UserError(f"--{flag}={path}: no such folder")
    return found
