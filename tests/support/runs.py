"""Comparing run folders, and stopping a run from inside."""

import json
import signal

from support.tasks import Dial, dial

DIAL = {"score_range": (-10, 10), "simulator": True}
QUICK = {"actor_lr": 1e-2, "critic_lr": 1e-2, "discount": 0.5, "polyak": 0.1, "temperature": 0.01}


def logged(folder, event=None):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if event in (None, line["event"])]


def outcome(folder):
    """All that a finished run leaves, but for its timings."""
    summary = json.loads((folder / "summary.json").read_text())
    return {
        "policies": {path.name: path.read_bytes() for path in folder.glob("*.safetensors")},
        "summary": summary | {"seconds": None, "folder": None},
        "metrics": [line | {"seconds": None} for line in logged(folder)],
        "files": sorted(path.name for path in folder.iterdir() if path.name != ".lock"),
    }


def sabotaged(monkeypatch, step, act):
    """Have the first dial to reach that step call `act`, which may replace the step's result."""
    acts, usual = [act], Dial.step

    def counted(self, action):
        result = usual(self, action)
        return (acts.pop()(result) or result) if acts and len(self.actions) == step else result

    monkeypatch.setattr(Dial, "step", counted)
    return dial


def sending(number=signal.SIGINT):
    return lambda *_: signal.raise_signal(number)
