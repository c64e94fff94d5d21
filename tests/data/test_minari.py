"""Datasets written by Minari itself, and ours opened by Minari itself."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces

from advisor_rl.data import EnvRecord, load_dataset, load_returns, write_minari
from advisor_rl.errors import InputError
from support.datasets import (
    assert_three_episodes,
    edit_metadata,
    episode,
    three_episodes,
    write_with_minari,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
every_storage = pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])


def box(*shape):
    return spaces.Box(-np.inf, np.inf, shape, np.float64)


def spec(**fields):
    return json.dumps({"id": "Toy-v0", "max_episode_steps": 3} | fields)


def swing(env, steps, seed):
    """An episode that is flagged as truncated wherever it stops, as Minari's collector does."""
    actions = np.random.default_rng(seed).uniform(-2, 2, (steps, 1)).astype(np.float32)
    first, _ = env.reset(seed=seed)
    states, rewards, terminations, *_ = zip(*map(env.step, actions), strict=True)
    return minari.data_collector.EpisodeBuffer(
        observations=np.array([first, *states]),
        actions=actions,
        rewards=list(rewards),
        terminations=list(terminations),
        truncations=np.arange(steps) == steps - 1,
    )


@every_storage
def test_collected_steps_equal_minaris_own_reading(storage, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = gym.make("Pendulum-v1", max_episode_steps=10)
    buffers = [swing(env, steps, seed) for seed, steps in enumerate([10] * 11 + [4])]
    theirs = minari.create_dataset_from_buffers(
        "pendulum/random-v0", buffers, env=env, data_format=storage
    )
    episodes = list(theirs.iterate_episodes())

    dataset = load_dataset("pendulum/random-v0")
    assert dataset.lengths.tolist() == [10] * 11 + [4]
    assert dataset.returns == pytest.approx([e.rewards.sum() for e in episodes[:11]])
    assert (dataset.env.id, dataset.env.horizon) == ("Pendulum-v1", 10)
    rows = dataset.transitions()
    np.testing.assert_array_equal(rows.actions, np.vstack([e.actions for e in episodes]))
    following = np.vstack([e.observations[1:] for e in episodes])
    np.testing.assert_array_equal(rows.next_observations, following)
    np.testing.assert_array_equal(load_returns("pendulum/random-v0"), dataset.returns)
    filtered = theirs.filter_episodes(lambda e: e.id in (2, 10))
    np.testing.assert_array_equal(load_returns(filtered), dataset.returns[[2, 10]])


@pytest.mark.parametrize("inside", ["", "data", "data/main_data.hdf5", "data/metadata.json"])
def test_any_path_into_the_dataset_opens_it(inside, tmp_path):
    folder = write_with_minari(tmp_path / "d", three_episodes(), env_spec=spec())
    dataset = load_dataset(folder / inside)
    assert_three_episodes(dataset)
    assert dataset.env == EnvRecord("Toy-v0", horizon=3)


@every_storage
def test_nested_parts_follow_the_space_and_images_are_left_out(storage, tmp_path):
    camera = spaces.Box(0, 255, (32, 32, 3), np.uint8)
    space = spaces.Dict([("z", box(2)), ("camera", camera), ("a", spaces.Tuple([box(1), box(2)]))])
    rng = np.random.default_rng(0)
    parts = {
        "a": (rng.normal(size=(3, 1)), rng.normal(size=(3, 2))),
        "camera": rng.integers(0, 255, (3, 32, 32, 3), np.uint8),
        "z": rng.normal(size=(3, 2)),
    }
    item = episode([1, 2]) | {"observations": parts, "infos": {"success": np.array([0, 0, 1])}}
    dataset = load_dataset(write_with_minari(tmp_path / "d", [item], storage, space))
    assert dataset.layout.parts == (("z", 2), ("a/0", 1), ("a/1", 2))
    np.testing.assert_array_equal(dataset.observations, np.hstack([parts["z"], *parts["a"]])[:-1])
    assert "camera" in dataset.notes[0]
    assert dataset.successes.tolist() == [True]


def test_logging_wrappers_are_dropped_and_others_are_kept(tmp_path):
    names = ["Monitor", "RecordEpisodeStatistics", "NormalizeReward"]
    wrappers = [{"name": name, "entry_point": f"x:{name}", "kwargs": None} for name in names]
    folder = write_with_minari(
        tmp_path / "d",
        three_episodes(),
        env_spec=spec(additional_wrappers=wrappers, kwargs={"g": 10, "render_mode": "human"}),
        eval_env_spec=spec(kwargs={"g": 3}),
        ref_min_score=-5,
        ref_max_score=20,
    )
    dataset = load_dataset(folder)
    assert dataset.env == EnvRecord("Toy-v0", {"g": 10}, 3, ("NormalizeReward",))
    assert dataset.evaluation_env == EnvRecord("Toy-v0", {"g": 3}, 3)
    assert dataset.reference_scores == (-5, 20)


def test_data_with_no_spec_loads_without_importing_any_environment(tmp_path):
    folder = write_with_minari(tmp_path / "d", three_episodes())
    script = (
        "import sys; from advisor_rl.data import load_dataset;"
        "print(load_dataset(sys.argv[1]).returns.sum(),"
        "{'gymnasium', 'minari', 'torch', 'pandas', 'scipy', 'pyarrow'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, folder], text=True)
    assert output.strip() == "18.5 set()"


def test_a_stale_count_hides_no_episodes(tmp_path):
    dataset = load_dataset(write_with_minari(tmp_path / "d", three_episodes(), total_episodes=2))
    assert_three_episodes(dataset)
    assert "all 3 were read" in dataset.notes[0]


def test_a_missing_episode_is_refused(tmp_path):
    folder = write_with_minari(tmp_path / "d", three_episodes(), "arrow")
    shutil.rmtree(folder / "data" / "1")
    with pytest.raises(InputError, match="2 of its 3 episodes"):
        load_returns(folder)


def test_damaged_metadata_is_named(tmp_path):
    folder = write_with_minari(tmp_path / "d", three_episodes())
    edit_metadata(folder, env_spec="{")
    with pytest.raises(InputError, match=r"metadata\.json is cut off or damaged"):
        load_dataset(folder)


def test_an_absent_id_gives_the_download_command(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "none"))
    with pytest.raises(InputError, match="minari download D4RL/door/human-v2"):
        load_dataset("D4RL/door/human-v2")
    assert not (tmp_path / "none").exists()


def write(dataset, folder, space=None, env_spec=None):
    return write_minari(
        dataset, folder, env_spec=env_spec, observation_space=space or box(2), action_space=box(1)
    )


def test_minari_opens_what_we_write(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    dataset = replace(load_dataset(three_episodes()), successes=np.array([False, True, False]))
    write(dataset, tmp_path / "ours-v0", env_spec=gym.make("Pendulum-v1", max_episode_steps=3).spec)
    theirs = minari.load_dataset("ours-v0")
    assert (theirs.id, theirs.total_steps) == ("ours-v0", 8)
    assert theirs.recover_environment().spec.max_episode_steps == 3
    for written, expected in zip(theirs, three_episodes(), strict=True):
        for key, values in expected.items():
            np.testing.assert_array_equal(getattr(written, key), values)
    again = load_dataset("ours-v0")
    assert_three_episodes(again)
    assert again.successes.tolist() == [False, True, False]


def test_parts_are_written_under_their_names(tmp_path):
    parts = {"a": np.arange(6.0).reshape(3, 2), "b": np.ones((3, 1))}
    dataset = load_dataset([episode([1, 2]) | {"observations": parts}], observation_keys=["b", "a"])
    folder = write(dataset, tmp_path / "my data", spaces.Dict(a=box(2), b=box(1)))
    written = minari.MinariDataset(folder / "data")[0].observations
    np.testing.assert_equal(written, parts)


def test_a_spec_that_holds_a_function_is_left_out(tmp_path):
    env_spec = gym.envs.registration.EnvSpec("Toy-v0", entry_point=lambda: None)
    folder = write(load_dataset(three_episodes()), tmp_path / "d", env_spec=env_spec)
    assert minari.MinariDataset(folder / "data").env_spec is None


def test_writing_never_replaces_a_file_or_leaves_half_a_dataset(tmp_path):
    dataset = load_dataset(three_episodes())
    with pytest.raises(InputError, match=r"shape \(5,\)"):
        write(dataset, tmp_path, box(5))
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "mine.txt").write_text("mine")
    for target in (tmp_path, tmp_path / "mine.txt"):
        with pytest.raises(InputError, match="already exists"):
            write(dataset, target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
