"""What `advisor demo` shows."""

import tempfile
from pathlib import Path

from rich.rule import Rule

import advisor
from advisor.cli import terminal
from advisor.progress import Progress
from advisor_rl.files import user_path


def run(out: Path | None) -> None:
    with tempfile.TemporaryDirectory(prefix="advisor-demo-") as scratch:
        _tour(user_path(out or scratch))
    if out is None:
        terminal.show("\nThese files are now deleted. To keep them: advisor demo --out DIR")


def _tour(folder: Path) -> None:
    with terminal.working() as on_progress:
        on_progress(Progress("Collecting a dataset"))
        from advisor import demo
        from advisor.cli import diagnosis_view, run_view
        from advisor.folders import require_unused

        require_unused(folder)
        data, agent = demo.write_inputs(folder)
    terminal.show(
        f"One dataset, from a gentle controller that swings up {demo.ENV}, and three policies.\n"
    )
    for title, policy in ("A stronger controller", demo.strong), ("The same one", demo.gentle):
        with terminal.working() as on_progress:
            diagnosis = advisor.diagnose(policy, data, on_progress=on_progress)
        recipe = f"Recipe: {diagnosis.recommendation.recipe}\n"
        terminal.show(Rule(title), diagnosis_view.brief(diagnosis), recipe)
    with terminal.working() as on_progress:
        diagnosis = advisor.diagnose(agent, data, on_progress=on_progress)
    terminal.show(Rule("An untrained SAC agent"), diagnosis_view.full(diagnosis), "")
    with terminal.working() as on_progress:
        result = advisor.finetune(
            agent,
            data,
            steps=demo.STEPS,
            out=folder / "run",
            settings={"width": demo.WIDTH},
            compile=False,
            on_progress=on_progress,
        )
    terminal.show(Rule("The same agent after `advisor finetune --auto`"), run_view.summary(result))
