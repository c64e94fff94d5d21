"""What an anchored recipe reads off the task and the diagnosis."""

from collections.abc import Sequence

import numpy as np

from advisor.diagnosis import Diagnosis
from advisor.load_check import random_episodes
from advisor.metrics import Metric
from advisor.score_ranges import IMPLIED
from advisor.setting import Setting
from advisor_rl.data import Transitions
from advisor_rl.rollouts import Episode, returns_of
from advisor_rl.training.anchoring import Level, Survey


def survey(setting: Setting, rows: Transitions | None, played: Sequence[Episode]) -> Survey:
    """`rows` are the dataset's, and `played` the episodes of the policy to start from."""
    sources = [np.concatenate([episode.rewards for episode in played])] if played else []
    sources += [] if rows is None else [rows.rewards]
    if not sources:
        return Survey(setting.task.horizon)
    rewards = np.concatenate(sources)
    sparse = 2 * np.unique(rewards, return_counts=True)[1].max() >= len(rewards)
    return Survey(
        setting.task.horizon,
        mean_reward=max(float(np.abs(each).mean()) for each in sources),
        largest_reward=float(np.abs(rewards).max()),
        delayed=bool(sparse) or _may_end_early(setting, rows, played),
    )


def level(diagnosis: Diagnosis | None, played: Sequence[Episode]) -> Level | None:
    """None where nothing says how good a return is."""
    if not diagnosis or diagnosis.metric is not Metric.RETURN:
        return None
    scores = diagnosis.score_range
    score = float(returns_of(played).mean()) if played else diagnosis.policy.mean
    return None if scores.source == IMPLIED else Level(score, scores.low, scores.high)


def _may_end_early(setting: Setting, rows: Transitions | None, played: Sequence[Episode]) -> bool:
    """An expert never falls, so only a random policy can show that nothing does."""
    if not played or not setting.task.simulator or (rows is not None and rows.terminals.any()):
        return True
    return _any_ended(played) or _any_ended(random_episodes(setting))


def _any_ended(episodes: Sequence[Episode]) -> bool:
    return any(episode.terminated for episode in episodes)
