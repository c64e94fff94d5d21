"""SAC and TD3 through `advisor finetune`, beside SBX and SB3."""

import statistics
from itertools import product

from benchmarks.speed import jobs
from benchmarks.speed.machine import Limit
from benchmarks.speed.tables import table
from benchmarks.speed.turns import EVALUATE_EVERY, TURN, race
from benchmarks.speed.workload import TASKS, agent, step_flops

from advisor import Recipe

PEERS = "SBX", "SBX in bursts", "SB3"

OFTEN = "--eval-every", 1_000
"""Evaluation is timed apart, so one is brought forward."""

METHOD = (
    "2 × 256 networks and batches of 256, with the environment, logging, and an evaluation of 10 "
    f"episodes of 1,000 steps for every {EVALUATE_EVERY:,} steps, which is timed apart and added "
    f"in proportion. The sides take turns of {TURN} s. Start-up is the time to the first timed "
    "step: imports, compilation from the cache if it is there, an evaluation and the warm-up."
)


def measure(options):
    cases = list(product(("sac", "td3"), TASKS))
    limit, results, apart = Limit(), [], []
    for algorithm, env in cases[::4] if options.quick else cases:
        entrants = {
            "Default": jobs.finetune(env, algorithm, *OFTEN),
            "float32": jobs.finetune(env, algorithm, *OFTEN, "--precision", "float32"),
            "SBX": jobs.online_peer("sbx", env, algorithm),
            "SBX in bursts": jobs.online_peer("sbx", env, algorithm, burst=8),
            "SB3": jobs.online_peer("sb3", env, algorithm),
        }
        with race(entrants, 1 if options.quick else 4) as sides:
            rates = {name: side.rate for name, side in sides.items()}
            apart.append([algorithm.upper(), env, *map(startup_and_evaluation, sides.values())])
            precisions = {name: sides[name].settings["precision"] for name in list(sides)[:2]}
        flops = step_flops(agent(env, algorithm), Recipe("minimal"), env)
        for name, precision in precisions.items():
            limit.probe(precision)
            label = f"default ({precision})" if name == "Default" else name
            results.append(([algorithm.upper(), env, label], rates[name], rates, precision, flops))
    rows = [
        [
            *labels,
            f"{ours:.0f}",
            *(f"{ours / rates[peer]:.1f}x ({rates[peer]:.0f})" for peer in PEERS),
            f"{flops / 1e9:.2f}",
            limit.distance(precision, flops, ours),
        ]
        for labels, ours, rates, precision, flops in results
    ]
    speed = table(
        ["Agent", "Task", "Precision", "Steps/s", *(f"Against {peer}" for peer in PEERS),
         "GFLOP a step", "Over the limit"],
        rows,
        f"Targets: 3x SBX and 5x SB3, or 2x and 3.3x in float32. {METHOD} The peers' steps per "
        "second are in brackets. They run in float32 and evaluate 10 environments as a batch, and "
        "SB3 has fused Adam. Every side updates after each step, but for SBX in bursts, which "
        "takes 8 steps and then makes 8 updates in one jitted loop. SBX's TD3 actor climbs both "
        f"critics; ours and SB3's climb the first. {limit}",
        labels=3,
    )  # fmt: skip
    note = "Seconds of start-up, and of one evaluation."
    return f"{speed}\n\n{table(['Agent', 'Task', *entrants], apart, note, labels=2)}"


def startup_and_evaluation(side):
    return f"{side.startup:.1f}, {statistics.mean(side.evaluations):.2f}"
