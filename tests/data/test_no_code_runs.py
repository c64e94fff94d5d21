"""Every reader, given a file that names a function: it is read or refused, and nothing is run."""

import json
import pickle
import sys
from types import SimpleNamespace

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from advisor_rl.data import load_dataset, load_returns
from advisor_rl.errors import InputError
from support.datasets import flat, three_episodes, write_hdf5, write_with_minari


@pytest.fixture
def trap(tmp_path, monkeypatch):
    """An object whose unpickling imports a module that leaves a mark, and calls into it."""
    mark = tmp_path / "mark"
    (tmp_path / "tripwire.py").write_text(
        f"open({str(mark)!r}, 'w').close()\n"
        "def trip(): pass\n"
        "class Trap:\n"
        "    def __reduce__(self): return trip, ()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield SimpleNamespace(make=lambda: __import__("tripwire").Trap(), mark=mark)
    sys.modules.pop("tripwire", None)


def arm(trap):
    sys.modules.pop("tripwire", None)
    trap.mark.unlink(missing_ok=True)


def beside_episodes(path, bait):
    path.write_bytes(pickle.dumps([item | {"extra": bait} for item in three_episodes()]))


def beside_arrays_in_npz(path, bait):
    with path.open("wb") as stream:
        np.savez(stream, **flat(three_episodes()), extra=np.array(bait), infos=np.array([bait]))


def inside_npy(path, bait):
    with path.open("wb") as stream:
        np.save(stream, flat(three_episodes()) | {"extra": bait})


def inside_a_replay_buffer(path, bait):
    arrays = {key: values[:, None] for key, values in flat(three_episodes()).items()}
    arrays["dones"] = arrays.pop("terminals") | arrays["timeouts"]
    buffer = SimpleNamespace(**arrays, pos=8, full=False, action_space=bait, device=bait)
    path.write_bytes(pickle.dumps(buffer))


def inside_hdf5(path, bait):
    write_hdf5(path, flat(three_episodes()) | {"extra": np.void(pickle.dumps(bait))})
    with h5py.File(path, "a") as file:
        file.attrs["env"] = np.void(pickle.dumps(bait))


def as_an_arrow_extension(path, bait):
    table = pa.table({key: values.tolist() for key, values in flat(three_episodes()).items()})
    extension = {
        "ARROW:extension:name": "arrow.py_extension_type",
        "ARROW:extension:metadata": pickle.dumps(bait),
    }
    schema = pa.schema([field.with_metadata(extension) for field in table.schema])
    pq.write_table(pa.Table.from_arrays(table.columns, schema=schema), path)


def minari_entry_point(storage):
    def write(path, _):
        wrapper = {"name": "Trap", "entry_point": "tripwire:trip", "kwargs": {}}
        spec = {"id": "Toy-v0", "entry_point": "tripwire:trip", "additional_wrappers": [wrapper]}
        spaces = {"action_space": None, "env_spec": json.dumps(spec)}
        write_with_minari(path, three_episodes(), storage, **spaces)

    return write


@pytest.mark.parametrize(
    "write",
    [
        beside_episodes,
        beside_arrays_in_npz,
        inside_npy,
        inside_a_replay_buffer,
        inside_hdf5,
        as_an_arrow_extension,
        *map(minari_entry_point, ["hdf5", "arrow", "parquet"]),
    ],
)
def test_data_beside_a_call_is_read_without_making_it(write, trap, tmp_path):
    write(tmp_path / "file", trap.make())
    arm(trap)
    assert load_dataset(tmp_path / "file").returns.tolist() == [6, 9, 3.5]
    assert load_returns(tmp_path / "file").tolist() == [6, 9, 3.5]
    assert not trap.mark.exists()


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("wrap", [lambda b: b, lambda b: flat(three_episodes()) | {"rewards": b}])
def test_a_call_in_place_of_data_is_refused_without_making_it(protocol, wrap, trap, tmp_path):
    content = pickle.dumps(wrap(trap.make()), protocol)
    (tmp_path / "file").write_bytes(content)
    arm(trap)
    for load in (load_dataset, load_returns):
        with pytest.raises(InputError):
            load(tmp_path / "file")
    assert not trap.mark.exists()
    pickle.loads(content)
    assert trap.mark.exists()
