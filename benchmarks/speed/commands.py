"""Running the command line as a user does, and reading what it logs."""

import json
import os
import subprocess
import sys

ADVISOR = sys.executable, "-P", "-m", "advisor"


def run(*command, **environment):
    """Its standard output. A failure shows its standard error."""
    command = [str(word) for word in command]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def read_json(path):
    return json.loads(path.read_text())
