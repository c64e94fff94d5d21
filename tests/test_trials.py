import csv
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from advisor.trials import MAX_BYTES, holds_returns, read_returns
from advisor_rl.errors import InputError


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "trials.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


RETURNS = {
    "clean": "trial,return\n1,1234.5\n2,-80.25\n3,17\n",
    "bare": "1234.5\n-80.25\n17",
    "bare with decimal commas": "1234,5\n-80,25\n17\n",
    "bare with trailing separators": "1234.5,\n-80.25,\n17,\n",
    "bare below comments": "# Exported 2020-03-07\n1234.5\n-80.25\n17\n",
    "one column, any name": "Punkte\n1234,5\n-80,25\n17,0\n",
    "savetxt": "# return\n1.2345e+03\n-8.025e+01\n1.7e+01\n",
    "BOM and CRLF": "\ufeffreturn,trial\r\n1234.5,1\r\n-80.25,2\r\n17,3\r\n",
    "CR": "return\r1234.5\r-80.25\r17\r",
    "semicolons": "sep=;\nTrial;Score;Notes\n1;1.234,5;slid, fell\n2;−80,25;\n3;17;ok\n;;\n",
    "tabs": "Episode\tTotal reward (m)\n1\t1\u00a0234,5\n2\t-80,25\n3\t17\n",
    "spaces": "trial  return\n1  1234.5\n2  -80.25\n3  17\n",
    "markdown": "| trial | return |\n|---|--:|\n| 1 | 1234.5 |\n| 2 | -80.25 |\n| 3 | 17 |\n",
    "quoted thousands": '"trial", "return"\n1, "1,234.5"\n2, "-80.25"\n3, "17"\n',
    "titles": "Results,,\nSeed,3\n\n#,episode_return,x\n1,1234.5,\n\n2,-80.25,\n,,\n3,17,\n",
    "footers": "trial,return\n1,1234.5\n2,-80.25\n3,17\n\nMean,390.4\nTotal:,1171.25\n",
    "footers with counts": "trial,return\n1,1234.5\n2,-80.25\n3,17\nMean (n=3),390\nMax of 3,1\n",
    "one policy": "policy,return\nbc,1234.5\n,-80.25\nbc,17\n",
    "notes that say average": "trial,return,notes\n1,1234.5,max\n2,-80.25,\n3,17,average\n",
    "note of two lines": 'return,notes\n1234.5,"slid\nthen fell"\n-80.25,\n17,\n',
    "pandas index": ",return\n0,1234.5\n1,-80.25\n2,17\n",
    "return before success": "success,length,return\nyes,9,1234.5\nno,4,-80.25\nno,7,17\n",
    "monitor": '#{"t_start": 1.5, "env_id": "X"}\nr,l,t\n1234.5,9,1\n-80.25,4,2\n17,7,3\n',
    "Windows-1252": "return;durée\n1234,5;1\n-80,25;2\n17;3\n".encode("cp1252"),
}


@pytest.mark.parametrize("content", RETURNS.values(), ids=RETURNS)
def test_returns_read_like_the_clean_file(saved, content):
    assert holds_returns(saved(content))
    assert read_returns(saved(content)).tolist() == [1234.5, -80.25, 17]


@pytest.mark.parametrize(
    "content",
    [
        "success\n1\n0\n1\n",
        "success\nYes\nno\n y \n",
        "TRUE\nFALSE\nTRUE\n",
        "outcome\nsuccess\nfail\nsuccess\n",
        "Trial #;Success?\n1;Success\n2;Failed\n3;Success\nSuccess rate;0,67\n",
        "No.,is_success,notes\n1,True,wrong state after action\n2,False,\n3,True,\n",
        "success,trial\npass,1\nfail,2\npass,3\n",
    ],
)
def test_successes_are_ones_and_zeros(saved, content):
    assert holds_returns(saved(content))
    assert read_returns(saved(content)).tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("trial,length\n1,200\n2,180\n", "No column is named.*'trial', 'length'.*--column"),
        ("trial\n1\n2\n3\n", "No column is named"),
        ("failed\nyes\nno\n", "may be a name or a trial"),
        ("Results\ntrial,grasped\n1,yes\n", "No column is named.*'grasped'"),
        ("policy return,demo return\n1,2\n", "'policy return' and 'demo return'"),
        ("trial,return\n0,\n4,5\n", "Line 2 has a blank cell"),
        ("trial,return\n1,5\n2\n", "Line 3 has a blank cell"),
        ('return\n5\n""\n7\n', "Line 3 has a blank cell"),
        ("return\n5\nnan\n", "Line 3 has 'nan'"),
        ("return\n5\n1e999\n", "Line 3 has '1e999'"),
        ("#N/A\n5\n7\n", "Line 1 has '#n/a'"),
        ("12.5x\n5\n7\n", "Line 1 has '12.5x'"),
        ("score\n85%\n", "'85%'"),
        ('return\n"1,234"\n987\n', "Line 2 has '1,234'.*thousands or decimals"),
        ("trial;return\n1;1.234\n2;2.001\n", "'1.234'.*thousands or decimals"),
        ("return\n1.5\n2,5\n", "Line 3.*one decimal mark"),
        ("trial,return\n1,12,5\n", "Line 2 has more cells"),
        ("trial,return,notes\n1,12,5\n", "Line 2 has more cells"),
        ("1,5\n2,7\n", "one number or two"),
        ("episode return\n1 234\n2 567\n", "one number or two"),
        ("1;12.5\n2;7\n", "Name the columns"),
        ("who,return\na,5\nb,8\nmean,6.5\n", "Line 4 has 'mean'.*summary"),
        ("trial,return\n1,5\n2,8\n,6.5\n", "Line 4 .*not an episode's number"),
        ("trial;return\n1;5\n2;8\nMittelwert;6,5\n", "Line 4 has 'mittelwert'"),
        ("return\n10.5\n20\n40\n70.5\n", "Line 5.*the sum of the rows above"),
        ("success\n1\n0\n1\n0.67\n", "Line 5.*the mean of the rows above"),
        ("success\nyes\nno\n0.5\n", "among yes/no"),
        ("success\nfail\nsuccess\n", "may be a name or a trial"),
        ("trial,return\n1,5\ntrial,return\n1,7\n", "Line 3"),
        ('trial,return,notes\n1,5,"\n2,6,"\n3,7,\n', "quotation mark joins rows"),
        ("episode,reward\n0,1\n0,1\n1,1\n", "reward for each step"),
        ("policy,return\nbc,82\nbc,91\nhuman,30\n", "Line 4 has 'human'.*one policy"),
        ("0\n1.5\n2.5\n3.1\n", "Line 1 .*pandas' header"),
        ("trial,return\n", "no rows"),
        ("return\n5\n".encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_a_doubtful_table_gets_a_message_that_names_the_cause(saved, content, message):
    with pytest.raises(InputError, match=f"trials.csv: .*{message}"):
        read_returns(saved(content))
    assert holds_returns(saved(content))  # or `--data` would never show that message


def test_a_column_can_be_chosen(saved):
    path = saved("Versuch;Weite (m);return\n1;2,5;7\n2;3;8\n")
    assert read_returns(path, column="weite (M)").tolist() == [2.5, 3]
    with pytest.raises(InputError, match=r"'height'.*'weite \(m\)'.*--data-column"):
        read_returns(path, column="height", option="--data-column")
    assert read_returns(saved(",0\n0,4.5\n1,6\n"), column="0").tolist() == [4.5, 6]


def test_three_decimals_and_chance_sums_are_ordinary_returns(saved):
    assert read_returns(saved("1.234\n5.678\n")).tolist() == [1.234, 5.678]
    assert read_returns(saved("0\n0\n1\n1\n")).tolist() == [0, 0, 1, 1]
    assert read_returns(saved("trial,r\n1,1\n2,2\n3,3\n4,6\n")).tolist() == [1, 2, 3, 6]


@pytest.mark.parametrize(
    "content",
    [
        "obs_0,obs_1,action_0,reward,done\n0.1,0.2,1,1,False\n",
        "episode;observation.state;action;return\n0;0,1;1;5\n",
        "reward," + ",".join(f"observation_{i}" for i in range(400)) + ",action_0\n",
        '{"rewards": [1, 2, 3]}',
        "Some words.\n",
        pickle.dumps([1.0, 2.0]),
        b"PK\x03\x04\x14\x00",
        b"",
    ],
    ids=range(8),
)
def test_other_files_are_not_tables_of_returns(saved, content):
    assert not holds_returns(saved(content))
    with pytest.raises(InputError):
        read_returns(saved(content))


def test_paths_without_a_file(tmp_path):
    for path in (tmp_path, tmp_path / "missing.csv"):
        assert not holds_returns(path)
        with pytest.raises(InputError, match=r"folder|does not exist"):
            read_returns(path)


def test_a_huge_file_is_refused(saved):
    with pytest.raises(InputError, match="over 16 MiB"):
        read_returns(saved(b"1\n" * (MAX_BYTES // 2 + 1)))


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    cents=st.lists(st.integers(-(10**7), 10**7), min_size=1, max_size=8),
    separator=st.sampled_from(",;\t|"),
    mark=st.sampled_from(".,"),
    grouped=st.booleans(),
    order=st.permutations(range(3)),
    title=st.sampled_from(["", "Returns\n", "Grasping; day 2, arm B\n\n"]),
)
def test_any_spreadsheet_dialect_reads_back(
    tmp_path_factory, cents, separator, mark, grouped, order, title
):
    def spelled(value):
        text = f"{value:,.2f}" if grouped else f"{value:.2f}"
        return text if mark == "." else text.translate(str.maketrans(".,", ",."))

    values = [cent / 100 for cent in cents]
    rows = [
        ["Trial", "Return", "Notes"],
        *([n, spelled(v), "a, b; c"] for n, v in enumerate(values)),
    ]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([row[i] for i in order] for row in rows)
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    path.write_text(title + text.getvalue())
    assert read_returns(path).tolist() == values


def test_a_real_monitor_file(real):
    path = real / "zoo" / "sac-Hopper-v3" / "0.monitor.csv"
    returns = read_returns(path)
    np.testing.assert_array_equal(returns, np.loadtxt(path, delimiter=",", skiprows=2, usecols=0))
    assert (len(returns), round(returns.mean(), 1)) == (2315, 1441.2)


def test_the_monitor_file_is_the_only_public_table_of_returns(real):
    files = [path for path in real.glob("*/**/*") if path.name != "LICENSE"]
    assert [path.name for path in files if holds_returns(path)] == ["0.monitor.csv"]


def test_reading_and_comparing_import_nothing_heavy():
    code = "import sys, advisor.trials, advisor_evaluation; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "pandas", "scipy.stats", "statsmodels"} & set(loaded)
