"""Playing whole episodes with a batched policy, by the fastest route that the task allows."""

from advisor_rl.rollouts.episodes import (
    Episode,
    Stream,
    as_dataset,
    episode_seeds,
    random_policy,
    returns_of,
    steps_of,
)
from advisor_rl.rollouts.routes import in_whole_resets, roll_out

__all__ = [
    "Episode",
    "Stream",
    "as_dataset",
    "episode_seeds",
    "in_whole_resets",
    "random_policy",
    "returns_of",
    "roll_out",
    "steps_of",
]
