"""Putting a file in place whole, or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from advisor_rl.errors import InputError


@contextmanager
def written_whole(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a draft beside `path`, which takes its place if the block ends without an error."""

    def check_free() -> None:
        if not overwrite and os.path.lexists(path):
            raise InputError(f"{path} already exists. Choose another name, or remove it.")

    check_free()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as folder:
            draft = Path(folder, path.name)
            yield draft
            with draft.open("rb+") as stream:
                os.fsync(stream.fileno())
            check_free()
            draft.replace(path)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written ({error.strerror or error}). "
            "Check the folder, its permissions and the free space."
        ) from error
