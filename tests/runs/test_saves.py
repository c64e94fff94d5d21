import numpy as np
import pytest
import torch

from advisor_rl.training import saves
from advisor_rl.training.saves import Saves
from advisor_rl.training.table import Table


def table():
    return Table(7, 20, 2, torch.device("cpu"))


@pytest.mark.parametrize("seed", range(5))
def test_a_ring_comes_back_as_it_was_at_every_save(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(saves, "_BYTES_A_FILE", 40)
    rng, live, writer, settled = np.random.default_rng(seed), table(), Saves(tmp_path), 7
    live.write(0, torch.tensor(rng.random((7, 2))).float())
    for _ in range(12):
        live.end += int(rng.choice([0, 1, 3, 9, 30]))
        changed = max(settled, live.end - 20)
        live.write(changed, torch.tensor(rng.random((live.end - changed, 2))).float())
        settled = int(rng.integers(settled, live.end + 1))
        writer.save({"end": live.end}, live, settled)
        writer, copy = Saves(tmp_path), table()
        used = min(writer.load()["end"], 27)
        writer.fill(copy)
        assert torch.equal(copy.rows[:used], live.rows[:used])


def test_a_save_writes_only_new_rows_and_drops_overwritten_ones(tmp_path):
    live, writer, seen = table(), Saves(tmp_path), {}
    live.rows.zero_()
    for _ in range(10):
        live.end += 5
        writer.save({}, live, live.end)
        files = {path: path.stat().st_ino for path in tmp_path.glob("rows-*")}
        assert len(files.items() - seen.items()) == (1 if seen else 2)
        seen = files
    assert len(seen) == 1 + 20 // 5
