"""Real kills of the command line, on the path that a run takes by default."""

import itertools
import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from stable_baselines3 import SAC

from support.runs import logged, outcome

ADVISOR = sys.executable, "-m", "advisor"
KILLS, LEAST_STEP = 20, 1000


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, "the run ended before it had been killed often enough"
        time.sleep(0.0005)


@pytest.mark.slow
def test_a_run_killed_twenty_times_ends_with_the_same_weights(tmp_path):
    """Only the interval between saves differs from the defaults, so that each life makes one."""
    SAC("MlpPolicy", "Hopper-v5", seed=0).save(tmp_path / "sac.zip")
    start = *ADVISOR, "finetune", tmp_path / "sac.zip", "--env", "Hopper-v5", "--device", "cpu"
    start += "--recipe", "minimal", "--steps", "12000", "--out"
    subprocess.run([*start, tmp_path / "unbroken"], check=True, capture_output=True)

    run, rng, torn = tmp_path / "killed", np.random.default_rng(0), 0
    state, command = run / "resume-state", [*start, run, "--save-every", "0.2"]

    def saved_at():
        return (
            (state / "state.safetensors").stat().st_mtime_ns
            if (run / "metrics.jsonl").exists()
            else 0
        )

    for kill in itertools.count():
        if kill >= KILLS and logged(run)[-1]["step"] > LEAST_STEP:  # a slow machine needs more
            break
        before = saved_at()
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as life:
            if kill % 7 != 6:  # the others die while they load
                wait_for(lambda before=before: saved_at() != before, life)
            time.sleep(rng.uniform(0, 1.2 if kill % 7 != 6 else 4))
            if kill % 2 and kill % 7 != 6:
                wait_for(lambda: any(state.glob(".draft-*")), life)
            life.send_signal(signal.SIGKILL)
        torn += any(state.glob(".draft-*"))
        command = [*ADVISOR, "resume", run]
    reached = logged(run)[-1]["step"]
    subprocess.run(command, check=True, capture_output=True)
    settings = json.loads((run / "settings.json").read_text())
    print(
        f"{torn} kills in a save, up to step {reached}", settings["compile"], settings["precision"]
    )
    assert torn >= 5
    assert outcome(run) == outcome(tmp_path / "unbroken")
