"""The catalogue of named recipes, and recipe files."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from advisor_rl.errors import InputError
from advisor_rl.files import read_head
from advisor_rl.recipe import Recipe, Reset
from advisor_rl.settings import AgentSettings

MAX_FILE_BYTES = 64 * 1024

_AGENT_SETTINGS = {field.name for field in fields(AgentSettings)}

_WSRL = {
    "algorithm": "sac",
    "actor_critics": "min",
    "backup_entropy": False,
    "entropy_per_action": -1.0,
    "batch_size": 256,
    "actor_lr": 1e-4,
    "critic_lr": 3e-4,
    "temperature_lr": 1e-4,
}
_RLPD = _WSRL | {
    "actor_critics": "mean",
    "backup_entropy": True,
    "entropy_per_action": -0.5,
    "actor_lr": 3e-4,
    "temperature_lr": 3e-4,
}

_ANCHORED = Recipe("anchored", 5_000, anchored=True, update_ratio=2)

# Each with the largest part of a run that its warm-up may take, so that short runs still learn.
_CATALOGUE = {
    recipe.name: (recipe, share)
    for recipe, share in (
        (Recipe("minimal", 256), 1 / 10),
        (Recipe("warmup", 5_000), 1 / 3),
        (Recipe("regularized", 256, regularize=True), 1 / 10),
        (Recipe("replay", 256, replay="separate"), 1 / 10),
        (Recipe("replay-reset", 5_000, replay="separate", reset=Reset()), 1 / 10),
        (Recipe("mixed", 256, regularize=True, replay="separate"), 1 / 10),
        (replace(_ANCHORED, data_fit_updates=30_000), 1 / 10),
        (
            replace(
                _ANCHORED,
                name="anchored-replay",
                replay="separate",
                offline_share=0.25,
                clone_updates=30_000,
            ),
            1 / 10,
        ),
        (Recipe("wsrl", 5_000, update_ratio=4, critics=10, agent=_WSRL), 1 / 3),
        (
            Recipe(
                "rlpd",
                5_000,
                replay="separate",
                reset=Reset(),
                update_ratio=20,
                critics=10,
                agent=_RLPD,
            ),
            1 / 10,
        ),
    )
}


def find_recipe(choice: str | os.PathLike[str] | Recipe, steps: int) -> Recipe:
    """The recipe of that name or in that TOML file, for a run of `steps` steps."""
    if isinstance(choice, Recipe):
        return choice
    if choice not in _CATALOGUE and (Path(choice).suffix or os.path.lexists(choice)):
        path = Path(choice)
        table = read_toml(path)  # its settings go over those of the recipe that it names as `base`
        base = replace(_named(table.pop("base", "minimal"), steps), name=path.stem)
        return changed(base, table, path)
    return _named(choice, steps)


def _named(name: Any, steps: int) -> Recipe:
    if not isinstance(name, str) or name not in _CATALOGUE:
        raise InputError(
            f"There is no recipe called {name}. Use one of {', '.join(_CATALOGUE)}, or a TOML file."
        )
    recipe, share = _CATALOGUE[name]
    return replace(
        recipe,
        warmup_steps=min(recipe.warmup_steps, round(share * steps)),
        clone_updates=min(recipe.clone_updates, steps),
        data_fit_updates=min(recipe.data_fit_updates, steps),
    )


def read_toml(path: Path) -> dict[str, Any]:
    read_head(path)
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES // 1024} KiB, so it holds no settings.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8 ({error}). Correct the file.") from error


def changed(base: Recipe, settings: Mapping[str, Any], source: object = "--set") -> Recipe:
    """`settings` are nested as in a recipe file, or dotted. "agent." may be left out."""
    table: dict[str, Any] = {}
    for key, value in settings.items():
        group, dot, name = (f"agent.{key}" if key in _AGENT_SETTINGS else key).partition(".")
        entry = {name: value} if dot else value
        merges = isinstance(entry, Mapping) and isinstance(table.get(group), Mapping)
        table[group] = {**table[group], **entry} if merges else entry
    if isinstance(table.get("agent"), Mapping):
        table["agent"] = {**base.agent, **table["agent"]}
    if isinstance(table.get("reset"), Mapping):
        table["reset"] = _replaced(base.reset or Reset(), table["reset"], source)
    recipe = _replaced(base, table, source)
    if "offline_share" in table and recipe.replay in ("none", "append"):
        raise InputError(
            f'{source} sets offline_share, which needs replay = "separate" or "generated".'
        )
    return recipe


def pretraining_settings(
    settings: Mapping[str, Any], source: object = "--set", critics: int | None = None
) -> Mapping[str, Any]:
    """The agent's settings that these name, checked as a recipe's are. Any other is refused."""
    plain = Recipe("for pretraining", regularize=True, critics=critics)
    asked = changed(plain, settings, source)
    if replace(asked, agent={}) != plain or "algorithm" in asked.agent:
        raise InputError("Pretraining takes only the agent's settings, and not its algorithm.")
    return asked.agent


def _replaced(original: Any, table: Mapping[str, Any], path: object) -> Any:
    known = [field.name for field in fields(original)]
    if unknown := [name for name in table if name not in known]:
        raise InputError(f"{path} sets {unknown[0]}, which is none of: {', '.join(known)}.")
    return replace(original, **table)
