"""The cache of compiled libraries, with files that stand in for them."""

import os

import pytest

from advisor_rl.compiling import cache, libraries

KEY = "0" * cache.KEY_LENGTH


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def builds(tmp_path):
    """Whether asking for a key has its library built."""
    (tmp_path / "built").write_bytes(b"machine code")

    def ask(key=KEY):
        calls = []

        def build(folder):
            calls.append(folder)
            libraries.store(folder, tmp_path / "built", {}, [])

        with cache.entry(key, build) as folder:
            assert (folder / "step.so").read_bytes() == b"machine code"
        return bool(calls)

    return ask


@pytest.mark.parametrize("name", ["step.so", "step.json"])
@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 5)])
def test_an_entry_is_reused_unless_it_is_damaged(name, damage, home, builds):
    assert [builds(), builds()] == [True, False]
    damage(home / "advisor" / KEY / name)
    assert [builds(), builds()] == [True, False]


def test_a_cache_that_cannot_be_written_is_done_without(home, builds):
    home.write_text("a file in the folder's place")
    assert [builds(), builds()] == [True, True]


def test_the_entries_used_longest_ago_are_dropped(home, builds, monkeypatch):
    monkeypatch.setattr(cache, "_KEPT", 2)
    first, second, third = (digit * cache.KEY_LENGTH for digit in "123")
    (home / "advisor" / "other").mkdir(parents=True)
    builds(first), builds(second)
    for time, name in enumerate(["other", first, second]):
        os.utime(home / "advisor" / name, (time, time))
    builds(first), builds(third)
    assert {path.name for path in (home / "advisor").iterdir()} == {first, third, "other"}
