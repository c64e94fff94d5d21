import math

import numpy as np
import pytest
import torch

from advisor_rl.data import Transitions
from advisor_rl.networks import Mlp
from advisor_rl.training.generation import denoise, denoising_loss, generate, heun_step, schedule

CPU = torch.device("cpu")


def slider(steps=4000, end=0.8):
    """A point that an action moves. It stops past `end`, and pays 5 there and -1 elsewhere.

    The observation is the position, a goal that stays put, a flag and a constant.
    """
    rng = np.random.default_rng(0)
    position, goal, action = rng.uniform(-1, 1, (3, steps))
    rest = goal, rng.random(steps) < 0.3, np.full(steps, 0.1)
    moved = position + 0.2 * action
    before, after = (np.column_stack([x, *rest]).astype(np.float32) for x in (position, moved))
    rewards = np.where(moved > end, 5, -1).astype(np.float32)
    return Transitions(before, action[:, None].astype(np.float32), rewards, after, moved > end)


def run(rows, seed=0, on_progress=lambda *_: None, **options):
    options = {"size": 50, "updates": 5, "width": 16} | options
    return generate(rows, seed=seed, device=CPU, on_progress=on_progress, **options)


@pytest.fixture(scope="module")
def generated():
    return run(slider(), size=3000, updates=2000, width=64)


def test_the_loss_equals_a_value_worked_out_on_paper():
    # F(x, σ) = 2 · (scaled x) + sin(ln(σ) / 4) + given / 2 - 1, and 4 is given.
    weight = torch.zeros(1, 1, 18)
    weight[0, 0, [0, 1, 17]] = torch.tensor([2.0, 1.0, 0.5])
    weights = {"0.weight": weight, "0.bias": -torch.ones(1, 1)}
    loss = denoising_loss(
        lambda x, sigma: denoise(Mlp((18, 1)), weights, torch.full((2, 1), 4.0), x, sigma),
        clean=torch.tensor([[1.0], [-1.0]]),
        sigma=torch.tensor([[3 / 4], [4 / 3]]),
        noise=torch.tensor([[2.0], [3.0]]),
    )
    # The noisy rows are 2.5 and 3, √(σ² + 1) is 5/4 and 5/3, and so the scaled rows are 2 and 1.8.
    wave = math.sin(math.log(4 / 3) / 4)
    first = 0.64 * 2.5 + 0.6 * (2 * 2 - wave + 1)
    second = 0.36 * 3 + 0.8 * (2 * 1.8 + wave + 1)
    assert loss.item() == pytest.approx(
        (25 / 9 * (first - 1) ** 2 + 25 / 16 * (second + 1) ** 2) / 2
    )


@pytest.mark.parametrize(
    ("lower", "expected"),
    [
        # The slope is xσ / (σ² + 1): 2 at (5, 2), which leads to (3, 1), where it is 1.5.
        (1.0, 5 - (2 + 1.5) / 2),
        (0.0, 5 - 2 * 2),
    ],
)
def test_a_sampler_step_equals_a_value_worked_out_on_paper(lower, expected):
    stepped = heun_step(lambda x, sigma: x / (sigma**2 + 1), torch.tensor([[5.0]]), 2.0, lower)
    assert stepped.item() == pytest.approx(expected)


def test_the_noise_falls_as_published():
    # ((1.87012 + 0.41156) / 2)^7, from the seventh roots of the two ends
    assert schedule(3) == pytest.approx([80, 2.5152, 0.002, 0], rel=1e-4)


def test_generated_rows_follow_the_rule_far_better_than_shuffled_ones(generated):
    moved = generated.observations[:, 0] + 0.2 * generated.actions[:, 0]
    # Only the changes are shuffled, so copying the observation would not pass.
    change = generated.next_observations[:, 0] - generated.observations[:, 0]
    shuffled = generated.observations[:, 0] + np.random.default_rng(0).permutation(change)
    error = np.abs(generated.next_observations[:, 0] - moved).mean()
    assert error < np.abs(shuffled - moved).mean() / 10
    assert (generated.terminals == (moved > 0.8)).mean() > 0.95
    np.testing.assert_array_equal(generated.terminals, generated.rewards == 5)


def test_a_rare_reward_keeps_its_rate_and_its_place():
    rows = slider(50_000, end=1.15)
    made = run(rows, size=20_000, updates=1500, width=64)
    paid = made.rewards == 5
    assert paid.mean() == pytest.approx(0.002, rel=0.5)
    assert np.quantile(made.next_observations[paid, 0], 0.1) > 1


def test_generated_rows_are_new_and_spread_like_the_data(generated):
    rows = slider()
    assert generated.observations.std(axis=0) == pytest.approx(
        rows.observations.std(axis=0), rel=0.15, abs=1e-4
    )
    assert generated.terminals.mean() == pytest.approx(rows.terminals.mean(), rel=0.35)
    assert np.isin(generated.actions, rows.actions).mean() < 0.1


def test_even_an_unfitted_model_gives_valid_rows():
    rows = slider()
    made = run(rows, size=2500)
    assert made.lasts is None
    for ours, theirs in zip(made[:5], rows[:5], strict=True):
        assert (ours.shape, ours.dtype) == ((2500, *theirs.shape[1:]), theirs.dtype)
        assert (ours >= theirs.min(axis=0)).all()
        assert (ours <= theirs.max(axis=0)).all()
    assert set(made.rewards) == {-1, 5}
    assert set(made.observations[:, 2]) == {0, 1}
    np.testing.assert_array_equal(made.next_observations[:, 1:], made.observations[:, 1:])


def test_one_row_is_generated_as_itself():
    row = slider(1)
    for ours, theirs in zip(run(row, size=1)[:5], row[:5], strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_the_seed_alone_decides_the_rows():
    rows, state = slider(), torch.get_rng_state()
    first, again, other = run(rows, seed=1), run(rows, seed=1), run(rows, seed=2)
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first.actions, other.actions)
    assert torch.equal(torch.get_rng_state(), state)
    np.testing.assert_equal(rows, slider())


def test_both_stages_report_their_end():
    reports = []
    run(slider(), on_progress=lambda *report: reports.append(report))
    assert reports == [("Fitting a model of the data", 5, 5), ("Generating transitions", 50, 50)]
