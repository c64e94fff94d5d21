"""Telling a weak policy from one that was read wrongly, which looks just the same."""

from dataclasses import replace

import numpy as np

from advisor.comparability import Finding
from advisor.progress import Progress
from advisor.recommendation import RESET_BELOW
from advisor.setting import Setting
from advisor_evaluation import ScoreRange
from advisor_rl.checkpoints import Checkpoint
from advisor_rl.errors import NoVerdictError
from advisor_rl.rollouts import Stream, episode_seeds, random_policy, returns_of, roll_out

_EPISODES = 10
_RANDOM_EPISODES = 20


def choose_reading(setting: Setting) -> Setting:
    """Where a file can be read in several ways, play each and keep the best.

    Misreading a network spoils it and all but never improves it. The choice stays unproved.
    """
    checkpoint, task = setting.checkpoint, setting.task
    if not checkpoint.alternatives:
        return setting
    if not task.simulator:
        raise NoVerdictError(
            f"{_doubt(checkpoint)}, and guesses are not tried on what may be a robot. "
            f"{_fixes(checkpoint)} If {task.name} is a simulator, pass --simulator."
        )
    readings = (checkpoint, *checkpoint.alternatives)
    seeds, means = episode_seeds(setting.options.seed, Stream.CHECKS, _EPISODES), []
    for done, reading in enumerate(readings):
        setting.options.on_progress(Progress("Trying each reading", done, len(readings)))
        means.append(returns_of(roll_out(setting.policy(reading), task, seeds)).mean())
    best, (first, second, *_) = readings[int(np.argmax(means))], sorted(means, reverse=True)
    source = f"the best of {len(means)} readings in rollouts: {first:,.1f} against {second:,.1f}"
    facts = tuple(fact if fact.proved else replace(fact, source=source) for fact in best.facts)
    return replace(setting, checkpoint=replace(best, facts=facts, alternatives=()))


def random_returns(setting: Setting) -> np.ndarray:
    setting.options.on_progress(Progress("Playing a random policy"))
    task, seed = setting.task, setting.options.seed
    seeds = episode_seeds(seed, Stream.RANDOM_POLICY, _RANDOM_EPISODES)
    return returns_of(roll_out(random_policy(task, seed), task, seeds))


def check_load(setting: Setting, mean: float, scores: ScoreRange) -> tuple[Finding, ...]:
    """Refuse a verdict on an unproved load that scores like chance. Findings forbid a reset."""
    checkpoint, near = setting.checkpoint, RESET_BELOW * scores.span
    if checkpoint.unproved:
        floor = float(random_returns(setting).mean()) if setting.task.simulator else scores.low
        if mean < floor + near:
            raise NoVerdictError(
                f"{_doubt(checkpoint)}, and it scores like a random policy ({mean:,.1f} against "
                f"{floor:,.1f}), as a misread one does. {_fixes(checkpoint)}"
            )
    logged = checkpoint.training_returns
    if logged is None or not len(logged) or mean > scores.low + near:
        return ()
    if logged.mean() < mean + 2 * near:
        return ()
    message = (
        f"The checkpoint logs training returns of {logged.mean():,.1f}, "
        f"but scores {mean:,.1f} here."
    )
    fix = "If it was trained inside wrappers, build the same ones with --env module:factory."
    return (Finding("load", message, fix),)


def _doubt(checkpoint: Checkpoint) -> str:
    names = " and ".join(fact.name for fact in checkpoint.unproved)
    return f"{checkpoint.name} does not record its {names}"


def _fixes(checkpoint: Checkpoint) -> str:
    return " ".join(dict.fromkeys(fact.fix for fact in checkpoint.unproved))
