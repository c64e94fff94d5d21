import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import advisor
from advisor_rl.actor import ActionScale, Actor, Head
from advisor_rl.compiling import steps
from advisor_rl.data import Transitions
from advisor_rl.networks import Mlp, Network
from advisor_rl.offline.cloning import Cloner, fresh_actor
from advisor_rl.recipe import Recipe, Reset
from advisor_rl.settings import AgentSettings
from advisor_rl.training.learner import Learner
from advisor_rl.training.start import Start
from support.learning import feed
from support.tasks import dial_data

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")

SLOW, CUDA = pytest.mark.slow, pytest.mark.cuda
SAC, TD3 = ("sac", 3, "before"), ("td3", 2, "none")


def learner(algorithm, critics, norm, device="cpu", precision="float32"):
    """Large enough for every rewrite, with a smooth activation so that no unit flips."""
    generator, rng = torch.Generator().manual_seed(0), np.random.default_rng(0)
    head = Head(stochastic=algorithm == "sac")
    actor = Mlp((5, 64, 64, 2 * (1 + head.stochastic)), "tanh")
    critic = replace(actor, sizes=(7, 64, 64, 1), layer_norm=norm, members=critics)
    start = Start(
        Actor(Network(actor, actor.initial(generator)), head, ActionScale.identity(2)),
        Network(critic, critic.initial(generator)),
        AgentSettings(algorithm, batch_size=64, cql_samples=11, anchor_weight=0.1, polyak=0.1),
        False,
    )
    recipe, place = Recipe("test", regularize=True), torch.device(device)
    made = Learner(start, recipe, None, steps=200, device=place, precision=precision)
    states, actions = rng.normal(size=(2, 200, 5)), rng.uniform(-1, 1, (200, 2))
    feed(made, Transitions(states[0], actions, rng.normal(size=200), states[1], actions[:, 0] > 0))
    return made


@needs_compiler
@pytest.mark.parametrize(
    ("design", "device"),
    [
        (SAC, "cpu"),
        pytest.param(TD3, "cpu", marks=SLOW),
        *(pytest.param(design, "cuda", marks=CUDA) for design in (SAC, TD3)),
    ],
)
def test_compiled_and_eager_updates_agree(design, device, monkeypatch):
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

    if device == "cpu":  # another learner of the design finds its libraries in the cache
        monkeypatch.setattr(steps, "_build_elsewhere", lambda *_: pytest.fail("built again"))
        later = learner(*design)
        with torch.device("meta"):  # a default device must not get the results' tensors
            later.compile()
        for _ in range(20):
            later.update()
        assert later.metrics() == compiled.metrics()


@SLOW
@needs_compiler
def test_compiled_bfloat16_follows_eager_through_a_reset_and_a_restore():
    eager, compiled = (learner(*TD3, precision="bfloat16") for _ in range(2))
    compiled.compile()

    def require_like_steps():
        starts = [
            (each.state.actor.values.clone(), each.state.critic.values.clone())
            for each in (eager, compiled)
        ]
        for _ in range(10):
            eager.update(), compiled.update()
        for part in range(2):
            wanted = eager.state[part].values - starts[0][part]
            got = compiled.state[part].values - starts[1][part]
            assert (got - wanted).norm() < 0.05 * wanted.norm()

    require_like_steps()
    saved = eager.dump()
    eager.reset(Reset()), compiled.reset(Reset())
    require_like_steps()
    eager.restore(saved), compiled.restore(saved)
    require_like_steps()


@needs_compiler
@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=SLOW), pytest.param("cuda", marks=CUDA)]
)
def test_compiled_and_eager_cloning_agree(device):
    states = np.random.default_rng(0).normal(size=(300, 5))

    def cloned(*, compile):
        generator = torch.Generator().manual_seed(0)
        actor = fresh_actor(states, ActionScale.identity(2), (64, 64), Head("clip"), generator)
        cloner = Cloner(actor, (states, states[:, :2]), 20, generator, torch.device(device))
        if compile:
            cloner.compile()
        for _ in range(20):
            cloner.update()
        assert np.abs(cloner.actor(states) - actor(states)).max() > 0.1
        return cloner.actor(states)

    np.testing.assert_allclose(cloned(compile=True), cloned(compile=False), atol=1e-3)


def test_without_a_compiler_a_run_is_eager_unless_compiling_was_asked_for(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", str(tmp_path / "absent"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("advisor.acceleration.COMPILE_FROM", 0)
    options = {"steps": 2, "hidden": [8], "device": "cpu"}
    run = advisor.pretrain("bc", dial_data(0), out=tmp_path / "auto", **options)
    assert not run.compiled and any("no C++ compiler" in note for note in run.notes)
    with pytest.raises(advisor.InputError, match="--no-compile"):
        advisor.pretrain("bc", dial_data(0), out=tmp_path / "asked", compile=True, **options)
