"""Standard output for results, standard error for progress and errors, and the exit status."""

import io
import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import typer
from rich import progress as bars
from rich.console import Console, RenderableType
from rich.text import Text

from advisor.progress import OnProgress, Progress
from advisor.report.wording import visible
from advisor_rl.errors import AdvisorError, InputError, NoVerdictError

_WIDTH = 100


def plain(text: object, style: str = "") -> Text:
    """Text from a user or a file, in which neither markup nor control codes have any effect."""
    return Text(visible(text), style)


def unwrapped(line: Text) -> Text:
    """A line that stays in one piece, so that it can be copied."""
    line.no_wrap = True
    return line


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="replace")  # a Windows pipe has no π
    return Console(file=stream, highlight=False)


def show(*parts: RenderableType) -> None:
    out = console()
    for part in parts:
        unbroken = isinstance(part, Text) and part.no_wrap
        out.print(part, width=min(out.width, _WIDTH), soft_wrap=bool(unbroken))


def show_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


@contextmanager
def working() -> Iterator[OnProgress]:
    """Show progress while the library runs, and turn its errors into a line and a status."""
    errors = console(stderr=True)

    def stop(label: str, error: BaseException, status: int) -> typer.Exit:
        words = " ".join([str(error), *getattr(error, "__notes__", ())]).split()
        errors.print(plain(f"{label} ", "bold red") + plain(" ".join(words)), soft_wrap=True)
        return typer.Exit(status)

    try:
        with _stdout_kept_clean(), _progress(errors) as listener:
            yield listener
    except NoVerdictError as error:
        raise stop("No verdict:", error, 3) from None
    except InputError as error:
        raise stop("Error:", error, 2) from None
    except (AdvisorError, OSError) as error:
        raise stop("Error:", error, 1) from None
    except KeyboardInterrupt as error:
        raise stop("Stopped.", error, 130) from None
    except SystemExit as error:
        if error.code != 128 + signal.SIGTERM:
            raise
        error.args = ()
        raise stop("Stopped.", error, 128 + signal.SIGTERM) from None


@contextmanager
def _stdout_kept_clean() -> Iterator[None]:
    """Environments print, from Python and from C. That goes to standard error meanwhile."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


@contextmanager
def _progress(errors: Console) -> Iterator[OnProgress]:
    """One live bar on a terminal. In a log, a line for each tenth of a long stage."""
    display = bars.Progress(
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[detail]}", markup=False),
        bars.TimeRemainingColumn(compact=True),
        console=errors,
        transient=True,
        refresh_per_second=4,
        disable=not errors.is_terminal,
    )
    logged = 0

    def listen(progress: Progress) -> None:
        nonlocal logged
        stage, done, total, detail, lasting = progress
        if lasting:
            errors.print(plain(f"{stage}: ", "bold") + plain(detail), soft_wrap=True)
            return
        if not display.tasks or display.tasks[0].description != stage:
            for finished in display.task_ids:
                display.remove_task(finished)
            display.add_task(stage, total=total, completed=done, detail="")
            logged = 0
        task = display.tasks[0]
        count = f"{done:,}/{total:,}" if total else f"{done:,}" if done else ""
        detail = visible("  ".join(filter(None, (count, detail))))
        display.update(task.id, completed=done, total=total, detail=detail)
        if display.disable and total and total >= 1000 and 10 * done // total > logged:
            logged, left = 10 * done // total, task.time_remaining
            eta = f"  ETA {int(left) // 60}:{int(left) % 60:02}" if left else ""
            errors.print(plain(f"{stage}  {detail}{eta}"), soft_wrap=True)

    if display.disable:
        yield listen
    else:
        with display:
            yield listen
