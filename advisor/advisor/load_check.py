"""Telling a weak policy from one that was read wrongly, which looks just the same."""

from dataclasses import replace

import numpy as np

from advisor.comparability import Finding
from advisor.progress import Progress
from advisor.setting import Setting
from advisor_evaluation import ScoreRange
from advisor_rl.checkpoints import Checkpoint
from advisor_rl.errors import NoVerdictError
from advisor_rl.rollouts import Episode, Stream, episode_seeds, random_policy, returns_of, roll_out

_EPISODES = 10
_RANDOM_EPISODES = 20
_LIKE_CHANCE = 0.10
"""The share of the score range by which a policy must beat a random one to be unlike it."""


def choose_reading(setting: Setting) -> Setting:
    """Where a file can be read in several ways, play each.

    The likeliest stays unless another is clearly better. Either way the choice is unproved, since
    a misreading can also flatter a policy.
    """
    checkpoint, task = setting.checkpoint, setting.task
    if not checkpoint.alternatives:
        return setting
    if not task.simulator:
        raise NoVerdictError(
            f"{doubt(checkpoint)}, and guesses are not tried on what may be a robot. "
            f"{fixes(checkpoint)} If {task.name} is a simulator, pass --simulator."
        )
    readings = (checkpoint, *checkpoint.alternatives)
    seeds = episode_seeds(setting.options.seed, Stream.CHECKS, _EPISODES)
    returns = np.empty((len(readings), _EPISODES))
    for done, reading in enumerate(readings):
        setting.options.on_progress(Progress("Trying each reading", done, len(readings)))
        policy, parallel = setting.policy(reading), setting.options.parallel_envs
        returns[done] = returns_of(roll_out(policy, task, seeds, parallel=parallel))
    means = returns.mean(axis=1)
    lead = returns[means.argmax()] - returns[0]
    kept = int(means.argmax()) if lead.mean() > 3 * lead.std() / np.sqrt(_EPISODES) else 0
    others = np.delete(means, kept)
    source = f"scored {means[kept]:,.1f}, and the best other reading {others.max():,.1f}"
    chosen = readings[kept]
    facts = tuple(fact if fact.proved else replace(fact, source=source) for fact in chosen.facts)
    return replace(
        setting,
        checkpoint=replace(chosen, facts=facts, alternatives=()),
        reading_returns=(means[kept], *others),
    )


def random_episodes(setting: Setting) -> list[Episode]:
    setting.options.on_progress(Progress("Playing a random policy"))
    task, seed = setting.task, setting.options.seed
    seeds = episode_seeds(seed, Stream.RANDOM_POLICY, _RANDOM_EPISODES)
    # The actions come from one stream, so the size of a group would change who gets which.
    parallel = min(setting.options.parallel_envs or _EPISODES, _EPISODES)
    return roll_out(random_policy(task, seed), task, seeds, parallel=parallel)


def check_load(setting: Setting, mean: float, scores: ScoreRange) -> tuple[Finding, ...]:
    """Refuse a verdict on an unproved load that scores like chance."""
    near = _LIKE_CHANCE * scores.span
    if setting.checkpoint.unproved:
        floor = scores.low
        if setting.task.simulator:
            floor = float(returns_of(random_episodes(setting)).mean())
        if mean < floor + near:
            raise NoVerdictError(
                f"{doubt(setting.checkpoint)}, and it scores like a random policy ({mean:,.1f} "
                f"against {floor:,.1f}), as a misread one does. {fixes(setting.checkpoint)}"
            )
        return _rivals(setting, floor + near)
    logged = setting.checkpoint.training_returns
    if logged is None or not len(logged) or not mean < scores.low + near < logged.mean() - near:
        return ()
    message = f"Its file logs training returns of {logged.mean():,.1f}; here it scores {mean:,.1f}."
    fix = "If it was trained inside wrappers, build the same ones with --env module:factory."
    return (Finding("load", message, fix),)


def _rivals(setting: Setting, chance: float) -> tuple[Finding, ...]:
    """Any reading that beats chance may be the true one, so they must agree on the regime."""
    if not setting.reading_returns:
        return ()
    chosen, *others = setting.reading_returns
    plausible = [chosen, *(mean for mean in others if mean >= chance)]
    if len(plausible) == 1:
        return ()
    message = (
        f"{doubt(setting.checkpoint)}, and its possible readings score from "
        f"{min(plausible):,.1f} to {max(plausible):,.1f}."
    )
    shifts = (chosen - mean for mean in plausible)
    return (Finding.shifting("load", message, fixes(setting.checkpoint), *shifts),)


def doubt(checkpoint: Checkpoint) -> str:
    names = " or ".join(fact.name for fact in checkpoint.unproved)
    return f"{checkpoint.name} does not record its {names}"


def fixes(checkpoint: Checkpoint) -> str:
    return " ".join(dict.fromkeys(fact.fix for fact in checkpoint.unproved))
