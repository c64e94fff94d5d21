"""The commands."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import advisor
from advisor.cli import finetuning
from advisor.cli.arguments import POLICY, AsJson, Column, Data, NewFolder
from advisor.cli.parameters import (
    DataOptions,
    EnvOptions,
    PolicyOptions,
    TestOptions,
    as_typed,
    for_library,
    sharing,
)
from advisor.cli.pretraining import pretrain
from advisor.cli.report import report
from advisor.cli.study import study
from advisor.metrics import Metric
from advisor.report import require_free
from advisor_rl.errors import InputError
from advisor_rl.files import user_path

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"advisor {advisor.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Measure which offline-to-online recipe suits your checkpoint and dataset, then run it."""


@app.command()
@sharing(EnvOptions, TestOptions, DataOptions, PolicyOptions)
def diagnose(
    checkpoint: Annotated[str | None, POLICY] = None,
    data: Data = None,
    returns: Annotated[
        str | None, Option(metavar="FILE", help="Trials run elsewhere, in place of CHECKPOINT.")
    ] = None,
    column: Column = None,
    data_column: Annotated[str | None, Option(help="The same, for a table as --data.")] = None,
    metric: Annotated[
        Metric, Option(help="What to compare. The return predicts best; the rest are diagnostics.")
    ] = Metric.RETURN,
    dense_reward: Annotated[
        str | None, Option(metavar="module:function", help="For dense-proxy; called like --reward.")
    ] = None,
    page: Annotated[
        Path | None, Option("--report", metavar="FILE", help="Also write an HTML report.")
    ] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Compare a policy with its dataset, and recommend a recipe."""
    from advisor.cli import diagnosis_view, layout, terminal

    with terminal.working() as on_progress:
        given = for_library(options)
        given.update(metric=metric, dense_reward=dense_reward)
        if (checkpoint is None) == (returns is None):
            raise InputError("Give either a CHECKPOINT to roll out, or --returns FILE.")
        if data is None and "data_return" not in given:
            raise InputError("A diagnosis needs a dataset. Pass --data, or --data-return VALUE.")
        if page:
            require_free(user_path(page))
        if returns is None:
            diagnosis = advisor.diagnose(checkpoint, data, on_progress=on_progress, **given)
        else:
            logged = given.pop("data_return", data)
            diagnosis = advisor.diagnose_returns(
                returns, logged, column=column, data_column=data_column, **given
            )
    if as_json:
        terminal.show_json(diagnosis.to_dict())
    else:
        line = _next_command(diagnosis, checkpoint, data, options)
        terminal.show(diagnosis_view.full(diagnosis), "\nNext, run:", layout.command(line))
    if page:
        with terminal.working() as on_progress:
            path = advisor.write_report(diagnosis, page)
            on_progress(advisor.Progress("Report", detail=str(path), lasting=True))


def _next_command(
    diagnosis: advisor.Diagnosis,
    checkpoint: str | None,
    data: str | None,
    options: dict[str, Any],
) -> str:
    policy = checkpoint or "CHECKPOINT"
    recipe, metric = diagnosis.recommendation.recipe, diagnosis.metric
    words = ["advisor", "finetune", policy, "--data", data if data and checkpoint else "DATA"]
    words += [] if checkpoint else ["--env", "ENV"]
    words += ["--auto"] if checkpoint and metric is Metric.RETURN else ["--recipe", recipe]
    if metric is Metric.DENSE_PROXY:  # these were in the proxy's units
        options |= dict.fromkeys(("margin", "score_range", "data_return"))
    words += ["--steps", "100000", "--out", f"runs/{recipe}"]
    return f"{shlex.join(words)} {as_typed(options)}".strip()


app.command()(finetuning.finetune)
app.command()(pretrain)
app.command()(finetuning.resume)
app.command()(report)
app.command()(study)


@app.command()
@sharing(DataOptions, PolicyOptions)
def inspect(
    path: Annotated[str, Argument(help="A dataset, a table of returns or a checkpoint.")],
    column: Column = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Show how a dataset or a checkpoint is read."""
    from advisor import inspection
    from advisor.cli import inspection_view, terminal
    from advisor.options import Options

    with terminal.working():
        found = inspection.inspect(path, Options(**for_library(options)), column)
    terminal.show_json(found) if as_json else terminal.show(inspection_view.view(found))


@app.command()
@sharing(EnvOptions, PolicyOptions)
def collect(
    checkpoint: Annotated[str, POLICY],
    episodes: Annotated[int, Option(help="How many to play.")],
    out: NewFolder,
    stochastic: Annotated[
        bool, Option("--stochastic", help="Sample actions in place of taking the mean.")
    ] = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Roll a policy out and write its episodes as a Minari dataset."""
    from advisor import inspection
    from advisor.cli import inspection_view, terminal

    with terminal.working() as on_progress:
        given = for_library(options) | {"on_progress": on_progress}
        dataset = advisor.collect(
            checkpoint, episodes=episodes, out=out, stochastic=stochastic, **given
        )
        found = inspection.describe_dataset(dataset)
    terminal.show_json(found) if as_json else terminal.show(inspection_view.view(found))


@app.command()
@sharing(EnvOptions, DataOptions, PolicyOptions)
def export(
    checkpoint: Annotated[str, POLICY],
    file: Annotated[Path, Argument(help="A new .onnx or .pt2 (torch.export) file.")],
    data: Data = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Write a policy for deployment, with its normaliser and action scaling inside."""
    from advisor.cli import terminal

    with terminal.working() as on_progress:
        given = for_library(options) | {"on_progress": on_progress}
        error = advisor.export(checkpoint, file, data=data, **given)
    if as_json:
        terminal.show_json({"file": str(file), "largest_error": error})
    else:
        terminal.show(terminal.plain(f"Wrote {file}. It acts within {error:.1g} of the actor."))


@app.command()
def demo(
    out: Annotated[
        Path | None, Option(help="A new folder in which to keep the data, checkpoint and run.")
    ] = None,
) -> None:
    """Show all three regimes on a pendulum, and fine-tune one. Needs no download."""
    from advisor.cli import demo_tour

    demo_tour.run(out)
