"""Loops that use a tuner in another order than the manual's, or from several threads."""

import threading

import pytest

import advisor
from advisor import Recipe
from advisor.tuning.course import Course
from support.runs import STATE, logged, opened, play
from support.tasks import Dial, dial_data


def step(tuner):
    action = tuner.act(STATE)
    return tuner.observe(STATE, action, action[0], STATE, False)


def test_training_before_the_first_turn_is_delivered_and_keeps_to_the_budget(tmp_path):
    with opened(tmp_path) as tuner:
        with pytest.raises(advisor.InputError, match="episode is over"):
            for _ in range(500):
                step(tuner)
                tuner.update()
        play(tuner, Dial())
    run = tuner.result
    assert [point.step for point in run.curve] == [0, run.steps] == [0, 500 - 6 * 20]
    assert run.initial_return < -4 and run.delivered_return > 5 and tuner.steps <= 500


def test_a_loop_cannot_explore_on_after_an_evaluation_or_a_stop(tmp_path):
    with opened(tmp_path) as tuner:
        turns = tuner.episodes()
        while next(turns).evaluation:
            assert [step(tuner) for _ in range(10)] == [False] * 9 + [True]
            with pytest.raises(advisor.InputError, match="episode is over"):
                tuner.act(STATE)
        tuner.stop()
        assert step(tuner)
        with pytest.raises(advisor.InputError, match="episode is over"):
            tuner.act(STATE)


def test_the_last_step_of_an_evaluation_does_not_wait_for_a_save(tmp_path, monkeypatch):
    entered, released, usual = threading.Event(), threading.Event(), Course.save

    def stuck(course):
        entered.set()
        assert released.wait(5)
        usual(course)

    with opened(tmp_path, save_every=0) as tuner:
        next(tuner.episodes())
        monkeypatch.setattr(Course, "save", stuck)
        with tuner.updating():
            assert entered.wait(30)
            assert [step(tuner) for _ in range(10)][-1]
            released.set()
    with advisor.reopen_tuner(tmp_path) as tuner:  # the episode counts
        assert [turn.evaluation for turn in play(tuner, Dial(), most=2)] == [True, False]


def test_a_stop_that_lands_just_after_a_turn_was_chosen(tmp_path, monkeypatch):
    usual = Course.trial

    def overtaken(course):
        if (trial := usual(course)) is None:
            tuner.stop()
        return trial

    monkeypatch.setattr(Course, "trial", overtaken)
    with opened(tmp_path) as tuner:
        play(tuner, Dial())
    assert (tuner.result.stopped, tuner.result.steps) == ("caller", 1)


def test_a_stop_within_an_evaluation_credits_its_episodes_to_no_other_policy(tmp_path):
    with opened(tmp_path, data=dial_data(0.5, 20), recipe="replay-reset") as tuner:
        play(tuner, Dial(), most=3)  # π0 twice, and the reset policy once
        tuner.stop()
        assert len(play(tuner, Dial())) == 2 + 2  # to choose π0, and to score it


def test_a_reopened_run_does_not_join_two_episodes(tmp_path):
    with opened(tmp_path) as tuner:
        for _ in range(4):
            step(tuner)
    with advisor.reopen_tuner(tmp_path) as tuner:
        assert [step(tuner) for _ in range(10)] == [False] * 9 + [True]
    assert [line["step"] for line in logged(tmp_path, "episode")] == [14]


def test_a_tuner_does_not_write_a_folder_that_it_no_longer_holds(tmp_path):
    with opened(tmp_path, recipe=Recipe("any"), save_every=0) as tuner:
        step(tuner)
    state = (tmp_path / "resume-state/state.safetensors").read_bytes()
    assert tuner.update() == 0
    for use in lambda: step(tuner), lambda: next(tuner.episodes()):
        with pytest.raises(advisor.InputError, match="reopen_tuner"):
            use()
    assert (tmp_path / "resume-state/state.safetensors").read_bytes() == state
