"""Environments: finding the one that a user means, and stepping copies of it in a batch."""

from advisor_rl.envs.batch import Batch, EnvBatch, Step
from advisor_rl.envs.task import EnvSource, Task, open_task

__all__ = ["Batch", "EnvBatch", "EnvSource", "Step", "Task", "open_task"]
