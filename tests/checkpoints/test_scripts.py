"""CORL and CleanRL are scripts, not packages: the files here follow their source."""

import json

import numpy as np
import pytest
import torch

from advisor_rl.checkpoints import load_checkpoint
from advisor_rl.checkpoints.normalizers import best_observations
from advisor_rl.data import load_dataset
from advisor_rl.errors import InputError, NoVerdictError
from support.checkpoints import (
    HIGH,
    LOW,
    Toy,
    assert_same,
    bound,
    facts,
    logged,
    observations,
    perceptron,
    run,
    stretched,
)

X = observations(256)
STANDARD = (X - X.mean(0)) / (X.std(0) + 1e-3)
ACTIONS = np.tanh(STANDARD[:, :2]) * 2
CRITICS = [perceptron(5, 8, 8, 1, seed=seed) for seed in (1, 2)]


def symmetric():
    return Toy([-2, -2], [2, 2])


def named(module, prefix):
    return {f"{prefix}.{key}": tensor for key, tensor in module.state_dict().items()}


def stepped(module):
    """The state of an optimiser that has taken one step, too small to change the module."""
    adam = torch.optim.Adam(module.parameters(), 1e-30)
    module(torch.ones(module[0].in_features)).sum().backward()
    adam.step()
    return adam.state_dict()


def values(x, actions):
    return np.stack([run(critic, x, actions)[:, 0] for critic in CRITICS])


def write(folder, content, **config):
    torch.save(content, folder / "checkpoint.pt")
    if config:
        lines = (f"{key}: {value}\n" for key, value in {"checkpoints_path": "x", **config}.items())
        (folder / "config.yaml").write_text("".join(lines))
    return folder / "checkpoint.pt"


def td3_bc(actor):
    content = {"actor": named(actor, "net"), "actor_optimizer": stepped(actor), "total_it": 1}
    for i, critic in enumerate(CRITICS, 1):
        content |= {f"critic_{i}": named(critic, "net"), f"critic_{i}_optimizer": stepped(critic)}
    return content


@pytest.mark.parametrize("normalised", [True, False])
def test_corls_unsaved_normaliser_is_established_from_the_dataset(normalised, tmp_path):
    actor, inputs = perceptron(3, 16, 16, 2), STANDARD if normalised else X
    if not normalised:  # as training on raw states would leave it
        actor[0].bias.data -= 100 * actor[0].weight.data[:, 1]
    expected = 2 * np.tanh(run(actor, inputs))
    noisy = expected + 0.2 * expected.std(0) * np.random.default_rng(0).normal(size=expected.shape)
    checkpoint = bound(write(tmp_path, td3_bc(actor)), symmetric, logged(X, noisy))
    assert_same(checkpoint(X), expected)
    assert_same(checkpoint.q_values(X, ACTIONS), values(inputs, ACTIONS))
    assert not checkpoint.unproved
    assert not checkpoint.alternatives
    assert "for the best other reading" in facts(checkpoint)["normaliser"].source


def test_corl_without_its_dataset(tmp_path):
    path = write(tmp_path, td3_bc(perceptron(3, 8, 2)))
    with pytest.raises(InputError, match=r"normalised by its training data.*--data"):
        bound(path, symmetric)
    path = write(tmp_path, td3_bc(perceptron(3, 8, 2)), normalize="false", discount=0.9)
    checkpoint = bound(path, lambda: Toy([-1, -1], [1, 1]))
    assert (checkpoint.settings.discount, checkpoint.critic.moments.steps) == (0.9, 1)
    assert not checkpoint.unproved


class Scalar(torch.nn.Module):
    def __init__(self, value):
        super().__init__()
        self.constant = torch.nn.Parameter(torch.tensor(value))


def cql(actor):
    state = named(actor, "base_network")
    state |= named(Scalar(0.5), "log_std_multiplier") | named(Scalar(-1.0), "log_std_offset")
    content = {"actor": state, "sac_log_alpha": Scalar(-2.0), "total_it": 1}
    for i, critic in enumerate(CRITICS, 1):
        content[f"critic{i}"] = content[f"critic{i}_target"] = named(critic, "network")
    return content


def test_corls_cql(tmp_path):
    actor = perceptron(3, 8, 4)
    rewards = {"normalize_reward": "true", "reward_scale": 10.0, "reward_bias": -5.0}
    path = write(tmp_path, cql(actor), env="antmaze-umaze-v2", **rewards)
    checkpoint, output = bound(path, symmetric, logged(X, ACTIONS)), run(actor, STANDARD)
    assert_same(checkpoint(X), 2 * np.tanh(output[:, :2]))
    assert_same(checkpoint.q_values(X, ACTIONS), values(STANDARD, ACTIONS))
    ours, settings = checkpoint.actor, checkpoint.settings
    log_std = ours.head.log_std(ours.network.mlp(ours.network.weights, ours.inputs(X))[0])
    assert_same(log_std.numpy(), (0.5 * output[:, 2:] - 1).clip(-20, 2))
    assert (settings.algorithm, settings.reward_scale, settings.reward_shift) == ("sac", 10, -5)
    assert settings.temperature == pytest.approx(np.exp(-2))
    assert not settings.backup_entropy

    path = write(tmp_path, cql(actor), env="hopper-medium-v2", **rewards)
    assert load_checkpoint(path).critic is None  # its units depend on the dataset's returns


@pytest.mark.parametrize("kind", ["IQL", "AWAC", "SAC-N"])
def test_corls_other_layouts(kind, tmp_path):
    actor, inputs = perceptron(3, 8, 8, 2), X if kind == "SAC-N" else STANDARD
    output = run(actor, inputs)
    if kind == "IQL":
        state = {"log_std": torch.zeros(2), **named(actor, "net.net")}
        critics = named(CRITICS[0], "q1.net") | named(CRITICS[1], "q2.net")
        content, expected = {"qf": critics, "total_it": 1}, 2 * np.tanh(output)
    elif kind == "AWAC":
        state, expected = {"_log_std": torch.zeros(2), **named(actor, "_mlp")}, output
        content = {f"critic_{i}": named(c, "_mlp") for i, c in enumerate(CRITICS, 1)}
    else:
        state = named(actor[:4], "trunk") | named(actor[4], "mu") | named(actor[4], "log_sigma")
        one, two = (named(critic, "critic") for critic in CRITICS)
        stacked = {k: torch.stack([torch.atleast_2d(t[k].t()) for t in (one, two)]) for k in one}
        content = {"critic": stacked, "target_critic": stacked, "log_alpha": 0.0}
        expected = np.tanh(output)
    path = write(tmp_path, {"actor": state, **content}, max_action=1.0)
    checkpoint = bound(path, symmetric, logged(X, ACTIONS))
    assert checkpoint.format == f"CORL {kind}"
    assert_same(checkpoint(X), expected)
    assert_same(checkpoint.q_values(X, ACTIONS), values(inputs, ACTIONS))


def cleanrl(module, *names):
    return {
        k: t
        for n, layer in zip(names, module[::2], strict=True)
        for k, t in named(layer, n).items()
    }


BOUNDS = {"action_scale": torch.tensor(HIGH - LOW) / 2, "action_bias": torch.tensor(HIGH + LOW) / 2}


@pytest.mark.parametrize(("kind", "count"), [("DDPG", 1), ("TD3", 2)])
def test_cleanrl_scales_actions_once_and_its_critics_take_them_scaled(kind, count, tmp_path):
    actor, folder = perceptron(3, 8, 8, 2), tmp_path / "Pendulum-v1__td3__1__1700000000"
    critics = [cleanrl(critic, "fc1", "fc2", "fc3") for critic in CRITICS[:count]]
    folder.mkdir()
    checkpoint = bound(write(folder, (BOUNDS | cleanrl(actor, "fc1", "fc2", "fc_mu"), *critics)))
    assert (checkpoint.format, checkpoint.env.id) == (f"CleanRL {kind}", "Pendulum-v1")
    assert_same(checkpoint(STANDARD), stretched(np.tanh(run(actor, STANDARD))))
    assert_same(checkpoint.q_values(STANDARD, ACTIONS), values(STANDARD, ACTIONS)[:count])


def test_cleanrls_sac_actor(tmp_path):
    actor = perceptron(3, 8, 8, 2)
    state = BOUNDS | cleanrl(actor, "fc1", "fc2", "fc_mean") | named(actor[4], "fc_logstd")
    checkpoint = bound(write(tmp_path, state))
    assert_same(checkpoint(STANDARD), stretched(np.tanh(run(actor, STANDARD))))
    assert checkpoint.actor.head.log_std_rule == "tanh"


def test_cleanrls_ppo_is_incomplete(tmp_path):
    actor = perceptron(3, 8, 8, 2, activation=torch.nn.Tanh)
    state = {"actor_logstd": torch.zeros(1, 2), **named(CRITICS[0], "critic")}
    path = write(tmp_path, state | named(actor, "actor_mean"))
    assert load_checkpoint(path).format == "CleanRL PPO"
    with pytest.raises(NoVerdictError, match=r"incomplete.*never saves.*--normalizer"):
        bound(path, data=logged(X, ACTIONS))

    estimate = bound(path, data=logged(X, run(actor, STANDARD)), normalizer="dataset")
    assert_same(estimate(X), run(actor, STANDARD))
    assert "approximation" in estimate.unproved[0].source

    np.savez(tmp_path / "statistics.npz", mean=X.mean(0), var=X.var(0))
    exact = bound(path, normalizer=tmp_path / "statistics.npz")
    assert_same(exact(X), run(actor, (X - X.mean(0)) / X.std(0)))
    assert not exact.unproved
    far = X + 12 * X.std(0)  # the script clips what it has normalised at ±10
    assert_same(exact(far), run(actor, ((far - X.mean(0)) / X.std(0)).clip(-10, 10)))


@pytest.mark.parametrize("config", [{"frac": 0.5, "discount": 0.5}, {}])
def test_corls_bc_is_normalised_by_its_best_episodes(config, tmp_path):
    # Of 32 episodes of 8 steps, the first 16 are paid sooner, and the others more.
    episode, step = np.divmod(np.arange(len(X)), 8)
    rewards = np.where(episode < 16, step == 0, 2 * (step == 7)) * (1 + episode / 100)
    kept = X[episode < 16] if config else X[episode >= 29]
    actor = perceptron(3, 16, 16, 2)
    expected = 2 * np.tanh(run(actor, (X - kept.mean(0)) / (kept.std(0) + 1e-3)))
    data = {"observations": X, "actions": expected, "rewards": rewards, "terminals": step == 7}
    content = {"actor": named(actor, "net"), "actor_optimizer": stepped(actor), "total_it": 1}
    checkpoint = bound(write(tmp_path, content, **config), symmetric, load_dataset(data))
    assert_same(checkpoint(X), expected)
    assert "best episodes" in facts(checkpoint)["normaliser"].value


def test_corls_bc_ranks_pieces_of_a_thousand_steps_without_those_that_timed_out():
    step = np.arange(3000.0)
    columns = {"observations": step, "actions": -step, "rewards": step}
    data = load_dataset(columns | {"timeouts": step % 1000 == 999})
    assert best_observations(data, 0.1, 0.99).ravel().tolist() == [*range(1001, 1999), 2000, 2001]


@pytest.mark.parametrize("prefix", ["", "obs_", "state_"])
def test_statistics_saved_by_torch(prefix, tmp_path):
    actor, mean, std = perceptron(3, 8, 2), torch.tensor(X.mean(0)), torch.tensor(X.std(0))
    torch.save({f"{prefix}mean": mean, f"{prefix}std": std}, tmp_path / "statistics.pt")
    path = write(tmp_path, td3_bc(actor))
    checkpoint = bound(path, symmetric, normalizer=tmp_path / "statistics.pt")
    assert_same(checkpoint(X), 2 * np.tanh(run(actor, (X - X.mean(0)) / X.std(0))))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_statistics_saved_as_json(encoding, tmp_path):
    actor, file = perceptron(3, 8, 2), tmp_path / "statistics.json"
    file.write_text(json.dumps({"mean": [0, 100, -1], "std": [1, 0.25, 0.1]}), encoding)
    checkpoint = bound(write(tmp_path, td3_bc(actor)), symmetric, normalizer=file)
    assert_same(checkpoint(X), 2 * np.tanh(run(actor, (X - [0, 100, -1]) / [1, 0.25, 0.1])))


def test_what_else_is_saved_with_cleanrls_networks_is_no_critic(tmp_path):
    scale = {"action_scale": torch.ones(2), "action_bias": torch.zeros(2)}
    actor = cleanrl(perceptron(3, 8, 8, 2), "fc1", "fc2", "fc_mu") | scale
    critic = cleanrl(CRITICS[0], "fc1", "fc2", "fc3")
    checkpoint = load_checkpoint(write(tmp_path, (actor, critic, {"step": 3}, 0.2)))
    assert checkpoint.format == "CleanRL DDPG"
