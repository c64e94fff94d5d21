"""The two recipes that `auto` runs: their start, their settings and their pace."""

import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

import advisor
from advisor import forecasting
from advisor.finetuning import prepared
from advisor.tuning.plan import Training
from advisor.tuning.tryouts import best_episodes
from advisor_rl.networks import Mlp
from advisor_rl.settings import AgentSettings
from advisor_rl.training.anchoring import Level, Pace, Survey, anchored_settings
from advisor_rl.training.replay import Replay
from support.runs import DIAL, opened, outcome, play, sabotaged, sending
from support.tasks import Dial, constant, dial, dial_data, small_agent

SMALL = {"settings": {"width": 16, "batch_size": 32}, "compile": False}
ACTOR, CRITIC = Mlp((5, 32, 32, 3)), Mlp((8, 256, 128, 1))
PACED = AgentSettings(anchor_polyak=1e-3, noise_taper=0.25)


def tuned(policy, data, out, env=dial, **options):
    return advisor.finetune(policy, data, env, out=out, **DIAL | SMALL | options)


def agent_of(run):
    return json.loads((run.folder / "settings.json").read_text())["agent"]


def mixture(poor, good):
    return {name: np.concatenate([poor[name], good[name]]) for name in poor}


@pytest.mark.parametrize("agent", [("sac", 2), ("td3", 1), ("td3", 0)])
def test_a_superior_policy_is_kept_and_improved_without_replay(agent, tmp_path):
    start = small_agent(agent[0], critics=agent[1], lean=0.0)
    run = tuned(start, dial_data(-0.8), tmp_path, steps=800)
    assert (run.recipe, run.settings.replay) == ("anchored", "none")
    assert abs(run.initial_return) < 1 and run.final_return > 3
    assert [point.step for point in run.curve].count(0) == 1


@pytest.mark.parametrize(
    ("data", "data_return", "fits", "share", "note"),
    [
        (dial_data(-0.8), None, 200, 0.8, ""),
        (dial_data(-0.8), -8, 40, 0, "not been checked"),
        (dial_data(-0.8) | {"rewards": np.zeros(2000)}, None, 40, 0, "not been checked"),
        (None, None, 40, 0, ""),
    ],
)
def test_anchored_draws_on_checked_data_only_and_before_its_actor_moves(
    data, data_return, fits, share, note, tmp_path, monkeypatch
):
    drawn, draw = [], Replay.draw

    def watched(replay, size, *arguments):
        places = draw(replay, size, *arguments)
        if size == 40:  # the analysis draws other numbers of rows
            drawn.append(np.mean(replay.batch(replay.table.rows[places]).actions.numpy() < -0.5))
        return places

    monkeypatch.setattr(Replay, "draw", watched)
    options = {"recipe": "anchored", "steps": 200, "data_return": data_return}
    settings = {"width": 16, "batch_size": 40, "exploration_noise": 0.01}
    run = tuned(small_agent(lean=0.5), data, tmp_path, **options, settings=settings)
    assert drawn == pytest.approx([share] * fits + [0] * 2 * 180)
    assert [note in each for each in run.notes if "fitted without" in each] == [True] * bool(note)


@pytest.mark.parametrize(("gravity", "fits"), [(10, 50), (14, 0)])
def test_anchored_does_not_fit_on_data_from_other_physics(gravity, fits, tmp_path):
    data, options = tmp_path / "data", {"score_range": (-1600, 0), "episodes": 5}
    advisor.collect(constant(0.0), "Pendulum-v1", env_kwargs={"g": gravity}, episodes=5, out=data)
    rows = advisor.load_dataset(data)
    agent, training = small_agent(observations=3), Training(steps=50, recipe="anchored")
    with prepared(agent, replace(rows, env=None), "Pendulum-v1", training, options) as ready:
        assert ready.learner.recipe.data_fit_updates == fits
        assert any("another task" in note for note in ready.notes) == (not fits)


@pytest.mark.parametrize("factor", [0, 100])
def test_data_that_anchored_leaves_out_changes_none_of_its_settings(factor, tmp_path):
    data, agent = dial_data(-0.8), small_agent(lean=0.5, critics=0)
    data["rewards"] = factor * data["rewards"]
    options = {"recipe": "anchored", "steps": 2}
    alone = tuned(agent, None, tmp_path / "alone", **options)
    beside = tuned(agent, data, tmp_path / "beside", data_return=-8, **options)
    assert agent_of(beside) == pytest.approx(agent_of(alone))


def test_anchored_keeps_only_so_many_rows_for_its_fit(monkeypatch):
    monkeypatch.setattr("advisor.tuning.rows._FITTED_ROWS", 1500)
    training = Training(steps=50, recipe="anchored", compile=False)
    with prepared(small_agent(lean=0.5), dial_data(-0.8), dial, training, DIAL.copy()) as ready:
        assert ready.learner.replay.offline_size == 1500


def test_the_clone_of_a_mixtures_best_episodes_replaces_an_inferior_policy(tmp_path):
    data = mixture(dial_data(-0.2, episodes=160), dial_data(0.7, episodes=40))
    run = tuned(constant(-0.9), data, tmp_path, steps=400)
    first, clone = run.curve[:2]
    assert run.recipe == "anchored-replay"
    assert (first.step, clone.step) == (0, 0)
    assert (first.mean, clone.mean) == pytest.approx((-9, 7), abs=0.5)
    assert len(run.notes) == 1 and "clone of the data's best episodes" in run.notes[0]


def test_a_policy_that_beats_the_clones_stays(tmp_path):
    run = tuned(
        small_agent(lean=0.5), dial_data(0.0), tmp_path, steps=100, recipe="anchored-replay"
    )
    assert not run.notes and [point.step for point in run.curve].count(0) == 1


@pytest.mark.parametrize(("budget", "cloned"), [(1_000, False), (1_500, True)])
def test_tryouts_are_paid_from_the_budget_or_left_out(budget, cloned, tmp_path):
    robot = dial()
    run = tuned(
        small_agent(lean=-0.5), dial_data(0.5), tmp_path, robot,
        budget=budget, eval_episodes=12, simulator=False,
    )  # fmt: skip
    assert len(robot.unwrapped.actions) == run.steps + run.evaluation_steps <= budget
    assert any("starts from a clone" in note for note in run.notes) == cloned
    assert any("is not cloned" in note for note in run.notes) != cloned


def test_a_tuner_replays_without_cloning(tmp_path):
    data = dial_data(0.5)
    verdict = advisor.diagnose_returns([-5, -4, -4.5, -5.5] * 3, data, score_range=(-10, 10))
    with opened(tmp_path, data=data, recipe="auto", diagnosis=verdict, budget=300) as tuner:
        play(tuner, dial())
    assert tuner.result.recipe == "anchored-replay" and "not cloned" in tuner.result.notes[0]


def test_a_stopped_run_keeps_its_pace(tmp_path, monkeypatch):
    arguments = small_agent(lean=-1.0), dial_data(-0.4)
    options = {"steps": 500, "eval_every": 500, "settings": {"width": 16, "actor_lr": 0.01}}
    whole = tuned(*arguments, tmp_path / "whole", **options)
    env = sabotaged(monkeypatch, 333, sending())
    with pytest.raises(KeyboardInterrupt):
        tuned(*arguments, tmp_path / "cut", env, **options)
    resumed = advisor.resume(tmp_path / "cut", dial)
    assert outcome(resumed.folder)["policies"] == outcome(whole.folder)["policies"]


class Cliff(Dial):
    """The same, but a low action ends the episode."""

    def step(self, action):
        observation, reward, *_ = super().step(action)
        return observation, reward, bool(action[0] < -0.9), False, {}


@pytest.mark.parametrize(("kind", "discount"), [(Dial, 0.98), (Cliff, 0.99)])
def test_a_fall_that_only_a_random_policy_meets_lengthens_the_sight(kind, discount, tmp_path):
    def env():
        return gym.wrappers.TimeLimit(kind(), 500)

    options = {"recipe": "anchored", "steps": 10, "eval_episodes": 1}
    run = tuned(small_agent(lean=0.5), None, tmp_path, env, **options)
    assert agent_of(run)["discount"] == pytest.approx(discount)


def test_the_kept_actor_is_the_average_that_trails_the_learning_one(tmp_path):
    def last(name, **settings):
        options = {"steps": 100, "recipe": "anchored", "settings": {"width": 16} | settings}
        tuned(small_agent(lean=0.0), None, tmp_path / name, **options)
        return advisor.load_checkpoint(tmp_path / name / "last.safetensors").actor.network

    averaged, plain = last("averaged"), last("plain", average_actor=False)
    assert torch.equal(averaged.weights["2.bias"], plain.target["2.bias"])
    assert not torch.equal(averaged.weights["2.bias"], plain.weights["2.bias"])


@pytest.mark.parametrize(
    ("survey", "own", "inherits", "discount", "scale"),
    [
        (Survey(1000, 2.0, 4.0), {}, False, 0.995, 50 / 400),
        (Survey(1000, 2.0, 4.0, delayed=False), {}, False, 0.98, 50 / 100),
        (Survey(700, 1e-5, 1.0), {"discount": 0.999}, False, 0.999, 50),
        (Survey(50), {}, False, 0.98, 1),
        (Survey(1000, 2.0, 4.0), {"reward_scale": 3.0}, True, 0.995, 1.5),
    ],
)
def test_discount_and_reward_scale(survey, own, inherits, discount, scale):
    found = anchored_settings(
        survey, ACTOR, CRITIC, AgentSettings(**own), inherits_critics=inherits
    )
    assert (found.discount, found.reward_scale) == pytest.approx((discount, scale))
    assert (found.actor_lr, found.critic_lr) == pytest.approx((3e-4, 1e-3 / 4))


@pytest.mark.parametrize(
    ("horizon", "delayed", "sight"),
    [(100, False, (0.95, 1)), (101, False, (0.98, 3)), (100, True, (0.98, 3))],
)
def test_a_brief_task_with_dense_rewards_looks_less_far(horizon, delayed, sight):
    survey = Survey(horizon, delayed=delayed)
    found = anchored_settings(survey, ACTOR, CRITIC, AgentSettings(), inherits_critics=False)
    assert (found.discount, found.return_steps) == sight


@pytest.mark.parametrize(
    ("score", "rate", "noise"),
    [(-50, 0.01, 1), (10, 0.01, 1), (35, 10**-2.5, 1), (65, 0.001, 0.5), (200, 0.001, 0.25)],
)
def test_the_pace_falls_with_the_place_in_the_score_range(score, rate, noise):
    pace = Pace(Level(score, 0, 100), PACED)
    assert (pace.anchor_rate, pace.noise_share()) == pytest.approx((rate, noise))


def test_the_pace_follows_progress_and_not_a_relapse():
    pace = Pace(Level(10, 0, 100), PACED)
    pace.note(60, round(1000 * np.log(2)))  # half way, to 35
    pace.note(0, 5000)
    assert pace.anchor_rate == pytest.approx(10**-2.5, rel=1e-3)


def test_without_a_score_range_the_anchor_is_slow_and_the_noise_whole():
    pace = Pace(None, PACED)
    assert (pace.anchor_rate, pace.noise_share()) == (0.001, 1)


@pytest.mark.parametrize(("top", "spread"), [(100, 0.25), (1, 0.1)])
def test_a_policy_near_the_top_explores_with_less_noise(top, spread, tmp_path):
    env = dial()
    options = {"steps": 300, "eval_episodes": 1, "episodes": 2, "score_range": (-10, top)}
    options |= {"recipe": "anchored", "settings": {"warmup_steps": 300, "noise_taper": 0.4}}
    tuned(small_agent(lean=0.0), dial_data(-0.8), tmp_path, env, simulator=False, **options)
    assert np.std(env.unwrapped.actions[20:320]) == pytest.approx(spread, rel=0.15)


@pytest.mark.parametrize(
    ("returns", "kept"),
    [
        ([0] * 8 + [9, 10], [8, 9]),
        ([0] + [8, 10] * 2 + [10] * 5, [2, 4, 5, 6, 7, 8, 9]),
        ([0.1] * 3, [0, 1, 2]),
        ([1000] + [10] * 99 + [0] * 200, list(range(100))),
    ],
)
def test_best_episodes(returns, kept):
    rewards, episodes = np.repeat(returns, 2) / 2, np.arange(2 * len(returns)) // 2
    best = best_episodes(rewards, episodes, np.ones(len(returns), bool))
    assert np.flatnonzero(best).tolist() == [2 * e + i for e in kept for i in (0, 1)]


def foreseen(policy, data, env=dial, **options):
    return advisor.forecast(policy, data, env, **DIAL | SMALL | options)


def test_a_roomy_budget_pays_for_tryouts_however_few_the_steps(tmp_path):
    run = tuned(small_agent(lean=-0.5), dial_data(0.5), tmp_path, steps=200, budget=10_000)
    assert run.steps == 200 and "starts from a clone" in run.notes[0]


def test_clones_of_unbounded_actions_keep_to_the_policys_range(tmp_path):
    def env():
        made = dial()
        made.action_space = gym.spaces.Box(-np.inf, np.inf, (1,))
        return made

    run = tuned(small_agent(lean=-0.5), dial_data(0.5), tmp_path, env, steps=200)
    assert run.curve[1].mean == pytest.approx(5, abs=0.5)


@pytest.mark.parametrize("damage", ["gaps", "cut"])
def test_pieces_of_poor_episodes_do_not_pass_for_the_best(damage, tmp_path):
    """Every step costs, so a piece costs less than any whole episode."""
    poor, good = dial_data(-0.9, episodes=80), dial_data(-0.5, episodes=20)
    poor["rewards"] = poor["rewards"].copy()
    if damage == "gaps":
        poor["actions"][3:400:10] = np.nan
    data = advisor.load_dataset(mixture(poor, good))
    if damage == "cut":  # the first twenty episodes, in pieces of two steps
        offsets = np.union1d(data.offsets, np.arange(0, 200, 2))
        finals, complete = data.next_observations(offsets[1:] - 1), np.diff(offsets) == 10
        data = replace(data, offsets=offsets, final_observations=finals, complete=complete)
    options = {"steps": 200, "recipe": "anchored-replay", "data_return": -8}
    run = tuned(small_agent(lean=-3), data, tmp_path, **options)
    assert run.curve[1].mean == pytest.approx(-5, abs=0.5)


@pytest.mark.parametrize(("critics", "discount", "scale"), [(2, 0.99, 1), (0, 0.9, 5 / np.tanh(1))])
def test_the_reward_scale_suits_a_discount_that_is_set(critics, discount, scale, tmp_path):
    options = {"recipe": "anchored", "steps": 2, "settings": {"width": 16, "discount": discount}}
    agent = agent_of(tuned(small_agent(lean=1.0, critics=critics), None, tmp_path, **options))
    assert (agent["discount"], agent["reward_scale"]) == pytest.approx((discount, scale), rel=0.05)


def test_regularising_keeps_the_checkpoints_own_weight(tmp_path):
    options = {"recipe": "anchored", "steps": 2, "settings": {"regularize": True}}
    run = tuned(small_agent("td3", bc_weight=0.003), None, tmp_path, **options)
    assert agent_of(run)["bc_weight"] == 0.003


def test_asking_auto_for_sac_costs_no_episode(tmp_path):
    robot, options = dial(), {"steps": 20, "settings": {"algorithm": "sac", "width": 16}}
    with pytest.raises(advisor.InputError, match="anchored recipe goes on as TD3"):
        tuned(small_agent(), dial_data(0.5), tmp_path, robot, simulator=False, **options)
    assert not robot.unwrapped.actions


@pytest.mark.parametrize("reset", [{"at": 0}, {"at": 1}, {"at": 0, "kind": "last-layers"}])
def test_a_policy_that_is_reset_loses_the_pace_of_a_good_one(reset):
    settings = {"width": 16, "reset": reset, "clone_updates": 0}
    training = Training(steps=50, recipe="anchored-replay", settings=settings, compile=False)
    with prepared(small_agent(lean=3), dial_data(0.0), dial, training, DIAL.copy()) as ready:
        if reset["at"]:
            ready.learner.reset(ready.learner.recipe.reset)
        assert ready.learner.pace.anchor_rate == pytest.approx(0.01)


def test_a_dry_run_shows_the_settings_that_the_first_episodes_decide(tmp_path):
    agent, options = small_agent(lean=0.5, critics=0), {"recipe": "anchored", "steps": 2}
    found = foreseen(agent, None, **options)
    assert found.settings["agent"] == agent_of(tuned(agent, None, tmp_path, **options))


def test_a_dry_run_counts_the_clones_and_moves_no_robot_for_them(monkeypatch):
    monkeypatch.setattr(forecasting, "_TIMED_SECONDS", 0.02)
    data = mixture(dial_data(-0.2, episodes=16), dial_data(0.7, episodes=4))

    def with_updates(count):
        robot, settings = dial(), {"width": 16, "clone_updates": count}
        options = {"steps": 20, "episodes": 4, "simulator": False, "settings": settings}
        found = foreseen(small_agent(lean=-1), data, robot, **options)
        assert len(robot.unwrapped.actions) == 40
        return found

    plain, cloning = with_updates(0), with_updates(10**9)
    assert cloning.learning_seconds > 1000 > plain.learning_seconds
    # Five episodes of ten steps for each clone, and for the winner's point on the curve.
    assert cloning.evaluation_steps - plain.evaluation_steps == 150
    assert not plain.notes and "clone" in cloning.notes[0]


@pytest.mark.parametrize("steps", [1, 12])
def test_the_shortest_runs_finish_on_one_episode_of_data(steps, tmp_path):
    data, options = dial_data(0.5, episodes=1), {"recipe": "anchored-replay", "steps": steps}
    assert tuned(small_agent(), data, tmp_path, **options).steps == steps


@pytest.mark.parametrize("recipe", ["anchored-replay", "minimal"])
def test_fine_tuning_goes_on_from_a_run_that_began_with_a_clone(recipe, tmp_path):
    first = tuned(small_agent(lean=-1), dial_data(0.5), tmp_path / "first", steps=100)
    again = tuned(first.folder, dial_data(0.5), tmp_path / "again", steps=30, recipe=recipe)
    assert first.delivered_return > 3
    assert again.initial_return == pytest.approx(first.delivered_return, abs=0.5)
