"""Comparing run folders, stopping a run from inside, and a control loop."""

import json
import signal

import numpy as np

import advisor
from advisor import Recipe
from support.tasks import Dial, dial, small_agent

DIAL = {"score_range": (-10, 10), "simulator": True}
QUICK = {"actor_lr": 1e-2, "critic_lr": 1e-2, "discount": 0.5, "polyak": 0.1, "temperature": 0.01}
SPACES = {"observation_space": Dial.observation_space, "action_space": Dial.action_space}
STATE = np.zeros(2)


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


def opened(out, agent=None, data=None, **options):
    options = {
        "recipe": Recipe("any", 20),
        "budget": 500,
        "eval_episodes": 2,
        "compile": False,
    } | options
    agent = agent or small_agent(lean=-0.5, **QUICK)
    return advisor.open_tuner(agent, data, out=out, horizon=10, **SPACES, **options)


def play(tuner, robot, update=True, most=None):
    turns = []
    for turn in tuner.episodes():
        if len(turns) == most:
            break
        turns.append(turn)
        (observation, _), over = robot.reset(seed=turn.seed), False
        while not over:
            action = tuner.act(observation)
            following, reward, terminated, truncated, _ = robot.step(action)
            over = tuner.observe(observation, action, reward, following, terminated, truncated)
            if update:
                tuner.update()
            observation = following
    return turns
