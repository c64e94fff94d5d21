"""Ray probes addresses as it starts, so it runs only in a namespace that has just loopback.

The test runs this file as a script in such a namespace, whose processes all end with it.
"""

import importlib.util
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import pytest

import advisor
from support.studies import study_file

HOST = "127.0.0.2"  # for 127.0.0.1, Ray would look for an outer address to use instead
ADDRESS = f"{HOST}:6379"
PATIENCE = 300
CONTAINED = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]

RIG = """
import os, time
from pathlib import Path
import gymnasium as gym
from support.tasks import Dial

class Stalling(Dial):
    def step(self, action):
        if len(self.actions) == 150 and "NODE" in os.environ:
            assert not os.listdir(os.environ["HIDDEN"])
            Path(os.environ["SIGNALS"], os.environ["NODE"]).touch()
            time.sleep(600 if os.environ["NODE"] == "doomed" else 0)
        return super().step(action)

def stalling():
    return gym.wrappers.TimeLimit(Stalling(), 10)
"""


def can_isolate():
    probe = [*CONTAINED, "--net", "ip", "link", "set", "lo", "up"]
    return shutil.which("unshare") and not subprocess.run(probe, capture_output=True).returncode


@pytest.mark.slow
def test_a_cluster_without_a_shared_disk_survives_the_loss_of_a_node(tmp_path):
    if importlib.util.find_spec("ray") is None or not can_isolate():
        pytest.skip("it needs the ray extra, and the right to make namespaces")
    Path("stalling_rig.py").write_text(RIG)
    file = study_file(
        ("support.studies:fragile", "stalling_rig.py:stalling"),
        more="""steps = 170
eval_every = 85
seeds = 1
recipes = ["replay"]
pretrainers = ["rebrac"]
datasets.random = {policy = "random", episodes = 5}
""",
    )
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    with tempfile.TemporaryDirectory() as scratch:  # short enough for the paths of sockets
        env = os.environ | {
            "PYTHONPATH": os.pathsep.join(paths),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": scratch,
            "SIGNALS": scratch,
            "HIDDEN": str(tmp_path),
        }
        inside = [*CONTAINED, "--net", sys.executable, __file__]
        done = subprocess.run(inside, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert Path(scratch, "survivor").exists()
    assert "Trying again: run" in done.stderr and "No Ray cluster answers" in done.stderr
    remote, local = advisor.read_study("out"), advisor.run_study(file, out="local", workers=0)
    assert not remote.missing
    assert [replace(r, seconds=0) for r in remote.rows] == [
        replace(r, seconds=0) for r in local.rows
    ]
    assert all(advisor.load_checkpoint(run).actor for run in Path("out/jobs").glob("run-*"))


def ray_start(*options):
    usual = "--block", "--disable-usage-stats", f"--node-ip-address={HOST}"
    small = "--object-store-memory=100000000", "--dashboard-agent-listen-port=0"
    any_port = "--min-worker-port=0", "--max-worker-port=0"
    return [
        sys.executable,
        "-m",
        "ray.scripts.scripts",
        "start",
        *usual,
        *small,
        *any_port,
        *options,
    ]


def worker_node(name):
    """The study's folder is empty for it, and killing it ends all of its processes."""
    hiding = ["sh", "-c", 'mount -t tmpfs none "$HIDDEN" && exec "$@"', "sh"]
    command = [*CONTAINED, *hiding, *ray_start(f"--address={ADDRESS}", "--num-cpus=1")]
    return subprocess.Popen(command, env=os.environ | {"NODE": name}, cwd=os.environ["SIGNALS"])


def wait_for(condition, *processes):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline and all(each.poll() is None for each in processes)
        time.sleep(0.2)


def nodes():
    return len(list(Path(os.environ["RAY_TMPDIR"]).glob("ray/session_latest/sockets/raylet*")))


def run_the_cluster():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    command = [
        sys.executable,
        "-m",
        "advisor",
        "study",
        "study.toml",
        "--out=out",
        "--ray",
        ADDRESS,
    ]
    assert subprocess.run(command).returncode == 2
    head = subprocess.Popen(ray_start("--head", "--num-cpus=0", "--include-dashboard=false"))
    # Nodes that start together on one machine race for the name of their socket.
    wait_for(lambda: nodes() == 1, head)
    doomed = worker_node("doomed")
    wait_for(lambda: nodes() == 2, doomed)
    survivor = worker_node("survivor")
    wait_for(lambda: nodes() == 3, survivor)
    study = subprocess.Popen(command)
    wait_for(Path(os.environ["SIGNALS"], "doomed").exists, study, doomed, survivor)
    doomed.kill()
    return study.wait(PATIENCE)


if __name__ == "__main__":
    sys.exit(run_the_cluster())
