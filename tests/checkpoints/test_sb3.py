"""Stable-Baselines3 and sb3-contrib are the reference: they write each file and give its values."""

import base64
import json
import pickle
import shutil
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import TQC, TRPO, RecurrentPPO
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from advisor_rl.checkpoints import load_checkpoint
from advisor_rl.errors import InputError, NoVerdictError
from advisor_rl.layout import TIME_LEFT
from support.checkpoints import (
    Bomb,
    Toy,
    assert_same,
    bound,
    facts,
    logged,
    observations,
    stretched,
)

X = observations()
NAMED_X = {"goal": X[:, :1], "state": X[:, 1:]}


def trained(algorithm, env=None, steps=20, policy_kwargs=(), callback=None, **settings):
    env = Toy() if env is None else env
    policy = "MultiInputPolicy" if env.observation_space.shape is None else "MlpPolicy"
    if algorithm in (PPO, A2C, TRPO, RecurrentPPO):
        settings |= {"n_steps": 10} | ({} if algorithm is A2C else {"batch_size": 10})
    else:
        settings |= {"learning_starts": steps - 4, "buffer_size": 300, "batch_size": 8}
    policy = "MlpLstmPolicy" if algorithm is RecurrentPPO else policy
    policy_kwargs = {"net_arch": [7, 5], **dict(policy_kwargs)}
    model = algorithm(policy, env, policy_kwargs=policy_kwargs, seed=0, **settings)
    return model.learn(steps, callback)


def saved(model, folder):
    model.save(folder / "model.zip")
    return folder / "model.zip"


def normalising(env=Toy, **settings):
    return VecNormalize(DummyVecEnv([lambda: Monitor(env())]), **settings)


def own_values(model, x, actions):
    inputs, unit = model.policy.obs_to_tensor(x)[0], model.policy.scale_action(actions)
    with torch.no_grad():
        values = model.critic(inputs, torch.tensor(unit, dtype=torch.float32))
    return values.mean(-1).T if isinstance(model, TQC) else torch.cat(values, 1).T


@pytest.mark.parametrize(
    ("algorithm", "policy_kwargs", "settings"),
    [
        (SAC, {"activation_fn": torch.nn.ELU, "n_critics": 3}, {}),
        (SAC, {"clip_mean": 0.5}, {"use_sde": True}),
        (SAC, {"net_arch": {"pi": [], "qf": [4, 4, 4]}}, {}),
        (TQC, {"activation_fn": torch.nn.LeakyReLU}, {}),
        (TD3, {"activation_fn": torch.nn.Tanh}, {}),
        (DDPG, {}, {}),
        (PPO, {}, {}),
        (PPO, {"squash_output": True, "activation_fn": torch.nn.SiLU}, {"use_sde": True}),
        (A2C, {"activation_fn": torch.nn.ReLU, "ortho_init": False}, {}),
        (TRPO, {}, {}),
    ],
)
def test_actions_and_values_are_the_librarys_own(algorithm, policy_kwargs, settings, tmp_path):
    model, x = trained(algorithm, policy_kwargs=policy_kwargs, **settings), X - X.mean(0)
    checkpoint = bound(saved(model, tmp_path))
    assert checkpoint.format.endswith(algorithm.__name__)
    assert not checkpoint.unproved
    assert set(facts(checkpoint)) == {"activation", "normaliser", "action scaling", "key order"}
    assert_same(checkpoint(x), model.predict(x, deterministic=True)[0])
    assert (checkpoint.settings.algorithm == "sac") == (algorithm in (SAC, TQC))
    assert (checkpoint.critic is not None) == hasattr(model, "critic")
    if checkpoint.critic:
        actions = stretched(np.tanh(x[:, :2]))
        assert_same(checkpoint.q_values(x, actions), own_values(model, x, actions).numpy())


def test_sac_hands_on_its_training_state(tmp_path):
    settings = {"gamma": 0.9, "tau": 0.02, "target_entropy": -0.5}
    model = trained(SAC, learning_rate=lambda left: 1e-3 * (1 + left), **settings)
    checkpoint = load_checkpoint(saved(model, tmp_path))
    ours, critic = checkpoint.settings, checkpoint.critic
    assert (ours.discount, ours.polyak, ours.target_entropy, ours.batch_size) == (
        0.9,
        0.02,
        -0.5,
        8,
    )
    assert ours.actor_lr == ours.critic_lr == ours.temperature_lr == 1e-3
    assert ours.temperature == pytest.approx(model.log_ent_coef.exp().item())
    assert torch.equal(critic.target["1.weight"][1], model.critic_target.qf1[2].weight)
    slot = model.critic.optimizer.state[model.critic.qf1[2].weight]
    assert torch.equal(critic.moments.second["1.weight"][1], slot["exp_avg_sq"])
    assert critic.moments.steps == 4
    slot = model.actor.optimizer.state[model.actor.log_std.bias]
    assert torch.equal(checkpoint.actor.network.moments.first["2.bias"][0, 2:], slot["exp_avg"])
    assert list(checkpoint.training_returns) == [e["r"] for e in model.ep_info_buffer]


def test_a_fixed_temperature_and_a_spent_schedule(tmp_path):
    model = trained(SAC, ent_coef=0.3, learning_rate=lambda left: 1e-2 * left)
    ours = load_checkpoint(saved(model, tmp_path)).settings
    assert (ours.temperature, ours.temperature_lr, ours.actor_lr) == (0.3, 0, 3e-4)


def test_td3_hands_on_its_noise_and_its_target_actor(tmp_path):
    noise = NormalActionNoise(np.zeros(2), np.full(2, 0.25))
    model = trained(TD3, action_noise=noise, policy_delay=3, target_policy_noise=0.15)
    checkpoint = load_checkpoint(saved(model, tmp_path))
    ours = checkpoint.settings
    assert (ours.exploration_noise, ours.policy_delay, ours.target_noise) == (0.25, 3, 0.15)
    assert ours.actor_critics == "first"
    target = checkpoint.actor.network.target["0.weight"][0]
    assert torch.equal(target, model.actor_target.mu[0].weight)


@pytest.mark.parametrize(("algorithm", "sde"), [(PPO, False), (SAC, False), (SAC, True)])
def test_the_spread_is_the_librarys_own(algorithm, sde, tmp_path):
    model = trained(algorithm, use_sde=sde)
    actor, x = load_checkpoint(saved(model, tmp_path)).actor, torch.tensor(model._last_obs).float()
    ours = actor.head.log_std(actor.network.mlp(actor.network.weights, x)[0]).exp().numpy()
    with torch.no_grad():
        if algorithm is PPO:
            ours, theirs = ours * actor.action_scale.radius, model.policy.get_distribution(x)
        else:
            model.actor.action_log_prob(x)
            theirs = model.actor.action_dist
    assert_same(ours, theirs.distribution.stddev.detach().numpy())


@pytest.mark.parametrize("keys", [None, ["goal"]])
def test_dict_observations_under_vecnormalize(keys, tmp_path):
    env = normalising(lambda: Toy(named=True), norm_obs_keys=keys, clip_obs=1.5)
    model = trained(SAC, env, policy_kwargs={"activation_fn": torch.nn.Tanh})
    env.save(tmp_path / "any name.pkl")
    expected = model.predict(env.normalize_obs(NAMED_X), deterministic=True)[0]
    for source in (saved(model, tmp_path), model):
        checkpoint = bound(source, lambda: Toy(named=True))
        assert checkpoint.layout.keys == ("goal", "state")
        assert_same(checkpoint(X), expected)
        assert checkpoint.settings.reward_scale == pytest.approx(
            env.normalize_reward(np.ones(1))[0]
        )


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_each_checkpoint_gets_the_statistics_of_its_own_step(algorithm, tmp_path):
    callback = CheckpointCallback(20, str(tmp_path), save_vecnormalize=True)
    trained(algorithm, normalising(), steps=40, callback=callback)
    for step in (20, 40):
        with (tmp_path / f"rl_model_vecnormalize_{step}_steps.pkl").open("rb") as stream:
            expected = pickle.load(stream).obs_rms.mean
        checkpoint = bound(tmp_path / f"rl_model_{step}_steps.zip")
        np.testing.assert_array_equal(checkpoint.actor.normalizer.mean, expected)

    (tmp_path / "rl_model_vecnormalize_20_steps.pkl").unlink()
    final = tmp_path / "rl_model_vecnormalize_40_steps.pkl"
    with pytest.raises(NoVerdictError, match=r"cannot be matched to its step.*--normalizer"):
        bound(tmp_path / "rl_model_20_steps.zip")
    assert not bound(tmp_path / "rl_model_20_steps.zip", normalizer=final).unproved


def test_without_its_statistics_a_checkpoint_opens_but_does_not_bind(tmp_path):
    path = saved(trained(SAC, normalising()), tmp_path)
    assert facts(load_checkpoint(path))["normaliser"].value == "missing"
    with pytest.raises(NoVerdictError, match=r"VecNormalize.*vecnormalize\.pkl"):
        bound(path)
    assert bound(path, normalizer="none").actor.normalizer is None
    approximate = bound(path, data=logged(X, X[:, :2]), normalizer="dataset")
    assert_same(approximate.actor.normalizer.mean, X.mean(0))
    assert approximate.critic is None
    assert "approximation" in approximate.unproved[0].source


def test_another_runs_statistics_are_not_picked_up(tmp_path):
    trained(PPO, env := normalising())
    env.save(tmp_path / "vecnormalize.pkl")
    for algorithm in (PPO, SAC):
        assert bound(saved(trained(algorithm), tmp_path)).actor.normalizer is None


def test_scaled_rewards_without_their_scale_cost_only_the_critic(tmp_path):
    checkpoint = bound(saved(trained(SAC, normalising(norm_obs=False)), tmp_path))
    assert checkpoint.critic is None
    assert not checkpoint.unproved


@pytest.mark.parametrize("steps", [200, 230])
def test_float32_observations_still_show_whether_they_were_normalised(steps, tmp_path):
    plain = saved(trained(SAC, gym.make("Pendulum-v1"), steps), tmp_path)
    assert not bound(plain, "Pendulum-v1", simulator=True).unproved
    wrapped = saved(trained(SAC, normalising(lambda: gym.make("Pendulum-v1")), steps), tmp_path)
    try:
        assert bound(wrapped, "Pendulum-v1", simulator=True).unproved[0].name == "normaliser"
    except NoVerdictError as error:
        assert "VecNormalize" in str(error)


def test_a_policy_trained_on_rescaled_actions_has_two_readings(tmp_path):
    model = trained(SAC, Toy(-np.ones(2), np.ones(2)))
    checkpoint, unit = bound(saved(model, tmp_path)), model.predict(X, deterministic=True)[0]
    assert [fact.name for fact in checkpoint.unproved] == ["action scaling"]
    assert_same(checkpoint(X), stretched(unit))
    assert_same(checkpoint.alternatives[0](X), unit)


def test_the_zoos_config_names_the_environment_and_a_time_feature(tmp_path):
    trained(SAC, TimeFeatureWrapper(gym.make("Pendulum-v1"))).save(tmp_path / "Pendulum-v1.zip")
    (tmp_path / "Pendulum-v1").mkdir()
    (tmp_path / "Pendulum-v1" / "config.yml").write_text(
        "!!python/object/apply:collections.OrderedDict\n- - - env_wrapper\n"
        "    - - sb3_contrib.common.wrappers.TimeFeatureWrapper\n      - rl_zoo3.wrappers.Delay\n"
        "  - - n_timesteps\n    - 20\n"
    )
    checkpoint = load_checkpoint(tmp_path)
    assert checkpoint.layout.parts == (("", 3), (TIME_LEFT, 1))
    assert (checkpoint.env.id, checkpoint.env.wrappers) == ("Pendulum-v1", ("Delay",))


def test_a_recurrent_policy_remembers_until_it_is_reset(tmp_path):
    model = trained(RecurrentPPO, policy_kwargs={"lstm_hidden_size": 4, "ortho_init": False})
    x, memory, expected = X[:5] - X.mean(0), None, []
    for row in x:
        action, memory = model.predict(row, memory, deterministic=True)
        expected.append(action)
    policy = bound(saved(model, tmp_path)).policy
    for _ in range(2):
        policy.reset()
        assert_same(np.concatenate([policy(row[None]) for row in x]), np.array(expected))


class Squares(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 3)

    def forward(self, x):
        return x.square() / 1e4


def test_a_custom_extractor_needs_the_live_model(tmp_path):
    model = trained(SAC, policy_kwargs={"features_extractor_class": Squares})
    with pytest.raises(InputError, match=r"features extractor.*as a function"):
        load_checkpoint(saved(model, tmp_path))
    for source in (model, model.policy, model.predict):
        assert_same(bound(source)(X), model.predict(X, deterministic=True)[0])


def test_discrete_actions_are_refused(tmp_path):
    with pytest.raises(InputError, match="discrete actions"):
        load_checkpoint(saved(DQN("MlpPolicy", "CartPole-v1", buffer_size=1), tmp_path))


def test_pickled_functions_are_never_unpickled(tmp_path):
    model = trained(SAC)
    bomb = base64.b64encode(pickle.dumps(Bomb(tmp_path / "ran"))).decode()
    with (
        zipfile.ZipFile(saved(model, tmp_path)) as old,
        zipfile.ZipFile(tmp_path / "b", "w") as new,
    ):
        data = json.loads(old.read("data"))
        data["lr_schedule"] = data["learning_rate"] = {":serialized:": "not even base64"}
        data["policy_class"][":serialized:"] = bomb
        data["action_noise"] = {":serialized:": bomb}
        for name in old.namelist():
            new.writestr(name, json.dumps(data) if name == "data" else old.read(name))
    assert_same(bound(tmp_path / "b")(X), model.predict(X, deterministic=True)[0])
    assert not (tmp_path / "ran").exists()


def test_the_public_ppo_hopper_gets_no_verdict_without_its_statistics(real, tmp_path):
    shutil.copy(real / "zoo/ppo-Hopper-v3/Hopper-v3.zip", tmp_path)
    with pytest.raises(NoVerdictError, match=r"vecnormalize\.pkl.*--normalizer"):
        bound(tmp_path, "Hopper-v5")


def test_settings_that_are_numpy_scalars(tmp_path):
    model = trained(TD3, gamma=np.float32(0.5), policy_delay=np.int64(3))
    settings = load_checkpoint(saved(model, tmp_path)).settings
    assert (settings.discount, settings.policy_delay) == (0.5, 3)
