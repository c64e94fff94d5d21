"""Settings from `--set` and from a `--config` file."""

import json
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from advisor_rl.errors import InputError

_FILE_SETTINGS = "advisor.settings"


def _load(context: typer.Context, path: Path | None) -> None:
    """The file's entries become the options' defaults, so that the command line wins."""
    if path is None:
        return
    from advisor.cli import terminal
    from advisor.recipes import read_toml

    names = {
        spelling.lstrip("-").replace("-", "_"): parameter.name or ""
        for parameter in context.command.params
        for spelling in parameter.opts
        if parameter.name != "config"
    }
    with terminal.working():
        table = {key.replace("-", "_"): value for key, value in read_toml(path).items()}
        if unknown := [key for key in table if key not in names]:
            raise InputError(
                f"{path} sets {unknown[0]}, which is no option of this command. "
                "A setting of the recipe or the agent goes under [set]."
            )
        context.meta[_FILE_SETTINGS] = table.pop("set", {})
        if not isinstance(context.meta[_FILE_SETTINGS], dict):
            raise InputError(f"In {path}, set must be a table: [set], then name = value.")
    context.default_map = {names[key]: _as_typed(key, value) for key, value in table.items()}


def _as_typed(name: str, value: Any) -> Any:
    """As text, so that it is checked as the command line's is."""
    if isinstance(value, dict):
        pairs = [f"{ours}={theirs}" for ours, theirs in value.items()]
        return pairs if name == "key" else json.dumps(value, default=str)
    if isinstance(value, list):
        words = [str(each) for each in value]
        return words if name in ("key", "score_range") else ",".join(words)
    if isinstance(value, str):  # no shell has seen it
        return os.path.expanduser(value)  # noqa: PTH111 (it may be no path at all)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


Config = Annotated[
    Path | None,
    Option(metavar="FILE", is_eager=True, callback=_load, help="A TOML file of these options."),
]
Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Any setting, as in --set actor_lr=1e-4."),
]


def settings_of(context: typer.Context, changes: list[str] | None) -> dict[str, Any] | None:
    settings = dict(context.meta.get(_FILE_SETTINGS, {}))
    for change in changes or ():
        name, equals, text = (part.strip() for part in change.partition("="))
        if not (name and equals):
            raise InputError("--set takes NAME=VALUE, as in --set actor_lr=1e-4.")
        settings.pop(name, None)  # so that it comes after a table that holds the same setting
        try:
            settings[name] = tomllib.loads(f"value = {text}")["value"]
        except ValueError, RecursionError:  # a bare word
            settings[name] = text
    return settings or None
