"""Steps per second of fine-tuning, beside Stable-Baselines3, in one run.

Both sides continue the same 2 x 256 agent with batches of 256 and one update a step. They take
turns, so that a noisy machine slows them alike. Start-up and compilation are reported apart.

    python benchmarks/training.py [--env HalfCheetah-v5] [--steps 200] [--rounds 15]
"""

import argparse
import statistics
import tempfile
import time
from itertools import islice
from pathlib import Path

import torch
from stable_baselines3 import SAC, TD3

import advisor
from advisor_rl.envs import open_task
from advisor_rl.training.learner import Learner
from advisor_rl.training.loop import train
from advisor_rl.training.start import starting_point

WARMUP = 300


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def compare(algorithm, env, steps, rounds):
    peer = algorithm(
        "MlpPolicy", env, learning_starts=WARMUP, policy_kwargs={"net_arch": [256, 256]},
        batch_size=256, seed=0, device="cpu",
    )  # fmt: skip
    with tempfile.TemporaryDirectory() as folder:
        peer.save(Path(folder) / "agent.zip")
        checkpoint = advisor.load_checkpoint(Path(folder) / "agent.zip")
    peer.learn(WARMUP + 50)
    sides = {"SB3": lambda: peer.learn(steps, reset_num_timesteps=False)}
    recipe, total = advisor.Recipe("minimal", warmup_steps=WARMUP), WARMUP + 50 + steps * rounds
    with open_task(env) as task:
        for name in ("eager", "compiled"):
            start = starting_point(checkpoint, recipe, task, seed=0)
            learner = Learner(start, recipe, None, steps=total)
            compiling = seconds(learner.compile) if name == "compiled" else 0
            ticks = train(learner, task, total, 0, print)
            list(islice(ticks, WARMUP + 50))
            sides[name] = lambda ticks=ticks: list(islice(ticks, steps))
        times = [{name: seconds(run) for name, run in sides.items()} for _ in range(rounds)]
    rates = {name: steps / statistics.median(each[name] for each in times) for name in sides}
    print(
        f"| {algorithm.__name__} | {env} | {rates['SB3']:.0f} | {rates['eager']:.0f} "
        f"| {rates['compiled']:.0f} | {rates['compiled'] / rates['SB3']:.1f}x | {compiling:.0f} s |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", nargs="+", default=["HalfCheetah-v5"])
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads; steps per second\n")
    print(
        "| Agent | Task | SB3 | Eager | Compiled | Against SB3 | Compilation |\n|---|---|"
        + "--:|" * 5
    )
    for env in arguments.env:
        for algorithm in (SAC, TD3):
            compare(algorithm, env, arguments.steps, arguments.rounds)
