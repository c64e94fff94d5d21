"""Horizons, stopping rules and episode boundaries."""

from dataclasses import replace

import numpy as np
import pytest

from advisor import NoVerdictError, load_dataset
from advisor.comparability import audit, dataset_findings, dataset_returns, reconcile
from advisor_rl.envs import open_task
from advisor_rl.rollouts import roll_out
from support.comparability import (
    Line,
    OwnLimit,
    arrays,
    biases,
    collect,
    constant,
    diagnose,
    joined,
    line,
    refined,
    said,
    swing_up,
)

WALK, STAY = constant(1), constant(0)
PENDULUM = {"env": "Pendulum-v1", "score_range": (-1200, 0), "episodes": 10}
either = pytest.mark.parametrize("simulator", [True, False])


def at_goal(env):
    return env.x >= 4


def held_at_goal():
    """Two 6-step episodes. One has the reward and the terminal on its last three steps."""
    env = line(6, pay=at_goal)
    data = joined(collect(env, WALK, 1), collect(env, STAY, 1, seed=1))
    return data | {"terminals": data["rewards"] > 0}


@either
def test_reward_repeated_at_the_goal_counts_once_where_the_environment_stops(simulator):
    env = line(6, pay=at_goal, stop=at_goal)
    found = diagnose(WALK, held_at_goal(), env, (0, 1), simulator=simulator)
    assert (found.dataset.mean, found.dataset.episodes) == (0.5, 2)
    assert "first terminal" in said(found, "stopping")


@either
def test_reward_repeated_at_the_goal_is_summed_where_the_environment_goes_on(simulator):
    comparison, _ = refined(WALK, held_at_goal(), line(6, pay=at_goal), simulator=simulator)
    assert comparison.returns.tolist() == [3, 0]
    assert not comparison.dataset.terminals.any()


@either
def test_data_that_stays_at_the_goal_with_no_flag_is_cut_where_the_environment_stops(simulator):
    data = collect(line(pay=at_goal), WALK)
    comparison, _ = refined(WALK, data, line(pay=at_goal, stop=at_goal), simulator=simulator)
    assert comparison.returns.tolist() == [1] * 10


@either
def test_demonstrations_that_stop_on_success_are_no_match_for_a_policy_that_stays(simulator):
    data = collect(line(pay=at_goal, stop=at_goal), WALK)
    with pytest.raises(NoVerdictError, match="--horizon 4"):
        diagnose(WALK, data, line(pay=at_goal), simulator=simulator)


def test_waypoints_of_one_walk_get_no_verdict():
    walk = collect(line(30), WALK, 1)
    data = arrays(walk, timeouts=np.isin(np.arange(30), [7, 19]))
    with pytest.raises(NoVerdictError, match="fragments of one unbroken walk"):
        diagnose(WALK, data, line(30))
    with pytest.raises(NoVerdictError, match="fragments"):
        dataset_returns(load_dataset(data))


def test_terminals_along_one_walk_suit_only_a_robot_that_is_never_put_back():
    class Onwards(Line):
        def reset(self, **kwargs):
            self.start = (getattr(self, "x", 0),) * 2
            return super().reset(**kwargs)

    def leg(env):
        return env.t == 11 + env.episodes % 3

    robot = Onwards(stop=leg)
    data = arrays(collect(robot, WALK, 6))
    assert diagnose(WALK, data, robot, (0, 13)).gap == 0
    with pytest.raises(NoVerdictError, match="unbroken walk"):
        diagnose(WALK, data, Line(stop=leg), (0, 13))


def test_longer_episodes_are_cut_to_the_horizon():
    found = diagnose(WALK, collect(line(20), WALK), line(10), episodes=100)
    assert (found.gap, found.regime) == (0, "comparable")
    assert "10, not 20" in said(found, "horizon")


def test_a_time_limit_that_only_the_rollouts_show_also_cuts_the_data():
    found = diagnose(WALK, collect(line(20), WALK), lambda: OwnLimit(Line()))
    assert (found.horizon, found.dataset.mean, found.gap) == (10, 10, 0)
    assert not biases(found)


def test_a_stopping_rule_that_was_not_applied_is_audited_as_a_bias():
    with open_task(OwnLimit(Line())) as task:
        comparison = reconcile(task, collect(line(20), WALK), seed=0)
        played = roll_out(WALK, comparison.task, range(3))
        (bias,) = biases(audit(comparison, played, WALK, seed=0))
    assert (bias.low, bias.high) == (-10, 0)


def test_episodes_that_settle_between_their_starts_are_no_walk():
    def halve(observations):
        return (-observations / 2).clip(-1, 1)

    env = line(20, start=(-2, 2))
    for seed in range(10):
        assert diagnose(halve, collect(env, halve, 5, seed), env, episodes=5).gap == 0


def test_shorter_episodes_are_refused_until_both_sides_use_their_horizon():
    data = collect(line(5), WALK)
    with pytest.raises(NoVerdictError, match="--horizon 5"):
        diagnose(WALK, data, line(10))
    assert diagnose(WALK, data, line(10), horizon=5).gap == 0


def test_one_missing_row_an_episode_does_not_block():
    found = diagnose(WALK, collect(line(99), WALK), line(100), (0, 100), margin=20)
    assert (found.regime, found.dataset.mean) == ("comparable", 99)
    assert biases(found)[0].high == pytest.approx(1)


@either
def test_a_shorter_time_limit_stored_as_a_terminal_is_not_a_better_return(simulator):
    data = collect(line(20), WALK)
    data = arrays(data, terminals=np.arange(200) % 20 == 19, timeouts=None)
    with pytest.raises(NoVerdictError, match="--horizon 20"):
        diagnose(WALK, data, line(30), simulator=simulator)


def test_an_environment_with_no_time_limit_takes_the_datasets():
    found = diagnose(WALK, collect(line(7), WALK), Line)
    assert (found.horizon, found.gap) == (7, 0)


def test_quick_demonstrations_set_no_time_limit_for_a_slower_policy():
    def env():
        return Line(pay=at_goal, stop=at_goal)

    assert diagnose(constant(0.25), collect(env, WALK), env, (0, 1)).policy.mean == 1


@pytest.mark.parametrize("horizon", [10, 20])
def test_the_return_to_success_is_raw_whatever_the_horizon(horizon):
    env = line(horizon, pay=lambda env: -float(env.x < 3), stop=lambda env: env.x >= 3)
    found = diagnose(WALK, collect(env, WALK), env, (-horizon, 0))
    assert (found.dataset.mean, found.policy.mean) == (-2, -2)
    assert (found.margin, found.score_range.source) == (0.05 * horizon, "given")


@pytest.mark.parametrize("order", [(10, 10, 4), (10, 4, 10)])
def test_a_partial_episode_is_left_out_of_the_return_and_kept_for_training(order):
    data = joined(*(collect(line(steps), WALK, 1, seed) for seed, steps in enumerate(order)))
    comparison, audited = refined(WALK, data, line(10))
    assert comparison.returns.tolist() == [10, 10]
    assert len(comparison.dataset.transitions(10).rewards) == 24
    assert not biases(comparison) + biases(audited)


def test_the_environments_horizon_shows_a_partial_episode_that_the_file_cannot():
    data = joined(collect(line(10), WALK, 1), collect(line(4), WALK, 1, seed=1))
    assert diagnose(WALK, data, line(10)).dataset.mean == 10


def test_recordings_stopped_on_success_are_not_dropped_as_partial():
    env = line(pay=at_goal)
    data = joined(collect(line(4, pay=at_goal), WALK, 4), collect(env, STAY, 6, seed=1))
    with pytest.raises(NoVerdictError, match="as if on success"):
        diagnose(constant(0.5), data, env)


@either
def test_falls_with_no_terminal_flag_count_as_whole_episodes(simulator):
    env = line(stop=lambda env: env.x > 8, start=(-4, 6))
    data = collect(env, WALK, 20)
    flat = arrays(data, terminals=None, timeouts=None, next_observations=None)
    flat["episode"] = np.repeat(np.arange(20), data.lengths)
    comparison, _ = refined(WALK, flat, env, simulator=simulator)
    assert comparison.returns.tolist() == data.returns.tolist()
    assert not biases(comparison)


def test_a_flag_one_row_late_is_reported_and_its_transition_is_not_trained_on():
    data = arrays(collect(line(), WALK, 5))
    data["timeouts"] = np.append(False, data["timeouts"][:-1])
    comparison, audited = refined(WALK, data, line(), simulator=True)
    assert "one row late" in said(comparison, "jumps")
    assert set(comparison.returns) == {10}
    steps = comparison.dataset.transitions(10)
    np.testing.assert_allclose(steps.next_observations - steps.observations, 1)
    assert not biases(audited)


def test_a_training_log_is_called_a_mixture():
    def run(steps, count):
        return collect(line(100, stop=lambda env: env.t == steps), WALK, count, steps)

    found = diagnose(WALK, joined(run(1, 9), run(91, 1)), line(100), (0, 100))
    assert found.dataset.mean == 10
    assert "91% of the steps" in said(found, "mixture")
    assert "trend" in said(found, "trend")


def as_one_episode(dataset):
    flat = arrays(dataset, terminals=None, timeouts=None, next_observations=None)
    return flat | {"episode": np.zeros(dataset.steps, int)}


def test_lost_boundaries_at_the_time_limit_are_restored():
    data = collect("Pendulum-v1", swing_up, 20)
    found = diagnose(swing_up, as_one_episode(data), **PENDULUM)
    assert (found.dataset.episodes, found.dataset.mean) == (20, pytest.approx(data.returns.mean()))


def test_many_episodes_stored_as_one_are_not_one_return():
    env = line(stop=lambda env: env.x > 8, start=(0, 2))
    data = as_one_episode(collect(env, WALK, 25))
    with pytest.raises(NoVerdictError, match="times the horizon"):
        diagnose(WALK, data, env)
    with pytest.raises(NoVerdictError, match="jumps back to the start"):
        dataset_returns(load_dataset(data))


def test_a_file_joined_to_itself_has_no_more_episodes():
    data = collect("Pendulum-v1", swing_up, 4)
    returns, findings = dataset_returns(load_dataset(joined(data, data, data)))
    np.testing.assert_allclose(returns, data.returns)
    assert "only 4 distinct" in said(findings, "repeats")


def test_equal_episodes_from_few_start_states_all_count():
    env = line(pay=at_goal, stop=at_goal, start=(0, 0))
    data = joined(collect(env, WALK, 3), collect(env, STAY, 1))
    assert diagnose(WALK, data, env, (0, 1), simulator=True).dataset.mean == 0.75


def test_inspecting_never_raises():
    data = collect(line(), WALK, 1, notes=("A note.",))
    assert said(dataset_findings(replace(data, rewards=None)), "unlabelled")
    unfinished = replace(data, complete=np.array([False]))
    assert "no complete episode" in said(dataset_findings(unfinished), "partial")
    assert said(dataset_findings(data), "reading") == "A note."
    with pytest.raises(NoVerdictError, match="no complete episode"):
        dataset_returns(unfinished)
