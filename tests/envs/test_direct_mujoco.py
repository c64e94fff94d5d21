from dataclasses import replace
from functools import wraps

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv

import advisor
from advisor_rl.envs import locomotion, open_task
from advisor_rl.rollouts import random_policy, roll_out, routes
from support.tasks import small_agent

NAMES = ["HalfCheetah", "Hopper", "Walker2d", "Ant", "Humanoid", "Swimmer", "InvertedPendulum"]
VARIED = [
    ("HalfCheetah-v5", {"frame_skip": 2, "ctrl_cost_weight": 0.3, "forward_reward_weight": 2}),
    ("Hopper-v5", {"terminate_when_unhealthy": False, "healthy_state_range": (-2, 2)}),
    ("Hopper-v4", {"terminate_when_unhealthy": False, "healthy_reward": 3}),
    ("Walker2d-v5", {"exclude_current_positions_from_observation": False, "reset_noise_scale": 0}),
    ("Ant-v5", {"main_body": 2, "contact_force_range": (-3, 2), "healthy_z_range": (0.4, 0.8)}),
    ("Ant-v5", {"include_cfrc_ext_in_observation": False}),
    ("Ant-v4", {"use_contact_forces": True}),
    ("Humanoid-v5", {"include_cinert_in_observation": False, "contact_cost_range": (0, 0.01)}),
]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "kwargs"), [(f"{name}-v{v}", {}) for name in NAMES for v in (4, 5)] + VARIED
)
def test_episodes_are_gymnasiums_to_the_last_bit(name, kwargs):
    with open_task(name, kwargs=kwargs, horizon=80) as task:
        played = roll_out(random_policy(task, 1), task, range(5), parallel=3)
    env = gym.make(name, max_episode_steps=80, **kwargs)
    for episode in played:
        first, _ = env.reset(seed=episode.seed)
        observations, rewards, terminated, truncated, _ = zip(
            *map(env.step, episode.actions), strict=True
        )
        assert episode.route == "mujoco"
        assert np.array_equal(episode.observations, [first, *observations])
        assert np.array_equal(episode.rewards, rewards)
        assert not any(terminated[:-1]) and (terminated[-1] or truncated[-1])
        assert episode.terminated == terminated[-1]


class Subclassed(HopperEnv):
    pass


def patched():
    env = gym.make("Hopper-v5")
    env.unwrapped.control_cost = lambda action: 0.0
    return env


def with_random_mass(rng=np.random.default_rng(0)):  # noqa: B008
    env = gym.make("Hopper-v5")
    env.unwrapped.model.body_mass[1] *= rng.uniform(0.5, 2)
    return env


def route_of(env, route="auto", **options):
    with open_task(env, **{"horizon": 2, "simulator": True, **options}) as task:
        return roll_out(random_policy(task, 0), replace(task, route=route), [0])[0].route


@pytest.mark.parametrize(
    "env",
    [
        Subclassed,
        patched,
        with_random_mass,
        lambda: gym.wrappers.ClipReward(gym.make("Hopper-v5"), -100, 100),
        "Reacher-v5",
    ],
)
def test_whatever_may_differ_is_left_to_gymnasium(env):
    assert route_of(env) == "gymnasium"
    with pytest.raises(advisor.InputError, match="Leave out --route"):
        route_of(env, "mujoco")


def test_a_reward_that_the_formulas_miss_is_caught(monkeypatch):
    assert route_of("Hopper-v5") == "mujoco"
    monkeypatch.setattr(HopperEnv, "control_cost", lambda self, action: 0.0)
    monkeypatch.setattr(locomotion, "_is_patched", lambda env: False)
    assert route_of("Hopper-v5") == "gymnasium"


def test_a_change_to_the_class_that_shows_only_far_from_the_start_is_caught(monkeypatch):
    usual = HopperEnv.control_cost

    @wraps(usual)
    def uphill(self, action):
        return usual(self, action) + float(self.data.qpos[0] > 5)

    monkeypatch.setattr(HopperEnv, "control_cost", uphill)
    assert route_of("Hopper-v5") == "gymnasium"


def test_the_user_may_keep_to_gymnasium():
    assert route_of("Hopper-v5", "gymnasium") == "gymnasium"
    assert route_of("Hopper-v5", simulator=False) == "gymnasium"


def test_a_built_environment_lends_its_changed_model():
    env = gym.make("Hopper-v5")
    env.unwrapped.model.opt.gravity[2] = -2
    with open_task(env) as task:
        played = [
            roll_out(lambda o: np.sin(o[:, :3]), replace(task, route=route), range(2))
            for route in ("mujoco", "gymnasium")
        ]
    assert all(np.array_equal(a.rewards, b.rewards) for a, b in zip(*played, strict=True))


@pytest.mark.parametrize(
    ("env", "device", "cores", "episodes", "route"),
    [
        ("Hopper-v5", "cuda", 2, 200, "warp"),
        ("Hopper-v5", "cuda", 2, 100, "mujoco"),
        ("Hopper-v5", "cuda", 16, 200, "mujoco"),
        ("Hopper-v5", "cpu", 2, 10_000, "mujoco"),
        ("Humanoid-v5", "cuda", 2, 10_000, "mujoco"),
    ],
)
def test_a_gpu_is_chosen_only_for_many_episodes(env, device, cores, episodes, route, monkeypatch):
    monkeypatch.setattr(routes, "usable_cores", lambda: cores)
    with open_task(env) as task:
        task = replace(task, device=device)
        assert routes.choose_route(small_agent().actor, task, episodes) == route
        assert routes.choose_route(random_policy(task, 0), task, episodes) == "mujoco"
