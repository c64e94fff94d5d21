"""The `finetune` and `resume` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

import advisor
from advisor.cli.arguments import POLICY, AsJson, Data
from advisor.cli.configuration import Changes, Config, settings_of
from advisor.cli.parameters import (
    DataOptions,
    EnvOptions,
    PolicyOptions,
    RunOptions,
    TestOptions,
    for_library,
    sharing,
)
from advisor.cli.pretraining import show_result
from advisor_rl.errors import InputError

if TYPE_CHECKING:
    from advisor.forecasting import Forecast
    from advisor.offline_run import Pretrained
    from advisor.runs import Run


@sharing(RunOptions, EnvOptions, TestOptions, DataOptions, PolicyOptions)
def finetune(
    context: Context,
    checkpoint: Annotated[str, POLICY],
    data: Data = None,
    steps: Annotated[int | None, Option(help="Steps of the environment to learn from.")] = None,
    budget: Annotated[
        int | None, Option(help="The most steps in all, with diagnosis and evaluations.")
    ] = None,
    out: Annotated[Path | None, Option(help="A new folder for the results.")] = None,
    auto: Annotated[
        bool, Option("--auto", help="Run the recipe that the diagnosis picks.")
    ] = False,
    recipe: Annotated[
        str | None,
        Option(
            help="minimal, warmup, regularized, replay, replay-reset, mixed, anchored, "
            "anchored-replay, wsrl, rlpd or a TOML file."
        ),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Diagnose, then show the settings and a time estimate.")
    ] = False,
    changes: Changes = None,
    config: Config = None,
    update_ratio: Annotated[
        int | None, Option(help="Critic updates a step. Default: the recipe's.")
    ] = None,
    critics: Annotated[
        int | None, Option(help="The ensemble's size. Default: the recipe's or checkpoint's.")
    ] = None,
    eval_every: Annotated[int | None, Option(help="Steps between evaluations.")] = None,
    eval_episodes: Annotated[int | None, Option(help="Episodes in each evaluation.")] = None,
    floor: Annotated[float | None, Option(help="A return that no evaluation may go under.")] = None,
    on_floor: Annotated[
        str, Option(metavar="rollback|stop", help="What happens if one does.")
    ] = "rollback",
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Fine-tune a policy online with the recommended recipe, or with a named one."""
    from advisor.cli import terminal

    with terminal.working() as on_progress:
        given = for_library(options) | {
            "steps": steps,
            "budget": budget,
            "recipe": _recipe(context, auto, recipe),
            "settings": settings_of(context, changes),
            "update_ratio": update_ratio,
            "critics": critics,
            "eval_every": eval_every,
            "eval_episodes": eval_episodes,
            "floor": floor,
            "on_floor": on_floor,
            "on_progress": on_progress,
        }
        result: Run | Forecast
        if dry_run:
            result = advisor.forecast(checkpoint, data, **given)
        elif out is None:
            raise InputError("The run needs a folder. Pass --out DIR.")
        else:
            result = advisor.finetune(checkpoint, data, out=out, **given)
    _show(result, as_json)


def resume(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run of finetune or pretrain.")],
    env: Annotated[
        str | None,
        Option(metavar="module:factory", help="Needed again unless it was a registered id."),
    ] = None,
    env_kwargs: Annotated[str | None, Option(metavar="JSON", help="Default: the run's.")] = None,
    device: Annotated[str | None, Option(help="Default: the run's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Finish a run that was stopped, from its last save."""
    from advisor.cli import terminal

    with terminal.working() as on_progress:
        given = for_library({"env": env, "env_kwargs": env_kwargs})
        result = advisor.resume(folder, device=device, on_progress=on_progress, **given)
    _show(result, as_json)


def _recipe(context: Context, auto: bool, recipe: str | None) -> str:
    """Where one of the two comes from the --config file, the other wins."""
    auto_from, recipe_from = map(context.get_parameter_source, ("auto", "recipe"))
    if auto and recipe is not None and auto_from and auto_from != recipe_from:
        return "auto" if auto_from.name == "COMMANDLINE" else recipe
    if auto == (recipe is not None):
        raise InputError("Give either --auto or --recipe NAME.")
    return "auto" if recipe is None else recipe


def _show(result: Run | Forecast | Pretrained, as_json: bool) -> None:
    from advisor.cli import diagnosis_view, run_view, terminal

    if as_json:
        terminal.show_json(result.to_dict())
    elif isinstance(result, advisor.Pretrained):
        show_result(result)
    else:
        if result.diagnosis is not None:
            terminal.show(diagnosis_view.full(result.diagnosis), "")
        if isinstance(result, advisor.Run):
            terminal.show(run_view.summary(result))
        else:
            terminal.show(run_view.forecast(result))
