"""Whole runs on a GPU, and what can be checked of that without one."""

import gc
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch

import advisor
from advisor import Recipe
from advisor.tuning import rows
from advisor_rl.compiling import graphed
from advisor_rl.data import Transitions
from advisor_rl.recipe import Reset
from advisor_rl.training import distillation
from advisor_rl.training.learner import Learner
from advisor_rl.training.start import Start
from support.runs import DIAL, QUICK
from support.tasks import constant, dial, dial_data, small_agent
from support.tensor_envs import Reach

CUDA = pytest.mark.cuda
DEVICES = [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=CUDA)]
STATES = np.random.default_rng(1).uniform(-1, 1, (50, 2)).astype(np.float32)


def cases(*kinds):
    """Each kind on each device, and only the first compiled too, as that takes the longest."""
    places = [("cpu", pytest.mark.slow), ("cuda", CUDA)]
    every = [(kind, *place, False) for kind in kinds for place in places]
    return [
        pytest.param(
            kind, {"device": on, "compile": compile}, marks=mark, id=f"{kind}-{on}-{compile}"
        )
        for kind, on, mark, compile in [*every, (kinds[0], "cuda", CUDA, True)]
    ]


def stopped_and_resumed(start, stage, out, env):
    def interrupt(progress):
        if progress.stage == stage and progress.done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        start(out=out, on_progress=interrupt)
    return advisor.resume(out, env)


@pytest.mark.parametrize(("method", "mode"), cases("calql", "rebrac", "bc"))
def test_pretraining_resumes_to_the_same_policy(method, mode, tmp_path):
    options = {"steps": 20, "hidden": [16], "simulator": True, **mode}
    start = partial(advisor.pretrain, method, dial_data(0.5), dial, **options)
    whole = start(out=tmp_path / "whole")
    resumed = stopped_and_resumed(start, "Pretraining", tmp_path / "parts", dial)
    assert whole.compiled == mode["compile"] and not any("eager" in n for n in resumed.notes)
    np.testing.assert_allclose(resumed.policy(STATES), whole.policy(STATES), atol=1e-4)


@pytest.mark.parametrize(("algorithm", "mode"), cases("td3", "sac"))
def test_fine_tuning_learns_and_resumes_to_the_same_policy(algorithm, mode, tmp_path):
    recipe = Recipe("any", 20, replay="separate", update_ratio=2, reset=Reset("dormant", at=30))
    agent, options = small_agent(algorithm, return_steps=2, **QUICK), {"steps": 200, **DIAL, **mode}
    start = partial(advisor.finetune, agent, dial_data(0), dial, recipe=recipe, **options)
    whole = start(out=tmp_path / "whole")
    resumed = stopped_and_resumed(start, "Fine-tuning", tmp_path / "parts", dial)
    assert abs(whole.initial_return) < 1 and whole.final_return > 5
    np.testing.assert_allclose(resumed.policy(STATES), whole.policy(STATES), atol=1e-3)


@pytest.mark.parametrize(("recipe", "mode"), cases("anchored-replay", "anchored"))
def test_auto_learns_and_resumes_to_the_same_policy(recipe, mode, tmp_path):
    data = dial_data(-0.8 if recipe == "anchored" else 0.3)
    options = {"steps": 800, "settings": {"width": 16, "batch_size": 32}, **DIAL, **mode}
    start = partial(advisor.finetune, small_agent(lean=0.0), data, dial, **options)
    whole = start(out=tmp_path / "whole")
    resumed = stopped_and_resumed(start, "Fine-tuning", tmp_path / "parts", dial)
    assert whole.recipe == recipe and whole.final_return > 3.5
    np.testing.assert_allclose(resumed.policy(STATES), whole.policy(STATES), atol=1e-3)


@pytest.mark.parametrize(("algorithm", "mode"), cases("sac"))
def test_a_tensor_environment_is_forecast_and_resumed(algorithm, mode, tmp_path):
    env, agent = partial(Reach, device=mode["device"]), small_agent(algorithm, lean=1.0, **QUICK)
    options = {"recipe": Recipe("any", 64), "steps": 480, "simulator": True, **mode}
    assert advisor.forecast(agent, env=env, **options).environment_seconds > 0
    start = partial(advisor.finetune, agent, env=env, eval_episodes=8, **options)
    run = stopped_and_resumed(start, "Fine-tuning", tmp_path, env)
    assert run.initial_return < 5 and run.delivered_return > 8


@pytest.mark.parametrize("device", DEVICES)
def test_a_distilled_function_learns_beside_generated_rows(device, tmp_path, monkeypatch):
    monkeypatch.setattr(distillation, "_UPDATES", 50)
    monkeypatch.setattr(rows, "generate", partial(rows.generate, size=600, updates=20))
    options = {"recipe": Recipe("any", 10, replay="generated"), "device": device, **DIAL}
    run = advisor.finetune(constant(0.5), dial_data(0), dial, steps=60, out=tmp_path, **options)
    assert run.steps == 60 and run.final_return == pytest.approx(5, abs=1)


@pytest.mark.parametrize("device", DEVICES)
def test_a_loop_of_ones_own_updates_in_a_thread(device, tmp_path):
    env, options = dial(), {"recipe": Recipe("any", 20), "steps": 200, "device": device, **DIAL}
    with (
        advisor.open_tuner(small_agent(**QUICK), env=dial, out=tmp_path, **options) as tuner,
        tuner.updating(),
    ):
        for turn in tuner.episodes():
            observation, over = env.reset(seed=turn.seed)[0], False
            while not over:
                action = tuner.act(observation)
                following, reward, *ends, _ = env.step(action)
                over = tuner.observe(observation, action, reward, following, *ends)
                observation = following
    assert tuner.result.final_return > 5


@pytest.mark.parametrize("device", DEVICES)
def test_sampled_episodes_are_collected_and_diagnosed(device, tmp_path):
    options = {"env": dial, "device": device, "episodes": 30, "simulator": True}
    data = advisor.collect(small_agent(), out=tmp_path / "data", stochastic=True, **options)
    assert data.actions.std() == pytest.approx(np.exp(-4), rel=0.3)
    diagnosis = advisor.diagnose(small_agent(lean=1.0), data, score_range=(-10, 10), **options)
    assert diagnosis.gap == pytest.approx(10 * np.tanh(1), abs=0.5)


@CUDA
def test_a_capture_keeps_the_state_and_collects_no_earlier_graph():
    count, collecting = torch.zeros((), device="cuda"), []

    def run():
        collecting.append(gc.isenabled())
        return count.add_(1)

    replay = graphed(run, count)
    assert [replay().item() for _ in range(2)] == [1, 2]
    assert gc.isenabled() and not collecting[-1]


@pytest.mark.parametrize("algorithm", ["sac", "td3"])
def test_no_tensor_of_the_host_meets_one_of_the_device(algorithm):
    """The meta device holds no values, but refuses such a mixture as a GPU does."""
    agent = small_agent(algorithm, critics=3, return_steps=2, cql_samples=2, anchor_weight=0.1)
    meta, start = torch.device("meta"), Start(agent.actor, agent.critic, agent.settings, False)
    recipe = Recipe("any", regularize=True, update_ratio=2)
    learner = Learner(start, recipe, None, steps=99, device=meta, slots=4, tensor_device=meta)
    states, flags = torch.zeros(4, 2, device=meta), torch.zeros(4, dtype=torch.bool, device=meta)
    for _ in range(2):
        actions = learner.act(states)
        learner.observe(Transitions(states, actions, states[:, 0], states, flags, flags))
        learner.update()
    assert actions.is_meta and actions.shape == (4, 1)


@contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("default", [float64_by_default, partial(torch.device, "meta")])
def test_torchs_defaults_change_no_run(default, tmp_path):
    recipe = Recipe("any", 10, replay="separate", regularize=True, reset=Reset(at=5))

    def policies(out):
        options = {"steps": 3, "hidden": [8], "device": "cpu"}
        for method in ("bc", "rebrac"):
            made = advisor.pretrain(method, dial_data(0.5), out=out / method, **options)
            yield made.policy(STATES)
        options = {"recipe": recipe, "steps": 20, "device": "cpu", **DIAL}
        yield advisor.finetune(
            made.folder, dial_data(0.5), dial, out=out / "run", **options
        ).policy(STATES)

    with default():
        changed = list(policies(tmp_path / "changed"))
    np.testing.assert_allclose(changed, list(policies(tmp_path / "usual")), atol=1e-6)


@pytest.mark.parametrize("default", [float64_by_default, partial(torch.device, "meta")])
def test_torchs_defaults_change_no_policy_that_is_read(default, real):
    path, states = real / "zoo/sac-HalfCheetah-v3/HalfCheetah-v3.zip", np.ones((2, 17))
    with default():
        changed = advisor.load_checkpoint(path)(states)
    np.testing.assert_array_equal(changed, advisor.load_checkpoint(path)(states))
