"""A toy task with lopsided bounds, and helpers to load checkpoints into it."""

import zipfile
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from advisor_rl.checkpoints import LoadOptions, bind, load_checkpoint
from advisor_rl.data import load_dataset
from advisor_rl.envs import open_task

FIXTURES = Path(__file__).resolve().parents[1] / "checkpoints" / "fixtures"
LOW, HIGH = np.float32([-2, 0]), np.float32([2, 5])
PARTS = {"goal": 1, "state": 2}


def observations(count=64, seed=0):
    """Far from standard, so that a missing normaliser shows."""
    return np.random.default_rng(seed).normal(size=(count, 3)) * [1, 5, 0.1] + [0, 100, -1]


class Toy(gym.Env):
    """Three observation values, as an array or as a dict of `PARTS`, and two actions."""

    def __init__(self, low=LOW, high=HIGH, named=False, dtype=np.float64):
        def box(width):
            return spaces.Box(-np.inf, np.inf, (width,), dtype)

        self.action_space = spaces.Box(np.float32(low), np.float32(high), (2,))
        parts = spaces.Dict({key: box(width) for key, width in PARTS.items()})
        self.observation_space, self.dtype = parts if named else box(3), dtype

    def observe(self):
        x = observations(1, self.np_random)[0].astype(self.dtype)
        named = isinstance(self.observation_space, spaces.Dict)
        return {"goal": x[:1], "state": x[1:]} if named else x

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        return self.observe(), -float(np.square(action).sum()), False, self.steps == 10, {}


def bound(source, env=Toy, data=None, simulator=False, **options):
    """Load and bind, as a diagnosis does."""
    checkpoint = load_checkpoint(source, LoadOptions(**options))
    with open_task(env, simulator=simulator) as task:
        if checkpoint.layout and checkpoint.layout.named:
            task = replace(task, layout=checkpoint.layout)
        return bind(checkpoint, task, data)


def logged(x, actions):
    """A dataset in which `actions` were taken on `x`."""
    ends = np.arange(len(x)) % 8 == 7
    columns = {"observations": x, "actions": actions, "rewards": np.ones(len(x)), "timeouts": ends}
    return load_dataset({**columns, "terminals": np.zeros(len(x), bool)})


def facts(checkpoint):
    return {fact.name: fact for fact in checkpoint.facts}


def perceptron(*sizes, activation=torch.nn.ReLU, seed=0):
    """A Sequential whose weights are large enough for its activations to matter."""
    generator, layers = torch.Generator().manual_seed(seed), []
    for fan_in, fan_out in zip(sizes, sizes[1:], strict=False):  # noqa: RUF007
        layer = torch.nn.Linear(fan_in, fan_out)
        for tensor in layer.parameters():
            torch.nn.init.normal_(tensor, std=fan_in**-0.5, generator=generator)
        layers += [layer, activation()]
    return torch.nn.Sequential(*layers[:-1])


def run(module, *inputs):
    """The module's output for the inputs side by side, as an array."""
    with torch.no_grad():
        return module(torch.tensor(np.hstack(inputs), dtype=torch.float32)).numpy()


def stretched(unit):
    return LOW + (unit + 1) / 2 * (HIGH - LOW)


def assert_same(actual, expected):
    """Equal to 1e-5 of the size of the values."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def unpacked(library, folder):
    """Unpack the files that `library` wrote, and return its own outputs for them."""
    with zipfile.ZipFile(FIXTURES / f"{library}.zip") as archive:
        archive.extractall(folder)
    return dict(np.load(folder / "reference.npz"))


class Bomb:
    """Unpickling it creates `path`."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")
