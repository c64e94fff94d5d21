"""Warp compiles its kernels on first use, which is too long for the default suite."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import advisor
from advisor.options import Options
from advisor.setting import open_setting
from advisor_rl.envs import open_task
from advisor_rl.rollouts import returns_of, roll_out, routes
from support.tasks import small_agent
from support.tensor_envs import HostReads

DEVICES = [
    pytest.param("cpu", marks=pytest.mark.slow),
    pytest.param("cuda", marks=pytest.mark.cuda),
]


def swinging(task):
    return lambda observations: np.sin(3 * observations[:, : len(task.low)])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("env", ["HalfCheetah-v5", "Hopper-v4", "Walker2d-v5"])
def test_short_episodes_follow_gymnasiums(env, device, capfd):
    with open_task(env, horizon=15) as task:
        warp = replace(task, route="warp", device=device)
        ours = roll_out(swinging(task), warp, range(5), parallel=3)
        theirs = roll_out(swinging(task), replace(task, route="gymnasium"), range(5))
    for a, b in zip(ours, theirs, strict=True):
        assert (a.route, a.terminated) == ("warp", b.terminated)
        assert a.observations == pytest.approx(b.observations, abs=0.02)
        assert a.rewards == pytest.approx(b.rewards, abs=0.01)
    assert not capfd.readouterr().out


@pytest.mark.parametrize("device", DEVICES)
def test_episodes_end_as_they_do_in_gymnasium_without_a_read_each_step(device):
    actor = small_agent(observations=4, lean=0.02).actor
    with open_task("InvertedPendulum-v5") as task:
        warp, theirs = replace(task, route="warp", device=device), roll_out(actor, task, range(6))
        roll_out(actor, warp, range(6))
        with HostReads() as reads:
            ours = roll_out(actor, warp, range(6))
    assert returns_of(ours).tolist() == returns_of(theirs).tolist()
    assert all(episode.terminated for episode in ours) and reads.total < 15


@pytest.mark.parametrize("device", DEVICES)
def test_a_model_that_warp_lacks_is_refused_or_left_to_the_cores(device, monkeypatch):
    with open_task("Humanoid-v5", horizon=2) as task:
        task = replace(task, device=device)
        with pytest.raises(advisor.InputError, match="Pass --route mujoco"):
            roll_out(swinging(task), replace(task, route="warp"), [0])
        monkeypatch.setattr(routes, "choose_route", lambda *_: "warp")
        assert roll_out(swinging(task), task, [0])[0].route == "mujoco"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["HalfCheetah", "Walker2d"])
def test_the_zoos_policies_score_as_in_gymnasium(name, device, real):
    file, returns = real / f"zoo/sac-{name}-v3/{name}-v3.zip", {}
    for route in "warp", "gymnasium":
        options = Options(env=f"{name}-v5", route=route, device=device)
        with open_setting(file, None, options) as setting:
            returns[route] = each = returns_of(roll_out(setting.policy(), setting.task, range(20)))
        print(f"{name}, {route}: {each.mean():.0f} ± {stats.sem(each):.0f}")
    noise = np.hypot(*map(stats.sem, returns.values()))
    assert abs(returns["warp"].mean() - returns["gymnasium"].mean()) < 3 * noise
    assert noise < 0.05 * returns["gymnasium"].mean()  # or a broken route could hide in it


@pytest.mark.cuda
def test_a_policy_on_the_gpu_plays_physics_on_the_host():
    returns = [
        advisor.rollout_returns(
            small_agent(observations=4), "InvertedPendulum-v5", episodes=20, device=device
        )
        for device in ("cpu", "cuda")
    ]
    assert returns[1] == pytest.approx(returns[0], abs=1)
