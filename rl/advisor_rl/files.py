"""Checks on a user's file, made before any parser sees it."""

import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from advisor_rl.errors import AdvisorError, InputError

MAX_UNPACKED_BYTES = 32 * 2**30
"""The most that one file or dataset may take in memory."""

ZIP_MAGIC = b"PK\x03\x04"
_LFS_MAGIC = b"version https://git-lfs"
_HEAD_BYTES = 4096


def user_path(path: str | os.PathLike[str]) -> Path:
    """With ~ for the home folder. `Path.expanduser` would raise on a name like "~data.csv"."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def read_head(path: str | os.PathLike[str]) -> bytes:
    """The first 4 KiB of a file, by which to recognise it. Refuses a path that holds no content."""
    file = Path(path)
    try:
        if not file.exists():
            raise InputError(f"{file} does not exist. Check the path.")
        if not file.is_file():
            kind = "a folder" if file.is_dir() else "a device or a pipe"
            raise InputError(f"{file} is {kind}, not a file. Give the path of the file itself.")
        with file.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"{file} cannot be read ({reason}). Check the path and its permissions."
        ) from error
    if not head:
        raise InputError(f"{file} is empty. Save or download it again.")
    if head.startswith(_LFS_MAGIC):
        raise InputError(
            f"{file} is a Git LFS pointer, not the file itself. "
            "Run `git lfs pull` in its repository."
        )
    return head


def check_unpacked_size(name: object, size: int) -> None:
    """Refuse the file `name` if it would take `size` bytes and that is past the limit."""
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{name} would unpack to {size / 2**30:,.1f} GiB, past the limit of "
            f"{MAX_UNPACKED_BYTES / 2**30:g} GiB. Save a smaller part of it."
        )


@contextmanager
def parsing(name: object, kind: str) -> Iterator[None]:
    """Report whatever a parser raises as one InputError. `kind` reads like "a zip archive"."""
    try:
        yield
    except AdvisorError:
        raise
    except MemoryError as error:
        raise InputError(
            f"{name} is damaged or does not fit in memory. "
            "Download it again, or save a smaller part of it."
        ) from error
    except Exception as error:
        # The parser's own text can quote the file, so only its type is shown.
        raise InputError(
            f"{name} is cut off or damaged: it cannot be read as {kind} "
            f"({type(error).__name__}). Save or download it again."
        ) from error


@contextmanager
def open_zip(path: str | os.PathLike[str]) -> Iterator[zipfile.ZipFile]:
    """Open a whole archive that unpacks within the limit. Read its members under `parsing`."""
    read_head(path)
    with parsing(path, "a zip archive"):
        archive = zipfile.ZipFile(path)
    with archive:
        # zipfile never returns more of a member than its stated size.
        check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))
        yield archive
