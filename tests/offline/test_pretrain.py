import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import advisor
from advisor import pretraining
from advisor.cli import app
from advisor_rl.data.dataset import EnvRecord
from support.tasks import Dial, dial, dial_data

METHODS = ["bc", "calql", "rebrac"]
STATES = np.random.default_rng(1).uniform(-1, 1, (200, 2)).astype(np.float32)


@pytest.fixture
def run(tmp_path):
    folders = (tmp_path / str(i) for i in range(100))

    def pretrain(method, data, env=None, **options):
        options = {"steps": 2, "hidden": [16], "out": next(folders), "device": "cpu"} | options
        return advisor.pretrain(method, data, env, **options)

    return pretrain


def scattered(low=-1, high=1):
    """Uniform actions that are paid as they are, so the best lies far from the mean."""
    actions = np.random.default_rng(0).uniform(low, high, (2000, 1)).astype(np.float32)
    return dial_data(0) | {"actions": actions, "rewards": actions[:, 0]}


def one_step_episodes(data):
    return data | {"terminals": np.ones(2000, bool), "timeouts": np.zeros(2000, bool)}


def test_bc_recovers_a_rule_from_data_without_rewards_in_its_own_units(run):
    data = dial_data(0)
    del data["rewards"]
    data["actions"] = 30 + 10 * data["observations"][:, :1]
    for name in ("observations", "next_observations"):
        data[name] = 500 + 100 * data[name]
    result = run("bc", data, steps=800, hidden=[64])
    assert np.abs(result.policy(500 + 100 * STATES) - 30 - 10 * STATES[:, :1]).mean() < 0.3
    assert result.final_return is None
    assert "range of the logged actions" in result.notes[-1]
    with pytest.raises(advisor.InputError, match="has no rewards"):
        run("calql", data)


@pytest.mark.parametrize(("method", "least"), [("calql", 2), ("rebrac", 5)])
def test_offline_rl_beats_the_data(run, monkeypatch, method, least):
    presets = pretraining.PRESETS[method]
    # A quick critic, so that 400 updates of 16 units suffice.
    small = replace(presets["default"].settings, batch_size=64, cql_samples=4, critic_lr=3e-3)
    monkeypatch.setitem(presets, "default", replace(presets["default"], settings=small))
    result = run(method, one_step_episodes(scattered()), dial, steps=400, simulator=True)
    assert result.final_return > least  # the data's policy earns 0


@pytest.mark.parametrize("method", METHODS)
def test_the_folder_is_a_checkpoint_that_fine_tunes_with_no_option(run, real, tmp_path, method):
    data = real / "imitation/final.npz"
    result = run(method, data, "Pendulum-v1")
    returns = advisor.rollout_returns(result.folder, episodes=10)
    assert returns.mean() == pytest.approx(result.final_return)
    assert result.policy.facts and not result.policy.unproved
    summary = json.loads((result.folder / "summary.json").read_text())
    assert summary["final_return"] == result.final_return
    tuned = advisor.finetune(
        result.folder, steps=6, out=tmp_path / "tuned", recipe="minimal", eval_episodes=2
    )
    assert tuned.initial_return == pytest.approx(returns[:2].mean(), rel=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_a_seed_fixes_the_run_and_the_global_one_is_left_alone(run, method):
    state = torch.get_rng_state()
    first, again, other = (run(method, scattered(), seed=s).policy(STATES) for s in (1, 1, 2))
    assert np.array_equal(first, again) and not np.allclose(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_a_possible_robot_gives_its_bounds_and_is_never_moved(run):
    robot = Dial()
    result = run("rebrac", dial_data(0.2), robot)
    assert (robot.actions, robot.resets, robot.closed) == ([], 0, False)
    assert result.final_return is None
    assert result.policy.actor.action_scale.radius == [1]


def test_missing_bounds_come_from_the_data(run):
    unbounded = Dial()
    unbounded.action_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    for env in (None, unbounded):
        scale = run("calql", scattered(2, 6), env).policy.actor.action_scale
        assert (*scale.center, *scale.radius) == pytest.approx((4, 2), abs=0.01)


def test_the_datasets_environment_need_not_be_installed(run):
    data = replace(advisor.load_dataset(scattered()), env=EnvRecord("Absent-v0"))
    assert "environment is left out" in " ".join(run("bc", data).notes)
    with pytest.raises(advisor.InputError, match="Absent"):
        run("bc", data, "Absent-v0")


@pytest.mark.parametrize("method", METHODS)
def test_unclipped_actions_and_time_limits_stored_as_terminals_change_nothing(run, method):
    messy = scattered(-3, 3)
    clean = messy | {"actions": messy["actions"].clip(-1, 1)}
    messy |= {"terminals": messy["timeouts"], "timeouts": messy["terminals"]}
    first, second = (run(method, data, dial, steps=6).policy(STATES) for data in (clean, messy))
    assert np.array_equal(first, second)


@pytest.mark.parametrize("method", ["calql", "rebrac"])
def test_the_units_of_the_rewards_change_nothing(run, method):
    data = scattered()
    small, large = (
        run(method, data | {"rewards": unit * data["rewards"]}, steps=6).policy for unit in (1, 512)
    )
    assert np.allclose(small(STATES), large(STATES), atol=1e-6)
    assert large.settings.reward_shift == 0


@pytest.mark.parametrize(("method", "summary"), [("calql", np.max), ("rebrac", np.mean)])
def test_q_starts_at_the_datas_returns(run, method, summary):
    policy = run(method, scattered() | {"rewards": np.ones(2000)}, steps=1).policy
    returns = 10 * (1 - 0.99 ** np.arange(1, 11)) / 0.01
    q = policy.q_values(STATES, STATES[:, :1])
    assert q.mean() == pytest.approx(summary(returns), abs=2)


ONCE, HELD = np.arange(2000) % 10 == 4, np.arange(2000) % 10 // 4


@pytest.mark.parametrize(
    ("preset", "rewards", "transform", "noted"),
    [
        ("maze", ONCE, (10, -5), False),
        ("maze", ONCE / 2, (20, 0), True),
        ("adroit", ONCE - 1, (10, 5), False),
        ("adroit", ONCE * 10.1 - 0.1, (10 / 10.1, 0), True),
        ("kitchen", HELD, (1, -4), False),
        ("kitchen", ONCE, (10, 0), True),
        ("locomotion", ONCE * 3, (1, 0), False),
    ],
)
def test_a_published_transform_is_used_only_on_its_own_rewards(
    run, preset, rewards, transform, noted
):
    data = scattered() | {"rewards": rewards.astype(float)}
    result = run("calql", data, dial, preset=preset)
    settings = result.policy.settings
    assert (settings.reward_scale, settings.reward_shift) == pytest.approx(transform)
    assert any("other rewards" in note for note in result.notes) == noted


@pytest.mark.parametrize(
    ("env", "preset"),
    [
        ("Ant-v5", "locomotion"),
        ("AntMaze_UMaze-v5", "maze"),
        ("AdroitHandPen-v1", "adroit"),
        ("FrankaKitchen-v1", "kitchen"),
        ("Pendulum-v1", "default"),
        ("MyHopper-v0", "default"),
        (None, "default"),
    ],
)
def test_the_preset_goes_by_the_id(env, preset):
    assert pretraining.domain_of(env) == preset


def test_sizes_come_from_the_preset_unless_given(run):
    own = run("rebrac", scattered(), preset="maze", hidden=None, steps=1).policy
    assert own.actor.network.mlp.sizes == (2, 256, 256, 256, 1)
    assert own.critic.mlp.sizes == (3, 256, 256, 256, 1)
    given = run("rebrac", scattered(), hidden=[8, 4], critics=5).policy.critic.mlp
    assert (given.sizes, given.members) == ((3, 8, 4, 1), 5)


@pytest.mark.parametrize("stop", [KeyboardInterrupt, MemoryError])
def test_a_stopped_run_leaves_a_checkpoint(run, tmp_path, stop):
    def listen(progress):
        if progress.done == 250:
            raise stop

    with pytest.raises(stop):
        run("rebrac", scattered(), steps=1000, out=tmp_path / "run", on_progress=listen)
    assert advisor.load_checkpoint(tmp_path / "run").critic.moments.steps == 250


@pytest.mark.parametrize(
    ("method", "changes", "options", "message"),
    [
        ("iql", {}, {}, "no method iql"),
        ("calql", {}, {"preset": "moon"}, "no preset moon"),
        ("calql", {}, {"steps": 0}, "--steps is 0"),
        ("calql", {}, {"hidden": []}, "--hidden"),
        ("calql", {}, {"hidden": [10**6]}, "--hidden"),
        ("calql", {}, {"critics": 10**6}, "critics must be from"),
        ("bc", {}, {"critics": 2}, "no critic"),
        ("bc", {}, {"env": "Pendulum-v1"}, "observations"),
        ("calql", {"rewards": np.zeros(2000)}, {}, "Every reward"),
        ("rebrac", {"rewards": np.zeros(2000)}, {}, "Every reward"),
    ],
)
def test_bad_input_is_named_and_leaves_no_folder(run, tmp_path, method, changes, options, message):
    with pytest.raises(advisor.InputError, match=message):
        run(method, scattered() | changes, **options)
    assert not any(tmp_path.iterdir())


def test_the_recorded_command_has_the_options_that_were_changed(run):
    def recorded(**options):
        folder = run("bc", scattered(), **options).folder
        return json.loads((folder / "settings.json").read_text())["command"]

    assert "--save-every 5 --tensorboard" in recorded(save_every=5, tensorboard=True)
    plain = recorded()
    assert not any(name in plain for name in ("--save-every", "--tensorboard", "--precision"))


def test_data_without_rewards_is_cloned_though_its_environment_does_not_fit(run):
    data = replace(advisor.load_dataset(scattered()), rewards=None, env=EnvRecord("Pendulum-v1"))
    assert any("environment is left out" in note for note in run("bc", data).notes)


def test_the_command(tmp_path):
    np.savez(tmp_path / "data.npz", **scattered())

    def command(out, *more):
        words = ["pretrain", "rebrac", "--data", str(tmp_path / "data.npz"), "--steps", "2"]
        return CliRunner().invoke(app, [*words, "--out", str(tmp_path / out), *more])

    printed = json.loads(command("a", "--hidden", "8,4", "--no-compile", "--json").stdout)
    assert (printed["method"], printed["final_return"]) == ("rebrac", None)
    assert advisor.load_checkpoint(printed["folder"]).actor.network.mlp.sizes == (2, 8, 4, 1)
    assert "without a simulator" in command("b").stdout
    for refused, cause in ((command("a"), "already holds"), (command("c", "--hidden", "8x"), "8x")):
        assert refused.exit_code == 2 and cause in refused.stderr
