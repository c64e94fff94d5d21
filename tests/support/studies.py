"""Study files on the dial, and a dial that can be made to break in the middle of a run."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

from advisor_rl.checkpoints import save_checkpoint
from support.tasks import Dial, dial_data, small_agent

STUDY = """
seeds = 2
steps = 30
eval_every = 15
eval_episodes = 2
episodes = 20
recipes = ["warmup", "replay"]
metrics = []

[pretrain]
steps = 3
hidden = [16, 16]

[tasks.dial]
env = "support.studies:fragile"
simulator = true
score_range = [-10, 10]
datasets.demos = "demos.npz"
checkpoints.agent = "agent.safetensors"
"""

BREAKS_AT = 150
"""Only the copy that trains takes this many steps."""


class Fragile(Dial):
    """It does what the first line of ./faults says, and removes that line."""

    def step(self, action):
        if len(self.actions) == BREAKS_AT and (file := Path("faults")).exists():
            fault, _, rest = file.read_text().partition("\n")
            file.write_text(rest)
            if fault == "raise":
                raise RuntimeError("=the cable <b>broke")
            if fault.endswith(" the study"):
                os.kill(os.getppid(), signal.Signals[fault.split()[0]])
                time.sleep(1)  # for the news to reach its worker
            elif fault:
                os.kill(os.getpid(), signal.Signals[fault])
        return super().step(action)


def fragile():
    return gym.wrappers.TimeLimit(Fragile(), 10)


def half(observations):
    return np.full((len(observations), 1), 0.5)


def dense(observations, actions, next_observations):
    return -actions[:, 0]


def write_inputs(folder):
    """An agent that scores about 8.3, and data that scores 3."""
    save_checkpoint(small_agent(lean=1.2), folder / "agent.safetensors")
    np.savez(folder / "demos.npz", **dial_data(0.3, episodes=20))


def study_file(*changes, more=""):
    """./study.toml, with each (old, new) replaced, and with `more` in the task's table."""
    text = STUDY
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (file := Path("study.toml")).write_text(text + more, encoding="utf-8")
    return file
