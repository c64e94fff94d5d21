"""Whether transitions generated from Pendulum demonstrations are true, and can be learned from.

`errors` replays rows for one step in the simulator. `learning` trains fresh networks with the
generated rows, with the dataset, with neither, and with the dataset's actions and rewards shuffled.
Finished runs are kept in --out and not repeated.

    python benchmarks/generated_replay.py errors --real FOLDER
    python benchmarks/generated_replay.py learning --real FOLDER --out DIR [--seed 1 2]
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import torch

import advisor
from advisor_rl.training.generation import generate

DATA, CHECKPOINT = "imitation/final.npz", "zoo/sac-Pendulum-v1"
REPLAYS = {
    "generated": {"replay": "generated"},
    "dataset": {"replay": "separate"},
    "neither": {"replay": "separate", "offline_share": 0.001},
    "shuffled": {"replay": "separate"},
}


def one_step_errors(rows):
    """The mean distance from the simulator's next observation, and from its reward."""
    pendulum = gymnasium.make("Pendulum-v1").unwrapped
    errors = []
    for (cos, sin, speed), action, reward, following in zip(*rows[:4], strict=True):
        pendulum.state = np.array([np.arctan2(sin, cos), speed])
        true_following, true_reward, *_ = pendulum.step(action)
        errors.append((np.linalg.norm(following - true_following), abs(reward - true_reward)))
    return np.mean(errors, axis=0)


def errors(real, seed):
    rows = advisor.load_dataset(real / DATA).transitions()
    began = time.process_time()
    made = generate(rows, seed=seed, device=torch.device("cpu"), on_progress=lambda *_: None)
    print(f"Seed {seed}: {len(made.rewards):,} rows in {time.process_time() - began:.0f} CPU s\n")
    other = rows.taking(np.random.default_rng(seed).permutation(len(rows.rewards)))
    shuffled = rows._replace(rewards=other.rewards, next_observations=other.next_observations)
    change = other.next_observations - other.observations
    kinds = {
        "dataset": rows,
        "generated": made.taking(slice(len(rows.rewards))),
        "shuffled s' - s": shuffled._replace(next_observations=rows.observations + change),
        "shuffled s'": shuffled,
    }
    print("| Rows | Next observation | Reward | Mean reward |\n|---|--:|--:|--:|")
    for name, kind in kinds.items():
        figures = *one_step_errors(kind), kind.rewards.mean()
        print(f"| {name} | {' | '.join(f'{figure:.4f}' for figure in figures)} |")


def learning(real, out, seed, steps, names):
    for name in names:
        folder, settings = out / f"{name}-{steps}-{seed}", REPLAYS[name]
        if not (folder / "summary.json").exists():
            data = advisor.load_dataset(real / DATA)
            if name == "shuffled":
                order = np.random.default_rng(seed).permutation(data.steps)
                data = replace(data, actions=data.actions[order], rewards=data.rewards[order])
            recipe = advisor.Recipe(name, warmup_steps=500, reset=advisor.Reset(), **settings)
            advisor.finetune(
                real / CHECKPOINT, data, recipe=recipe, steps=steps, seed=seed, out=folder,
                eval_every=1000, episodes=10, compile=False, device="cpu",
            )  # fmt: skip
        curve = json.loads((folder / "summary.json").read_text())["curve"]
        points = ", ".join(f"{point['step']:,}: {point['mean']:,.0f}" for point in curve)
        print(f"Seed {seed}, {name}. Return by step: {points}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["errors", "learning"])
    parser.add_argument("--real", type=Path, required=True, help="the folder of public files")
    parser.add_argument("--out", type=Path, default=Path("runs/generated-replay"))
    parser.add_argument("--seed", nargs="+", type=int, default=[1])
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--replay", nargs="+", choices=REPLAYS, default=list(REPLAYS))
    arguments = parser.parse_args()
    for seed in arguments.seed:
        if arguments.part == "errors":
            errors(arguments.real, seed)
        else:
            learning(arguments.real, arguments.out, seed, arguments.steps, arguments.replay)
