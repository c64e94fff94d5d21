"""The command of each side, for the same work."""

import json
from pathlib import Path

from benchmarks.pretraining import for_d3rlpy
from benchmarks.speed.commands import ADVISOR, ROOT, peer_python, scratch
from benchmarks.speed.turns import Job
from benchmarks.speed.workload import HIDDEN, TASKS, WARMUP, agent, dataset

LONG = 100_000
"""The length for which a run is planned. It is ended once it has been timed."""

EAGER = "--no-compile", "--precision", "float32"

_HERE = Path(__file__).parent


def finetune(env, algorithm, *flags, critics=2, ratio=1, warmup=WARMUP, steps=LONG, device="cpu"):
    recipe = scratch("recipe.toml")
    recipe.write_text(f"warmup_steps = {warmup}\nupdate_ratio = {ratio}\n")
    command = (
        *ADVISOR, "finetune", agent(env, algorithm, critics, critics > 2), "--recipe", recipe,
        "--env", env, "--env-kwargs", json.dumps(TASKS[env]), "--steps", steps,
        "--device", device, *flags,
    )  # fmt: skip
    return Job(command, warmup + 1, steps, evaluates=True)


def online_peer(peer, env, algorithm, *, critics=2, ratio=1, burst=1, warmup=WARMUP, steps=LONG):
    work = {
        "library": peer, "algorithm": algorithm, "env": env, "env_kwargs": TASKS[env],
        "hidden": HIDDEN, "critics": critics, "ratio": ratio, "burst": burst, "warmup": warmup,
        "steps": steps,
    }  # fmt: skip
    command = peer_python(peer), "-P", _HERE / "peer_online.py", json.dumps(work)
    cache = {"JAX_COMPILATION_CACHE_DIR": str(ROOT / ".venv-sbx/compiled")}
    return Job(command, warmup + 1, steps, evaluates=True, environment=cache)


def pretrain(env, method, *flags, device="cpu"):
    return Job((
        *ADVISOR, "pretrain", method, "--data", dataset(env), "--preset", "default",
        "--hidden", ",".join(map(str, HIDDEN)), "--steps", LONG, "--device", device, *flags,
    ))  # fmt: skip


def offline_peer(env, method):
    for_d3rlpy(dataset(env), env, data := scratch("data.npz"))
    work = {"method": method, "data": str(data), "hidden": HIDDEN, "steps": LONG}
    return Job((peer_python("d3rlpy"), "-P", _HERE / "peer_offline.py", json.dumps(work)))
