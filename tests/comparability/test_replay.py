import numpy as np
import pytest

from advisor_rl.envs import open_task
from advisor_rl.envs.replay import open_replay
from advisor_rl.rollouts import random_policy
from support.comparability import collect, line


@pytest.mark.parametrize(
    "env",
    [
        "Pendulum-v1",
        "MountainCarContinuous-v0",
        "Hopper-v5",
        "Swimmer-v4",
        "InvertedPendulum-v5",
        "PointMaze_UMazeDense-v3",
        line(pay=lambda env: env.x * env.t),
    ],
)
def test_replay_reproduces_what_the_simulator_logged(env):
    with open_task(env, simulator=True) as task:
        data = collect(env, random_policy(task, 1), 2, horizon=10)
        rows = np.arange(data.steps)
        replayed = open_replay(task, 0)(data, rows)
    assert replayed.known.all()
    np.testing.assert_allclose(replayed.rewards, data.rewards, atol=1e-4)
    np.testing.assert_array_equal(replayed.terminated, data.terminals)
    if replayed.next_observations is not None:
        expected = data.next_observations(rows)
        np.testing.assert_allclose(replayed.next_observations, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("env", "simulator"),
    [("Pendulum-v1", False), (line(pay=lambda env: env.np_random.random()), True)],
    ids=["robot", "random rewards"],
)
def test_no_replay_is_offered_where_it_would_be_unsafe_or_wrong(env, simulator):
    with open_task(env, simulator=simulator) as task:
        assert open_replay(task, 0) is None
