"""SAC with 10 critics at high update ratios, through `advisor finetune` and beside SBX."""

from itertools import product

from benchmarks.speed import jobs
from benchmarks.speed.machine import Limit
from benchmarks.speed.tables import table
from benchmarks.speed.turns import race
from benchmarks.speed.workload import TASKS, WARMUP, agent, step_flops

from advisor import Recipe

CRITICS = 10


def measure(options):
    cases, updates = list(product((4, 20), TASKS)), 100 if options.quick else 600
    limit, results = Limit(), []
    for ratio, env in cases[::3] if options.quick else cases:
        # Our log is too sparse for such slow steps, but it has a line for a run's last step.
        work, steps = {"critics": CRITICS, "ratio": ratio}, WARMUP + 2 + updates // ratio
        entrants = {
            "ours": jobs.finetune(env, "sac", "--compile", steps=steps, **work),
            "sbx": jobs.online_peer("sbx", env, "sac", **work),
        }
        with race(entrants, 1 if options.quick else 4) as sides:
            ours, sbx = sides.values()
            precision = ours.settings["precision"]
        limit.probe(precision)
        recipe = Recipe("ensemble", update_ratio=ratio)
        flops = step_flops(agent(env, "sac", CRITICS, True), recipe, env)
        results.append((env, ratio, precision, ours, sbx, flops))
    rows = [
        [
            env, precision, ratio, f"{ours.rate:.1f}", f"{sbx.rate:.1f}",
            f"{ours.rate / sbx.rate:.1f}x", f"{flops / 1e9:.1f}",
            limit.distance(precision, flops, ours.rate), f"{ours.startup:.0f}, {sbx.startup:.0f}",
        ]
        for env, ratio, precision, ours, sbx, flops in results
    ]  # fmt: skip
    return table(
        ["Task", "Precision", "Update ratio", "Steps/s", "SBX", "Against SBX", "GFLOP a step",
         "Over the limit", "Start-up, s (ours, SBX)"],
        rows,
        f"Target: 2.5x SBX. Timed as fine-tuning is. Both have {CRITICS} critics with LayerNorm, "
        "and update the actor once a step against all of them. SBX runs a step's updates in one "
        "jitted loop. Its target takes all 10 critics and ours a random 2, for which SBX has no "
        f"setting: that gives it about a quarter more arithmetic. {limit}",
        labels=2,
    )  # fmt: skip
