"""A live `torch.nn.Sequential` that is a plain perceptron, so that it needs no distilling."""

import numpy as np
import torch

from advisor_rl.actor import ActionScale, Actor, Head
from advisor_rl.checkpoints.layers import activation_named, modules, read_network


def as_actor(module: object) -> Actor | None:
    """The same function as an `Actor`, or None where it is anything but that."""
    if type(module) is not torch.nn.Sequential or len(module) == 0:
        return None
    squashed = type(module[-1]) is torch.nn.Tanh
    body = list(module)[: len(module) - squashed]
    names = {activation_named(type(layer).__name__) for layer in body[1::2]} or {"relu"}
    linear = len(body) % 2 == 1 and all(type(layer) is torch.nn.Linear for layer in body[::2])
    if not linear or len(names) > 1 or (activation := names.pop()) is None:
        return None
    state = {key: tensor.cpu() for key, tensor in module.state_dict().items()}
    network = read_network(state, [modules(state)], activation)
    head = Head("tanh" if squashed else "none")
    actor = Actor(network, head, ActionScale.identity(network.mlp.sizes[-1]))
    # An activation's own parameters, or a hook, would show here.
    probe = np.random.default_rng(0).standard_normal((64, actor.observation_width))
    with torch.no_grad():
        expected = (
            module(torch.tensor(probe, device="cpu").to(next(module.parameters()))).double().cpu()
        )
    return actor if np.allclose(actor(probe), expected.numpy(), 1e-5, 1e-5) else None
