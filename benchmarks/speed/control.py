"""A robot's loop: how long `act` takes while updates run."""

import time

import gymnasium as gym
import numpy as np
from benchmarks.speed.commands import scratch
from benchmarks.speed.tables import table
from benchmarks.speed.workload import CHEETAH, agent

import advisor
from advisor import Recipe

PERIOD = 0.001
"""A step each millisecond pays for more updates than can be made, so they never pause."""


def measure(options):
    steps = 500 if options.quick else 5_000
    rows = [
        _latency(f"{name}, {'compiled' if compiled else 'eager'}", recipe, compiled, steps)
        for name, recipe, compiled in (
            ("SAC", Recipe("minimal", 10), True),
            ("Cal-QL", Recipe("regularized", 10, regularize=True), True),
            ("SAC", Recipe("minimal", 10), False),
        )
    ]
    return table(
        ["Updates", "Median", "99th percentile", "Longest", "Late start, 99th", "Updates/s"],
        rows,
        f"Milliseconds for `act`. Targets: 0.2 and 2. {steps:,} steps of {CHEETAH} with a pause of "
        f"{1000 * PERIOD:g} ms after each, while a thread keeps updating 2 × 256 networks. "
        "A late start is by how much the loop overslept that pause, waiting for a core or the GIL.",
    )


def _latency(label, recipe, compiled, steps):
    env, acting, late = gym.make(CHEETAH), [], []
    options = {"recipe": recipe, "steps": 10**5, "compile": compiled, "device": "cpu"}
    tuning = advisor.open_tuner(agent(CHEETAH, "sac"), env=env, out=scratch("run"), **options)
    with tuning as tuner, tuner.updating():
        observation, began = env.reset(seed=0)[0], time.perf_counter()
        for _ in range(steps):
            asleep = time.perf_counter()
            time.sleep(PERIOD)
            awake = time.perf_counter()
            action = tuner.act(observation)
            acting.append(time.perf_counter() - awake)
            late.append(awake - asleep - PERIOD)
            following, reward, *_ = env.step(action)
            over = tuner.observe(observation, action, reward, following, False)
            observation = env.reset()[0] if over else following
        seconds = time.perf_counter() - began
    figures = *np.percentile(acting, [50, 99, 100]), np.percentile(late, 99)
    rate = tuner.policy.critic.moments.steps / seconds
    return [label, *(f"{1000 * figure:.2f}" for figure in figures), f"{rate:.0f}"]
