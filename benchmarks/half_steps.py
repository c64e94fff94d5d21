"""Runs of `auto` with half of a study's steps, beside the best other recipe's with all of them.

It takes a study that has been run on this machine, whose folder holds the data and the policies,
and whose runs have filled the cache of compiled updates. Only settings that gain are run.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import fmean

import torch

import advisor
from advisor.progress import silent
from advisor.study.planning import plan_jobs
from advisor.study.table import AUTO, Kind, Names


def measured(job, home, share):
    """The last policy's return, and the seconds with the diagnosis, evaluations and report."""
    arguments = job.arguments(home)
    arguments["steps"] = round(share * arguments["steps"])
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        run = advisor.finetune(out=Path(folder, "run"), **arguments)
        return run.final_return, time.perf_counter() - began


def compared(setting, jobs, home, seeds):
    """Each side's mean return and seconds. The sides take turns."""
    rows = []
    for seed in range(seeds):
        names = Names(Kind.RUN, setting.task, setting.dataset, setting.start, seed=seed)
        ours = measured(jobs[names._replace(recipe=AUTO)], home, 0.5)
        rows.append(ours + measured(jobs[names._replace(recipe=setting.auto.best)], home, 1))
    return map(fmean, zip(*rows, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path, help="the TOML file")
    parser.add_argument("out", type=Path, help="the folder in which it was run")
    parser.add_argument("--task", action="append", help="only these, which may not mix datasets")
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(1)  # as in the study's workers
    jobs = {job.names: job for job in plan_jobs(options.study.resolve(), silent)}
    print("| Setting | `auto` | Seconds | The best recipe | Seconds |\n|---|--:|--:|--:|--:|")
    for setting in advisor.read_study(options.out, tasks=options.task).settings:
        if setting.auto and setting.auto.gains:
            ours, our_time, theirs, their_time = compared(
                setting, jobs, options.out.resolve() / "jobs", options.seeds
            )
            best = f"{theirs:,.0f}, `{setting.auto.best}`"
            cells = setting.name, f"{ours:,.0f}", f"{our_time:.0f}", best, f"{their_time:.0f}"
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
