"""The catalogue of named recipes, and recipe files."""

import os
import tomllib
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from advisor_rl.errors import InputError
from advisor_rl.files import read_head
from advisor_rl.recipe import Recipe, Reset

MAX_FILE_BYTES = 64 * 1024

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
        return _read(Path(choice), steps)
    return _named(choice, steps)


def _named(name: Any, steps: int) -> Recipe:
    if not isinstance(name, str) or name not in _CATALOGUE:
        raise InputError(
            f"There is no recipe called {name}. Use one of {', '.join(_CATALOGUE)}, or a TOML file."
        )
    recipe, share = _CATALOGUE[name]
    return replace(recipe, warmup_steps=min(recipe.warmup_steps, round(share * steps)))


def _read(path: Path, steps: int) -> Recipe:
    """The file's settings, over those of the recipe that it names as `base`."""
    read_head(path)
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES // 1024} KiB, so it is no recipe file.")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8 ({error}). Correct the file.") from error
    base = replace(_named(table.pop("base", "minimal"), steps), name=path.stem)
    if isinstance(table.get("agent"), dict):
        table["agent"] = {**base.agent, **table["agent"]}
    if isinstance(table.get("reset"), dict):
        table["reset"] = _changed(Reset(), table["reset"], path)
    recipe = _changed(base, table, path)
    if "offline_share" in table and recipe.replay in ("none", "append"):
        raise InputError(
            f'{path} sets offline_share, which needs replay = "separate" or "generated".'
        )
    return recipe


def _changed(original: Any, table: dict[str, Any], path: Path) -> Any:
    known = [field.name for field in fields(original)]
    if unknown := [name for name in table if name not in known]:
        raise InputError(f"{path} sets {unknown[0]}, which is none of: {', '.join(known)}.")
    return replace(original, **table)
