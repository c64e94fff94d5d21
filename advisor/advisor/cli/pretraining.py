"""The `pretrain` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

import advisor
from advisor.cli.arguments import AsJson
from advisor.cli.configuration import Changes, Config, settings_of
from advisor.cli.parameters import DataOptions, EnvOptions, RunOptions, for_library, sharing
from advisor_rl.errors import InputError

if TYPE_CHECKING:
    from advisor.offline_run import Pretrained


@sharing(RunOptions, EnvOptions, DataOptions)
def pretrain(
    context: Context,
    method: Annotated[str, Argument(metavar="bc|calql|rebrac")],
    data: Annotated[str, Option("--data", help="A dataset's path or Minari id.")],
    steps: Annotated[int, Option(help="Gradient updates.")],
    out: Annotated[Path, Option(help="A new folder, which is then a CHECKPOINT.")],
    preset: Annotated[
        str | None,
        Option(help="default, locomotion, maze, adroit or kitchen. Default: by the environment."),
    ] = None,
    hidden: Annotated[
        str | None, Option(metavar="256,256", help="The layers' widths. Default: the preset's.")
    ] = None,
    critics: Annotated[int | None, Option(help="The ensemble's size. Default: 2.")] = None,
    changes: Changes = None,
    config: Config = None,
    observation_keys: Annotated[
        str | None, Option(metavar="A,B", help="The parts of the observation, in order.")
    ] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Train a first policy from a dataset alone."""
    from advisor.cli import terminal

    with terminal.working() as on_progress:
        result = advisor.pretrain(
            method,
            data,
            steps=steps,
            out=out,
            preset=preset,
            hidden=None if hidden is None else _widths(hidden),
            critics=critics,
            settings=settings_of(context, changes),
            observation_keys=observation_keys,
            on_progress=on_progress,
            **for_library(options),
        )
    terminal.show_json(result.to_dict()) if as_json else show_result(result)


def _widths(text: str) -> list[int]:
    try:
        return [int(width) for width in text.split(",")]
    except ValueError:
        raise InputError(f"--hidden is {text}. Give whole numbers, as in 256,256.") from None


def show_result(result: Pretrained) -> None:
    from advisor.cli import layout, terminal

    headline = terminal.plain("Pretrained", "bold green") + terminal.plain(
        f" for {layout.counted(result.steps, 'update')} in {result.seconds:,.0f} s"
    )
    score = result.final_return
    shown = "not measured without a simulator" if score is None else layout.number(score, score)
    entries = [
        ("Method", f"{result.method}, with the {result.preset} preset"),
        ("Return", shown),
        ("Saved in", str(result.folder)),
        *layout.listed("Notes", result.notes),
    ]
    terminal.show(headline, "", layout.rows(entries))
