"""Data that users really bring must not be blocked."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from advisor import NoVerdictError, load_dataset
from advisor.comparability import dataset_returns
from advisor.comparability.findings import IMMATERIAL
from support.comparability import (
    arrays,
    biases,
    collect,
    constant,
    diagnose,
    noisy,
    refined,
    said,
    swing_up,
)


def worst_bias(*results):
    findings = [finding for result in results for finding in biases(result)]
    return max(sum(-f.low for f in findings), sum(f.high for f in findings))


@pytest.mark.parametrize("version", ["v4", "v5"])
@pytest.mark.parametrize(
    ("name", "actions", "mean", "margin"),
    [("HalfCheetah", 6, 4034.80, 620), ("Walker2d", 6, 5383.31, 230), ("Hopper", 3, 3717.51, 163)],
)
def test_berkeley_demonstrations_fit_both_versions(real, name, actions, mean, margin, version):
    data = real / "berkeley" / f"expert_data_{name}-v4.pkl"
    comparison, audit = refined(constant(0, actions), data, f"{name}-{version}", episodes=2)
    assert comparison.basis.replayed
    assert comparison.returns.mean() == pytest.approx(mean, abs=0.01)
    assert worst_bias(comparison, audit) < IMMATERIAL * margin


def test_imitations_pendulum_is_comparable_with_a_good_controller(real):
    found = diagnose(swing_up, real / "imitation/final.npz", "Pendulum-v1", (-1200, 0), margin=60)
    assert (found.regime, found.dataset.episodes) == ("comparable", 56)
    assert not biases(found)


def test_maze2d_gets_no_verdict(real):
    def maze():
        import gymnasium_robotics  # noqa: F401

        env = gym.wrappers.FilterObservation(gym.make("PointMaze_UMaze-v3"), ["observation"])
        return gym.wrappers.FlattenObservation(env)

    data = load_dataset(real / "guda/maze2d-umaze-v1.hdf5")
    with pytest.raises(NoVerdictError, match="unlabelled"):
        diagnose(constant(0, 2), data, maze)
    with pytest.raises(NoVerdictError, match="unlabelled"):
        dataset_returns(data)
    with pytest.raises(NoVerdictError, match="unbroken walk"):
        dataset_returns(replace(data, rewards=data.terminals.astype(float)))


def test_door_demonstrations_are_compared_at_the_environments_horizon(real):
    data = real / "dapg/door-v0_demos.pickle"
    found = diagnose(constant(0, 28), data, "AdroitHandDoor-v1", (-56.5, 2880.6), 5)
    assert (found.dataset.mean, found.dataset.episodes) == (pytest.approx(171.7, abs=0.05), 25)
    assert "not 794.1" in said(found, "horizon")
    assert "distance" in said(found, "version")


@pytest.mark.parametrize("simulator", [True, False])
@pytest.mark.parametrize("episodes", [1, 2, 12])
@pytest.mark.parametrize("behaviour", [noisy(swing_up, 0.5), noisy(constant(0), 2), swing_up])
def test_any_behaviour_in_the_same_environment_shows_no_bias(behaviour, episodes, simulator):
    data = arrays(collect("Pendulum-v1", behaviour, episodes), next_observations=None)
    comparison, audit = refined(swing_up, data, "Pendulum-v1", 5, simulator=simulator)
    assert len(comparison.returns) == episodes
    assert not biases(comparison) + biases(audit)


@pytest.mark.parametrize("fill", [np.zeros, np.random.default_rng(0).standard_normal])
def test_made_up_arrays_are_taken_at_their_word(fill):
    data = {
        "observations": fill((600, 3)),
        "actions": fill((600, 1)),
        "rewards": np.full(600, -5.0),
        "timeouts": np.arange(600) % 200 == 199,
    }
    found = diagnose(swing_up, data, "Pendulum-v1", (-1200, 0), 10)
    assert (found.regime, found.dataset.mean, found.dataset.episodes) == ("superior", -1000, 3)
