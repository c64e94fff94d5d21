"""The one online loop, for both agents, every recipe and every kind of environment."""

from typing import Any

import numpy as np

from advisor.options import Options
from advisor.runs import Run
from advisor.setting import Setting
from advisor.tuning.course import Course
from advisor.tuning.curve import Trial
from advisor.tuning.tuner import Tuner
from advisor_rl.envs import Task
from advisor_rl.rollouts import Episode, Stream, episode_seeds, roll_out


def play(trial: Trial, episodes: int, task: Task, options: Options) -> list[Episode]:
    seeds = episode_seeds(options.seed, trial.stream, episodes)
    policy = Setting(trial.policy, None, task, options).policy()
    return roll_out(policy, task, seeds, parallel=options.parallel_envs)


def drive(course: Course, task: Task, options: Options) -> Run:
    """Act, observe and update until the run is over."""
    envs, tensors = task.own_batch(), task.tensor_device is not None
    tuner = Tuner(
        course,
        play=lambda trial: play(trial, course.origin.plan.eval_episodes, task, options),
        interleave=task.pool.copyable,
        tensors=tensors,
    )
    with tuner.guarded(course.folder.how_to_resume(options.env)):
        observations = _retrace(course, envs) if task.simulator and not course.trained else None
        for turn in tuner.episodes(continuing=observations is not None):
            if observations is None:
                observations = envs.reset([turn.seed])
            over = False
            while not over:
                with tuner.interrupts:  # a step is taken and recorded, or neither
                    actions = tuner.act(observations)
                    following, rewards, terminated, done, _ = envs.step(actions)
                    over = tuner.observe(
                        observations, actions, rewards, following, terminated, done
                    )
                tuner.update()  # whose evaluation may end training
                over = over or course.trained
                observations = envs.current if tensors else following
            observations = None
    assert tuner.result is not None
    return tuner.result


def _retrace(course: Course, envs: Any) -> np.ndarray | None:
    """Bring a simulator back to where a saved episode stood, if the same actions lead there."""
    standing = course.standing
    if not standing.trail or standing.seen is None:
        return None
    envs.reset(episode_seeds(course.origin.seed, Stream.TRAINING, 1, standing.episodes))
    for action in standing.trail:
        if (step := envs.step(action)).done[0]:
            return None
    return step.observations if np.array_equal(step.observations, standing.seen) else None
