"""Speed and memory beside the peers, as Markdown tables, on Linux. `make peers` installs them."""

import argparse
import importlib
import sys
import time
import traceback
from pathlib import Path

from benchmarks.speed import machine
from benchmarks.speed.commands import ROOT

DEFAULT = (
    "finetuning", "ensembles", "pretraining", "recipes", "rollouts", "startup", "memory",
    "control", "growth",
)  # fmt: skip
SECTIONS = *DEFAULT, "gpu", "learning"


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", help=f"by default {', '.join(DEFAULT)}; also gpu and learning")
    add("--quick", action="store_true", help="a smoke test, whose figures mean little")
    add("--real", type=Path, default=ROOT.parent / "shared/real", help="the folder of public files")
    add = parser.add_argument_group("memory").add_argument
    add("--learn-throughout", action="store_true", help="a million updates, which take hours")
    add = parser.add_argument_group("learning").add_argument
    add("--work", type=Path, default=ROOT / "runs/speed", help="runs that it holds are skipped")
    add("--recipes", nargs="+", default=["HalfCheetah=replay-reset", "Walker2d=warmup"])
    add("--steps", type=int, default=20_000)
    add("--seeds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}; there are {', '.join(SECTIONS)}")
    return options


def main():
    options, failed = parse(), []
    print(machine.description())
    for name in options.sections or DEFAULT:
        began = time.perf_counter()
        print(f"\n## {name}\n", flush=True)
        try:
            section = importlib.import_module(f"benchmarks.speed.{name}")
            print(section.measure(options))
        except Exception:  # the other sections are still worth having
            traceback.print_exc()
            failed.append(name)
        print(f"\n({time.perf_counter() - began:.0f} s)", flush=True)
    if failed:
        sys.exit(f"These sections failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
