import dataclasses
import json
import os

import numpy as np
import pytest
import safetensors.numpy
import torch

from advisor_rl.checkpoints import load_checkpoint, save_checkpoint
from advisor_rl.data.dataset import EnvRecord
from advisor_rl.errors import InputError
from advisor_rl.layout import Layout
from support.checkpoints import FIXTURES, unpacked

VERSION_1 = FIXTURES / "version-1.safetensors"


@pytest.fixture
def checkpoint(tmp_path):
    unpacked("d3rlpy", tmp_path / "source")
    return dataclasses.replace(
        load_checkpoint(tmp_path / "source" / "sac.d3"),
        layout=Layout.of([("state", 2), ("goal", 1)]),
        env=EnvRecord("Maze-v0", {"map": [[1, 0], [0, 1]]}, 50, ("Noise",)),
        training_returns=np.array([1.5, -2]),
        notes=("A note.",),
    )


def assert_equal(a, b):
    assert type(a) is type(b)
    if dataclasses.is_dataclass(a):
        assert_equal(vars(a), vars(b))
    elif isinstance(a, dict):
        assert a.keys() == b.keys()
        for key in a:
            assert_equal(a[key], b[key])
    elif isinstance(a, torch.Tensor | np.ndarray):
        assert a.dtype == b.dtype
        np.testing.assert_array_equal(a, b)
    else:
        assert a == b


def test_everything_comes_back_and_saves_to_the_same_bytes(checkpoint, tmp_path):
    save_checkpoint(checkpoint, tmp_path / "run" / "policy.safetensors")
    again = load_checkpoint(tmp_path / "run")
    assert again.critic.moments.steps == 20
    assert_equal(
        dataclasses.replace(again, name=checkpoint.name, format=checkpoint.format), checkpoint
    )
    save_checkpoint(again, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == (tmp_path / "run/policy.safetensors").read_bytes()


def test_version_1_always_opens():
    """The actor is 2·tanh(relu((x - 1) / 2) - 1), and the critic relu((x - 1) / 2 + a / 2)."""
    checkpoint, x = load_checkpoint(VERSION_1), np.array([[-3.0], [3.0], [5.0]])
    np.testing.assert_allclose(checkpoint(x), 2 * np.tanh([[-1], [0], [1]]), rtol=1e-6)
    np.testing.assert_allclose(checkpoint.q_values(x, np.full((3, 1), 2.0)), [[0, 2, 3]])
    assert (checkpoint.settings.discount, checkpoint.env.id) == (0.9, "Line-v0")
    assert (checkpoint.critic.moments.steps, checkpoint.facts[0].name) == (7, "activation")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', r"version 2.*Upgrade"),
        ('"relu"', '"unheard of"', "damaged"),
        ('"$type": "Head"', '"$type": "os.system"', "damaged"),
    ],
)
def test_a_description_that_we_did_not_write_is_refused(old, new, message, tmp_path):
    with safetensors.safe_open(VERSION_1, "np") as file:
        description = json.dumps(json.loads(file.metadata()["advisor"])).replace(old, new)
    tensors = safetensors.numpy.load_file(VERSION_1)
    safetensors.numpy.save_file(tensors, tmp_path / "other", {"advisor": description})
    with pytest.raises(InputError, match=message):
        load_checkpoint(tmp_path / "other")


def test_a_save_that_fails_leaves_the_old_file(checkpoint, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "run" / "policy.safetensors"
    save_checkpoint(load_checkpoint(VERSION_1), path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        save_checkpoint(checkpoint, path)
    assert load_checkpoint(path).env.id == "Line-v0"
    assert list(path.parent.iterdir()) == [path]
