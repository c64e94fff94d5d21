"""Reward rules, scales and versions."""

from dataclasses import replace

import numpy as np
import pytest

from advisor import NoVerdictError
from support.comparability import (
    arrays,
    biases,
    collect,
    constant,
    diagnose,
    line,
    noisy,
    refined,
    said,
    swing_up,
)

WALK, STAY = constant(1), constant(0)
PENDULUM = {"env": "Pendulum-v1", "score_range": (-1200, 0), "episodes": 10}
either = pytest.mark.parametrize("simulator", [True, False])


def at_goal(env):
    return env.x >= 4


def test_hovering_that_outscores_success_is_not_superior():
    rules = {"pay": lambda env: 0.5 if env.x > 1 else 0.3, "stop": lambda env: env.x >= 5}
    env = line(50, won=rules["stop"], **rules)
    for data in (demos := collect(env, WALK)), replace(demos, successes=None):
        with pytest.raises(NoVerdictError, match="Return and success disagree"):
            diagnose(STAY, data, env, (0, 25))


def test_a_terminal_that_pays_best_stands_in_for_success():
    env = line(50, pay=lambda env: 0.5 if env.x > 1 else 0.3, stop=lambda env: env.x >= 5)
    with pytest.raises(NoVerdictError, match="Return and success disagree"):
        diagnose(STAY, collect(env, WALK), env, (0, 25))


@either
def test_placeholder_rewards_get_no_verdict_but_a_given_return_does(simulator):
    env = line(pay=at_goal, stop=at_goal)
    data = collect(env, WALK, 3)
    data = arrays(data, rewards=np.zeros(data.steps))
    with pytest.raises(NoVerdictError, match=r"look unlabelled.*--data-return"):
        diagnose(WALK, data, env, (0, 1), simulator=simulator)
    assert diagnose(STAY, data, env, (0, 1), data_return=1).regime == "inferior"


def test_zero_rewards_stand_where_the_simulator_pays_nothing_either():
    env = line(pay=at_goal, stop=at_goal)
    data = arrays(collect(env, noisy(STAY, 0.3)))
    assert diagnose(WALK, data, env, (0, 1), simulator=True).regime == "superior"


@either
def test_a_flipped_sign_under_the_same_name_blocks(simulator):
    def env(sign):
        return line(pay=lambda env: sign * abs(env.x - 4) / 10)

    data = collect(env(-1), noisy(constant(0.4), 0.2))
    with pytest.raises(NoVerdictError, match="reward rule"):
        diagnose(constant(0.4), data, env(+1), (-5, 5), simulator=simulator)


def test_rewards_in_other_units_are_converted_exactly():
    data = collect("Pendulum-v1", swing_up, reference_scores=(-100, 100))
    scaled = replace(data, rewards=(0.1 * data.rewards + 1).astype(np.float32))
    comparison, _ = refined(swing_up, scaled, "Pendulum-v1")
    np.testing.assert_allclose(comparison.returns, data.returns, atol=0.05)
    np.testing.assert_allclose(comparison.dataset.rewards, data.rewards, atol=1e-3)
    assert "10 × the rewards" in said(comparison, "reward scale")
    assert comparison.dataset.reference_scores is None


def test_rewards_in_other_units_block_on_a_robot():
    data = collect("Pendulum-v1", swing_up)
    with pytest.raises(NoVerdictError, match="reward rules differ"):
        diagnose(swing_up, replace(data, rewards=10 * data.rewards), simulator=False, **PENDULUM)


def test_a_bonus_on_the_last_step_alone_is_found():
    data = collect("Pendulum-v1", swing_up, 30)
    data.rewards[data.offsets[1:] - 1] += 500
    with pytest.raises(NoVerdictError, match="about -500 an episode"):
        diagnose(swing_up, data, **PENDULUM)


def test_success_that_is_not_paid_is_not_inferior():
    data = collect(line(pay=at_goal, stop=at_goal), constant(0.5))
    env = line(pay=lambda env: 0, stop=at_goal, won=at_goal)
    with pytest.raises(NoVerdictError, match=r"reports success .* but pays 0"):
        diagnose(WALK, data, env, (0, 1))


def test_the_alive_bonus_of_another_version_is_measured_and_does_not_block():
    policy = noisy(constant(0, 3), 0.5)
    found = diagnose(policy, collect("Hopper-v4", policy), "Hopper-v5", (-20, 3234), 10)
    assert "Hopper-v4" in said(found, "version")
    (bias,) = biases(found)
    assert (bias.kind, bias.low) == ("reward", pytest.approx(-1, abs=0.15))


def subtasks(env):
    return (env.x >= 2) + int(env.x >= 4)


def new_subtasks(env):
    new = subtasks(env) - (env.done if env.t > 1 else 0)
    env.done = subtasks(env)
    return new


@either
@pytest.mark.parametrize("rules", [(subtasks, new_subtasks), (new_subtasks, subtasks)])
def test_a_running_count_of_subtasks_is_no_match_for_one_payment_each(rules, simulator):
    data = collect(line(5, pay=rules[0]), WALK)
    assert data.returns[0] in (2, 6)
    with pytest.raises(NoVerdictError, match="pays"):
        diagnose(WALK, data, line(5, pay=rules[1]), simulator=simulator)


@either
@pytest.mark.parametrize("pay", [subtasks, new_subtasks, at_goal])
@pytest.mark.parametrize("policy", [WALK, STAY])
def test_one_subtask_rule_on_both_sides_gets_a_verdict(pay, policy, simulator):
    env = line(8, pay=pay)
    found = diagnose(policy, arrays(collect(env, WALK)), env, margin=1, simulator=simulator)
    assert found.regime == ("comparable" if policy is WALK else "inferior")
