"""Whether the rollouts are independent samples: seeding, repeats and leaking state."""

import random
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from gymnasium.utils import seeding

from advisor.comparability.comparison import Comparison
from advisor.comparability.continuity import holds_states
from advisor.comparability.findings import Finding
from advisor_rl.envs import EnvBatch, Task
from advisor_rl.envs.pool import EnvPool
from advisor_rl.envs.trial import global_generators
from advisor_rl.policy import Policy
from advisor_rl.rollouts import Episode, returns_of, roll_out

_PAIRS = 6
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_LEAK_FIX = "Make its reset() clear everything that an episode changes."


def check_repeatability(
    comparison: Comparison, episodes: Sequence[Episode], policy: Policy
) -> tuple[list[Finding], bool]:
    """The findings, and whether the one trajectory seen is the only one that there is."""
    task, first = comparison.task, episodes[0]
    findings = _only_the_first_pays(task, episodes)
    drew = True
    # Physics on a GPU rounds differently from run to run, so a repeat there would prove nothing.
    if task.simulator and not findings and first.route not in ("tensor", "warp"):
        before = global_generators()
        if _repeats(task.batch(1), first):
            drew = before != global_generators() or _drew_numbers(task, first.seed)
        else:
            findings = _unrepeatable(task, episodes, policy)
    if len(episodes) < 2 or not all(_same(first, episode) for episode in episodes):
        return findings, False

    message = f"All {len(episodes):,} rollouts are one distinct trajectory"
    if not drew and not findings and not _has_generator(getattr(policy, "__self__", policy)):
        return [Finding("repeats", f"{message}, as nothing in {task.name} is random.")], True
    dataset = comparison.dataset
    starts = dataset.observations[dataset.offsets[:-1]]
    if len(episodes) < 5 or not np.ptp(starts, axis=0).any() or not holds_states(dataset):
        return [*findings, Finding("repeats", f"{message}, which may not be the only one.")], False
    message += f", while the episodes of {dataset.name} start in different states."
    fix = f"Make {task.name} draw its start state from the seed that reset() is given."
    reach = comparison.returns - comparison.returns.mean()
    return [*findings, Finding.shifting("repeats", message, fix, reach.min(), reach.max())], False


def _same(a: Episode, b: Episode) -> bool:
    return np.array_equal(a.rewards, b.rewards) and np.array_equal(a.observations, b.observations)


def _repeats(envs: EnvBatch, episode: Episode) -> bool:
    """Whether the same seed and the same actions give the same episode again."""
    if not np.array_equal(envs.reset([episode.seed])[0], episode.observations[0]):
        return False
    steps = zip(episode.actions, episode.rewards, episode.observations[1:], strict=True)
    for action, reward, observation in steps:
        step = envs.step(action[None])
        if step.rewards[0] != reward or not np.array_equal(step.observations[0], observation):
            return False
    return True


def _unrepeatable(task: Task, episodes: Sequence[Episode], policy: Policy) -> list[Finding]:
    """Tell noise, which biases nothing, from a leak: new copies then score unlike a used one."""
    if task.pool.copyable:
        seeds = [episodes[i % len(episodes)].seed for i in range(_PAIRS)]
        used = returns_of(roll_out(policy, task, seeds, parallel=1))
        pools = (EnvPool(task.pool.fresh(), None, task.pool.cleanup) for _ in seeds)
        new = [
            roll_out(policy, replace(task, pool=pool), [seed])[0].total
            for pool, seed in zip(pools, seeds, strict=True)
        ]
        changes = used - new
        if abs(changes.mean()) > 5 * changes.std(ddof=1) / np.sqrt(_PAIRS):
            message = (
                f"State leaks across the episodes of {task.name}: the same seeds earn "
                f"{np.mean(new):.4g} in a new copy and {used.mean():.4g} in a used one."
            )
            return [Finding.shifting("leak", message, _LEAK_FIX, changes.mean())]
    message = (
        f"{task.name} does not repeat an episode from its seed, so results are not reproducible."
    )
    return [Finding("seeding", message, "Draw every random number from its np_random.")]


def _only_the_first_pays(task: Task, episodes: Sequence[Episode]) -> list[Finding]:
    """The one leak that shows with no extra episode, as a robot needs."""
    first, *later = episodes
    if len(later) < 4 or not first.rewards.any() or any(e.rewards.any() for e in later):
        return []
    # One lucky episode is no leak, unless the others did the same or also succeeded.
    alike = np.ptp(first.observations, axis=0).any() and all(
        np.array_equal(e.observations, first.observations) for e in later
    )
    if not alike and not any(e.success for e in later):
        return []
    message = f"{task.name} paid only in its first episode, so state seems to leak across resets."
    return [Finding.shifting("leak", message, _LEAK_FIX, returns_of(episodes).mean() - first.total)]


def _drew_numbers(task: Task, seed: int) -> bool:
    """Whether the episode that was just played from `seed` could have gone otherwise."""
    env = task.pool.shared(1)[0].unwrapped
    generator, unused = env._np_random, seeding.np_random(seed)[0]
    drew = generator is not None and generator.bit_generator.state != unused.bit_generator.state
    return drew or _has_generator(env)


def _has_generator(owner: object) -> bool:
    attributes = getattr(owner, "__dict__", {}).items()
    return any(isinstance(v, _GENERATORS) for name, v in attributes if name != "_np_random")
