"""Whether a long run's memory stays flat, once its buffer is set aside."""

import statistics
from collections import defaultdict

from benchmarks.speed.commands import ADVISOR, scratch
from benchmarks.speed.memory import resident
from benchmarks.speed.tables import table
from benchmarks.speed.turns import Job, opened, run_until

import advisor
from advisor_rl.envs import open_task
from advisor_rl.rollouts import random_policy

ENV, PARTS = "Hopper-v5", 6
ROW_BYTES = 4 * (2 * 11 + 3 + 2)


def measure(options):
    steps, data, start = 6_000 if options.quick else 300_000, scratch("data"), scratch("start")
    with open_task(ENV) as task:
        advisor.collect(random_policy(task, 0), ENV, episodes=50, out=data)
    advisor.pretrain("rebrac", data, steps=100, hidden=(64, 64), out=start)
    command = *ADVISOR, "finetune", start, "--recipe", "minimal", "--steps", steps
    job = Job((*command, "--device", "cpu"), environment={"OMP_NUM_THREADS": "1"})
    samples = defaultdict(list)

    def sample(side):
        if side.lines and (step := side.lines[-1].step) < steps:
            beyond = resident(side.process.pid)["anonymous"] / 2**10 - step * ROW_BYTES / 2**20
            samples[step * PARTS // steps].append(beyond)

    with opened({"run": job}) as sides:
        run_until(sides.values(), sample, 0.2)
    return table(
        ["Up to step", *(f"{(part + 1) * steps // PARTS:,}" for part in samples)],
        [["MiB beyond the buffer", *(f"{statistics.median(x):.1f}" for x in samples.values())]],
        f"The median allocated memory of `advisor finetune` on {ENV} in each part of the run, less "
        "the rows stored so far. Mapped files are left out, as the kernel drops idle ones. "
        "TD3 with 64 × 64 networks, and the default logging, evaluations "
        "and saves.",
    )
