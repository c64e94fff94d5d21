"""Whether speed costs learning: the default path against eager float32, seed by seed."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
from benchmarks.speed.commands import ADVISOR, read_json, run
from benchmarks.speed.jobs import EAGER
from benchmarks.speed.tables import table
from scipy import stats

PATHS = {"default": (), "eager": EAGER}
AT_ONCE = 2


def measure(options):
    steps, seeds, episodes = (300, 2, 2) if options.quick else (options.steps, options.seeds, 50)
    cases = [tuple(case.split("=")) for case in options.recipes]
    work = options.work / "learning"

    def checkpoint(task):
        return options.real / f"zoo/sac-{task}-v3/{task}-v3.zip"

    def folder(seed, case, path):
        return work / f"{'-'.join(case)}-{steps}-{path}-{seed}"

    def finetune(job):
        seed, (task, recipe), path = job
        if not ((out := folder(*job)) / "summary.json").exists():
            shutil.rmtree(out, ignore_errors=True)
            run(
                *ADVISOR, "finetune", checkpoint(task), "--data", work / f"{task}-{episodes}",
                "--recipe", recipe, "--steps", steps, "--seed", seed, "--out", out,
                "--episodes", 10, "--device", "cpu", *PATHS[path], OMP_NUM_THREADS="1",
            )  # fmt: skip

    for task, _ in cases:
        if not (data := work / f"{task}-{episodes}").exists():
            run(
                *ADVISOR, "collect", checkpoint(task), "--env", f"{task}-v5", "--stochastic",
                "--episodes", episodes, "--out", data,
            )  # fmt: skip
    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(finetune, product(range(seeds), cases, PATHS)))

    rows = []
    for case in cases:
        default, eager = (
            np.array([_returns(folder(seed, case, path)) for seed in range(seeds)]).T
            for path in PATHS
        )
        for name, ours, plain in zip(("last", "curve's mean"), default, eager, strict=True):
            rows.append([*case, name, *_paired(ours, plain)])
    used = read_json(folder(0, cases[0], "default") / "settings.json")
    return table(
        ["Task", "Recipe", "Return", "Default", "Eager float32", "Difference", "95% interval",
         "By seed"],
        rows,
        f"The RL Zoo's SAC with {episodes} of its own episodes as data: {steps:,} steps, {seeds} "
        f"paired seeds, one thread a run. The default was {'' if used['compile'] else 'not '}"
        f"compiled, in precision {used.get('precision')}.",
        labels=3,
    )  # fmt: skip


def _returns(folder):
    """The last return, and the mean of the evaluations after step 0."""
    curve = [p["mean"] for p in read_json(folder / "summary.json")["curve"] if p["step"]]
    return curve[-1], np.mean(curve)


def _paired(ours, plain):
    differences = ours - plain
    low, high = stats.ttest_rel(ours, plain).confidence_interval()
    return (
        f"{ours.mean():,.0f}",
        f"{plain.mean():,.0f}",
        f"{differences.mean():+,.0f}",
        f"{low:+,.0f} to {high:+,.0f}",
        ", ".join(f"{each:+.0f}" for each in differences),
    )
