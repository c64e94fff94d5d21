"""Speed and memory beside the peers, as Markdown tables. `make benchmark` installs the peers."""

import argparse
import importlib
import os
import platform
import time
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).parents[2]
DEFAULT = "finetuning", "ensembles", "pretraining", "recipes", "rollouts", "startup", "memory"
SECTIONS = *DEFAULT, "gpu", "learning"


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(DEFAULT)}; gpu, learning")
    add("--quick", action="store_true", help="a smoke test, whose figures mean little")
    add("--work", type=Path, default=ROOT / "runs/speed", help="where `learning` keeps its runs")
    add = parser.add_argument_group("learning").add_argument
    add("--real", type=Path, default=ROOT.parent / "shared/real", help="the folder of public files")
    add("--recipes", nargs="+", default=["HalfCheetah=replay-reset", "Walker2d=warmup"])
    add("--steps", type=int, default=20_000)
    add("--seeds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}; there are {', '.join(SECTIONS)}")
    return options


def main():
    options = parse()
    print(
        f"{os.cpu_count()} cores, Python {platform.python_version()}, {metadata.version('torch')}"
    )
    for name in options.sections or DEFAULT:
        began = time.perf_counter()
        text = importlib.import_module(f"benchmarks.speed.{name}").measure(options)
        print(f"\n## {name} ({time.perf_counter() - began:.0f} s)\n\n{text}", flush=True)


if __name__ == "__main__":
    main()
