"""Step logs as scripts and spreadsheets save them."""

import numpy as np
import pandas as pd
import pytest

from advisor_rl.data import load_dataset, load_returns
from advisor_rl.errors import InputError
from advisor_rl.layout import Layout
from support.datasets import assert_three_episodes, flat, three_episodes

CLEAN = """episode,obs_0,obs_1,action,reward,done
0,0.5,1.5,0.25,1.5,0
0,1.5,2.5,-0.25,2,1
1,5.5,6.5,0.75,-0.125,0
1,6.5,7.5,0.5,4,1
"""
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "steps.csv").write_bytes(text.encode())
        return tmp_path / "steps.csv"

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("-", "−"),
        "Robot run, second try\n\n" + CLEAN.replace("\n1,5", "\n\n,,,,,\n1,5"),
        "# " + CLEAN,
        HEADER.upper().replace("_", " ") + "\n" + BODY,
        CLEAN.replace("\n1,5", f"\n{HEADER}\n1,5"),
        CLEAN.replace(",0\n", ", False\n").replace(",1\n", ",TRUE\n"),
        CLEAN.replace(",0\n", ",\n").replace(",1\n", ",yes\n"),
        CLEAN.replace("\n0,", "\nfirst,").replace("\n1,", "\nsecond,"),
        CLEAN.replace("episode", "trial"),
        CLEAN.replace("obs_0,obs_1", "state_x,state_v"),
        CLEAN.replace("obs_0,obs_1", "obs[9],obs[10]"),
        CLEAN.replace("obs_0,obs_1", "obs1,obs2"),
    ],
)
def test_spellings_of_one_log_read_alike(text, saved):
    dataset = load_dataset(saved(text))
    assert dataset.returns.tolist() == [3.5, 3.875]
    assert dataset.observations.tolist() == [[0.5, 1.5], [1.5, 2.5], [5.5, 6.5], [6.5, 7.5]]
    assert dataset.actions[:, 0].tolist() == [0.25, -0.25, 0.75, 0.5]
    assert dataset.terminals.tolist() == [False, True, False, True]
    assert dataset.layout == Layout.plain(2)


@pytest.mark.parametrize("cell", [np.asarray, np.ndarray.tolist])
def test_pandas_writes_vectors_into_single_cells(cell, tmp_path):
    columns = flat(three_episodes())
    frame = pd.DataFrame({key: list(a) for key, a in columns.items()})
    frame["actions"] = columns["actions"][:, 0]
    for key in ("observations", "next_observations"):
        frame[key] = frame[key].map(cell)
    assert_three_episodes(load_dataset(frame))
    frame.to_csv(tmp_path / "steps.csv")
    assert_three_episodes(load_dataset(tmp_path / "steps.csv"))


def test_columns_with_names_of_their_own_are_mapped(saved):
    path = saved(CLEAN.replace(HEADER, "trial,x,v,torque,score,fell"))
    keys = {"actions": "torque", "rewards": "score", "episode": "trial"}
    by_key = load_dataset(path, keys=keys | {"observations": "v,x"})
    for dataset in (by_key, load_dataset(path, keys=keys, observation_keys=["v", "x"])):
        assert dataset.returns.tolist() == [3.5, 3.875]
        assert dataset.observations[0].tolist() == [1.5, 0.5]
        assert dataset.layout == Layout.plain(2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",2,", ",,"), "line 3: 'reward' is empty"),
        (CLEAN.replace(",2,", ",NaN,"), "line 3: 'reward' is 'NaN'"),
        (CLEAN.replace(",2,", ',"1,234",'), "line 3: 'reward' is '1,234'.*thousands"),
        (CLEAN.replace(",2,1", ",2,"), "line 3: 'done' is empty"),
        (CLEAN.replace(",2,1", ",2,maybe"), "line 3: 'done' is 'maybe'"),
        (CLEAN + "Total,,,,7.375,\n", "line 6"),
        (CLEAN.replace("\n0,1.5", "\n#N/A,1.5"), "line 3: 'episode' is '#N/A'"),
        (CLEAN.replace(",1.5,0\n", ",(1.5),0\n"), r"line 2: 'reward' is '\(1.5\)'"),
        (CLEAN.replace(",", ";").replace(".", ",").replace(";2;", ";1.234;"), "'1.234'"),
        (CLEAN[:-6], "line 5, has 4 cell"),
        (CLEAN.replace("obs_1", "reward"), "two columns named 'reward'"),
        (CLEAN.replace("obs_1", "Reward"), "two columns named"),
        (HEADER, "no steps"),
        (BODY, "has no rewards.*--key rewards=NAME"),
        ("episode,step,reward\n0,0,1\n0,1,1\n0,1,1\n", "step 1 of episode 0 twice"),
    ],
)
def test_an_unclear_log_names_the_cause(text, message, saved):
    with pytest.raises(InputError, match=message):
        load_returns(saved(text))


@pytest.mark.parametrize("cells", ["1,250.5;0.5", "1.250,5;0,5", "1 250,5;0,5"])
def test_thousands_are_read_where_a_decimal_mark_follows(cells, saved):
    assert load_returns(saved(f"reward;obs;done\n{cells};1\n")).tolist() == [1250.5]


def test_whole_number_actions_are_discrete(saved):
    with pytest.raises(InputError, match="discrete"):
        load_dataset(saved("obs,action,reward,done\n0.5,0,1,0\n0.7,1,1,1\n"))


def test_lists_of_numpy_scalars(saved):
    text = 'obs,action,reward,done\n"[np.float32(0.5), np.int64(2)]",[np.float64(-1e-05)],1,1\n'
    dataset = load_dataset(saved(text))
    assert (dataset.observations.tolist(), dataset.actions.tolist()) == ([[0.5, 2]], [[-1e-5]])


def test_a_pickled_data_frame_is_named_as_one(saved, tmp_path):
    pd.read_csv(saved(CLEAN)).to_pickle(tmp_path / "steps.pkl")
    with pytest.raises(InputError, match=r"pickled data frame.*to_parquet"):
        load_dataset(tmp_path / "steps.pkl")
