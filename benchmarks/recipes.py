"""Every pretrainer with the six published recipes, on the imitation library's Pendulum data.

Finished runs are kept in --out and not repeated, so several processes can share the work.

    python benchmarks/recipes.py --real FOLDER --out DIR [--method calql rebrac bc]
"""

import argparse
import json
from pathlib import Path

import advisor

RECIPES = "minimal", "warmup", "regularized", "replay", "replay-reset", "mixed"
ENV, EPISODES = "Pendulum-v1", 100


def row(data, out, method, hidden):
    start = out / method
    if not (start / "summary.json").exists():
        advisor.pretrain(method, data, ENV, steps=10_000, out=start, hidden=hidden)
    policies = [start]
    for recipe in RECIPES:
        run = out / f"{method}-{recipe}"
        if not (run / "summary.json").exists():
            advisor.finetune(start, data, recipe=recipe, steps=8_000, out=run, episodes=10)
        policies.append(run / "last.safetensors")
        for note in json.loads((run / "summary.json").read_text())["notes"]:
            print(f"{run.name}: {note}")
    return [advisor.rollout_returns(p, ENV, episodes=EPISODES, seed=1).mean() for p in policies]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", type=Path, required=True, help="the folder of public files")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--method", nargs="+", default=["calql", "rebrac", "bc"])
    parser.add_argument("--hidden", nargs="+", type=int, default=[64, 64])
    arguments = parser.parse_args()
    print(f"| Pretrainer | Offline | {' | '.join(RECIPES)} |\n|---|" + "--:|" * (1 + len(RECIPES)))
    for method in arguments.method:
        data = arguments.real / "imitation/final.npz"
        returns = row(data, arguments.out, method, tuple(arguments.hidden))
        print(f"| {method} | {' | '.join(f'{value:.0f}' for value in returns)} |", flush=True)
