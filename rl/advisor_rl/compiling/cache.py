"""Where compiled libraries are kept between runs."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from advisor_rl.compiling.libraries import is_whole

KEY_LENGTH = 32
_KEPT = 200
"""The most recently used entries, of about 2 MB each."""


@contextmanager
def entry(key: str, build: Callable[[Path], None]) -> Iterator[Path]:
    """A folder with a whole library. Where the cache is read-only, it lasts only for the block."""
    root = _root()
    folder = root / key
    with ExitStack() as cleanup:
        if not is_whole(folder):
            if not _make_writable(folder):
                folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            build(folder)
        with suppress(OSError):  # it is read-only, or another process is pruning it too
            os.utime(folder)
            entries = sorted(root.glob("[0-9a-f]" * KEY_LENGTH), key=os.path.getmtime)
            for stale in entries[:-_KEPT]:
                shutil.rmtree(stale)
        yield folder


def _root() -> Path:
    """Not Inductor's folder, whose variable torch sets by itself in some processes only."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "advisor"


def _make_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)
