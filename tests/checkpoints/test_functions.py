"""Users' functions, however they expect to be called."""

import numpy as np
import pytest
import torch

from advisor_rl.errors import InputError
from advisor_rl.policy import StatefulPolicy
from support.checkpoints import Toy, assert_same, bound, logged, observations, perceptron, run

X = observations(3)  # as many rows as columns, so that a confused axis shows
EXPECTED = np.stack([X[:, 0] + X[:, 2], X[:, 1]], 1)


def batched(x):
    return np.stack([x[:, 0] + x[:, 2], x[:, 1]], 1)


@pytest.mark.parametrize(
    "function",
    [
        batched,
        lambda x: np.array([x[0] + x[2], x[1]]),
        lambda x: (float(x[0] + x[2]), float(x[1])),
        lambda x: (batched(x), None),
        lambda x: {"action": batched(x)},
        lambda x: batched(x.reshape(1, 3)),
        lambda x: torch.stack([x[..., 0] + x[..., 2], x[..., 1]], -1),
        lambda x: torch.distributions.Normal(torch.tensor(batched(x)), 1),
    ],
)
def test_calling_conventions(function):
    checkpoint = bound(function)
    assert_same(checkpoint(X), EXPECTED)
    assert checkpoint.facts == checkpoint.notes == ()


def test_a_function_of_one_observation_is_not_mistaken_for_a_batched_one():
    checkpoint = bound(lambda x: x[..., :2] / np.linalg.norm(x))
    assert_same(checkpoint(X), X[:, :2] / np.linalg.norm(X, axis=1, keepdims=True))


def test_a_batched_function_is_called_once_a_batch():
    calls = []
    checkpoint = bound(lambda x: calls.append(x.shape) or x[..., :2])
    calls.clear()
    checkpoint(X)
    assert calls == [(3, 3)]


def test_dict_observations():
    def policy(x):
        return [x["goal"][0] + x["state"][1], x["state"][0]]

    for function in (policy, batched):
        assert_same(bound(function, lambda: Toy(named=True))(X), EXPECTED)


def test_a_module_acts_without_dropout_and_stays_as_it_was():
    network = perceptron(3, 8, 2)
    module = torch.nn.Sequential(network, torch.nn.Dropout())
    assert_same(bound(module)(X), run(network, X))
    assert module[1].training


@pytest.mark.parametrize(("slope", "exact"), [(0.01, True), (0.3, False)])
def test_a_plain_sequential_is_held_exactly(slope, exact):
    module = perceptron(3, 8, 2, activation=lambda: torch.nn.LeakyReLU(slope))
    checkpoint = bound(module.append(torch.nn.Tanh()))
    assert (checkpoint.actor is not None) == exact
    assert_same(checkpoint(X / 100), run(module, X / 100))


def test_a_stateful_policy_keeps_its_reset():
    class Counter:
        def reset(self):
            self.steps = 0

        def __call__(self, x):
            self.steps += 1
            return [self.steps, x[0]]

    policy = bound(Counter(), data=logged(observations(), observations()[:, :2])).policy
    assert isinstance(policy, StatefulPolicy)
    assert [policy(X[:1])[0, 0] for _ in range(2)] == [1, 2]
    policy.reset()
    assert policy(X[:1])[0, 0] == 1


def test_a_function_that_samples_is_said_to():
    rng = np.random.default_rng(0)
    assert "sampled actions" in bound(lambda x: rng.normal(size=2)).notes[0]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x: x, {}, r"actions of shape \(3,\).*give 2 action values"),
        (lambda x: None, {}, "returned None"),
        (lambda x: 1 / 0, {}, "ZeroDivisionError"),
        (Toy, {}, "is a class"),
        (batched, {"normalizer": "dataset"}, "is a function"),
    ],
)
def test_a_function_that_does_not_fit_is_refused(function, options, message):
    with pytest.raises(InputError, match=message):
        bound(function, **options)
