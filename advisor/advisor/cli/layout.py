"""The pieces from which every view is laid out."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from advisor.cli.terminal import plain, unwrapped
from advisor.report.wording import counted as counted
from advisor.report.wording import number as number

Row = tuple[str, RenderableType]


def rows(entries: Iterable[Row]) -> Table:
    """Labels beside their values. Strings are shown as they are, never read as markup."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", min_width=9, no_wrap=True)
    table.add_column(overflow="fold")
    for label, value in entries:
        table.add_row(plain(label), plain(value) if isinstance(value, str) else value)
    return table


def listed(label: str, values: Sequence[RenderableType]) -> list[Row]:
    return [("" if i else label, value) for i, value in enumerate(values)]


def fact_rows(facts: Sequence[dict[str, Any]]) -> list[Row]:
    lines = [
        plain(f"{fact['name']}: {fact['value']} ")
        + plain(f"({fact['source']})", "dim")
        + plain("" if fact["proved"] else f" Unproved. {fact['fix']}", "yellow")
        for fact in facts
    ]
    return listed("Load", lines)


def finding_rows(findings: Sequence[dict[str, Any]]) -> list[Row]:
    return listed("Findings", [f"{each['message']} {each['fix']}".strip() for each in findings])


def command(text: str) -> Text:
    return unwrapped(plain("  ") + plain(text, "bold cyan"))
