"""Bare weights, and what is done about the facts that they do not hold."""

import argparse
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from advisor_rl.checkpoints import LoadOptions, load_checkpoint
from advisor_rl.checkpoints.torch_files import read_torch
from advisor_rl.errors import InputError
from support.checkpoints import (
    HIGH,
    LOW,
    Bomb,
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

X = np.random.default_rng(0).normal(size=(256, 3)) + np.array([0, 1, -1])
ACTOR = perceptron(3, 16, 16, 2)
GIVEN = {"activation": "relu", "action_scale": "bounds", "normalizer": "none"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "actor"


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.critic = perceptron(5, 4, 1)
        self.body = ACTOR[:4]
        self.log_std, self.mean = nn.Linear(16, 2), ACTOR[4]


def with_company(path):
    extras = {"args": argparse.Namespace(seed=1), "returns": np.ones(3), "step": np.int64(7)}
    torch.save({"actor": ACTOR.state_dict(), "q1": perceptron(5, 1).state_dict(), **extras}, path)


WRITERS = {
    "plain": lambda path: torch.save(ACTOR.state_dict(), path),
    "before zip": lambda path: torch.save(ACTOR, path, _use_new_zipfile_serialization=False),
    "protocol 4": lambda path: torch.save(ACTOR.state_dict(), path, pickle_protocol=4),
    "among other things": with_company,
    "whole module": lambda path: torch.save(Agent(), path),
    "two heads": lambda path: torch.save(Agent().state_dict(), path),
    "pickle": lambda path: path.write_bytes(pickle.dumps(ACTOR.state_dict())),
    "arrays": lambda path: torch.save({k: t.numpy() for k, t in ACTOR.state_dict().items()}, path),
    "safetensors": lambda path: safetensors.torch.save_file(ACTOR.state_dict(), path),
}


@pytest.mark.filterwarnings("ignore:Couldn't retrieve source")
@pytest.mark.parametrize("way", WRITERS)
def test_however_it_was_saved(way, path):
    WRITERS[way](path)
    checkpoint = bound(path, **GIVEN)
    assert_same(checkpoint(X), stretched(np.tanh(run(ACTOR, X))))
    assert not checkpoint.unproved
    assert facts(checkpoint)["activation"].source == "--activation"


@pytest.mark.parametrize("zipped", [True, False])
def test_tensors_are_read_as_torch_reads_them(zipped, path):
    base = torch.arange(24.0).reshape(4, 6)
    tensors = [base.T, base[1:, ::2], base.half(), base.bfloat16(), base > 3, torch.zeros(0, 2)]
    torch.save(tensors, path, _use_new_zipfile_serialization=zipped)
    for ours, theirs in zip(read_torch(path.read_bytes(), path), tensors, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("place", [1, 2])
def test_layer_norm_is_found_in_its_place(place, path):
    layers = list(perceptron(3, 8, 2))
    layers.insert(place, norm := nn.LayerNorm(8))
    nn.init.uniform_(norm.weight, -1, 1, torch.Generator().manual_seed(0))
    torch.save((actor := nn.Sequential(*layers)).state_dict(), path)
    assert_same(bound(path, **GIVEN)(X), stretched(np.tanh(run(actor, X))))


def test_a_fused_head_and_saved_statistics(path):
    actor, x = perceptron(3, 8, 4), observations()
    torch.save({"pi": actor.state_dict(), "obs_mean": x.mean(0), "obs_std": x.std(0)}, path)
    checkpoint = bound(path, activation="relu", action_scale="unit")
    assert checkpoint.actor.head.stochastic
    assert_same(checkpoint(x), np.tanh(run(actor, (x - x.mean(0)) / x.std(0)))[:, :2])


@pytest.mark.parametrize(
    ("activation", "finish", "standardised"),
    [
        (nn.ReLU, lambda y: stretched(np.tanh(y)), False),
        (nn.Tanh, np.tanh, True),
        (nn.ELU, lambda y: y, False),
    ],
)
def test_a_dataset_that_the_policy_reproduces_settles_every_fact(
    activation, finish, standardised, path
):
    actor = perceptron(3, 16, 16, 2, activation=activation)
    torch.save(actor.state_dict(), path)
    expected = finish(run(actor, (X - X.mean(0)) / (X.std(0) + 1e-3) if standardised else X))
    checkpoint = bound(path, data=logged(X, expected))
    assert_same(checkpoint(X), expected)
    assert not checkpoint.unproved
    assert not checkpoint.alternatives
    assert facts(checkpoint)["activation"].source.startswith("the dataset")


@pytest.mark.parametrize("options", [{}, {"normalizer": "dataset"}])
def test_rows_that_are_not_finite_are_no_evidence(options, path):
    torch.save(ACTOR.state_dict(), path)
    expected = stretched(np.tanh(run(ACTOR, (X - X.mean(0)) / (X.std(0) + 1e-3))))
    lost = [0] * 8 + [100]  # a whole episode, and one more row
    data = logged(np.insert(X, lost, np.nan, axis=0), np.insert(expected, lost, 0, axis=0))
    checkpoint = bound(path, data=data, **options)
    assert_same(checkpoint(X), expected)
    assert not checkpoint.unproved


@pytest.mark.parametrize("with_data", [True, False])
def test_unrelated_data_settles_nothing(with_data, path):
    torch.save(ACTOR.state_dict(), path)
    noise = np.random.default_rng(1).uniform(LOW, HIGH, (len(X), 2))
    checkpoint = bound(path, data=logged(X, noise) if with_data else None)
    assert {fact.name for fact in checkpoint.unproved} >= {"activation", "action scaling"}
    assert all("--" in fact.fix for fact in checkpoint.unproved)
    assert_same(checkpoint(X), stretched(np.tanh(run(ACTOR, X))))
    readings = {tuple(fact.value for fact in other.facts) for other in checkpoint.alternatives}
    assert len(readings) == len(checkpoint.alternatives) == 8


def test_the_order_of_keys_comes_from_the_dataset_or_the_user(path):
    torch.save(ACTOR.state_dict(), path)
    expected, env = stretched(np.tanh(run(ACTOR, X[:, [1, 2, 0]]))), lambda: Toy(named=True)
    checkpoint = bound(path, env, logged(X, expected), **GIVEN)
    assert_same(checkpoint(X), expected)
    assert (facts(checkpoint)["key order"].value, checkpoint.unproved) == ("state, goal", ())
    assert "--observation-keys" in bound(path, env, **GIVEN).unproved[0].fix
    assert not bound(path, env, observation_keys=["goal", "state"], **GIVEN).unproved


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (perceptron(4, 8, 2).state_dict(), "takes 4 observation values, but Toy gives 3"),
        (perceptron(3, 8, 3).state_dict(), "gives 3 action values, but Toy takes 2"),
        ({"0.weight": torch.full((2, 3), torch.nan)}, "NaN"),
        ({"observations": torch.zeros(4, 3)}, "no policy's weights"),
        ({"a.weight": torch.ones(4, 3), "b.weight": torch.ones(2, 5)}, "one perceptron"),
        (nn.Sequential(nn.Conv2d(1, 1, 1), nn.Linear(3, 2)).state_dict(), "other than linear"),
        (nn.Sequential(nn.LSTM(3, 3), nn.Linear(3, 2)).state_dict(), "recurrent"),
        (nn.Sequential(ACTOR[0], nn.BatchNorm1d(16, affine=False), ACTOR[4]).state_dict(), "batch"),
        ({"0.weight": torch.zeros(1).expand(2**20, 2**20)}, "far more than its own size"),
    ],
)
def test_what_cannot_be_the_policy_is_refused(content, message, path):
    torch.save(content, path)
    with pytest.raises(InputError, match=message):
        bound(path)


@pytest.mark.parametrize("way", ["plain", "before zip", "safetensors", "pickle"])
def test_a_file_that_is_cut_off_is_refused(way, path):
    WRITERS[way](path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="cut off or damaged"):
        load_checkpoint(path)


def test_other_bad_input_names_its_cause(path):
    for source, message in ((path, "does not exist"), (path.parent, "neither"), (3, "is a int")):
        with pytest.raises(InputError, match=message):
            load_checkpoint(source)
    path.write_text("reward,done\n1,0\n")
    with pytest.raises(InputError, match="not a checkpoint in a known format"):
        load_checkpoint(path)
    with pytest.raises(InputError, match=r"--activation is 'Rectifier'.*relu"):
        LoadOptions(activation="Rectifier")


@pytest.mark.parametrize("way", ["zip", "before zip", "pickle", "d3rlpy", "statistics"])
def test_a_pickle_that_names_a_function_does_not_call_it(way, path, tmp_path):
    content, options = {**ACTOR.state_dict(), "extra": Bomb(tmp_path / "ran")}, dict(GIVEN)
    torch.save(content, path, _use_new_zipfile_serialization=way != "before zip")
    if way == "pickle":
        path.write_bytes(pickle.dumps(content))
    elif way == "statistics":
        options["normalizer"] = tmp_path / "statistics"
        fields = {"mean": [0] * 3, "std": [1] * 3, "extra": content["extra"]}
        options["normalizer"].write_bytes(pickle.dumps(fields))
    if way == "d3rlpy":
        path.write_bytes(pickle.dumps({"torch": path.read_bytes(), "config": "{}"}))
        with pytest.raises(InputError):
            load_checkpoint(path)
    else:
        assert_same(bound(path, **options)(X), stretched(np.tanh(run(ACTOR, X))))
    assert not (tmp_path / "ran").exists()
