"""The `report` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import advisor
from advisor.cli.arguments import AsJson


def report(
    sources: Annotated[
        list[str],
        Argument(metavar="SOURCE...", help="Run folders, or files saved from diagnose --json."),
    ],
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Default: report.html, in the run's folder if there is one."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write one HTML file that shows a diagnosis, a run, or several side by side."""
    from advisor.cli import terminal

    with terminal.working():
        path = advisor.write_report(sources, out)
    if as_json:
        terminal.show_json({"file": str(path)})
    else:
        terminal.show(terminal.unwrapped(terminal.plain(f"Wrote {path}")))
