"""The learning curve of a run, and the choice of the policy to deliver."""

import math
from collections.abc import Sequence

import numpy as np

from advisor.progress import Progress
from advisor.runs import Point, RunFolder
from advisor.setting import Setting
from advisor_rl.checkpoints import Checkpoint
from advisor_rl.rollouts import Episode, Stream, episode_seeds, returns_of, roll_out


class Curve:
    """Evaluations reuse the diagnosis's first start states, so points differ by the policy."""

    def __init__(self, setting: Setting, folder: RunFolder, episodes: int) -> None:
        self._setting, self._folder, self._episodes = setting, folder, episodes
        self.points: list[Point] = []
        self.steps_spent = 0
        self._kept: dict[str, Checkpoint] = {}
        self._best = -math.inf

    def add(self, step: int, checkpoint: Checkpoint, played: Sequence[Episode] = ()) -> Point:
        """Score a policy, or take the episodes that it has `played`, and save it."""
        saveable = checkpoint.actor is not None
        if saveable:  # first, so that an environment that fails now loses nothing
            self._kept.setdefault("initial", checkpoint)
            self.keep("last", checkpoint)
        self.steps_spent += sum(len(episode.rewards) for episode in played)
        returns = returns_of(played) if played else self._play(checkpoint, Stream.DIAGNOSIS)
        error = returns.std(ddof=1) / math.sqrt(len(returns)) if len(returns) > 1 else 0.0
        point = Point(step, float(returns.mean()), float(error), len(returns))
        self.points.append(point)
        self._folder.log("evaluation", **point._asdict())
        if saveable and point.mean > self._best:
            self._best = point.mean
            self.keep("best", checkpoint)
        return point

    def keep(self, name: str, checkpoint: Checkpoint) -> None:
        self._kept[name] = checkpoint
        self._folder.save(name, checkpoint)

    def deliver(self) -> tuple[str, Checkpoint, float]:
        """The best of many noisy scores is too high, so choose afresh, then score afresh."""
        self._setting.options.on_progress(Progress("Choosing the policy to deliver"))
        names: dict[Checkpoint, str] = {}
        for name in ("initial", "last", "best"):  # a tie goes to the earlier one
            names.setdefault(self._kept[name], name)
        chosen = max(names, key=lambda each: self._play(each, Stream.SELECTION).mean())
        self._folder.save("policy", chosen)
        return names[chosen], chosen, float(self._play(chosen, Stream.DELIVERY).mean())

    def _play(self, checkpoint: Checkpoint, stream: Stream) -> np.ndarray:
        setting, options = self._setting, self._setting.options
        seeds = episode_seeds(options.seed, stream, self._episodes)
        played = roll_out(
            setting.policy(checkpoint), setting.task, seeds, parallel=options.parallel_envs
        )
        self.steps_spent += sum(len(episode.rewards) for episode in played)
        return returns_of(played)
