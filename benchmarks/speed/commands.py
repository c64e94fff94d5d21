"""Running commands as a user does, and the files that they need."""

import json
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
ADVISOR = sys.executable, "-P", "-m", "advisor"


def run(*command, **environment):
    """Its standard output. A failure shows its standard error."""
    command = [str(word) for word in command]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def peer_python(peer):
    """SB3 is a development dependency. SBX and d3rlpy each have an environment of their own."""
    path = Path(sys.executable) if peer == "sb3" else ROOT / f".venv-{peer}/bin/python"
    if not path.exists():
        raise RuntimeError(f"There is no {path}. `make peers` installs it.")
    return path


def scratch(name):
    """A path in a new folder, which is removed when Python exits."""
    return Path(tempfile.mkdtemp(dir=_scratch_root().name)) / name


@cache
def _scratch_root():
    return tempfile.TemporaryDirectory()


def read_json(path):
    return json.loads(path.read_text())
