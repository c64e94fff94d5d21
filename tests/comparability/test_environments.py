"""Which environment a file names, and data from another one."""

from dataclasses import replace
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv
from gymnasium.envs.registration import EnvSpec

from advisor import InputError, NoVerdictError
from advisor.comparability import environment_of, reconcile, reference_range
from advisor.comparability.records import differences
from advisor_rl.data.dataset import EnvRecord
from advisor_rl.envs import open_task
from support.comparability import (
    Line,
    arrays,
    biases,
    collect,
    constant,
    diagnose,
    line,
    noisy,
    refined,
    said,
    swing_up,
)

if TYPE_CHECKING:
    from numbers import Real

PENDULUM = {"score_range": (-1200, 0), "episodes": 10}
MAZE = "PointMaze_Open-v3"


@pytest.fixture(scope="module")
def swings():
    return collect("Pendulum-v1", swing_up)


def test_the_return_belongs_to_the_collection_environment(swings):
    data = replace(
        swings,
        env=EnvRecord("Pendulum-v1", {"g": 10.0}, 200),
        evaluation_env=EnvRecord("Pendulum-v1", {"g": 3.0}, 200),
        reference_scores=(-900, -50),
    )
    found = diagnose(swing_up, data, None, None, 10)
    assert "g=10.0, but names g=3.0" in said(found, "environment")
    assert found.score_range.low != -900
    with pytest.raises(NoVerdictError, match=r"""--env-kwargs '{"g": 10\.0}'"""):
        diagnose(swing_up, data, "Pendulum-v1", env_kwargs={"g": 3.0}, **PENDULUM)


def test_other_physics_are_found_with_no_record_and_slight_ones_pass(swings):
    with pytest.raises(NoVerdictError, match="physics"):
        diagnose(swing_up, arrays(swings), "Pendulum-v1", env_kwargs={"g": 3.0}, **PENDULUM)
    found = diagnose(swing_up, swings, "Pendulum-v1", env_kwargs={"g": 9.81}, **PENDULUM)
    assert "g=10.0, not g=9.81" in said(found, "settings")


@pytest.mark.parametrize(
    ("record", "horizon", "applies"),
    [
        (EnvRecord("Pendulum-v1", {"g": 10, "render_mode": "human"}, 200), None, True),
        (None, None, True),
        (None, 50, False),
        (EnvRecord("Pendulum-v1", {}, 200), 50, False),
    ],
)
def test_reference_scores_apply_to_their_own_task_and_horizon(swings, record, horizon, applies):
    data = replace(swings, env=record, reference_scores=(-900, -50))
    with open_task("Pendulum-v1", horizon=horizon) as task:
        found = reference_range(reconcile(task, data, seed=0))
    assert found == ((-900, -50) if applies else None)


class Annotated(PendulumEnv):
    def __init__(self, g: Real = 10.0):
        super().__init__(g=g)


def test_an_environments_annotations_need_not_be_importable():
    with open_task(lambda: gym.make(EnvSpec("Own-v0", Annotated, max_episode_steps=9))) as task:
        assert differences(EnvRecord("Own-v0", {"g": 3.0}), task) == {"g": (3.0, 10.0)}


def test_a_file_cannot_make_the_environment_render(swings):
    record = EnvRecord("Pendulum-v1", {"g": 9.0, "render_mode": "human"}, 10**6)
    assert environment_of(replace(swings, env=record)) == EnvRecord("Pendulum-v1", {"g": 9.0})
    assert environment_of(replace(swings, env=None)) is None


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (EnvRecord("package:Task-v0"), "import code"),
        (EnvRecord("Hopper-v5", {"xml_file": "hopper"}), "load a file"),
        (EnvRecord("Hopper-v5", {"model": {"source": ["../other.xml"]}}), "load a file"),
        (EnvRecord("Hopper-v5", wrappers=("NormalizeReward",)), "NormalizeReward"),
    ],
)
def test_a_file_cannot_choose_code_paths_or_wrappers(swings, record, cause):
    with pytest.raises(InputError, match=cause):
        environment_of(replace(swings, env=record))


class TwoParts(Line):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def reset(self, **kwargs):
        observation, info = super().reset(**kwargs)
        self.goal = self.np_random.uniform(5, 6)
        return np.append(observation, self.goal), info

    def step(self, action):
        observation, *rest = super().step(action)
        return np.append(observation, self.goal), *rest


@pytest.mark.parametrize("episodes", [1, 20])
def test_swapped_observation_parts_show_in_the_start_states(episodes):
    data = collect(TwoParts, constant(1), episodes, horizon=10)
    flat = arrays(data, observations=data.observations[:, ::-1], next_observations=None)
    with pytest.raises(NoVerdictError, match="column 0 starts like the environment's column 1"):
        diagnose(constant(1), flat, TwoParts, horizon=10)


def test_observations_that_are_no_states_of_the_simulator_block(swings):
    flat = arrays(swings, observations=swings.observations[:, ::-1], next_observations=None)
    with pytest.raises(NoVerdictError, match="not states of Pendulum-v1"):
        diagnose(swing_up, flat, "Pendulum-v1", **PENDULUM)


def test_demonstrations_that_start_nearer_the_goal_block():
    def env(start):
        return line(20, pay=lambda env: -1, stop=lambda env: env.x >= 10, start=start)

    with pytest.raises(NoVerdictError, match="start elsewhere"):
        diagnose(constant(1), collect(env((6, 7)), constant(1)), env((0, 1)), (-20, 0))


def to_goal(observations):
    achieved, desired, velocity = observations[:, :2], observations[:, 2:4], observations[:, 6:]
    return (10 * (desired - achieved) - velocity).clip(-1, 1)


def test_one_walk_through_resampled_goals_gets_no_verdict_and_a_finite_environment():
    """Minari's PointMaze: no time limit, a cut at each success, and a fixed goal to evaluate."""
    moving, fixed = ({"continuing_task": True, "reset_target": flag} for flag in (True, False))
    walk = collect(MAZE, to_goal, 1, horizon=1500, kwargs=moving)
    offsets = np.append(0, np.flatnonzero(walk.rewards[:-1]) + 1)
    data = replace(
        walk,
        offsets=np.append(offsets, walk.steps),
        final_observations=walk.observations[np.append(offsets[1:], -1)],
        complete=np.ones(len(offsets), bool),
        successes=None,
        env=EnvRecord(MAZE, moving, 10**6),
        evaluation_env=EnvRecord(MAZE, fixed, 300),
    )
    assert environment_of(data) == data.evaluation_env
    with pytest.raises(NoVerdictError, match="unbroken walk"):
        diagnose(to_goal, data, None, (0, 300), 3)


def test_a_goal_that_moves_on_one_side_only_blocks_with_no_record():
    data = collect(MAZE, to_goal, 3, kwargs={"reset_target": True}, env=None)
    with pytest.raises(NoVerdictError, match="moves in data but stays"):
        diagnose(to_goal, data, MAZE, (0, 300), 3)


def test_a_goal_environment_checks_rewards_by_its_own_rule():
    data = collect(MAZE, noisy(to_goal, 0.3), 3, env=None)
    assert not biases(diagnose(to_goal, data, MAZE, (0, 300), 3))
    shifted = diagnose(to_goal, replace(data, rewards=data.rewards - 1), MAZE, (0, 300), 3)
    assert shifted.dataset.mean == pytest.approx(data.returns.mean())
    dense, _ = refined(to_goal, data, "PointMaze_OpenDense-v3", 1)
    assert "reward rule" in said(dense, "reward")


def test_kitchen_by_id_alone_is_not_the_kitchen_of_the_data():
    """Minari's Kitchen pays for finished subtasks on every step; the registered one pays once."""
    kwargs = {"remove_task_when_completed": False, "terminate_on_tasks_completed": False}
    data = collect("FrankaKitchen-v1", constant(0, 9), 1, horizon=5, kwargs=kwargs, successes=None)
    data = replace(data, rewards=np.array([0.0, 1, 1, 2, 2]))
    assert environment_of(data) == EnvRecord("FrankaKitchen-v1", kwargs, 5)
    with pytest.raises(NoVerdictError, match='"remove_task_when_completed": false'):
        diagnose(constant(0, 9), data, "FrankaKitchen-v1", horizon=5)
