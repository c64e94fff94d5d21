"""One HTML file that shows a diagnosis, a run, or several of them side by side."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from advisor_rl.errors import InputError
from advisor_rl.files import user_path
from advisor_rl.writing import written_whole

MAX_SOURCES = 24

_NAME = "report.html"
_MARK = b'<meta name="generator" content="o2o-advisor'


def write_report(sources: Any, out: str | os.PathLike[str] | None = None) -> Path:
    """Write a report that needs no other file, no network and no script, and return its path.

    Args:
        sources: a run's folder, a `Run`, a `Pretrained`, a `Diagnosis`, a file with the output of
            `advisor diagnose --json`, or a list of these.
        out: by default report.html, in the folder of a single run and else in the current one.
            Only an earlier report is ever replaced.
    """
    from advisor.report.sources import read_source

    several = isinstance(sources, Iterable) and not isinstance(sources, str | bytes | Mapping)
    given = list(sources) if several else [sources]
    if not 1 <= len(given) <= MAX_SOURCES:
        raise InputError(f"A report takes 1 to {MAX_SOURCES} runs or diagnoses, not {len(given)}.")
    read = [read_source(source) for source in given]
    home = read[0].folder if len(read) == 1 else None
    path = (home or Path()) / _NAME if out is None else user_path(out)

    def page() -> str:
        from advisor.report.page import render

        return render(read)

    return write_page(path, page)


def write_page(path: Path, render: Callable[[], str]) -> Path:
    """`render` should import matplotlib only when it is called."""
    require_free(path)
    with _unlogged():
        page = render()
    with written_whole(path, overwrite=True) as draft:
        draft.write_text(page, encoding="utf-8")
    return path


def require_free(path: Path) -> None:
    """Refuse a path that holds anything but an earlier report or an empty file."""
    try:
        if path.is_file():
            with path.open("rb") as stream:
                head = stream.read(512)
            if not head or _MARK in head:
                return
    except OSError as error:
        raise InputError(
            f"{path} cannot be written ({error.strerror}). Give the report another file name."
        ) from error
    if os.path.lexists(path):
        raise InputError(f"{path} exists and is not a report. Give the report a new file name.")


@contextmanager
def _unlogged() -> Iterator[None]:
    """Without any handler, matplotlib's remarks on its font cache would reach standard error."""
    logger, handler = logging.getLogger("matplotlib"), logging.NullHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
