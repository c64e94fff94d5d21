"""The `finetune` and `resume` commands."""

from typing import Annotated, Any

from typer import Option

import advisor
from advisor.cli.arguments import POLICY, AsJson, Data, NewFolder
from advisor.cli.parameters import (
    DataOptions,
    EnvOptions,
    PolicyOptions,
    TestOptions,
    for_library,
    sharing,
)
from advisor_rl.errors import InputError


@sharing(EnvOptions, TestOptions, DataOptions, PolicyOptions)
def finetune(
    checkpoint: Annotated[str, POLICY],
    steps: Annotated[int, Option(help="Steps of the environment to learn from.")],
    out: NewFolder,
    data: Data = None,
    auto: Annotated[
        bool, Option("--auto", help="Run the recipe that the diagnosis picks.")
    ] = False,
    recipe: Annotated[
        str | None,
        Option(
            help="minimal, warmup, regularized, replay, replay-reset, mixed, wsrl, rlpd or a TOML."
        ),
    ] = None,
    update_ratio: Annotated[int | None, Option(help="Critic updates a step. Default: 1.")] = None,
    critics: Annotated[
        int | None, Option(help="The ensemble's size. Default: the checkpoint's.")
    ] = None,
    eval_every: Annotated[int | None, Option(help="Steps between evaluations.")] = None,
    eval_episodes: Annotated[int | None, Option(help="Episodes in each evaluation.")] = None,
    compile: Annotated[
        bool | None, Option(help="Compile the update. Default: where the run is long enough.")
    ] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Fine-tune a policy online with the recommended recipe, or with a named one."""
    from advisor.cli import terminal

    with terminal.working() as on_progress:
        if auto == (recipe is not None):
            raise InputError("Give either --auto or --recipe NAME.")
        run = advisor.finetune(
            checkpoint,
            data,
            steps=steps,
            out=out,
            recipe="auto" if recipe is None else recipe,
            update_ratio=update_ratio,
            critics=critics,
            eval_every=eval_every,
            eval_episodes=eval_episodes,
            compile=compile,
            on_progress=on_progress,
            **for_library(options),
        )
    if as_json:
        terminal.show_json(run.to_dict())
        return
    from advisor.cli import diagnosis_view, run_view

    if run.diagnosis is not None:
        terminal.show(diagnosis_view.full(run.diagnosis), "")
    terminal.show(run_view.summary(run))
