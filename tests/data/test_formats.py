"""Each container, holding the same three episodes."""

import json
import pickle
from types import SimpleNamespace

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from advisor_rl.data import load_dataset, load_returns, log
from advisor_rl.errors import InputError
from support.datasets import assert_three_episodes, episode, flat, three_episodes, write_hdf5


def ragged(items):
    return np.fromiter(items, object)


def table(arrays):
    return pa.table({key: np.asarray(values).tolist() for key, values in arrays.items()})


def d4rl(path):
    write_hdf5(path, flat(three_episodes()) | {"infos/qpos": np.ones((8, 2)), "metadata/a": "SAC"})


def robomimic(path):
    arrays = {"mask/train": [b"demo_0"]}
    for number, item in zip((1, 2, 10), three_episodes(), strict=True):
        states, steps = item["observations"], len(item["rewards"])
        parts = {"actions": item["actions"], "rewards": item["rewards"], "states": np.ones(steps)}
        parts |= {"dones": item["terminations"].astype(int)}
        for group, rows in (("obs", states[:-1]), ("next_obs", states[1:])):
            parts |= {f"{group}/eef": rows[:, :1], f"{group}/object": rows[:, 1:]}
            parts[f"{group}/agentview_image"] = np.zeros((steps, 84, 84, 3), np.uint8)
        arrays |= {f"data/demo_{number}/{key}": values for key, values in parts.items()}
    write_hdf5(path, arrays)


def savez(path, arrays, save=np.savez):
    with path.open("wb") as stream:
        save(stream, **arrays)


def flat_npz(path):
    savez(path, flat(three_episodes()) | {"infos": ragged([{}] * 8)}, np.savez_compressed)


def fortran_npz(path):
    savez(path, {key: np.asfortranarray(a) for key, a in flat(three_episodes()).items()})


def ragged_npz(path):
    episodes = three_episodes()
    savez(path, {key: ragged(item[key] for item in episodes) for key in episodes[0]})


def imitation(path):
    episodes, arrays = three_episodes(), flat(three_episodes())
    states = np.vstack([item["observations"] for item in episodes])
    ends = {"indices": [3, 5], "terminal": [False, True, False], "infos": ragged([{}] * 8)}
    savez(path, {"obs": states, "acts": arrays["actions"], "rews": arrays["rewards"]} | ends)


def npy(path):
    with path.open("wb") as stream:
        np.save(stream, ragged(three_episodes()))


def episode_pickle(path):
    path.write_bytes(pickle.dumps(three_episodes()))


def text_pickle(path):
    path.write_bytes(pickle.dumps({"paths": three_episodes()}, protocol=0))


def object_pickle(path):
    path.write_bytes(pickle.dumps([SimpleNamespace(**item) for item in three_episodes()]))


def flat_pickle(path):
    path.write_bytes(pickle.dumps(flat(three_episodes()), protocol=5))


def parquet(path):
    pq.write_table(table(flat(three_episodes())), path, row_group_size=3)


def feather(path):
    steps = table(flat(three_episodes()))
    with pa.ipc.new_file(path, steps.schema) as writer:
        writer.write_table(steps)


WRITERS = [
    d4rl, robomimic, flat_npz, fortran_npz, ragged_npz, imitation, npy,
    episode_pickle, text_pickle, object_pickle, flat_pickle, parquet, feather,
]  # fmt: skip


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("chunk_bytes", [2**22, 32])
def test_a_file_is_recognised_by_its_content(write, chunk_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(log, "_CHUNK_BYTES", chunk_bytes)
    write(tmp_path / "file")
    assert_three_episodes(load_dataset(tmp_path / "file"))
    assert load_returns(tmp_path / "file").tolist() == [6, 9, 3.5]


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("load", [load_dataset, load_returns])
def test_a_cut_off_file_is_refused(write, load, tmp_path):
    write(path := tmp_path / "file")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match="cut off or damaged"):
        load(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\x1f\x8b\x08\0\0\0", "Unpack it if it is compressed"),
        (b'[{"reward": 1, "done": 1}]', "is not a Minari"),
        (b"hello", "has no"),
        (pickle.dumps({"rewards": [1.0]}) * 2, "several pickles"),
    ],
)
def test_other_files_are_refused(content, message, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path / "file")


def test_a_missing_path_and_an_empty_folder_are_refused(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        load_dataset(tmp_path / "demos.npz")
    with pytest.raises(InputError, match="folder with no"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("shape", [(10**11, 1), (10**4, 10**7)])
def test_a_small_file_that_would_fill_memory_is_refused(shape, tmp_path):
    with h5py.File(tmp_path / "file", "w") as file:
        for key in ("observations", "next_observations"):
            file.create_dataset(key, shape, "f4", chunks=True)
        for key in ("actions", "rewards"):
            file.create_dataset(key, shape[:1], "f4", chunks=True)
    with pytest.raises(InputError, match="past the limit of 32 GiB"):
        load_dataset(tmp_path / "file")


@pytest.mark.parametrize("tuples", [False, True])
def test_d3rlpy(tuples, tmp_path):
    arrays = {"columns": [b"observations", b"actions"], "num_episodes": 3, "version": "2.1"}
    for i, item in enumerate(three_episodes()):
        states = item["observations"][:-1]
        parts = {"_0": states[:, :1], "_1": states[:, 1:]} if tuples else {"": states}
        arrays |= {f"observations_{i}{part}": values for part, values in parts.items()}
        arrays |= {f"actions_{i}": item["actions"], f"rewards_{i}": item["rewards"][:, None]}
        arrays[f"terminated_{i}"] = item["terminations"][-1]
    assert_three_episodes(load_dataset(write_hdf5(tmp_path / "file", arrays)), finals=False)


def test_stable_baselines_flags_mark_starts(tmp_path):
    arrays = {"obs": np.ones((7, 2)), "actions": np.ones((7, 1)), "rewards": np.arange(7.0)}
    ends = {"episode_starts": [1, 0, 0, 1, 0, 0, 1], "episode_returns": [3, 12, 6]}
    savez(tmp_path / "file", arrays | ends)
    dataset = load_dataset(tmp_path / "file")
    assert dataset.returns.tolist() == ends["episode_returns"]
    assert len(dataset.transitions().rewards) == 4


def test_isaac_lab_has_success_but_no_rewards(tmp_path):
    with h5py.File(tmp_path / "file", "w") as file:
        for i in range(2):
            demo = file.create_group(f"data/demo_{i}")
            demo.attrs["success"] = i == 0
            demo["actions"], demo["obs/actions"] = np.ones((4, 2)), np.zeros((4, 2))
            demo["obs/joint_pos"] = np.full((4, 1), 7.0)
    dataset = load_dataset(tmp_path / "file", observation_keys=["joint_pos", "actions"])
    assert dataset.rewards is None
    assert dataset.successes.tolist() == [True, False]
    assert (dataset.observations[0].tolist(), dataset.actions[0].tolist()) == ([7, 0, 0], [1, 1])


def lerobot(folder, shards):
    """Each shard has the same file name, in a chunk of its own."""
    for chunk, numbers in enumerate(shards):
        episodes = [episode([number, 1], start=10 * number) for number in numbers]
        arrays = flat(episodes)
        steps = table(
            {
                "observation.state": arrays["observations"],
                "observation.images.top": [{"bytes": b"jpeg", "path": ""}] * len(arrays["rewards"]),
                "action": arrays["actions"],
                "episode_index": np.repeat(numbers, 2),
                "frame_index": np.tile([0, 1], len(numbers)),
                "next.reward": arrays["rewards"],
                "next.done": np.ones(len(arrays["rewards"]), bool),
            }
        )
        (folder / f"data/chunk-{chunk:03}").mkdir(parents=True)
        pq.write_table(steps, folder / f"data/chunk-{chunk:03}/file-000.parquet")
    (folder / "meta").mkdir()
    pq.write_table(table({"task_index": [0]}), folder / "meta/tasks.parquet")
    info = {"total_frames": 8, "features": {"observation.images.wrist": {"dtype": "video"}}}
    (folder / "meta/info.json").write_text(json.dumps(info))


def test_lerobot_reads_every_shard_and_splits_on_the_episode_index(tmp_path):
    lerobot(tmp_path, [[0, 1], [2], [3]])
    dataset = load_dataset(tmp_path)
    assert dataset.returns.tolist() == [1, 2, 3, 4]
    assert dataset.layout.parts == (("state", 2),)
    assert ["wrist" in dataset.notes[0], "images.top" in dataset.notes[1]] == [True, True]


def test_a_shard_with_no_footer_is_named_and_gives_no_partial_mean(tmp_path):
    lerobot(tmp_path, [[0, 1], [2], [3]])
    bad = tmp_path / "data/chunk-002/file-000.parquet"
    bad.write_bytes(bad.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"chunk-002/file-000\.parquet is cut off.*2 of 3 files"):
        load_returns(tmp_path)
    bad.unlink()
    dataset = load_dataset(tmp_path)
    assert dataset.returns.tolist() == [1, 2, 3]
    assert any("only 6 of the 8 steps" in note for note in dataset.notes)
