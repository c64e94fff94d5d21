"""Files written by d3rlpy and rsl_rl themselves; see fixtures/make.py."""

import numpy as np
import pytest

from advisor_rl.checkpoints import load_checkpoint
from advisor_rl.errors import InputError
from support.checkpoints import Toy, assert_same, bound, facts, unpacked


@pytest.mark.parametrize("name", ["sac", "cql", "td3_plus_bc", "iql", "bc", "bc_mixed_layers"])
def test_d3rlpy(name, tmp_path):
    reference = unpacked("d3rlpy", tmp_path)
    checkpoint, x = bound(tmp_path / f"{name}.d3"), reference["observations"]
    assert_same(checkpoint(x), reference[f"{name}.actions"])
    assert len(checkpoint.facts) == 4
    assert not checkpoint.unproved
    assert (checkpoint.actor is None) == (name == "bc_mixed_layers")
    assert (checkpoint.critic is None) == name.startswith("bc")
    if checkpoint.critic:
        values = checkpoint.q_values(x, reference["logged_actions"]).mean(0)
        assert_same(values, reference[f"{name}.values"])
        scale, shift = checkpoint.settings.reward_scale, checkpoint.settings.reward_shift
        assert_same([shift, scale + shift], reference[f"{name}.rewards"])


def test_d3rlpys_training_state(tmp_path):
    unpacked("d3rlpy", tmp_path)
    sac, cql = (load_checkpoint(tmp_path / f"{name}.d3") for name in ("sac", "cql"))
    assert (sac.settings.algorithm, sac.settings.discount, sac.critic.mlp.members) == (
        "sac",
        0.9,
        3,
    )
    assert sac.critic.moments.steps == sac.actor.network.moments.steps == 20
    assert sac.settings.backup_entropy
    assert not cql.settings.backup_entropy


def test_d3rlpys_weights_need_the_file_that_holds_their_scalers(tmp_path):
    reference = unpacked("d3rlpy", tmp_path)
    assert_same(bound(tmp_path / "weights.pt")(reference["observations"]), reference["iql.actions"])
    (tmp_path / "params.json").unlink()
    with pytest.raises(InputError, match=r"scalers.*params\.json"):
        load_checkpoint(tmp_path / "weights.pt")


@pytest.mark.parametrize(
    ("major", "name"),
    [
        *((6, name) for name in ("elu-gaussian", "tanh-squashed", "leaky_relu-spread", "elu-lstm")),
        *((major, name) for major in (2, 3) for name in ("elu-gaussian", "elu-gru")),
    ],
)
def test_rsl_rl(major, name, tmp_path):
    reference = unpacked(f"rsl_rl-{major}", tmp_path)
    checkpoint = bound(tmp_path / f"{name}.pt", activation=name.partition("-")[0])
    actions = np.concatenate([checkpoint(row[None]) for row in reference["observations"]])
    assert_same(actions, reference[f"{name}.actions"])
    assert checkpoint.critic is None
    assert bool(checkpoint.unproved) == name.endswith("spread")


def test_rsl_rls_activation_is_assumed_unless_its_configuration_is_found(tmp_path):
    reference = unpacked("rsl_rl-6", tmp_path)
    guess = bound(tmp_path / "tanh-squashed.pt", Toy)
    assert [(fact.name, fact.value) for fact in guess.unproved] == [("activation", "elu")]
    (tmp_path / "params").mkdir()
    (tmp_path / "params" / "agent.yaml").write_text("actor:\n  activation: tanh\n")
    checkpoint = bound(tmp_path / "tanh-squashed.pt")
    assert facts(checkpoint)["activation"].source == "params/agent.yaml"
    assert_same(checkpoint(reference["observations"]), reference["tanh-squashed.actions"])
