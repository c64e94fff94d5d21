"""Fine-tuning policies that come with no critic: the RL Zoo's PPO on Hopper, and a clone.

The clone is a plain torch network fitted to the two Berkeley demonstrations. Finished runs are
kept in --out and not repeated, so several processes can share the work.

    python benchmarks/no_critic.py --real FOLDER --out DIR [--policy ppo bc] [--seed 1 2 3]
"""

import argparse
import json
from pathlib import Path

import torch
from torch import nn

import advisor


def clone(data):
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Linear(11, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 3), nn.Tanh()
    )
    dataset = advisor.load_dataset(data)
    states = torch.tensor(dataset.observations, dtype=torch.float32)
    actions = torch.tensor(dataset.actions, dtype=torch.float32).clamp(-1, 1)
    optimiser = torch.optim.Adam(network.parameters(), 1e-3)
    for _ in range(3000):
        rows = torch.randint(len(states), (256,))
        optimiser.zero_grad()
        (network(states[rows]) - actions[rows]).square().mean().backward()
        optimiser.step()
    return network.state_dict()


def summary(real, out, policy, seed):
    folder, data = out / f"{policy}-{seed}", real / "berkeley/expert_data_Hopper-v4.pkl"
    if not (folder / "summary.json").exists():
        checkpoint, facts = real / "zoo/ppo-Hopper-v3", {}
        if policy == "bc":
            checkpoint, facts = (
                out / f"bc-{seed}.pt",
                {"activation": "relu", "action_scale": "unit"},
            )
            torch.save(clone(data), checkpoint)
        advisor.finetune(
            checkpoint, data, "Hopper-v4", recipe="warmup", steps=50_000, seed=seed, out=folder,
            episodes=30, precision="float32", **facts,
        )  # fmt: skip
    return json.loads((folder / "summary.json").read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", type=Path, required=True, help="the folder of public files")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--policy", nargs="+", default=["ppo", "bc"])
    parser.add_argument("--seed", nargs="+", type=int, default=[1, 2, 3])
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    print("| Policy | Seed | Start | Lowest | Last | Delivered |\n|---|--:|--:|--:|--:|--:|")
    for policy in arguments.policy:
        for seed in arguments.seed:
            run = summary(arguments.real, arguments.out, policy, seed)
            lowest = min(point["mean"] for point in run["curve"])
            figures = run["initial_return"], lowest, run["final_return"], run["delivered_return"]
            cells = " | ".join(f"{figure:,.0f}" for figure in figures)
            print(f"| {policy} | {seed} | {cells} |", flush=True)
