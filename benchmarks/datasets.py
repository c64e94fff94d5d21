"""How fast a dataset gives its mean return, and what loading a large one costs.

    python benchmarks/datasets.py [--folder DIR] [--only returns|loading]

It writes about 3 GB of Hopper-shaped data, kept in DIR if one is given. Memory is read from
/proc, so it needs Linux.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
import timeit
from pathlib import Path

import h5py
import minari
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from advisor_rl.data import load_dataset, load_returns

STATES, ACTIONS, HORIZON = 11, 3, 1000
MILLION = 10**6
BYTES_PER_STEP = 4 * (STATES + ACTIONS) + 8 + 2  # float32 vectors, a float64 reward, two flags


def draw(steps, length):
    """Random columns with one observation more. Episodes short of the horizon are terminal."""
    rng = np.random.default_rng(steps)
    ends = np.arange(1, steps + 1) % length == 0
    return {
        "observations": rng.random((steps + 1, STATES), np.float32),
        "actions": rng.random((steps, ACTIONS), np.float32),
        "rewards": rng.random(steps),
        "terminations": ends & (length < HORIZON),
        "truncations": ends & (length == HORIZON),
    }


def minari_folder(root, steps, length=1000, storage="hdf5"):
    path = root / f"minari-{storage}-{steps}-{length}"
    if not path.exists():
        columns = draw(steps, length)
        spaces = Box(0, 1, (STATES,)), Box(0, 1, (ACTIONS,))
        spec = EnvSpec("Random-v0", "none:none", max_episode_steps=HORIZON)
        store = MinariStorage.new(path, *spaces, spec, storage)
        store.update_metadata({"dataset_id": "random-v0", "minari_version": minari.__version__})
        store.update_episodes(
            EpisodeBuffer(
                **{k: a[i : i + length + (k == "observations")] for k, a in columns.items()}
            )
            for i in range(0, steps, length)
        )
    return path


def hdf5_file(root, steps):
    path = root / f"flat-{steps}.hdf5"
    if not path.exists():
        with h5py.File(path, "w") as file:
            file.update({key: a[:steps] for key, a in draw(steps, 1000).items()})
    return path


def npz_file(root, steps):
    path = root / f"flat-{steps}.npz"
    if not path.exists():
        np.savez(path, **{key: a[:steps] for key, a in draw(steps, 1000).items()})
    return path


def compare_returns(path):
    """Best of three for each reader, once they are seen to agree."""

    def theirs():
        return np.mean([e.rewards.sum() for e in minari.MinariDataset(path).iterate_episodes()])

    def ours():
        return load_returns(path).mean()

    np.testing.assert_allclose(ours(), theirs())
    return [min(timeit.repeat(reader, number=1, repeat=3)) for reader in (theirs, ours)]


def memory(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure_load(path):
    before, start = memory("VmRSS"), time.perf_counter()
    load_dataset(path)
    return time.perf_counter() - start, memory("VmHWM") - before


def report_returns(root):
    print("J(π_D) of 1M steps        Minari's iterator  load_returns  speed-up")
    for storage, length in [("hdf5", 1000), ("hdf5", 100), ("arrow", 1000), ("parquet", 1000)]:
        theirs, ours = compare_returns(minari_folder(root, MILLION, length, storage))
        label = f"{storage}, {length}-step episodes"
        print(f"{label:<28}{theirs:>13.2f} s{ours:>12.2f} s{theirs / ours:>9.1f}x")


def report_loading(root):
    print("load_dataset      steps      time  peak memory  over the arrays' size")
    for label, make in [
        ("Minari hdf5", minari_folder),
        ("flat hdf5", hdf5_file),
        ("npz", npz_file),
    ]:
        for steps in (MILLION, 10 * MILLION):
            # A fresh process, since the peak of memory never falls.
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds, peak = pool.apply(measure_load, (make(root, steps),))
            ratio = peak / (steps * BYTES_PER_STEP)
            print(f"{label:<12}{steps:>11,}{seconds:>8.2f} s{peak / 1e6:>10.0f} MB{ratio:>8.2f}x")


def main():
    reports = {"returns": report_returns, "loading": report_loading}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, help="keep the data here between runs")
    parser.add_argument("--only", choices=reports)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.folder or Path(scratch)).resolve()
        root.mkdir(parents=True, exist_ok=True)
        for name in [options.only] if options.only else reports:
            reports[name](root)


if __name__ == "__main__":
    main()
