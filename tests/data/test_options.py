"""Mapping keys, choosing observation parts, computing rewards, and refusing bad contents."""

import numpy as np
import pytest

from advisor_rl.data import load_dataset, load_returns
from advisor_rl.errors import InputError
from advisor_rl.layout import TIME_LEFT, WHOLE, Layout
from support.datasets import assert_three_episodes, episode, flat, three_episodes


def with_parts(**parts):
    return [episode([1, 2]) | {"observations": parts}]


POSITION, GOAL = np.arange(6.0).reshape(3, 2), np.full((3, 1), 9.0)
CAMERA = np.zeros((3, 16, 16, 3), np.uint8)


def test_keys_map_our_names_to_the_files():
    arrays = flat(three_episodes())
    arrays |= {"x": arrays.pop("observations"), "pay": arrays["rewards"], "rewards": np.zeros(8)}
    assert_three_episodes(load_dataset(arrays, keys={"observations": "x", "rewards": "pay"}))


def test_an_empty_mapping_ignores_a_column_that_only_shares_a_name():
    arrays = flat(three_episodes()) | {"step": 1_000_000}
    with pytest.raises(InputError, match="--key step="):
        load_dataset(arrays)
    assert_three_episodes(load_dataset(arrays, keys={"step": ""}))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"reward": "rewards"}, "Use rewards"),
        ({"rewards": "pay"}, "no 'pay'.*It holds: observations"),
    ],
)
def test_a_wrong_mapping_says_what_there_is(keys, message):
    with pytest.raises(InputError, match=message):
        load_dataset(flat(three_episodes()), keys=keys)


def test_parts_are_joined_alphabetically_unless_chosen():
    source = with_parts(position=POSITION, goal=GOAL)
    assert load_dataset(source).observations[0].tolist() == [9, 0, 1]
    for data in (source, load_dataset(source)):
        chosen = load_dataset(data, observation_keys=["position", "goal"])
        assert chosen.layout == Layout.of([("position", 2), ("goal", 1)])
        assert chosen.final_observations.tolist() == [[4, 5, 9]]
        with pytest.raises(InputError, match=r"'pose'.*--observation-keys from: goal"):
            load_dataset(data, observation_keys=["pose"])


def test_a_dictionary_for_each_step_is_read_as_arrays():
    steps = [{"obs": {"x": [t]}, "action": [0.5], "reward": t, "done": t == 2} for t in range(3)]
    dataset = load_dataset([steps])
    assert dataset.returns.tolist() == [3]
    assert dataset.layout == Layout.of([("x", 1)])


def test_arranging_reorders_parts_and_adds_the_time_left():
    dataset = load_dataset(with_parts(position=POSITION, goal=GOAL))
    rows = dataset.arranged(Layout.of([("position", 2), (TIME_LEFT, 1), ("goal", 1)]), 4)
    assert rows.observations.tolist() == [[0, 1, 1, 9], [2, 3, 0.75, 9]]
    assert rows.final_observations.tolist() == [[4, 5, 0.5, 9]]
    assert dataset.observations[0].tolist() == [9, 0, 1]


def test_unnamed_observations_are_arranged_by_width():
    dataset = load_dataset([episode([1, 2])])
    timed = dataset.arranged(Layout.of([(WHOLE, 2), (TIME_LEFT, 1)]), 2)
    assert timed.observations.tolist() == [[0, 0.25, 1], [1, 1.25, 0.5]]
    named = Layout.of([("a", 1), ("b", 1)])
    assert dataset.arranged(named, 2).layout == named
    with pytest.raises(InputError, match=r"array \(2\), but array \(3\)"):
        dataset.arranged(Layout.plain(3), 2)


def test_parts_with_contradicting_names_are_not_matched_by_position():
    dataset = load_dataset(with_parts(position=POSITION, goal=GOAL))
    with pytest.raises(InputError, match="--observation-keys"):
        dataset.arranged(Layout.of([("position", 2), ("target", 1)]), 2)


def test_images_beside_states_are_left_out_with_a_note():
    dataset = load_dataset(with_parts(position=POSITION, camera=CAMERA))
    assert dataset.layout.keys == ("position",)
    assert "camera" in dataset.notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"observations": CAMERA}, "images"), ({"actions": np.array([0, 2])}, "discrete actions")],
)
def test_what_cannot_be_trained_on_still_gives_returns(change, message):
    source = [episode([1, 2]) | change]
    with pytest.raises(InputError, match=f"{message}.*--returns"):
        load_dataset(source)
    assert load_returns(source).tolist() == [3]


def test_data_without_rewards_takes_a_reward_function():
    source = flat(three_episodes(), ["rewards"])
    with pytest.raises(InputError, match="--reward module:function"):
        load_dataset(source).episode_returns()
    for data in (source, load_dataset(source), source | {"rewards": np.full(8, np.nan)}):
        dataset = load_dataset(data, reward=lambda s, a, following: following[:, 0])
        assert dataset.returns.tolist() == [6, 203, 606]


@pytest.mark.parametrize("keys", [{"rewards": ""}, {"rewards": "cost"}, {}])
def test_no_column_is_read_as_rewards_when_a_function_gives_them(keys):
    blanks = dict.fromkeys(["rewards", "next.reward"], np.full(8, np.nan))
    source = flat(three_episodes(), ["rewards"]) | blanks | {"cost": np.ones(8)}
    dataset = load_dataset(source, keys=keys, reward=lambda s, a, following: following[:, 0])
    assert dataset.returns.tolist() == [6, 203, 606]


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda s, a, following: 1.0, r"shape \(\)"),
        (lambda s: s, "failed .TypeError"),
        (lambda s, a, following: following[:, 0], "observation after an episode's last step"),
        (lambda s, a, following: np.full(len(s), np.inf), "infinite"),
    ],
)
def test_a_faulty_reward_function_is_named(reward, message):
    with pytest.raises(InputError, match=message):
        load_dataset(flat(three_episodes(), ["next_observations"]), reward=reward)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": [1, 2, np.nan, 4, 5, 6, 7, 8]}, "NaN or infinite.*step 2"),
        ({"rewards": [1, 2, 3, 4, 5, 6, 7, -np.inf]}, "NaN or infinite.*step 7"),
        ({"rewards": np.ones(7)}, r"8 steps, but 'rewards' has shape \(7,\)"),
        ({"rewards": np.ones((8, 2))}, "one value a step"),
        ({"rewards": list("abcdefgh")}, "plain numbers"),
        ({"terminals": np.full(8, np.nan)}, "other than 0 and 1"),
        ({"observations": np.ones((5, 2))}, r"shape \(5, 2\) where 8 rows"),
        ({"actions": [[1.0]] * 7 + [[1.0, 2.0]]}, "rows of one shape"),
    ],
)
@pytest.mark.parametrize("without", [[], ["timeouts"]])
def test_bad_columns_are_named(change, message, without):
    with pytest.raises(InputError, match=message):
        load_dataset(flat(three_episodes(), without) | change)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "no episodes"),
        ([1.0, 2.0], "float where named arrays"),
        (None, "NoneType where named arrays"),
        ({"weights": [1.0]}, "has no .*holds: weights.*--key"),
        ({"actions": np.ones((0, 1)), "obs": np.ones((0, 2))}, "no steps"),
        ([episode([1]), {"actions": [0.5]}], r"episode 1\) has no 'rewards'"),
        ([episode([1]), episode([1], width=3)], r"episode 1\).*rows of 2"),
    ],
)
def test_what_is_no_dataset_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        load_dataset(source)


def test_a_dictionary_that_holds_itself_is_refused():
    source = {}
    source["a"] = source["b"] = source
    with pytest.raises(InputError, match="nested more than 16"):
        load_dataset(source)


def test_keys_name_the_parts_that_a_flat_observation_has_joined():
    source = [episode([1, 2], width=3)]
    for data in (source, load_dataset(source)):
        dataset = load_dataset(data, observation_keys=["position", "goal"])
        arranged = dataset.arranged(Layout.of([("goal", 1), ("position", 2)]), 2)
        assert arranged.observations.tolist() == [[0.5, 0, 0.25], [1.5, 1, 1.25]]
        for other in (Layout.plain(3), Layout.of([("goal", 2), ("position", 2)])):
            with pytest.raises(InputError, match="cannot be split into position, goal"):
                dataset.arranged(other, 2)


def test_a_list_of_steps_is_one_log():
    columns = flat(three_episodes())
    steps = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    assert_three_episodes(load_dataset(steps))
