import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

import advisor
from advisor_rl.actor import ActionScale, Head, Normalizer
from advisor_rl.envs import open_task
from advisor_rl.training import distillation, start
from advisor_rl.training.start import starting_point
from support.tasks import constant, dial, dial_data, small_agent

RANGE = {"env": dial, "score_range": (-10, 10), "simulator": True}
QUICK = {"actor_lr": 1e-2, "critic_lr": 1e-2, "discount": 0.5, "polyak": 0.1}
STATES = np.random.default_rng(0).uniform(-1, 1, (20, 2))


def events(folder, kind):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line["event"] == kind]


@pytest.mark.parametrize("algorithm", ["sac", "td3"])
@pytest.mark.parametrize("recipe", ["minimal", "warmup", "replay", "replay-reset"])
def test_every_recipe_learns(algorithm, recipe, tmp_path):
    agent = small_agent(algorithm, lean=-0.5, temperature=0.01, **QUICK)
    run = advisor.finetune(
        agent, dial_data(0.3), recipe=recipe, steps=400, eval_every=100, out=tmp_path, **RANGE
    )
    assert run.initial_return < -4 and run.final_return > 6
    assert run.prior + run.stability + run.plasticity == pytest.approx(run.best_return)
    assert run.prior == run.diagnosis.dataset.mean
    assert [point.step for point in run.curve].count(0) == (2 if recipe == "replay-reset" else 1)


def test_the_run_folder_holds_the_run_and_is_a_checkpoint(tmp_path):
    out = tmp_path / "runs" / "first"
    run = advisor.finetune(
        small_agent(lean=-0.5, **QUICK), dial_data(0.3), steps=300, out=out, **RANGE
    )
    assert {path.name for path in out.glob("[!.]*")} == {
        "settings.json", "versions.json", "diagnosis.json", "metrics.jsonl", "summary.json",
        "best.safetensors", "last.safetensors", "policy.safetensors",
    }  # fmt: skip
    summary = json.loads((out / "summary.json").read_text())
    assert summary["recipe"] == summary["diagnosis"]["recipe"] == "anchored-replay"
    assert summary["initial_return"] == pytest.approx(summary["diagnosis"]["policy"]["mean"])
    assert [e["mean"] for e in events(out, "evaluation")] == [point.mean for point in run.curve]
    assert len(events(out, "episode")) == 30 and events(out, "update")[-1]["td_loss"] > 0
    assert np.array_equal(advisor.load_checkpoint(out)(STATES), run.policy(STATES))
    again = advisor.finetune(out, recipe="minimal", steps=20, out=tmp_path / "second", **RANGE)
    assert again.initial_return == pytest.approx(run.delivered_return, abs=0.3)


def test_step_zero_is_the_users_agent(real, tmp_path):
    source = advisor.load_checkpoint(real / "zoo" / "sac-HalfCheetah-v3")
    advisor.finetune(
        source, env="HalfCheetah-v5", recipe=advisor.Recipe("idle", warmup_steps=5), steps=5,
        horizon=5, out=tmp_path,
    )  # fmt: skip
    last = advisor.load_checkpoint(tmp_path / "last.safetensors")
    torch.testing.assert_close(
        last.actor.network.weights, source.actor.network.weights, rtol=0, atol=0
    )
    torch.testing.assert_close(last.critic.weights, source.critic.weights, rtol=0, atol=0)
    torch.testing.assert_close(last.critic.target, source.critic.target, rtol=0, atol=0)
    assert vars(last.settings) == pytest.approx(vars(source.settings))


@pytest.mark.parametrize(
    ("recipe", "random"), [("warmup", False), ("replay", False), ("replay-reset", True)]
)
def test_only_a_reset_takes_random_actions(recipe, random, tmp_path):
    env, agent = dial(), small_agent(lean=0.5, actor_lr=0.0)
    advisor.finetune(
        agent, dial_data(0.3), env=env, margin=1, recipe=recipe, steps=300, out=tmp_path
    )
    assert (min(env.unwrapped.actions) < -0.5) == random
    assert not env.unwrapped.closed


def test_evaluating_on_a_robot_never_cuts_a_training_episode(tmp_path):
    advisor.finetune(
        small_agent(), env=dial(), recipe="minimal", steps=60, eval_every=25, out=tmp_path
    )
    assert [e["step"] for e in events(tmp_path, "evaluation")] == [0, 30, 50, 60]
    assert [e["step"] for e in events(tmp_path, "episode")] == [10, 20, 30, 40, 50, 60]


def test_a_reset_renews_everything_that_was_learned():
    normalizer = Normalizer(np.ones(2), np.full(2, 3.0))
    agent = small_agent(lean=2.0, temperature=0.01, discount=0.9)
    agent = replace(agent, policy=replace(agent.actor, normalizer=normalizer))
    recipe = advisor.Recipe("reset", replay="separate", reset=advisor.Reset(), critics=10)
    with open_task(dial) as task:
        actor, critic, settings, _ = starting_point(agent, recipe, task, 0)
    assert abs(actor(STATES)).max() < 0.5 and actor.normalizer is normalizer
    assert (critic.mlp.members, critic.mlp.layer_norm, critic.moments) == (10, "before", None)
    assert (settings.temperature, settings.discount) == (1, 0.9)


def test_an_unbounded_head_is_rescaled_without_changing_its_actions():
    agent = small_agent(lean=1.0, critics=0)
    scale = ActionScale(np.array([0.2]), np.array([3.0]))
    agent = replace(agent, policy=replace(agent.actor, head=Head("none", True), action_scale=scale))
    env = gym.wrappers.RescaleAction(dial(), np.float32([-1]), np.float32([3.2]))
    with open_task(env) as task:
        actor = starting_point(agent, advisor.Recipe("any"), task, 0).actor
    wanted = agent(5 * STATES)
    assert wanted.min() < 3.2 < wanted.max()
    np.testing.assert_allclose(actor(5 * STATES), wanted.clip(-1, 3.2), atol=1e-6)


def test_new_critics_learn_the_policys_values_before_the_actor_moves(tmp_path, monkeypatch):
    monkeypatch.setattr(start, "CAUTIOUS_TD3", replace(start.CAUTIOUS_TD3, discount=0.5))
    agent = small_agent("td3", lean=0.5, critics=0)
    recipe = advisor.Recipe("idle", warmup_steps=150)
    advisor.finetune(agent, recipe=recipe, steps=150, out=tmp_path, **RANGE)
    last = advisor.load_checkpoint(tmp_path / "last.safetensors")
    assert np.array_equal(last(STATES), agent(STATES))
    values = last.q_values(STATES, agent(STATES))
    assert values.mean() == pytest.approx(np.tanh(0.5) / (1 - 0.5), rel=0.15)


def test_a_function_is_distilled_and_its_cost_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(distillation, "_UPDATES", 100)

    def teacher(observations):
        return 0.5 + 0.4 * np.sin(2 * observations[:, :1])

    recipe = advisor.Recipe("idle", warmup_steps=3)
    run = advisor.finetune(teacher, recipe=recipe, steps=3, out=tmp_path, **RANGE)
    np.testing.assert_allclose(run.policy(STATES), teacher(STATES), atol=0.05)
    assert f"scores {run.curve[1].mean:.1f}" in run.notes[0]


def test_the_initial_policy_is_delivered_when_nothing_beats_it(tmp_path):
    agent = small_agent(lean=3.0)
    run = advisor.finetune(
        agent, dial_data(0.3), recipe="replay-reset", steps=20, out=tmp_path, **RANGE
    )
    assert run.delivered == "initial" and run.final_return < 5 < run.delivered_return
    assert np.array_equal(advisor.load_checkpoint(tmp_path)(STATES), agent(STATES))


def test_a_missing_verdict_stops_auto_but_not_a_named_recipe(tmp_path):
    data = {name: values for name, values in dial_data(0.8).items() if name != "rewards"}
    with pytest.raises(advisor.NoVerdictError):
        advisor.finetune(constant(0.1), data, steps=20, out=tmp_path / "auto", **RANGE)
    run = advisor.finetune(
        small_agent(), data, recipe="warmup", steps=20, out=tmp_path / "named", **RANGE
    )
    assert run.diagnosis is None and "no diagnosis" in run.notes[0]
    assert not (tmp_path / "auto").exists()


@pytest.mark.parametrize("choice", [{"recipe": "replay"}, {"data_return": 8.0}])
def test_unlabelled_data_is_not_replayed(choice, tmp_path):
    data = dial_data(0.8) | {"rewards": np.zeros(2000)}
    options = RANGE | choice | {"steps": 20, "out": tmp_path}
    with pytest.raises(advisor.InputError, match="would train on them"):
        advisor.finetune(small_agent(), data, **options)
    run = advisor.finetune(small_agent(), data, **options | {"data_return": 0})
    assert run.recipe == choice.get("recipe", "anchored-replay")


def test_a_policy_that_has_not_moved_shows_no_gain_or_loss(tmp_path):
    recipe, agent = advisor.Recipe("idle", warmup_steps=5), small_agent(observations=3)
    run = advisor.finetune(agent, env="Pendulum-v1", recipe=recipe, steps=5, out=tmp_path)
    assert len(run.curve) == 2 and (run.stability, run.plasticity) == (0, 0)


def test_the_same_seed_gives_the_same_weights(tmp_path):
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        advisor.finetune(
            small_agent(), recipe="minimal", steps=40, seed=seed, out=tmp_path / name, **RANGE
        )
    a, b, c = ((tmp_path / name / "last.safetensors").read_bytes() for name in "abc")
    assert a == b != c


def test_an_interrupt_keeps_the_last_policy(tmp_path):
    def interrupt(progress):
        if progress.stage == "Fine-tuning":
            raise KeyboardInterrupt

    agent = small_agent(**QUICK)
    with pytest.raises(KeyboardInterrupt):
        advisor.finetune(
            agent,
            recipe="minimal",
            steps=400,
            eval_every=400,
            out=tmp_path,
            on_progress=interrupt,
            **RANGE,
        )
    assert advisor.load_checkpoint(tmp_path / "last.safetensors").critic.moments.steps == 10


@pytest.mark.parametrize("recipe", ["replay", "replay-reset"])
def test_a_float64_default_in_torch_changes_nothing(recipe, tmp_path):
    agent = small_agent()

    def weights(out):
        advisor.finetune(agent, dial_data(0.3), recipe=recipe, steps=20, out=out, **RANGE)
        return (out / "last.safetensors").read_bytes()

    wanted = weights(tmp_path / "single")
    torch.set_default_dtype(torch.float64)
    try:
        assert weights(tmp_path / "double") == wanted
    finally:
        torch.set_default_dtype(torch.float32)


def test_images_are_refused(tmp_path):
    space = gym.spaces.Box(0, 255, (8, 8, 3), np.uint8)
    env = gym.wrappers.TransformObservation(dial(), lambda _: space.sample(), space)
    with pytest.raises(advisor.InputError, match="images"):
        advisor.finetune(constant(0.0), env=env, recipe="warmup", steps=20, out=tmp_path)
