import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from advisor_rl.actor import ActionScale, Actor, Head
from advisor_rl.data import Transitions
from advisor_rl.networks import Mlp, Network
from advisor_rl.recipe import Recipe
from advisor_rl.settings import AgentSettings
from advisor_rl.training.learner import Learner
from advisor_rl.training.start import Start
from support.learning import feed

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def learner(algorithm, critics, norm, device):
    """Wide enough for every kind of product, with a smooth activation so that no unit flips."""
    generator, rng = torch.Generator().manual_seed(0), np.random.default_rng(0)
    head = Head(stochastic=algorithm == "sac")
    actor = Mlp((5, 64, 64, 2 * (1 + head.stochastic)), "tanh")
    critic = replace(actor, sizes=(7, 64, 64, 1), layer_norm=norm, members=critics)
    start = Start(
        Actor(Network(actor, actor.initial(generator)), head, ActionScale.identity(2)),
        Network(critic, critic.initial(generator)),
        AgentSettings(algorithm, batch_size=64, cql_samples=2, anchor_weight=0.1, polyak=0.1),
        False,
    )
    made = Learner(
        start, Recipe("test", regularize=True), None, steps=200, device=torch.device(device)
    )
    states, actions = rng.normal(size=(2, 200, 5)), rng.uniform(-1, 1, (200, 2))
    feed(made, Transitions(states[0], actions, rng.normal(size=200), states[1], actions[:, 0] > 0))
    return made


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("design", [("sac", 3, "before"), ("td3", 2, "none")])
def test_compiled_and_eager_updates_agree(design, device):
    eager, compiled = learner(*design, device), learner(*design, device)
    initial, random_state = eager.state.actor.values.clone(), torch.get_rng_state()
    compiled.compile()
    assert torch.equal(compiled.state.actor.values, initial)
    assert torch.equal(torch.get_rng_state(), random_state)
    for _ in range(20):
        eager.update(), compiled.update()
    assert (eager.state.actor.values - initial).abs().max() > 1e-3
    torch.testing.assert_close(compiled.state, eager.state, rtol=1e-4, atol=1e-5)
    assert compiled.metrics() == pytest.approx(eager.metrics(), rel=1e-4)
    observations = np.ones((1, 5))
    np.testing.assert_allclose(compiled.act(observations), eager.act(observations), atol=1e-4)
