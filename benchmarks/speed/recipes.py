"""What each recipe and ingredient costs, against the arithmetic that it adds."""

import time
from contextlib import ExitStack

from benchmarks.speed.tables import table
from benchmarks.speed.workload import CHEETAH, advance, agent, learning, step_flops

from advisor.recipes import find_recipe
from advisor_rl.envs import open_task
from advisor_rl.recipe import Recipe, Reset

ON_SAC = "minimal", "warmup", "regularized", "replay", "replay-reset", "mixed", "wsrl", "rlpd"
ON_TD3 = "minimal", "regularized", "anchored", "anchored-replay"
RESETS = "full", "last-layers", "shrink-perturb", "dormant"

PERIOD = 1_000
"""The steps that are timed, and those from one reset to the next."""
TURN = 20
"""Steps in a turn of `minimal`. A recipe with more arithmetic takes fewer."""


def cases():
    """Each algorithm's `minimal` comes before the rest."""
    kl = Recipe("KL anchor", kl_weight=0.1)
    sac = [
        *(find_recipe(name, 100_000) for name in ON_SAC),
        kl,
        Recipe("learning-rate warm-up", lr_warmup_steps=10 * PERIOD),
        *(Recipe(f"{kind} replay", replay=kind) for kind in ("append", "generated")),
        *(Recipe(f"{kind} reset", reset=Reset(kind, PERIOD // 2, PERIOD)) for kind in RESETS),
        Recipe("5-step returns", agent={"return_steps": 5}),
        Recipe("LayerNorm critics", critics=2),
    ]
    td3 = [*(find_recipe(name, 100_000) for name in ON_TD3), kl]
    return [("sac", recipe) for recipe in sac] + [("td3", recipe) for recipe in td3]


def measure(options):
    chosen, rounds = (cases()[:4:3], 5) if options.quick else (cases(), PERIOD // TURN)
    flops, turns = {}, {}
    with ExitStack() as stack:
        for algorithm, recipe in chosen:
            checkpoint = agent(CHEETAH, algorithm, recipe.critics or 2, bool(recipe.critics))
            key, task = (algorithm, recipe.name), stack.enter_context(open_task(CHEETAH))
            flops[key] = step_flops(checkpoint, recipe, CHEETAH)
            steps = max(1, round(TURN * flops[algorithm, "minimal"] / flops[key]))
            turns[key] = learning(checkpoint, recipe, task, CHEETAH, compiled=True), steps
        seconds = dict.fromkeys(turns, 0.0)
        for _ in range(rounds):
            for key, (ticks, steps) in turns.items():
                began = time.perf_counter()
                advance(ticks, steps)
                seconds[key] += (time.perf_counter() - began) / (steps * rounds)
    rows = []
    for key in turns:
        slower, heavier = (each[key] / each[key[0], "minimal"] for each in (seconds, flops))
        figures = f"{1000 * seconds[key]:.2f}", f"{slower:.2f}x", f"{heavier:.2f}x"
        rows.append([key[0].upper(), key[1], *figures, f"{slower / heavier - 1:+.0%}"])
    return table(
        ["Agent", "Recipe or ingredient", "ms a step", "Time", "Arithmetic", "Over its arithmetic"],
        rows,
        f"Target: at most +15%. Acting, stepping and updating on {CHEETAH}, compiled and in the "
        "default precision, against the same agent's `minimal`. All take turns in one process, "
        "and log nothing. `warmup` runs the same code as `minimal`, and so shows the noise. "
        "`replay` is separate replay, and `regularized` the regulariser. A reset comes every "
        f"{PERIOD:,} steps. Only matrix products count as arithmetic. Fitting the model for "
        "generated replay, and cloning the data for `anchored-replay`, happen once before a run "
        "and are left out.",
        labels=2,
    )
