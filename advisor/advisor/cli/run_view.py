"""The summary of a fine-tuning run."""

from functools import partial

from rich.console import Group, RenderableType
from rich.text import Text

from advisor.cli.layout import listed, number, rows
from advisor.runs import Run

_BARS = "▁▂▃▄▅▆▇█"
_DELIVERED = {
    "last": "the last policy",
    "best": "the best policy on the curve",
    "initial": "the initial policy, because nothing beat it",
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
            *listed("Notes", run.notes),
        ]
    )
    return Group(headline, Text(), table)
