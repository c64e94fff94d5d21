"""Putting the plots and the words on one page."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, NamedTuple

import jinja2

import advisor
from advisor.report import canvas, plots, wording
from advisor.report.outcome import Curve, Outcome, outcome_of
from advisor.report.sources import Source
from advisor_rl.files import parsing

_MAX_PANELS = 18
_PAIRED = {
    "td_loss": ("TD loss", "How far the critics are from their own targets."),
    "q": ("Mean Q", "What the critics expect. A runaway value means that they diverge."),
}
_TITLES = {"td_loss": "TD loss in training", "q": "Q in training", "bc_loss": "Cloning loss"}


@dataclass(frozen=True)
class Entry:
    """A source's place on the page."""

    outcome: Outcome
    name: str
    colour: str


class Panel(NamedTuple):
    title: str
    caption: str
    image: str


def render(sources: Sequence[Source]) -> str:
    entries, names = [], [source.name for source in sources]
    for i, (source, colour) in enumerate(zip(sources, cycle(canvas.RUNS)), start=1):
        name = source.name if names.count(source.name) == 1 else f"{source.name} ({i})"
        with parsing(source.name, "a run or a diagnosis"):
            entries.append(Entry(outcome_of(source), name, colour))
    with parsing(" or ".join(dict.fromkeys(names)), "a run or a diagnosis"):
        return templates().get_template("page.html").render(_content(entries))


def templates() -> jinja2.Environment:
    found = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.filters["number"] = wording.number
    return found


def _as_text(value: Any) -> Any:
    """Escaping deals with markup, and this with control codes."""
    if hasattr(value, "__html__") or str(value).isprintable():
        return value
    return wording.visible(value)


def _content(entries: Sequence[Entry]) -> dict[str, Any]:
    alone = len(entries) == 1
    curved = [entry for entry in entries if entry.outcome.curve]
    return {
        "version": advisor.__version__,
        "wording": wording,
        "canvas": canvas,
        "alone": alone,
        "entries": entries,
        "labels": list(dict.fromkeys(fact.label for e in entries for fact in e.outcome.facts)),
        "overlays": list(_overlays(curved)),
        "curves": [(e, plots.learning(e.outcome, e.colour, len(curved))) for e in curved],
        "diagnoses": list(_diagnoses(entries)),
        "paired": list(_paired(entries)),
        "others": list(_others(entries)),
        "settings": _flattened,
    }


def _overlays(entries: Sequence[Entry]) -> Iterator[tuple[str | None, list[Entry], str]]:
    """Returns share an axis only within one environment."""
    by_env: dict[str | None, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_env[entry.outcome.env].append(entry)
    for env, group in by_env.items():
        curves: list[tuple[Curve, str]] = [(c, e.colour) for e in group if (c := e.outcome.curve)]
        if len(group) > 1:
            yield env, group, plots.together(curves)


def _diagnoses(entries: Sequence[Entry]) -> Iterator[tuple[Source, list[Entry], str, str]]:
    """Runs from the same start share one diagnosis, which is shown once."""
    sharing = defaultdict(list)
    for entry in entries:
        if diagnosis := entry.outcome.source.diagnosis:
            sharing[diagnosis].append(entry)
    for diagnosis, group in sharing.items():
        yield group[0].outcome.source, group, plots.distributions(diagnosis), plots.gap(diagnosis)


def _lines(entries: Sequence[Entry], key: str, *, dashed: bool = False) -> list[plots.Line]:
    logs = [(entry.outcome.source.log.series, entry.colour) for entry in entries]
    return [plots.Line(series[key], colour, dashed) for series, colour in logs if key in series]


def _paired(entries: Sequence[Entry]) -> Iterator[Panel]:
    for key, (title, caption) in _PAIRED.items():
        lines = _lines(entries, f"offline_{key}", dashed=True) + _lines(entries, f"online_{key}")
        if lines:
            yield Panel(title, caption, plots.metric(lines, wide=True))


def _others(entries: Sequence[Entry]) -> Iterator[Panel]:
    shown = {f"{side}_{key}" for side in ("offline", "online") for key in _PAIRED}
    logged = dict.fromkeys(key for entry in entries for key in entry.outcome.source.log.series)
    for key in [key for key in logged if key not in {*shown, "episode_return"}][:_MAX_PANELS]:
        title = _TITLES.get(key, key.replace("_", " ").capitalize())
        yield Panel(title, "", plots.metric(_lines(entries, key), wide=False))


def _flattened(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if value is None or value == {} or key in ("command", "files"):
            continue
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value)
