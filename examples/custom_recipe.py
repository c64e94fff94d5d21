"""Run a recipe of your own from a file, and a variant of it in Python, and report on both."""

import tempfile
from dataclasses import replace
from pathlib import Path

import advisor
from advisor.demo import strong

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)

    # Stand-ins for your own files.
    demos, start = folder / "demos", folder / "start"
    advisor.collect(strong, "Pendulum-v1", episodes=30, out=demos)
    advisor.pretrain("rebrac", demos, steps=2, hidden=(32, 32), out=start)

    recipe = Path(__file__).with_name("custom_recipe.toml")
    first = advisor.finetune(start, demos, recipe=recipe, steps=200, out=folder / "first")
    print(first.diagnosis.regime, "-", first.settings)

    variant = replace(first.settings, name="no reset", reset=None)
    second = advisor.finetune(start, demos, recipe=variant, steps=200, out=folder / "second")
    print("Side by side in", advisor.write_report([first, second], folder / "both.html"))
