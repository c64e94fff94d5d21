"""Diagnose a Stable-Baselines3 agent against a dataset, fine-tune it, and export the result."""

import tempfile
from pathlib import Path

from stable_baselines3 import SAC

import advisor
from advisor.demo import strong

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)

    # Stand-ins for your own files: a barely trained agent, and demonstrations.
    agent = SAC("MlpPolicy", "Pendulum-v1", policy_kwargs={"net_arch": [64, 64]}, seed=0)
    agent.learn(200).save(folder / "sac.zip")
    advisor.collect(strong, "Pendulum-v1", episodes=50, out=folder / "demos")

    diagnosis = advisor.diagnose(folder / "sac.zip", folder / "demos")
    print(diagnosis.regime, "-", diagnosis.recommendation.reason)

    run = advisor.finetune(folder / "sac.zip", folder / "demos", steps=500, out=folder / "run")
    print(f"{run.recipe}: {run.initial_return:.0f} to {run.delivered_return:.0f}")
    run.policy.export(folder / "policy.pt2")
