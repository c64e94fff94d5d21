"""Mixed precision against float64, and the update as a graph that is recorded once."""

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from advisor_rl.data import Transitions
from advisor_rl.networks import Mlp
from advisor_rl.recipe import Recipe, Reset
from advisor_rl.training import updates
from advisor_rl.training.learner import Learner
from advisor_rl.training.precision import in_precision, pick_precision
from advisor_rl.training.start import Start
from support.learning import feed
from support.tasks import small_agent
from support.tensor_envs import HostReads

CPU = torch.device("cpu")


def value_and_gradient(mlp, vector, x):
    vector = vector.clone().requires_grad_()
    y = mlp(mlp.unpack(vector), x)
    return y.detach().double(), torch.autograd.grad(y.square().sum(), vector)[0].double()


@pytest.mark.parametrize("outputs", [1, 6])
def test_mixed_precision_is_close_to_float64(outputs):
    generator, mlp = (
        torch.Generator().manual_seed(0),
        Mlp((9, 128, 128, outputs), "tanh", members=2),
    )
    vector, x = mlp.pack(mlp.initial(generator)), torch.randn(64, 9, generator=generator)
    exact = value_and_gradient(mlp, vector.double(), x.double())
    for got, wanted in zip(
        value_and_gradient(in_precision(mlp, "bfloat16"), vector, x), exact, strict=True
    ):
        assert 1e-5 < (got - wanted).norm() / wanted.norm() < 1e-2


def test_inputs_and_outputs_keep_all_their_bits():
    generator, mlp = torch.Generator().manual_seed(0), Mlp((9, 128, 6))
    weights, x = mlp.initial(generator), 1000 + torch.randn(4, 9, generator=generator)
    torch.testing.assert_close(in_precision(mlp, "bfloat16")(weights, x), mlp(weights, x))


@pytest.mark.parametrize(
    ("native", "width", "device", "picked"),
    [(True, 256, "cpu", "bfloat16"), (False, 256, "cpu", "float32"), (True, 64, "cpu", "float32"),
     (True, 256, "cuda", "float32")],
)  # fmt: skip
def test_auto_takes_bfloat16_only_where_it_is_faster(native, width, device, picked, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    assert pick_precision("auto", torch.device(device), Mlp((3, width, width, 1))) == picked


def learner(algorithm, device=CPU):
    agent = small_agent(algorithm, critics=3, cql_samples=2, cql_target_gap=1.0, max_backup=True)
    recipe = Recipe("any", regularize=True, update_ratio=2, lr_warmup_steps=6)
    return Learner(
        Start(agent.actor, agent.critic, agent.settings, False),
        recipe,
        None,
        steps=99,
        device=device,
    )


def trained(made):
    """With new rows, a rising learning rate and a reset between the updates."""
    rng = np.random.default_rng(0)
    for step in range(10):
        states, actions = rng.normal(size=(2, 5, 2)), rng.uniform(-1, 1, (5, 1))
        feed(
            made,
            Transitions(states[0], actions, actions[:, 0], states[1], np.zeros(5, bool)),
            episode_over=True,
        )
        made.update()
        if step == 5:
            made.reset(Reset("shrink-perturb"))
    return made.weights(), made.metrics()


@pytest.mark.parametrize("algorithm", ["sac", "td3"])
def test_a_recording_of_the_update_can_stand_in_for_it(algorithm, monkeypatch):
    """As in a CUDA graph, a traced call keeps its tensors and every Python number that it saw."""
    wanted = trained(learner(algorithm))

    def traced(run, state):
        tensors = torch.utils._pytree.tree_leaves(state)
        before = [tensor.clone() for tensor in tensors]
        with HostReads() as reads:
            run()
        assert not reads.total
        graph = make_fx(lambda: run())()
        for tensor, value in zip(tensors, before, strict=True):
            tensor.copy_(value)
        return graph

    monkeypatch.setattr(updates, "graphed", traced)
    torch.testing.assert_close(trained(learner(algorithm)), wanted)


@pytest.mark.cuda
@pytest.mark.parametrize("algorithm", ["sac", "td3"])
def test_a_cuda_graph_gives_the_cpus_updates(algorithm):
    on_gpu = trained(learner(algorithm, torch.device("cuda")))
    torch.testing.assert_close(on_gpu, trained(learner(algorithm)), rtol=1e-3, atol=1e-4)
