import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import advisor
from advisor_rl.envs import open_task
from advisor_rl.rollouts import random_policy, returns_of, roll_out, routes, spreading
from support.tasks import Dial, constant, small_agent

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has workers")
ACTOR = small_agent().actor


class Slow(Dial):
    """Worth a worker. It pays the id of its process, and `abroad` runs in any but the first."""

    def __init__(self, abroad=lambda: None, home=os.getpid()):  # noqa: B008
        super().__init__()
        self._abroad, self._home = abroad, home

    def step(self, action):
        time.sleep(0.002)
        late = len(self.actions) > 16  # after the steps on which a copy is tried
        if late and os.getpid() != self._home:
            self._abroad()
        observation, _, *rest = super().step(action)
        return observation, float(os.getpid() if late else 0), *rest


def processes_of(episodes):
    return {int(episode.rewards[-1]) for episode in episodes}


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    for module in routes, spreading:
        monkeypatch.setattr(module, "usable_cores", lambda: 3)
    yield
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("env", ["Pendulum-v1", "InvertedPendulum-v5", "PointMaze_UMaze-v3"])
def test_where_a_group_is_played_changes_no_bit(env, monkeypatch):
    with open_task(env, horizon=20) as task:

        def play(policy, count, dealing=False):
            monkeypatch.setattr(spreading, "_plan", lambda *_, **__: (count, dealing))
            children = []
            note = lambda _: children.append(len(multiprocessing.active_children()))  # noqa: E731
            played = roll_out(policy, task, range(31), on_episode=note)
            assert children[0] == count - 1
            return np.concatenate(
                [part for each in played for part in each], axis=None, dtype=object
            )

        assert np.array_equal(play(random_policy(task, 0), 1), play(random_policy(task, 0), 3))
        if len(task.low) == 1:
            actor = small_agent(observations=task.layout.width).actor
            alone = play(actor, 1)
            assert np.array_equal(alone, play(actor, 2))
            assert np.array_equal(alone, play(actor, 3, dealing=True))


@pytest.mark.parametrize(("policy", "episodes"), [(ACTOR, 30), (constant(0.0), 9)])
def test_a_costly_simulator_gets_every_core(policy, episodes):
    threads, seen = torch.get_num_threads(), []
    torch.set_num_threads(2)
    try:
        with open_task(lambda: Slow(), simulator=True, horizon=20) as task:
            played = roll_out(policy, task, range(episodes), on_episode=seen.append)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)
    assert len(processes_of(played)) == 3
    assert [episode.seed for episode in seen] == list(range(episodes))


def test_a_cheap_simulator_gets_no_worker():
    with open_task(Dial, simulator=True, horizon=10) as task:
        children = []
        roll_out(
            ACTOR,
            task,
            range(30),
            on_episode=lambda _: children.extend(multiprocessing.active_children()),
        )
    assert not children


def test_workers_outlast_a_call_only_where_their_copies_are_slow_to_build():
    for seconds, kept in (0, False), (0.04, True):
        with open_task(
            lambda s=seconds: time.sleep(s) or Slow(), simulator=True, horizon=90
        ) as task:
            first, second = (processes_of(roll_out(ACTOR, task, range(3))) for _ in range(2))
            assert len(first) > 1 and (first == second) == kept
            assert bool(multiprocessing.active_children()) == kept


class Unseeded(Slow):
    def step(self, action):
        np.random.random()  # noqa: NPY002
        return super().step(action)


def only_at_home(home=os.getpid()):  # noqa: B008
    assert os.getpid() == home
    return Slow()


@pytest.mark.parametrize(
    ("env", "simulator", "parallel"),
    [(Slow, False, None), (Slow, True, 1), (Unseeded, True, None), (only_at_home, True, None)],
)
def test_what_cannot_be_spread_stays_here(env, simulator, parallel):
    with open_task(env, simulator=simulator, horizon=20) as task:
        assert processes_of(roll_out(ACTOR, task, range(4), parallel=parallel)) == {os.getpid()}


@pytest.mark.parametrize("episodes", [4, 20])
@pytest.mark.parametrize(
    ("abroad", "message"),
    [(lambda: 1 / 0, r"step\(\) \(ZeroDivisionError"), (lambda: os._exit(1), "worker died")],
)
def test_a_failing_worker_is_reported_and_ended(abroad, message, episodes, capfd):
    with open_task(lambda: Slow(abroad), simulator=True, horizon=20) as task:
        with pytest.raises(advisor.InputError, match=message):
            roll_out(ACTOR, task, range(episodes))
        assert not multiprocessing.active_children()
    assert not any(capfd.readouterr())


def test_a_task_is_usable_after_an_interruption():
    def interrupt(episode):
        raise KeyboardInterrupt

    with open_task(lambda: gym.make("Pendulum-v1"), horizon=200) as task:
        actor = small_agent(observations=3).actor
        before = returns_of(roll_out(actor, task, range(40)))
        with pytest.raises(KeyboardInterrupt):
            roll_out(actor, task, range(100, 140), on_episode=interrupt)
        assert np.array_equal(returns_of(roll_out(actor, task, range(40))), before)


SCRIPT = """
import multiprocessing, time
from advisor_rl.envs import open_task
from advisor_rl.rollouts import random_policy, roll_out, spreading
import gymnasium as gym

spreading.usable_cores = lambda: 3
pause = lambda reward: time.sleep(1e-3) or reward
slow = lambda: gym.wrappers.TransformReward(gym.make("Pendulum-v1"), pause)
show = lambda _: print(*(child.pid for child in multiprocessing.active_children()), flush=True)
try:
    with open_task(slow, horizon=50) as task:
        roll_out(random_policy(task, 0), task, range(10_000), on_episode=show)
except KeyboardInterrupt:
    pass
"""


@pytest.mark.parametrize("ending", ["ctrl-c", "killed"])
def test_a_script_without_a_main_guard_leaves_no_worker_behind(ending, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, tmp_path / "script.py"],
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **pipes,
    ) as script:
        workers = script.stdout.readline().split()
        os.killpg(script.pid, signal.SIGINT) if ending == "ctrl-c" else script.kill()
        _, errors = script.communicate(timeout=20)  # the pipes end once no worker holds them
    assert len(workers) == 2 and not errors
    assert ending == "killed" or not any(Path("/proc", pid).exists() for pid in workers)
