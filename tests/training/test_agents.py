"""Our updates against Stable-Baselines3's own, and against values worked out on paper."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from stable_baselines3 import DDPG, SAC, TD3

import advisor
from advisor_rl.actor import Head
from advisor_rl.agents.agent import Batch, Critics
from advisor_rl.agents.parameters import Parameters
from advisor_rl.data import Transitions
from advisor_rl.networks import Mlp, Network, stack_layers
from advisor_rl.recipe import Recipe
from advisor_rl.training.learner import Learner
from advisor_rl.training.start import Start
from support.learning import feed
from support.tasks import small_agent


def learner_of(checkpoint, recipe=None, offline=None):
    start = Start(checkpoint.actor, checkpoint.critic, checkpoint.settings, False)
    return Learner(start, recipe or Recipe("test"), offline, steps=100)


def saved(model, path):
    model.save(path)
    return advisor.load_checkpoint(path)


@pytest.mark.parametrize(
    ("algorithm", "extra"),
    [(SAC, {}), (SAC, {"ent_coef": 0.3}), (TD3, {"policy_delay": 1}), (DDPG, {})],
)
def test_an_update_continues_stable_baselines3s_own(algorithm, extra, tmp_path):
    model = algorithm(
        "MlpPolicy", "Pendulum-v1", learning_starts=100, batch_size=32, gamma=0.9, tau=0.1,
        learning_rate=1e-3, policy_kwargs={"net_arch": [24, 16]}, seed=0, device="cpu", **extra,
    )  # fmt: skip
    model.learn(130)
    before = saved(model, tmp_path / "before.zip")
    learner = learner_of(before)
    sample = model.replay_buffer.sample(32)
    sample.dones[:5] = 1
    model.replay_buffer.sample = lambda *_, **__: sample
    torch.manual_seed(1)
    first, second = torch.randn(32, 1), torch.randn(32, 1)
    torch.manual_seed(1)
    model.train(gradient_steps=1, batch_size=32)
    theirs = saved(model, tmp_path / "after.zip")

    batch = Batch(
        sample.observations, sample.actions, sample.rewards[:, 0],
        sample.next_observations, 0.9 * (1 - sample.dones[:, 0]), None, None,
    )  # fmt: skip
    target_noise = second if algorithm is SAC else first
    learner.agent.critic_step(learner.state, batch, target_noise[None], torch.arange(2))
    learner.agent.actor_step(learner.state, batch, first)
    ours = learner.checkpoint()

    def vectors(checkpoint):
        actor, critic = checkpoint.actor.network, checkpoint.critic
        found = [
            actor.mlp.pack(actor.weights),
            *map(critic.mlp.pack, (critic.weights, critic.target)),
        ]
        return found if algorithm is SAC else [*found, actor.mlp.pack(actor.target)]

    for old, wanted, got in zip(vectors(before), vectors(theirs), vectors(ours), strict=True):
        assert (wanted - old).abs().max() > 1e-4
        torch.testing.assert_close(got, wanted, rtol=0, atol=2e-6)
    moved = ours.settings.temperature - before.settings.temperature
    wanted = theirs.settings.temperature - before.settings.temperature
    assert moved == pytest.approx(wanted, rel=0.1, abs=1e-7)


def test_the_squashed_density_is_torchs_own():
    output, noise = torch.randn(2, 50, 6, generator=torch.Generator().manual_seed(0)).double()
    actions, log_density = Head(stochastic=True).sample(output / 2, noise[:, :3])
    mean, log_std = (output / 2).chunk(2, dim=-1)
    distribution = torch.distributions.TransformedDistribution(
        torch.distributions.Normal(mean, log_std.exp()), torch.distributions.TanhTransform()
    )
    torch.testing.assert_close(log_density, distribution.log_prob(actions).sum(-1))


@pytest.mark.parametrize("place", ["before", "after"])
def test_an_ensemble_with_layer_norm_equals_torchs_modules(place):
    torch.manual_seed(0)
    nn, members = torch.nn, []
    for _ in range(3):
        norm = nn.LayerNorm(8)
        nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
        middle = [norm, nn.ReLU()] if place == "before" else [nn.ReLU(), norm]
        members.append(nn.Sequential(nn.Linear(4, 8), *middle, nn.Linear(8, 1)))

    def pairs(kind):
        return [[(m.weight, m.bias) for m in each if isinstance(m, kind)] for each in members]

    x, mlp = torch.randn(5, 4), Mlp((4, 8, 1), layer_norm=place, members=3)
    ours = mlp(mlp.unpack(mlp.pack(stack_layers(pairs(nn.Linear), pairs(nn.LayerNorm)))), x)
    torch.testing.assert_close(ours, torch.stack([member(x) for member in members]))


def test_a_large_ensemble_backs_up_the_lower_of_the_drawn_pair():
    mlp = Mlp((2, 1), members=4)
    weights = {"0.weight": torch.zeros(4, 1, 2), "0.bias": torch.tensor([[1.0], [5], [3], [7]])}
    critic, x = Parameters.fresh(mlp.pack(weights), 0), torch.zeros(1, 1)
    critics = Critics(mlp)
    assert critics.target(critic, x, x, torch.tensor([3, 1])) == 5
    assert [critics.value(critic, x, x, rule) for rule in ("min", "mean", "first")] == [1, 4, 1]


def rows(count, reward, terminal=False):
    zeros = np.zeros((count, 2))
    actions = np.linspace(-1, 1, count)[:, None]
    return Transitions(zeros, actions, np.full(count, reward), zeros, np.full(count, terminal))


@pytest.mark.parametrize(("terminal", "value"), [(False, 10), (True, 1)])
def test_values_tend_to_the_discounted_sum(terminal, value):
    learner = learner_of(small_agent("td3", discount=0.9, polyak=0.5, critic_lr=1e-2))
    feed(learner, rows(50, 1.0, terminal))
    for _ in range(400):
        learner.update()
    assert learner.metrics()["q"] == pytest.approx(value, rel=0.03)


def test_the_anchor_holds_the_actor_where_its_pull_balances_the_critics():
    """With Q = 10 + a, the loss β (a - a0)² - Q / |Q| is stationary at a - a0 = 1 / (2 β Q)."""
    agent = small_agent("td3", anchor_weight=0.25, anchor_polyak=0.0, actor_lr=3e-3)
    linear = {"0.weight": torch.tensor([[[0.0, 0, 1]]]), "0.bias": torch.tensor([[10.0]])}
    learner = learner_of(replace(agent, critic=Network(Mlp((3, 1)), linear)))
    x = np.zeros((1, 2))
    for _ in range(300):
        learner.agent.actor_step(
            learner.state, Batch(torch.zeros(1, 2), *[None] * 6), torch.zeros(1, 1)
        )
    action = learner.checkpoint()(x).item()
    assert action - agent(x).item() == pytest.approx(1 / (0.5 * (10 + action)), rel=0.01)


def test_the_update_ratio_counts_critic_steps_and_td3_delays_its_actor():
    learner = learner_of(small_agent("td3", critics=5), Recipe("test", update_ratio=3))
    feed(learner, rows(10, 0.0))
    for _ in range(4):
        learner.update()
    assert (learner.state.critic.steps, learner.state.actor.steps) == (12, 2)


def test_rewards_are_transformed_once_in_both_halves_of_every_batch():
    agent = small_agent(reward_scale=10, reward_shift=-5)
    learner = learner_of(agent, offline=rows(1000, 1.0))
    feed(learner, rows(3, 2.0))
    batch = learner.replay.sample(32, 0.5, np.random.default_rng(0))
    assert batch.rewards.tolist() == [5] * 16 + [15] * 16


@pytest.mark.parametrize(("terminal", "tails"), [(False, [1 / 8, 1 / 4, 1 / 2]), (True, [0, 0, 0])])
def test_n_step_rows_stop_at_the_end_of_their_episode(terminal, tails):
    learner, states = learner_of(small_agent("td3", return_steps=3, discount=0.5)), np.eye(5, 2)
    states[:, 0] = range(5)
    ends = np.array([False, False, False, terminal])
    episode = Transitions(states[:4], np.zeros((4, 1)), np.array([8.0, 4, 2, 1]), states[1:], ends)
    feed(learner, episode, episode_over=True)
    feed(learner, rows(1, 100.0))
    batch = learner.replay.sample(200, 0, np.random.default_rng(0))
    columns = batch.rewards, batch.next_observations[:, 0], batch.discounts
    assert set(zip(*(column.tolist() for column in columns), strict=True)) == {
        (8 + 2 + 0.5, 3, 1 / 8),
        (4 + 1 + 0.25, 4, tails[0]),
        (2 + 0.5, 4, tails[1]),
        (1, 4, tails[2]),
        (100, 0, 0.5),
    }


def test_a_full_buffer_drops_its_oldest_online_rows_and_keeps_the_dataset():
    learner = learner_of(small_agent(), offline=rows(5, 1.0))
    feed(learner, rows(60, 2.0))
    feed(learner, rows(100, 3.0))
    batch = learner.replay.sample(2000, 0.25, np.random.default_rng(0))
    assert set(batch.rewards.tolist()) == {1, 3}


def test_a_loss_that_overflows_stops_the_run():
    learner = learner_of(small_agent())
    feed(learner, rows(10, 1e30))
    learner.update()
    with pytest.raises(advisor.TrainingError, match="diverged"):
        learner.metrics()


def test_a_checkpoint_is_a_copy():
    agent = small_agent(temperature=0.2)
    learner = learner_of(replace(agent))
    before, x = learner.checkpoint(), np.ones((1, 2))
    feed(learner, rows(10, 1.0))
    learner.update()
    assert before(x) == agent(x) != learner.checkpoint()(x)
    assert math.isclose(before.settings.temperature, 0.2, rel_tol=1e-6)
