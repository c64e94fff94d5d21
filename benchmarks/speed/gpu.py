"""Fine-tuning, pretraining and rollouts on a GPU. It needs no peer."""

import torch
from benchmarks.speed import jobs
from benchmarks.speed.finetuning import METHOD, OFTEN
from benchmarks.speed.jobs import EAGER
from benchmarks.speed.pretraining import METHODS
from benchmarks.speed.rollouts import measure_gpu
from benchmarks.speed.tables import table
from benchmarks.speed.turns import race
from benchmarks.speed.workload import CHEETAH

TARGETS = {"sac": "1,500", "td3": "1,900"}
"""Steps per second on an H100: twice LeanRL's published figures."""


def measure(options):
    if not torch.cuda.is_available():
        return "There is no GPU here that torch can use, so nothing was measured."
    print(training("cuda", 1 if options.quick else 3), end="\n\n", flush=True)
    return measure_gpu()


def training(device, seconds):
    entrants, labels = {}, {}
    for name, target in TARGETS.items():
        labels[name] = f"{name.upper()}, steps/s", target
        for flags in (), EAGER:
            entrants[name, flags] = jobs.finetune(CHEETAH, name, *OFTEN, *flags, device=device)
    for name, title in METHODS.items():
        labels[name] = f"{title}, updates/s", ""
        for flags in (), EAGER:
            entrants[name, flags] = jobs.pretrain(CHEETAH, name, *flags, device=device)
    with race(entrants, seconds, start_together=True) as sides:
        rows = []
        for name, label in labels.items():
            default, eager = sides[name, ()], sides[name, EAGER]
            rates = f"{default.rate:,.0f}", f"{eager.rate:,.0f}"
            rows.append([*label, *rates, f"{default.startup:.0f}, {eager.startup:.0f}"])
    return table(
        ["Work", "Target on an H100", "Default", "Eager float32", "Start-up, s (default, eager)"],
        rows,
        f"{CHEETAH} with `--device {device}`. Fine-tuning: {METHOD} All start up at once.",
    )
