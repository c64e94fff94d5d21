"""Fine-tune inside a robot's own control loop, with updates in another thread."""

import tempfile
import time
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box

import advisor

HORIZON = 20


class Joint:
    """A stand-in for a driver: one joint that is to be brought to zero. It knows no Gymnasium."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def home(self):
        self.angle = self.rng.uniform(-1, 1, 1)
        return self.angle

    def move(self, velocity):
        self.angle = self.angle + 0.2 * velocity
        return self.angle, -abs(self.angle[0])


def demonstrate(joint):
    angles, velocities, rewards = [joint.home()], [], []
    for _ in range(HORIZON):
        velocities.append((-5 * angles[-1] + joint.rng.normal(0, 0.3)).clip(-1, 1))
        angle, reward = joint.move(velocities[-1])
        angles.append(angle)
        rewards.append(reward)
    return {"observations": angles, "actions": velocities, "rewards": rewards}


def trial(policy, joint):
    angle, total = joint.home(), 0.0
    for _ in range(HORIZON):
        angle, reward = joint.move(policy(angle))
        total += reward
    return total


with tempfile.TemporaryDirectory() as scratch:
    joint, folder = Joint(), Path(scratch)

    # Stand-ins for your own files: demonstrations, and a policy that has learned little from them.
    demos = [demonstrate(joint) for _ in range(30)]
    start = advisor.pretrain("rebrac", demos, steps=2, hidden=(32, 32), out=folder / "start")

    trials = [trial(start.policy, joint) for _ in range(20)]
    diagnosis = advisor.diagnose_returns(trials, demos, score_range=(-20, 0))
    print(diagnosis.regime, "-", diagnosis.recommendation.reason)

    tuning = advisor.open_tuner(
        start.policy,
        demos,
        observation_space=Box(-np.inf, np.inf, (1,)),
        action_space=Box(-1, 1, (1,)),
        horizon=HORIZON,
        diagnosis=diagnosis,
        budget=1_200,
        out=folder / "run",
    )
    with tuning as tuner, tuner.updating():
        for _ in tuner.episodes():
            angle, over = joint.home(), False
            while not over:
                velocity = tuner.act(angle)
                following, reward = joint.move(velocity)
                over = tuner.observe(angle, velocity, reward, following, terminated=False)
                angle = following
                time.sleep(0.001)  # the rest of the control period

    run = tuner.result
    print(f"{run.initial_return:.1f} to {run.delivered_return:.1f} in {tuner.steps} steps in all")
