"""Where episodes end, which of them count, and which steps reach the critic."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from advisor_rl.data import load_dataset, load_returns
from advisor_rl.errors import InputError
from support.datasets import assert_three_episodes, episode, flat, three_episodes


def runs(*lengths, terminal=False):
    return [episode(np.ones(n), start=1000 * i, terminal=terminal) for i, n in enumerate(lengths)]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(2, 9), st.booleans()), min_size=1, max_size=8))
def test_flat_and_listed_steps_give_back_the_episodes_they_were_made_from(shapes):
    rng = np.random.default_rng(0)
    episodes = [
        episode(rng.normal(size=steps), start=100 * i, terminal=terminal)
        for i, (steps, terminal) in enumerate(shapes)
    ]
    expected = flat(episodes)
    for source in (episodes, expected, flat(episodes, without=["timeouts"])):
        dataset = load_dataset(source)
        assert dataset.episode_returns() == pytest.approx([sum(e["rewards"]) for e in episodes])
        rows = dataset.transitions(horizon=10)
        np.testing.assert_array_equal(rows.next_observations, expected["next_observations"])
        np.testing.assert_array_equal(rows.terminals, expected["terminals"])
        if dataset.complete.any():
            np.testing.assert_array_equal(load_returns(source), dataset.returns)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 4), *[st.booleans()] * 3), min_size=2, max_size=6))
def test_skipping_flags_never_changes_the_returns(shapes):
    flags = ("terminations", "truncations", "success")
    episodes = [
        episode(np.full(steps, 10.0**i)) | dict(zip(flags, values, strict=True))
        for i, (steps, *values) in enumerate(shapes)
    ]
    assert load_returns(episodes).tolist() == load_dataset(episodes).returns.tolist()


def test_terminals_repeated_at_the_goal_stay_in_one_episode():
    arrays = flat([episode([0, 0, 0, 1, 1, 1]), episode([0] * 6, start=50)], ["next_observations"])
    arrays["terminals"] = arrays["rewards"] > 0
    dataset = load_dataset(arrays)
    assert dataset.lengths.tolist() == [6, 6]
    assert dataset.returns.tolist() == [3, 0]
    assert dataset.episode_returns(np.array([4, 6])).mean() == 0.5
    assert dataset.terminals.sum() == 3


def test_done_flags_that_include_timeouts_are_told_apart():
    arrays = flat(three_episodes())
    dones = arrays["terminals"] | arrays["timeouts"]
    for dropped in ("terminals", "timeouts"):
        kept = {key: value for key, value in arrays.items() if key != dropped}
        assert_three_episodes(load_dataset(kept | {"dones": dones.astype(np.float32)}))


def test_a_timeout_one_row_late_is_reported_and_not_trained_on():
    arrays = flat(runs(5, 5, 5))
    arrays["timeouts"] = np.roll(arrays["timeouts"], 1) & (np.arange(15) > 0)
    for source in (arrays, {k: v for k, v in arrays.items() if k != "next_observations"}):
        dataset = load_dataset(source)
        assert dataset.jumps.tolist() == [4, 9]
        assert any("following row disagree" in note for note in dataset.notes)
        rows = dataset.transitions()
        assert (rows.next_observations - rows.observations == 1).all()


def test_flags_in_step_with_resets_give_no_jumps():
    dataset = load_dataset(flat(runs(5, 5, 5), ["next_observations"]))
    assert len(dataset.jumps) == 0
    assert dataset.notes == ()


@pytest.mark.parametrize("lengths", [(10, 10, 4), (10, 4, 10)])
@pytest.mark.parametrize("layout", [list, flat])
def test_a_partial_episode_flagged_as_truncated_is_trained_on_but_not_scored(lengths, layout):
    dataset = load_dataset(layout(runs(*lengths)))
    assert dataset.returns.tolist() == [10, 10]
    assert len(dataset.transitions().rewards) == 24
    assert "1 of 3 episodes" in dataset.notes[0]


def test_episodes_cut_by_some_rule_are_not_selected_by_length():
    assert load_returns(runs(3, 9, 4, 9, 5)).tolist() == [3, 9, 4, 9, 5]


def test_a_demonstration_stopped_at_its_success_counts():
    episodes = runs(10, 10, 4)
    for item in episodes:
        item["success"] = len(item["rewards"]) == 4
    dataset = load_dataset(episodes)
    assert dataset.returns.tolist() == [10, 10, 4]
    assert dataset.successes.tolist() == [False, False, True]


def test_an_unflagged_tail_is_not_scored():
    arrays = {key: values[:-1] for key, values in flat(runs(3, 5, 7, terminal=True)).items()}
    assert load_returns(arrays).tolist() == [3, 5]


def test_a_log_with_no_ends_has_no_returns():
    arrays = flat(runs(5), ["terminals", "timeouts"])
    with pytest.raises(InputError, match=r"no complete episode.*--key dones"):
        load_returns(arrays)


def test_one_long_episode_after_many_short_ones_is_pointed_out():
    dataset = load_dataset(flat([*runs(*[1] * 9, terminal=True), episode(np.ones(91))]))
    assert dataset.returns.mean() == 10
    assert "91% of the steps" in dataset.notes[0]
    assert "trend" in dataset.notes[1]


def test_returns_of_one_policy_show_no_trend():
    rewards = np.random.default_rng(0).normal(size=(100, 3))
    assert load_dataset([episode(row) for row in rewards]).notes == ()


def test_a_reward_stored_in_the_next_episodes_first_row_is_moved_back():
    paid = [1, 0, 1, 0]
    arrays = flat([episode([0, 0, r], start=9 * i, terminal=True) for i, r in enumerate(paid)])
    arrays["rewards"] = np.roll(arrays["rewards"], 1)
    dataset = load_dataset(arrays)
    assert dataset.returns.tolist() == load_returns(arrays).tolist() == [1, 0, 1]
    assert dataset.rewards[2] == 1
    assert "one row late" in dataset.notes[0]


def test_a_blank_reward_before_the_first_action_is_dropped():
    dataset = load_dataset([episode([0, 0, 1]) | {"rewards": [0, 0, 0, 1]}])
    assert dataset.rewards.tolist() == [0, 0, 1]
    assert "one row late" in dataset.notes[0]


def test_an_episode_without_its_last_observation_loses_only_that_transition():
    episodes = three_episodes()
    episodes[0]["observations"] = episodes[0]["observations"][:-1]
    dataset = load_dataset(episodes)
    assert dataset.returns.tolist() == [6, 9, 3.5]
    assert dataset.transitions().rewards.tolist() == [1, 2, 4, 5, 0.5, 1, 2]


@pytest.mark.parametrize("horizon", [None, 3, 10])
def test_a_reward_on_the_terminal_row_survives_without_next_observations(horizon):
    episodes = [episode([0, 0, 1], start=9 * i, terminal=True) for i in range(2)]
    rows = load_dataset(flat(episodes, ["next_observations"])).transitions(horizon)
    assert rows.rewards.sum() == rows.terminals.sum() == 2
    assert np.isfinite(rows.next_observations).all()


@pytest.mark.parametrize("horizon", [None, 5])
def test_a_time_limit_stored_as_a_terminal_does_not_reach_the_critic(horizon):
    dataset = load_dataset(runs(5, 3, 5, terminal=True))
    assert np.flatnonzero(dataset.transitions(horizon).terminals).tolist() == [7]
    assert dataset.terminals.sum() == 3


def test_shuffled_rows_are_not_taken_for_one_step_episodes():
    arrays = flat(runs(20, 20, terminal=True), ["timeouts"])
    dataset = load_dataset({key: values[::-1] for key, values in arrays.items()})
    assert len(dataset.lengths) == 3
    assert len(dataset.jumps) == 37


def test_rows_with_a_nan_observation_are_not_trained_on():
    episodes = runs(5)
    episodes[0]["observations"][2, 0] = np.nan
    dataset = load_dataset(episodes)
    assert dataset.returns.tolist() == [5]
    assert dataset.transitions().observations[:, 0].tolist() == [0, 3, 4]


def test_returns_are_summed_in_double_precision():
    item = episode(np.zeros(1000)) | {"rewards": np.full(1000, 1000, np.float16)}
    assert load_returns([item]).tolist() == [1e6]
    item["rewards"] = np.array([2**24, *[1] * 999], np.float32)
    assert load_returns([item]).tolist() == [2**24 + 999]


@pytest.mark.parametrize("labels", [("env",), ("episode", "step"), ("env", "episode", "step")])
def test_interleaved_environments_are_separated(labels):
    arrays = flat([episode([1, 2, 3]), episode([4, 5, 6], start=100)])
    extra = {"env": np.repeat([0, 1], 3), "step": np.tile([0, 1, 2], 2)}
    extra["episode"] = extra["env"] * ("env" not in labels)
    arrays |= {key: extra[key] for key in labels}
    dataset = load_dataset({key: values[[0, 3, 1, 4, 2, 5]] for key, values in arrays.items()})
    assert dataset.returns.tolist() == [6, 15]
    assert dataset.observations[:, 0].tolist() == [0, 1, 2, 100, 101, 102]


def test_interleaved_episodes_with_no_step_numbers_are_refused():
    with pytest.raises(InputError, match="episodes are mixed"):
        load_returns({"episode": [0, 1, 0, 1], "reward": [1, 2, 3, 4]})


def test_two_runs_with_the_same_episode_numbers_stay_apart():
    log = {"episode": [0, 0, 1, 1] * 2, "step": [0, 1] * 4, "reward": range(1, 9)}
    assert load_returns(log).tolist() == [3, 7, 11, 15]
