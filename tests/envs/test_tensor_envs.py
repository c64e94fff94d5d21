from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch

import advisor
from advisor_evaluation import compare
from advisor_rl.actor import ActionScale, Actor, Head, Normalizer
from advisor_rl.checkpoints import Checkpoint, bind
from advisor_rl.envs import open_task
from advisor_rl.layout import Layout
from advisor_rl.networks import Mlp, Network
from advisor_rl.rollouts import returns_of, roll_out
from support.tasks import constant
from support.tensor_envs import HostReads, Reach

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
POLICY = Layout.of([("policy", 2)])


def aiming(miss=0.0, gain=1.0):
    """Its action is gain * target + miss, by way of a normaliser and an action scale."""
    weights = {"0.weight": torch.tensor([[[1.0, 0.0]]]), "0.bias": torch.zeros(1, 1)}
    scale = ActionScale(np.array([0.5 * gain + miss]), np.array([2 * gain]))
    normalizer = Normalizer(np.array([0.5, 0.0]), np.array([2.0, 1.0]), 5.0)
    return Actor(Network(Mlp((2, 1)), weights), Head("none"), scale, normalizer)


class Aiming(torch.nn.Module):
    """It takes a dict, writes into it, and drops out unless it is evaluated."""

    def __init__(self):
        super().__init__()
        self.miss, self.dropout = torch.nn.Parameter(torch.tensor(0.1)), torch.nn.Dropout()

    def forward(self, groups):
        return {"action": self.dropout(groups.get("policy").add_(self.miss)[..., :1])}


@pytest.mark.parametrize("device", DEVICES)
def test_a_module_plays_as_a_network_does(device):
    with open_task(Reach(4, device), simulator=True) as task:
        task = replace(task, layout=POLICY)
        module = bind(Checkpoint(Aiming().to(device)), task, None).policy
        played = [roll_out(policy, task, range(4)) for policy in (module, aiming(0.1))]
    for ours, theirs in zip(*played, strict=True):
        np.testing.assert_array_equal(ours.observations, theirs.observations)
        np.testing.assert_allclose(ours.actions, theirs.actions, atol=1e-6)


def test_what_may_be_a_robot_takes_no_step_beyond_its_episode_and_no_nan():
    env = Reach(1)
    del env.max_episode_length
    env.step = lambda actions: (Reach._observe(env), 1.0, next(ends), False, {})
    ends = iter([False, False, True, *[False] * 100])
    with open_task(env, horizon=60) as task:
        task = replace(task, layout=POLICY)
        assert returns_of(roll_out(aiming(), task, [0])) == [3]
        with pytest.raises(advisor.InputError, match="not sent"):
            roll_out(aiming(np.nan), task, [0])
    assert len(list(ends)) == 100


@pytest.mark.parametrize(("slots", "resets"), [(256, 1), (64, 2), (8, 13)])
def test_a_sequential_diagnosis_uses_every_slot_that_it_plays(slots, resets, monkeypatch):
    def to_the_end(draw, logged, rule, **_):
        return compare(
            np.concatenate([draw(10) for _ in range(10)]), logged, rule, exact_dataset=True
        )

    monkeypatch.setattr("advisor.diagnosing.compare_sequentially", to_the_end)
    env, options = Reach(slots), {"data_return": 5, "score_range": (0, 10), "simulator": True}
    diagnosis = advisor.diagnose(Checkpoint(aiming(gain=0.5)), None, env, **options)
    assert len(set(diagnosis.policy_returns)) == 100 and env.steps == 10 * resets


@pytest.mark.parametrize("device", DEVICES)
def test_only_the_first_episode_of_each_slot_counts(device):
    with open_task(Reach(4, device, falls=True)) as task:
        played = roll_out(aiming(0.1), replace(task, layout=POLICY), range(6))
    assert returns_of(played) == pytest.approx([9, 2.7] * 3, abs=1e-5)
    assert [episode.terminated for episode in played] == [False, True] * 3
    assert {episode.route for episode in played} == {"tensor"}
    assert len({episode.observations[0, 0] for episode in played}) == 6
    assert played[0].observations[:, 1] == pytest.approx(np.arange(11) / 10)


@pytest.mark.parametrize("device", DEVICES)
def test_the_host_is_read_only_every_fifty_steps(device):
    def reads(policy, length):
        with open_task(Reach(4, device, length), simulator=True) as task:
            task = replace(task, layout=POLICY)
            bound = bind(Checkpoint(policy), task, None).policy
            with HostReads() as counted:
                roll_out(bound, task, range(4))
        return counted.total

    gain = torch.ones(2, 1, device=device)
    for policy in aiming(), Aiming().to(device), lambda states: torch.mm(states, gain):
        assert reads(policy, 300) - reads(policy, 100) == 4
    assert reads(constant(0.0), 300) - reads(constant(0.0), 100) >= 200  # arrays need the host


@pytest.mark.parametrize("final", [True, False])
def test_a_step_gives_true_successors_and_what_to_act_on_next(final):
    with open_task(Reach(2, falls=True, final=final)) as task:
        envs = replace(task, layout=POLICY).own_batch()
        assert (len(envs), task.pool.copyable, task.tensor_device.type) == (2, False, "cpu")
        targets = envs.reset([5])[:, 0]
        with HostReads() as reads:
            *_, step = (envs.step(torch.full((2, 1), 3.0)) for _ in range(3))
    assert not reads.total
    assert step.rewards == pytest.approx(targets)  # the action was clipped to 1
    assert step.done.tolist() == step.terminated.tolist() == [False, True]
    assert torch.equal(step.observations[:, 0], targets)
    assert step.observations[:, 1].tolist() == pytest.approx([0.3, 0.3 if final else 0.2])
    assert envs.current[:, 1].tolist() == pytest.approx([0.3, 0])


def test_a_shorter_horizon_cuts_every_slot():
    with open_task(Reach(2), horizon=4) as task:
        task = replace(task, layout=POLICY)
        assert returns_of(roll_out(aiming(), task, range(2))) == pytest.approx([4, 4], abs=1e-5)
        envs = task.own_batch()
        envs.reset([0])
        ends = [envs.step(torch.zeros(2, 1)).done.all().item() for _ in range(12)]
    assert ends == [False, False, False, True] * 3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("simulator", [None, True])
def test_data_is_collected_and_a_policy_diagnosed(tmp_path, simulator, device):
    env, options = "support.tensor_envs:Reach", {"env_kwargs": {"device": device}, "episodes": 100}
    advisor.collect(Checkpoint(aiming(gain=0.5)), env, out=tmp_path / "data", **options)
    diagnose = partial(
        advisor.diagnose, data=tmp_path / "data", score_range=(0, 10), simulator=simulator
    )
    given = Reach(64, device)
    better = diagnose(Checkpoint(aiming(gain=0.9)), env=given, episodes=100)
    worse = diagnose(constant(0.9), env=partial(Reach, device=device))
    assert (better.regime, worse.regime) == ("superior", "inferior")
    # The mean target is 0.4 from zero, and over ten steps the two miss by 0.5 and 0.1 of it.
    assert better.gap == pytest.approx(1.6, abs=0.4) and not given.closed


class Wrapped(gym.Wrapper):
    """As ManiSkill's vector wrapper reports: success before the reset lies in `final_info`."""

    def __init__(self):
        self.env = Reach(2)

    def step(self, actions):
        *outcome, info = self.env.step(actions)
        ends = {"final_info": {"success": torch.tensor([True, False])}}
        return *outcome, {**info, **ends, "success": torch.tensor([False, False])}

    def close(self):
        pass

    spec = None
    unwrapped = property(lambda self: self.env)


def test_success_is_read_from_before_the_reset():
    with open_task(Wrapped) as task:
        played = roll_out(constant(0.0), task, range(2))
    assert [episode.success for episode in played] == [True, False]


def test_batched_spaces_of_another_library_are_read():
    env = Reach(3)
    del env.single_action_space, env.single_observation_space
    box = partial(SimpleNamespace, low=-np.inf, high=np.inf, dtype="float32")
    env.action_space = box(shape=(3, 1))
    env.observation_space = SimpleNamespace(spaces={"policy": box(shape=(3, 2))})
    with open_task(env) as task:
        assert (task.layout, task.action_space.shape, task.horizon) == (POLICY, (1,), 10)


def test_training_refuses_an_environment_that_resets_a_step_late():
    env = Reach()
    env.metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
    with open_task(env) as task, pytest.raises(advisor.InputError, match="same step"):
        task.own_batch()


def test_a_nan_action_is_reported():
    with (
        open_task(Reach, simulator=True) as task,
        pytest.raises(advisor.InputError, match="NaN or infinite act"),
    ):
        roll_out(constant(np.nan), task, [0])


@pytest.mark.cuda
def test_a_step_and_its_policy_never_wait_for_the_gpu():
    with open_task(Reach(4, "cuda")) as task:
        envs = replace(task, layout=POLICY).own_batch()
        act = aiming().for_tensors(task.tensor_device)
        envs.reset([0])
        torch.cuda.set_sync_debug_mode("error")
        try:
            rewards = [envs.step(act(envs.current)).rewards for _ in range(20)]
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(rewards).min().item() == pytest.approx(1, abs=1e-5)
