"""Fine-tuning: diagnose, pick the recipe, and run it."""

import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from advisor.diagnosing import Examination
from advisor.diagnosis import Diagnosis
from advisor.load_check import choose_reading
from advisor.metrics import require_return
from advisor.options import Options, at_least
from advisor.recipes import find_recipe
from advisor.runs import Run, require_unused
from advisor.score_ranges import NoScoreRangeError
from advisor.setting import Setting, open_setting
from advisor.trainer import Plan, Trainer
from advisor_rl.envs import Task
from advisor_rl.envs.observations import image_keys
from advisor_rl.errors import InputError, NoVerdictError
from advisor_rl.recipe import Recipe


def finetune(
    checkpoint: Any,
    data: Any = None,
    env: Any = None,
    *,
    steps: int,
    out: str | os.PathLike[str],
    recipe: str | os.PathLike[str] | Recipe = "auto",
    update_ratio: int | None = None,
    critics: int | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    compile: bool | None = None,
    **options: Any,
) -> Run:
    """Fine-tune a policy online for `steps` steps, and keep the results in the new folder `out`.

    Args:
        checkpoint, data, env, **options: as for `diagnose`.
        recipe: "auto" for the diagnosis's recommendation, a name, a TOML file or a `Recipe`.
        update_ratio, critics: replace the recipe's.
        eval_every, eval_episodes: by default 20 evaluations of 10 episodes in a simulator, and 5
            of 5 elsewhere, at least two horizons apart.
        compile: None compiles the update where the run is long enough to gain from it.

    Raises:
        NoVerdictError: the recipe is "auto" and there is no verdict to base it on.
    """
    began = time.perf_counter()
    require_return(
        options.pop("metric", "return"), options.pop("dense_reward", None), "Fine-tuning"
    )
    steps = at_least(1, "steps", steps)
    eval_every = at_least(1, "eval_every", eval_every)
    eval_episodes = at_least(1, "eval_episodes", eval_episodes)
    changes = {"update_ratio": update_ratio, "critics": critics}
    changes = {name: at_least(1, name, n) for name, n in changes.items() if n is not None}

    def resolved(choice: str | os.PathLike[str] | Recipe) -> Recipe:
        return replace(find_recipe(choice, steps), **changes)  # type: ignore[arg-type]

    auto = recipe == "auto"
    if resolved("replay" if auto else recipe).replay != "none" and data is None:
        raise InputError(f"{'--auto' if auto else 'The recipe'} needs the dataset. Pass --data.")
    require_unused(Path(out))
    given = Options(env=env, **options)
    with torch.inference_mode(False), open_setting(checkpoint, data, given) as setting:
        refuse_images(setting.task)
        examination = Examination(choose_reading(setting))
        diagnosis, notes = _diagnosis(examination, required=auto)
        task = examination.setting.task
        plan = Plan(
            recipe=resolved(diagnosis.recommendation.recipe if diagnosis and auto else recipe),
            steps=steps,
            eval_every=eval_every or max(steps // (20 if task.simulator else 5), 2 * task.horizon),
            eval_episodes=eval_episodes or (10 if task.simulator else 5),
            compile=compile,
        )
        if plan.recipe.replay != "none":
            _refuse_unlabelled(examination.setting, diagnosis)
        if not examination.episodes:
            examination.play(plan.eval_episodes)
        trainer = Trainer(examination.setting, plan, examination.episodes, notes)
        return trainer.run(Path(out), diagnosis, began)


def _diagnosis(examination: Examination, *, required: bool) -> tuple[Diagnosis | None, list[str]]:
    """A missing verdict stops `auto`, but not a recipe that the user chose."""
    setting: Setting = examination.setting
    if setting.dataset is None and setting.options.data_return is None:
        return None, []
    try:
        return examination.diagnose(), []
    except (NoVerdictError, NoScoreRangeError) as error:
        if required:
            raise
        return None, [f"There is no diagnosis. {error}"]


def _refuse_unlabelled(setting: Setting, diagnosis: Diagnosis | None) -> None:
    """Zeros in place of rewards would teach the critics that half of every batch pays nothing."""
    dataset = setting.dataset
    if dataset is None or dataset.rewards is None or dataset.rewards.any():
        return
    if diagnosis is None or diagnosis.dataset.mean != 0:
        raise InputError(
            f"Every reward in {dataset.name} is zero, and the recipe would train on them. Compute "
            "them with --reward module:function, or pass --data-return 0 if they are true."
        )


def refuse_images(task: Task) -> None:
    if images := [key for key in image_keys(task.observation_space) if key in task.layout.keys]:
        raise InputError(
            f"{task.name} gives images ({images[0] or 'its observation'}), and training takes "
            "state vectors only. Wrap it in a frozen encoder, or pass --observation-keys."
        )
