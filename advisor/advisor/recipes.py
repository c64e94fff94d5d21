"""The catalogue of named recipes."""

from dataclasses import replace

from advisor_rl.errors import InputError
from advisor_rl.recipe import Recipe

# Each with the largest part of a run that its warm-up may take, so that short runs still learn.
_CATALOGUE = {
    recipe.name: (recipe, share)
    for recipe, share in (
        (Recipe("minimal", warmup_steps=256), 1 / 10),
        (Recipe("warmup", warmup_steps=5_000), 1 / 3),
        (Recipe("replay", warmup_steps=256, offline_share=0.5), 1 / 10),
        (Recipe("replay-reset", warmup_steps=5_000, offline_share=0.5, reset=True), 1 / 10),
    )
}


def named_recipe(name: str, steps: int) -> Recipe:
    """The recipe for a run of `steps` steps."""
    if name not in _CATALOGUE:
        raise InputError(f"There is no recipe called {name}. Use one of {', '.join(_CATALOGUE)}.")
    recipe, share = _CATALOGUE[name]
    return replace(recipe, warmup_steps=min(recipe.warmup_steps, round(share * steps)))
