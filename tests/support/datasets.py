"""Small logs whose right answers can be worked out by hand."""

import json
import warnings

import h5py
import numpy as np


def episode(rewards, *, start=0.0, terminal=False, width=2):
    """One episode whose observation counts up from `start`, with the observation after it."""
    steps = len(rewards)
    states = start + np.arange(steps + 1.0)[:, None] + np.arange(width) / 4
    last = np.arange(steps) == steps - 1
    return {
        "observations": states,
        "actions": -0.5 - states[:-1, :1] / 1024,
        "rewards": np.asarray(rewards, float),
        "terminations": last & terminal,
        "truncations": last & (not terminal),
    }


def three_episodes():
    """Returns 6, 9 and 3.5. The second ends in a terminal state, the others at the limit of 3."""
    return [
        episode([1, 2, 3]),
        episode([4, 5], start=100, terminal=True),
        episode([0.5, 1, 2], start=200),
    ]


def flat(episodes, without=()):
    """The episodes as D4RL lays them out."""
    columns = {
        "observations": [e["observations"][:-1] for e in episodes],
        "next_observations": [e["observations"][1:] for e in episodes],
        "actions": [e["actions"] for e in episodes],
        "rewards": [e["rewards"] for e in episodes],
        "terminals": [e["terminations"] for e in episodes],
        "timeouts": [e["truncations"] for e in episodes],
    }
    return {key: np.concatenate(parts) for key, parts in columns.items() if key not in without}


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for key, values in arrays.items():
            file[key] = values
    return path


def write_with_minari(folder, episodes, data_format="hdf5", observation_space=None, **metadata):
    """Episodes stored by Minari's own code. `metadata` is added to what it writes."""
    import minari
    from gymnasium.spaces import Box
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    def box(key):
        return Box(-np.inf, np.inf, episodes[0][key].shape[1:], np.float64)

    folder.mkdir(parents=True)
    with warnings.catch_warnings(action="ignore"):
        storage = MinariStorage.new(
            folder / "data",
            observation_space or box("observations"),
            box("actions"),
            data_format=data_format,
        )
    storage.update_episodes(EpisodeBuffer(**e) for e in episodes)
    edit_metadata(folder, dataset_id="made-v0", minari_version=minari.__version__, **metadata)
    return folder


def edit_metadata(folder, **changes):
    """Change a Minari dataset's metadata. None removes an entry."""
    path = folder / "data" / "metadata.json"
    merged = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in merged.items() if value is not None}))


def assert_three_episodes(dataset, finals=True):
    """The dataset holds exactly `three_episodes`."""
    expected = flat(three_episodes())
    assert dataset.returns.tolist() == [6, 9, 3.5]
    assert dataset.lengths.tolist() == [3, 2, 3]
    assert dataset.terminated.tolist() == [False, True, False]
    np.testing.assert_array_equal(dataset.observations, expected["observations"])
    np.testing.assert_array_equal(dataset.actions, expected["actions"])
    if finals:
        np.testing.assert_array_equal(
            dataset.transitions().next_observations, expected["next_observations"]
        )
    else:
        assert np.isnan(dataset.final_observations).all()
