"""How soon the command line answers, and what compilation costs a short run."""

import statistics
import time
from dataclasses import replace

import numpy as np
from benchmarks.speed import jobs
from benchmarks.speed.commands import ADVISOR, run, scratch
from benchmarks.speed.tables import table
from benchmarks.speed.turns import opened, race, run_until, take_turn
from benchmarks.speed.workload import CHEETAH


def measure(options):
    repeats, steps = (1, 300) if options.quick else (7, 2_000)
    rows = [*_answers(repeats), *_short_run(steps), *_compilation(), _without_a_compiler()]
    return table(
        ["Work", "Target", "Measured"],
        rows,
        f"Answers are medians of {repeats}. Runs are SAC on {CHEETAH}; the two short ones take "
        "turns, and are timed from launch to exit. Compilation is what `--compile` adds to the "
        "time until the first updates are done.",
        labels=2,
    )


def _answers(repeats):
    files = scratch("trials.csv"), scratch("data.csv")
    for path, returns in zip(files, np.random.default_rng(0).normal(50, 5, (2, 30)), strict=True):
        np.savetxt(path, returns, header="return", comments="")
    diagnose = "diagnose", "--returns", files[0], "--data", files[1], "--score-range", 0, 100
    for words, target in ((("--help",), "0.3 s"), (diagnose, "2 s")):
        times = []
        for _ in range(repeats):
            began = time.perf_counter()
            run(*ADVISOR, *words)
            times.append(time.perf_counter() - began)
        yield f"`advisor {' '.join(words[:2])}`", target, f"{statistics.median(times):.2f} s"


def _cold(job, **environment):
    caches = {name: str(scratch("cache")) for name in ("TORCHINDUCTOR_CACHE_DIR", "XDG_CACHE_HOME")}
    return replace(job, environment=caches | environment)


def _short_run(steps):
    entrants = {
        "defaults": _cold(jobs.finetune(CHEETAH, "sac", steps=steps)),
        "`--no-compile`": _cold(jobs.finetune(CHEETAH, "sac", "--no-compile", steps=steps)),
    }
    with opened(entrants) as sides:
        while not all(side.exited for side in sides.values()):
            for side in sides.values():
                take_turn(side)
    for (name, side), target in zip(sides.items(), ("no slower than eager", ""), strict=True):
        yield f"{steps:,} steps on a cold cache, {name}", target, f"{side.clock:.1f} s"


def _compilation():
    compiled = _cold(jobs.finetune(CHEETAH, "sac", "--compile"))
    eager = jobs.finetune(CHEETAH, "sac", "--no-compile")
    with opened({"cold": compiled, "from the cache": compiled, "eager": eager}) as sides:
        for side in sides.values():
            run_until([side], lambda side: side.lines)
            side.close()
    plain = sides.pop("eager").startup
    yield "Start-up with `--no-compile`", "", f"{plain:.1f} s"
    for name, side in sides.items():
        yield f"Compilation, {name}", "", f"{side.startup - plain:.1f} s"


def _without_a_compiler():
    job = jobs.finetune(CHEETAH, "sac", "--eval-every", 500)
    with race({"ours": _cold(job, CXX=str(scratch("no-compiler")))}, 0) as sides:
        side = sides["ours"]
        path = "compiled" if side.settings["compile"] else "eager"
    work = f"The start of a {jobs.LONG:,}-step run with no C++ compiler"
    return work, "works", f"{path}, {side.rate:.0f} steps/s"
