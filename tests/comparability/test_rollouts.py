"""Whether the rollouts are a fair sample."""

import gymnasium as gym
import numpy as np
import pytest

from advisor import NoVerdictError
from support.comparability import Line, collect, constant, diagnose, line, refined, said

WALK = constant(1)
either = pytest.mark.parametrize("simulator", [True, False])


def falling(horizon=40):
    """Three in ten fall after four steps."""
    return line(horizon, stop=lambda env: env.t == 4 and env.x < 4.3, start=(0, 1))


def test_parallel_copies_favour_no_short_episodes_and_change_no_return():
    data = collect(falling(), WALK)
    one, many = (
        diagnose(WALK, data, falling(), (0, 40), 200, simulator=True, parallel_envs=count)
        for count in (1, 16)
    )
    assert one.policy_returns == many.policy_returns
    assert many.policy.mean == pytest.approx(0.3 * 4 + 0.7 * 40, abs=3.5)


def test_success_on_the_last_step_is_counted_once():
    env = line(stop=lambda env: env.t == 3, won=lambda env: env.t == 3)
    data = collect(env, WALK)
    assert data.successes.all()
    found = diagnose(WALK, data, env, simulator=True)
    assert (set(found.policy_returns), found.gap) == ({3}, 0)


def test_no_step_past_an_end_is_counted():
    env = line(pay=lambda env: -1, stop=lambda env: env.t == 5 or env.x > 2.5, start=(0, 1))

    def policy(observations):
        return np.where(observations % 1 > 0.5, 1, 0)

    found = diagnose(policy, collect(env, policy), env, (-5, 0), simulator=True)
    assert set(found.policy_returns) == {-2, -5}


def test_an_environment_that_ignores_its_seed_is_called_unreproducible_and_not_blocked():
    rng = np.random.default_rng(0)
    env = line(pay=lambda env: rng.random())
    found = diagnose(WALK, collect(env, WALK), env, simulator=True)
    assert "not reproducible" in said(found, "seeding")


def test_one_trajectory_is_exact_where_nothing_is_random():
    env = line(start=(0, 0))
    _, audit = refined(WALK, collect(env, WALK), env, simulator=True)
    assert audit.exact_policy
    assert "one distinct trajectory" in said(audit, "repeats")


@pytest.mark.parametrize(
    ("draw", "simulator"),
    [
        (lambda env: env.np_random.random(), True),
        (lambda env: np.random.random(), True),  # noqa: NPY002
        (lambda env: 1, False),
    ],
    ids=["own generator", "global generator", "robot"],
)
def test_one_trajectory_is_not_exact_where_a_rare_fall_may_be_unseen(draw, simulator):
    env = line(start=(0, 0), stop=lambda env: draw(env) < 1e-9)
    _, audit = refined(WALK, collect(env, WALK), env, simulator=simulator)
    assert not audit.exact_policy
    assert "one distinct trajectory" in said(audit, "repeats")


def test_one_start_state_repeated_is_no_sample_of_many():
    class Stuck(Line):
        def reset(self, **_):
            return super().reset(seed=4)

    rules = {"pay": lambda env: env.x / 10, "start": (-10, 10)}
    data = collect(line(**rules), WALK, 30)
    with pytest.raises(NoVerdictError, match=r"one distinct trajectory.*seed"):
        diagnose(WALK, data, lambda: gym.wrappers.TimeLimit(Stuck(**rules), 10), (-5, 15))


@either
def test_an_environment_that_pays_only_in_its_first_episode_blocks(simulator):
    def pay_once(env):
        if env.t == 10:
            env.paid, paid = True, hasattr(env, "paid")
            return 10 * (not paid)
        return 0

    data = collect(line(pay=lambda env: 10 * (env.t == 10), start=(0, 0)), WALK)
    with pytest.raises(NoVerdictError, match="leak"):
        diagnose(WALK, data, line(pay=pay_once, start=(0, 0)), simulator=simulator)


def test_a_robot_gets_no_extra_reset_or_step():
    robot = Line()
    diagnose(WALK, collect(line(), WALK), gym.wrappers.TimeLimit(robot, 10), episodes=5)
    assert (robot.episodes, robot.steps) == (5, 50)
