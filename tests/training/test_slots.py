"""Learning from the many slots of a tensor environment."""

import numpy as np
import pytest
import torch

import advisor
from advisor import Recipe
from advisor_rl.data import Transitions
from advisor_rl.training.replay import Replay
from support.runs import QUICK, logged
from support.tasks import small_agent
from support.tensor_envs import HostReads, Reach

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def test_each_slot_gets_the_rows_that_it_would_get_alone():
    agent, rng, steps = (
        small_agent("td3", return_steps=3, discount=0.5),
        np.random.default_rng(0),
        70,
    )
    done = rng.random((steps, 3)) < 0.2
    states = rng.normal(size=(2, steps, 3, 2))
    columns = states[0], rng.uniform(-1, 1, (steps, 3, 1)), rng.normal(size=(steps, 3)), states[1]
    columns += done & (rng.random((steps, 3)) < 0.5), done

    def filled(slots, convert):
        count = len(range(3)[slots])
        made = Replay(
            agent.actor,
            agent.settings,
            0,
            50 * count,
            torch.device("cpu"),
            slots=count,
            annotate=True,
        )
        for t in range(steps):
            made.add(Transitions(*(convert(column[t, slots]) for column in columns)))
        made.cut()
        return made

    together = filled(slice(3), torch.tensor)
    alone = [filled(slice(slot, slot + 1), np.array) for slot in range(3)]
    for slot, single in enumerate(alone):
        torch.testing.assert_close(together.table.rows[slot::3], single.table.rows, equal_nan=True)
    assert sorted(together.episode_returns) == sorted(
        r for each in alone for r in each.episode_returns
    )
    assert len(together.episode_returns) == done.sum()


def test_an_episode_longer_than_the_ring_leaves_later_rows_alone():
    agent, states = small_agent(discount=0.5), torch.zeros(1, 2)
    replay = Replay(agent.actor, agent.settings, 0, 4, torch.device("cpu"), annotate=True)
    for t in range(8):  # the end at the sixth step is noticed only after two more
        done = torch.tensor([t == 5])
        replay.add(Transitions(states, states[:, :1], torch.ones(1), states, done, done))
    replay.dump()
    assert replay.batch(replay.table.rows).returns.tolist() == [1.5, 1, -np.inf, -np.inf]


def finetune(env, out, **options):
    options = {"recipe": Recipe("any", 64), "simulator": True, "eval_episodes": 8, **options}
    return advisor.finetune(small_agent(lean=1.0, **QUICK), env=env, out=out, **options)


@pytest.mark.parametrize("device", DEVICES)
def test_a_policy_learns_in_a_tensor_environment(device, tmp_path):
    run = finetune(Reach(device=device), tmp_path, steps=480, device=device)
    assert run.initial_return < 5 and run.delivered_return > 8 and run.steps == 480
    assert len(logged(tmp_path, "episode")) >= 40


def test_training_reads_nothing_back_on_each_step(tmp_path):
    def reads(steps):
        options = {"recipe": Recipe("any", steps - 8), "eval_every": 10**6, "steps": steps}
        with HostReads() as counter:
            finetune(Reach(), tmp_path / str(steps), **options)
        return counter.total

    assert reads(8 * 660) - reads(8 * 20) < 640 / 8


def test_it_resumes_with_new_episodes(tmp_path):
    def interrupt(progress):
        if progress.stage == "Fine-tuning":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        finetune(Reach(), tmp_path, steps=160, on_progress=interrupt)
    with pytest.raises(advisor.InputError, match="slots"):
        advisor.resume(tmp_path, Reach(num_envs=4))
    assert advisor.resume(tmp_path, Reach()).steps == 160
