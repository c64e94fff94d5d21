"""The summary of a fine-tuning run, and of a dry one."""

import math
from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from advisor.cli.layout import listed, number, rows
from advisor.folders import NO_REPORT
from advisor.forecasting import Forecast
from advisor.runs import Run

_BARS = "▁▂▃▄▅▆▇█"
_DELIVERED = {
    "last": "the last policy",
    "best": "the best policy on the curve",
    "initial": "the initial policy itself, because nothing beat it",
}


def summary(run: Run) -> RenderableType:
    means = [point.mean for point in run.curve]
    scale = run.diagnosis.score_range.span if run.diagnosis else max(map(abs, means))
    show = partial(number, scale=scale)
    heights = [(mean - min(means)) / (run.plasticity or 1) for mean in means]
    headline = Text.assemble(
        ("Fine-tuned", "bold green"),
        f" for {run.steps:,} steps in {run.seconds:,.0f} s ",
        ("(compiled)" if run.compiled else "(eager)", "dim"),
    )
    terms = (
        f"prior {show(run.prior)} + stability {show(run.stability)} + plasticity "
        f"{show(run.plasticity)} = best {show(run.best_return)}"
    )
    reported = not any(note.startswith(NO_REPORT) for note in run.notes)
    table = rows(
        [
            ("Recipe", run.recipe),
            ("Return", f"{show(run.initial_return)} at the start, {show(run.final_return)} last"),
            ("Curve", "".join(_BARS[round(height * (len(_BARS) - 1))] for height in heights)),
            ("Terms", terms),
            ("Noise", f"±{show(run.evaluation_noise)} standard error on each point of the curve"),
            (
                "Delivered",
                f"{_DELIVERED[run.delivered]}: {show(run.delivered_return)} on new seeds",
            ),
            ("Saved in", str(run.folder)),
            *[("Report", str(run.folder / "report.html"))] * reported,
            *listed("Notes", run.notes),
        ]
    )
    return Group(headline, Text(), table)


def forecast(found: Forecast) -> RenderableType:
    settings = found.settings
    recipe = {name: v for name, v in settings["recipe"].items() if name not in ("name", "agent")}
    run = (
        "steps",
        "budget",
        "eval_every",
        "eval_episodes",
        "floor",
        "device",
        "compile",
        "precision",
    )
    duration = f"about {timedelta(seconds=round(found.seconds))}"
    if found.environment_seconds is None:
        steps = min(settings["steps"] + found.evaluation_steps, settings["budget"] or math.inf)
        duration += f" for the updates, and the environment's time for up to {steps:,} steps"
    table = rows(
        [
            ("Recipe", found.recipe),
            ("Reason", found.reason),
            ("Settings", _pairs(recipe)),
            ("Agent", _pairs(settings["agent"])),
            ("Actor", _pairs(settings["actor"])),
            ("Critics", _pairs(settings["critic"])),
            ("Run", _pairs({name: settings[name] for name in run})),
            ("Time", duration),
            *listed("Notes", found.notes),
        ]
    )
    return Group(Text.assemble(("Dry run", "bold"), ": nothing was trained or written"), "", table)


def _pairs(settings: Mapping[str, Any], prefix: str = "") -> str:
    """As `--set` takes them."""
    shown = (
        _pairs(value, f"{name}.")
        if isinstance(value, Mapping)
        else f"{prefix}{name}={_word(value)}"
        for name, value in settings.items()
        if value is not None
    )
    return " ".join(shown)


def _word(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value).lower().replace(" ", "")
