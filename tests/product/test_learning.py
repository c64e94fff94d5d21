"""Fine-tuning real checkpoints. These take minutes: `make test-slow` runs them."""

import pytest

import advisor

pytestmark = pytest.mark.slow


def test_a_superior_half_cheetah_keeps_its_return(real, tmp_path):
    checkpoint = real / "zoo/sac-HalfCheetah-v3"
    data = real / "berkeley/expert_data_HalfCheetah-v4.pkl"
    run = advisor.finetune(checkpoint, data, env="HalfCheetah-v4", steps=15_000, out=tmp_path)
    assert (run.recipe, run.compiled) == ("anchored", True)
    assert run.final_return > 9000


@pytest.mark.parametrize("checkpoint", ["sac-Pendulum-v1", "ddpg-Pendulum-v1"])
def test_a_reset_agent_learns_the_pendulum_again(real, checkpoint, tmp_path):
    data = real / "imitation/final.npz"
    run = advisor.finetune(
        real / "zoo" / checkpoint, data, recipe="replay-reset", steps=10_000, out=tmp_path
    )
    assert run.curve[1].mean < -800
    assert run.final_return > -250
