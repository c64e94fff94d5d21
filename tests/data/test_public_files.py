"""Files made by other people, against the figures that their own libraries give."""

import pytest

from advisor_rl.data import load_dataset, load_returns
from advisor_rl.errors import InputError


@pytest.mark.parametrize(
    ("name", "episodes", "steps", "mean", "width"),
    [
        ("imitation/final.npz", 56, 11_200, -189.40, 3),
        ("berkeley/expert_data_Hopper-v4.pkl", 2, 2_000, 3717.51, 11),
        ("berkeley/expert_data_HalfCheetah-v4.pkl", 2, 2_000, 4034.80, 17),
        ("berkeley/expert_data_Walker2d-v4.pkl", 2, 2_000, 5383.31, 17),
        ("dapg/door-v0_demos.pickle", 25, 6_729, 794.10, 39),
        ("guda/FetchPush-v2.hdf5", 3, 150, -11.67, 28),
        ("guda/maze2d-umaze-v1.hdf5", 136, 10_000, 0, 4),
        ("lerobot-pusht/data-00000-of-00001.arrow", 1, 161, 22.74, 2),
    ],
)
def test_reference_values(real, name, episodes, steps, mean, width):
    dataset = load_dataset(real / name)
    assert (len(dataset.returns), dataset.steps, dataset.layout.width) == (episodes, steps, width)
    assert dataset.returns.mean() == pytest.approx(mean, abs=0.005)
    assert load_returns(real / name).tolist() == dataset.returns.tolist()
    assert len(dataset.jumps) == 0


@pytest.mark.parametrize(
    ("name", "horizon"),
    [("imitation/final.npz", 200), ("berkeley/expert_data_Hopper-v4.pkl", 1000)],
)
def test_time_limits_stored_as_terminals_are_bootstrapped(real, name, horizon):
    dataset = load_dataset(real / name)
    rows = dataset.transitions(horizon)
    assert dataset.terminated.all()
    assert (len(rows.terminals), rows.terminals.sum()) == (dataset.steps, 0)


def test_door_demonstrations_cut_at_the_horizon(real):
    dataset = load_dataset(real / "dapg/door-v0_demos.pickle")
    returns = dataset.episode_returns(dataset.lengths.clip(max=200))
    assert returns.mean() == pytest.approx(171.7, abs=0.05)


def test_a_monitor_file_has_only_returns(real):
    path = real / "zoo/sac-Hopper-v3/0.monitor.csv"
    returns = load_returns(path)
    assert (len(returns), returns.mean()) == (2315, pytest.approx(1441.2, abs=0.05))
    with pytest.raises(InputError, match="returns but no steps"):
        load_dataset(path)


def test_a_git_lfs_pointer_is_named(real):
    with pytest.raises(InputError, match="git lfs pull"):
        load_dataset(real / "imitation/npz_format_rollout.npz")
