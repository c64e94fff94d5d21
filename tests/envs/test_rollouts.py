import sys

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv

import advisor
from advisor_rl.devices import pick_device
from advisor_rl.envs import open_task
from advisor_rl.rollouts import Stream, episode_seeds, random_policy, returns_of, roll_out
from support.tasks import Dial, constant, dial


def test_returns_equal_a_plain_gymnasium_loop():
    def policy(observations):
        return np.sin(3 * observations[:, 2:5])

    seeds, wanted, env = [3, 4, 5], [], gym.make("Hopper-v5")
    for seed in seeds:
        (observation, _), total, done = env.reset(seed=seed), 0, False
        while not done:
            action = policy(observation[None])[0].astype(np.float32)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, done = total + reward, terminated or truncated
        wanted.append(total)
    with open_task("Hopper-v5") as task:
        assert returns_of(roll_out(policy, task, seeds)) == pytest.approx(wanted, rel=1e-12)


def test_start_states_do_not_depend_on_how_many_copies_run():
    seeds = episode_seeds(7, Stream.DIAGNOSIS, 6)
    with open_task("Pendulum-v1") as task:
        runs = [roll_out(constant(1.0), task, seeds, parallel=count) for count in (1, 4, 10)]
    starts = [[episode.observations[0] for episode in run] for run in runs]
    assert len(np.unique(starts[0], axis=0)) == 6
    assert np.array_equal(starts[0], starts[1]) and np.array_equal(starts[0], starts[2])


def test_neighbouring_seeds_and_streams_share_no_start():
    seeds = [s for seed in (0, 1) for stream in Stream for s in episode_seeds(seed, stream, 50)]
    assert len(set(seeds)) == len(seeds)


def test_actions_are_clipped_before_they_are_paid():
    with open_task(dial) as task:
        assert returns_of(roll_out(constant(3.0), task, [0])) == [10]


def test_a_nan_action_never_reaches_the_environment():
    env = dial()
    with open_task(env) as task, pytest.raises(advisor.InputError, match="NaN"):
        roll_out(constant(np.nan), task, [0])
    assert env.unwrapped.actions == []


def test_a_stateful_policy_is_reset_before_each_episode():
    class Fading:
        def reset(self):
            self.level = 1.0

        def __call__(self, observations):
            self.level /= 2
            return np.full((1, 1), self.level)

    with open_task(dial, simulator=True) as task:
        assert returns_of(roll_out(Fading(), task, [0, 1, 2])).tolist() == [1 - 2**-10] * 3


def test_an_unknown_environment_is_built_once_and_a_given_one_is_never_closed():
    built, given = [], dial()

    def factory():
        built.append(dial())
        return built[-1]

    for source in (factory, given):
        with open_task(source) as task:
            assert not task.simulator
            roll_out(constant(0.0), task, range(5))
    assert [env.unwrapped.closed for env in (*built, given)] == [True, False]


def test_a_factory_that_hands_out_one_instance_is_not_stepped_as_copies():
    env = dial()
    with open_task(lambda: env, simulator=True) as task:
        assert returns_of(roll_out(constant(1.0), task, range(3))).tolist() == [10] * 3


def test_the_tightest_time_limit_is_the_horizon():
    with open_task(gym.wrappers.TimeLimit(gym.make("Pendulum-v1"), 400)) as task:
        assert task.horizon == 200
    with open_task("Pendulum-v1", horizon=400) as task:
        assert len(roll_out(constant(0.0), task, [0])[0].rewards) == 400
    with open_task(Dial()) as task:
        assert task.horizon_source == "none"


@pytest.mark.parametrize(("limit", "horizon"), [(50, 50), (None, 200), (-1, 10_000)])
def test_max_episode_steps_means_what_it_does_to_gymnasium(limit, horizon):
    with open_task("Pendulum-v1", kwargs={"max_episode_steps": limit}) as task:
        assert task.horizon == horizon


@pytest.mark.parametrize("limit", [0, -5, 2.5, "200"])
def test_a_time_limit_that_counts_no_steps_is_refused(limit):
    opening = open_task("Pendulum-v1", kwargs={"max_episode_steps": limit})
    with pytest.raises(advisor.InputError, match="max_episode_steps"), opening:
        pass


@pytest.mark.parametrize("name", ["gpu", "cpu:", "cuda:01", "cuda:99"])
def test_a_device_that_is_not_there_is_refused(name):
    with pytest.raises(advisor.InputError, match="no device"):
        pick_device(name)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("Hopper-v3", "successor is Hopper-v5"),
        ("hopper-medium-v2", "successor is Hopper-v5"),
        ("antmaze-umaze-v2", "successor is AntMaze_UMaze-v5"),
        ("FetchReach-v1", "successor is FetchReach-v4"),
        ("Pendulum-v0", "successor is Pendulum-v1"),
        ("Hoper-v5", "Did you mean Hopper-v5"),
        ("CartPole-v1", "discrete actions"),
        ("no_such_module:make", "cannot be imported"),
        ("support.tasks:absent", "nothing called absent"),
        ("support.tasks:small_agent", "must give one gymnasium.Env"),
    ],
)
def test_a_wrong_environment_is_named_with_its_fix(env, message):
    with pytest.raises(advisor.InputError, match=message), open_task(env):
        pass


@pytest.mark.parametrize(
    "env",
    [
        "HalfCheetah-v4", "Walker2d-v5", "Ant-v5", "PointMaze_UMaze-v3", "AntMaze_UMaze-v4",
        "AdroitHandPen-v1", "AdroitHandDoorSparse-v1", "FrankaKitchen-v1",
    ],
)  # fmt: skip
def test_the_published_tasks_run(env):
    with open_task(env, horizon=3) as task:
        (episode,) = roll_out(random_policy(task, 0), task, [0])
        assert task.simulator
        assert episode.observations.shape == (4, gym.spaces.flatdim(task.observation_space))


@pytest.mark.parametrize("env", ["late_factory:make", "late_entry:Late-v0"])
def test_an_environment_may_import_its_neighbours_when_it_is_built(env, tmp_path, monkeypatch):
    neighbour = f"beside_{env.partition(':')[0]}"
    (tmp_path / f"{neighbour}.py").write_text("from support.tasks import dial")
    (tmp_path / "late_factory.py").write_text(
        f"def make(): from {neighbour} import dial; return dial()"
    )
    (tmp_path / "late_entry.py").write_text(
        f"import gymnasium; gymnasium.register('Late-v0', '{neighbour}:dial')"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    with open_task(env) as task:
        assert task.horizon == 10


def test_a_script_is_never_mistaken_for_another_of_its_name(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    first, second = (tmp_path / folder / "namesake.py" for folder in "ab")
    for file in first, second:
        file.parent.mkdir()
        file.write_text("from support.tasks import dial")
    with open_task(f"{first}:dial") as task:
        assert task.horizon == 10
    with pytest.raises(advisor.InputError, match="another module"), open_task(f"{second}:dial"):
        pass


def test_building_a_model_that_mujoco_warns_of_leaves_no_log(tmp_path, monkeypatch, capfd):
    class Warned(HopperEnv):
        def __init__(self):
            super().__init__()
            self.data.qpos[0] = np.nan
            mujoco.mj_checkPos(self.model, self.data)

    monkeypatch.setattr(f"{HopperEnv.__module__}.HopperEnv", Warned)
    monkeypatch.chdir(tmp_path)
    with open_task("Hopper-v5") as task:
        assert isinstance(task.pool.shared(1)[0].unwrapped, Warned)
    assert not list(tmp_path.iterdir()) and not any(capfd.readouterr())
    assert mujoco.get_mju_user_warning() is None
