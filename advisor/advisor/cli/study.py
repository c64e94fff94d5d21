"""The `study` command."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import advisor
from advisor.cli.arguments import AsJson
from advisor_rl.errors import InputError
from advisor_rl.files import read_head

if TYPE_CHECKING:
    from advisor.study.report import StudyReport
    from advisor.study.sections import Section
    from advisor.study.table import Row


def study(
    source: Annotated[
        Path,
        Argument(
            metavar="STUDY", help="A TOML file to run; or a study's folder or CSV to report on."
        ),
    ],
    out: Annotated[
        Path | None,
        Option(help="The study's folder, new or begun. For a report alone, an HTML file."),
    ] = None,
    workers: Annotated[
        int | None, Option(help="Jobs at once. Default: one a core. 0 runs them in this process.")
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster: HOST:PORT or auto.")
    ] = None,
    task: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Report only on this task of the results. May be repeated."),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the file, and list the jobs without doing any.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Compare recipes over a grid of tasks, datasets, starting policies and seeds."""
    from advisor.cli import terminal

    reads, rows = source.is_dir() or source.suffix.lower() == ".csv", None
    with terminal.working() as on_progress:
        if reads:
            if dry_run or ray or workers is not None:
                raise InputError(f"{source} holds results. To run the study, give its TOML file.")
            report = advisor.read_study(source, tasks=task or None)
            page = out and report.write_page(out)
        elif task:
            raise InputError("--task selects among results. Give the study's folder or its CSV.")
        elif dry_run:
            rows = advisor.plan_study(source, out=out, on_progress=on_progress)
        elif out is None:
            read_head(source)  # a mistyped folder of results ends up here too
            raise InputError("The study needs a folder for its results. Pass --out DIR.")
        else:
            report = advisor.run_study(
                source, out=out, workers=workers, ray=ray, on_progress=on_progress
            )
            page = out / "report.html"
    if rows is not None:
        _show_jobs(rows, as_json)
        return
    terminal.show_json(report.to_dict()) if as_json else _show_report(report, page)
    if report.missing and not reads:
        raise Exit(1)


def _show_jobs(rows: list[Row], as_json: bool) -> None:
    from advisor.cli import terminal
    from advisor.study.report import listed

    if as_json:
        terminal.show_json({"jobs": list(map(listed, rows))})
        return
    left = Counter(row.names.kind for row in rows if row.status != "done")
    kinds = ", ".join(f"{kind} {count:,}" for kind, count in left.items())
    total = f"{left.total():,} of {len(rows):,} jobs to do" + (f": {kinds}" if left else "")
    lines = [*(f"{row.status:8}{row.names}" for row in rows), "", total]
    terminal.show(*(terminal.unwrapped(terminal.plain(line)) for line in lines))


def _show_report(report: StudyReport, page: Path | None) -> None:
    from advisor.cli.terminal import plain, show, unwrapped
    from advisor.study import sections

    show(plain(sections.headline(report), "bold"), plain(sections.extent(report), "dim"))
    settings = [sections.overview(report)]
    if len(sections.tasks(report)) == 1:
        settings = [sections.ranking(report, setting) for setting in report.settings]
    for section in (*settings, *sections.findings(report), *sections.gaps(report)):
        _show_section(section)
    if page:
        show("", unwrapped(plain(f"Wrote {page}")))


def _show_section(section: Section) -> None:
    from rich.table import Table

    from advisor.cli.terminal import plain, show

    table = Table(box=None, pad_edge=False, header_style="dim")
    for i, label in enumerate(section.header):
        table.add_column(
            plain(label), justify="left" if i < section.words else "right", overflow="fold"
        )
    for row in section.rows:
        table.add_row(*map(plain, row))
    show("", plain(section.title, "bold"), *filter(None, [plain(section.lead)]), table)
