"""Cal-QL, ReBRAC and BC through `advisor pretrain`, beside d3rlpy."""

from itertools import product

from benchmarks.speed import jobs
from benchmarks.speed.tables import table
from benchmarks.speed.turns import race
from benchmarks.speed.workload import TASKS

METHODS = {"calql": "Cal-QL", "rebrac": "ReBRAC", "bc": "BC"}


def measure(options):
    cases, rows = list(product(METHODS, TASKS)), []
    for method, env in cases[::4] if options.quick else cases:
        entrants = {"ours": jobs.pretrain(env, method), "d3rlpy": jobs.offline_peer(env, method)}
        with race(entrants, 1 if options.quick else 4) as sides:
            ours, peer = sides.values()
            rows.append([
                METHODS[method], env, ours.settings["precision"], f"{ours.rate:.0f}",
                f"{peer.rate:.1f}", f"{ours.rate / peer.rate:.1f}x",
                f"{ours.startup:.0f}, {peer.startup:.0f}",
            ])  # fmt: skip
    return table(
        ["Method", "Data", "Precision", "Updates/s", "d3rlpy", "Against d3rlpy",
         "Start-up, s (ours, d3rlpy)"],
        rows,
        "Target: 4x d3rlpy. Both sides take turns on the same 20,000 steps, with 2 × 256 networks, "
        "batches of 256, two critics with LayerNorm, a log every 250 updates and no evaluation. "
        "Cal-QL draws 3 × 10 actions and has a fixed weight; ReBRAC's actor moves every second "
        "update. d3rlpy runs in float32, and compiles only on a GPU.",
        labels=3,
    )  # fmt: skip
