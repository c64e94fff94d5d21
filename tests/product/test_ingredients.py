"""Each ingredient, switched on and off."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import advisor
from advisor import Recipe, Reset
from advisor.recipes import find_recipe
from advisor_rl.envs import open_task
from advisor_rl.training.analysis import Analysis
from advisor_rl.training.learner import Learner
from advisor_rl.training.start import starting_point
from support.learning import train
from support.tasks import dial, dial_data, small_agent

RANGE = {"env": dial, "score_range": (-10, 10), "simulator": True}
QUICK = {"actor_lr": 1e-2, "critic_lr": 1e-2, "discount": 0.5, "polyak": 0.1, "temperature": 0.01}
STATES = np.random.default_rng(0).uniform(-1, 1, (20, 2))


def trained(recipe, agent=None, steps=200, data=-0.9):
    offline = advisor.load_dataset(dial_data(data, episodes=30)).transitions(10)
    with open_task(dial) as task:
        start = starting_point(agent or small_agent(lean=-0.5, **QUICK), recipe, task, 0)
        learner = Learner(start, recipe, offline, steps=max(steps, 1))
        for _ in train(learner, task, steps):
            pass
    return learner


@pytest.mark.parametrize("algorithm", ["sac", "td3"])
@pytest.mark.parametrize(
    "ingredient",
    [
        {"warmup_steps": 199},
        {"kl_weight": 100.0},
        {"lr_warmup_steps": 10**5},
        {"regularize": True, "replay": "separate", "offline_share": 0.9},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_an_anchor_holds_a_policy_that_would_otherwise_leave(algorithm, ingredient):
    agent = small_agent(algorithm, lean=-0.5, bc_weight=5.0, **QUICK)
    recipe = Recipe("on", **{"warmup_steps": 20, **ingredient})
    switch = next(iter(ingredient))
    without = replace(recipe, **{switch: getattr(Recipe("off", warmup_steps=20), switch)})
    held, free = (
        trained(r, agent, data=-0.46).checkpoint()(STATES).mean() for r in (recipe, without)
    )
    assert held < -0.3 and free > 0.3


@pytest.mark.parametrize(("replay", "share"), [("none", 0), ("separate", 0.25), ("append", 0.75)])
def test_each_kind_of_replay_takes_its_share_from_the_data(replay, share):
    agent = small_agent(lean=2.0, batch_size=4000)
    learner = trained(Recipe("any", 100, replay=replay, offline_share=0.25), agent, steps=100)
    learner.update()
    assert (learner._updates._batch.rewards < 0).float().mean() == pytest.approx(share, abs=0.02)


def test_regularised_rows_get_their_returns_and_next_actions():
    agent = small_agent(lean=20.0, discount=0.5)  # its action is 1, and so is each reward
    learner = trained(Recipe("any", 25, regularize=True), agent, steps=25, data=0.5)
    online, offline = (
        learner.replay.sample(900, share, np.random.default_rng(0)) for share in (0, 1)
    )
    finished = {2 - 2.0**-k for k in range(10)}
    assert set(online.returns.tolist()) == {-np.inf, *finished}
    known = ~offline.next_actions.isnan()[:, 0]
    assert known.float().mean() == pytest.approx(0.9, abs=0.04)
    torch.testing.assert_close(offline.returns[~known], offline.rewards[~known])


def weights(learner):
    return learner.start.actor.network.mlp.unpack(learner.state.actor.values.clone())


def test_a_partial_reset_renews_only_its_share():
    before, after = {}, {}
    for kind in ("full", "last-layers", "shrink-perturb"):
        learner = trained(Recipe("any", 10), steps=30)
        before[kind] = weights(learner)
        learner.reset(Reset(kind, keep=0.75) if kind == "shrink-perturb" else Reset(kind))
        after[kind] = weights(learner)
        assert (learner.temperature == 1) == (kind == "full")
        assert not learner.state.critic.second[-1] and not learner.state.critic.steps
    fresh = after["full"]
    for name, old in before["full"].items():
        assert not torch.equal(fresh[name], old)
        wanted = fresh[name] if name.startswith("2.") else old
        torch.testing.assert_close(after["last-layers"][name], wanted)
        torch.testing.assert_close(after["shrink-perturb"][name], 0.75 * old + 0.25 * fresh[name])


def test_dormant_units_are_woken_without_changing_the_policy():
    agent = small_agent(lean=0.3)
    agent.actor.network.weights["0.bias"][0, 3] = -100
    learner = trained(Recipe("any", 50), agent, steps=50)
    learner.reset(Reset("dormant", at=1, threshold=0))
    new = weights(learner)
    assert abs(new["0.bias"][0, 3]) < 1 and not new["1.weight"][0, :, 3].any()
    assert (new["0.weight"] == agent.actor.network.weights["0.weight"]).float().mean() > 0.5
    np.testing.assert_allclose(learner.checkpoint()(STATES), agent(STATES), atol=1e-3)


def test_a_unit_that_few_states_need_is_not_dormant():
    agent = small_agent(batch_size=1)
    first = agent.actor.network.weights
    first["0.weight"][0, 3], first["0.bias"][0, 3] = torch.tensor([1.0, 0]), -0.9
    learner = trained(Recipe("any", 200), agent, steps=200)
    learner.reset(Reset("dormant", at=1, threshold=0))
    assert weights(learner)["0.bias"][0, 3] == -0.9


def test_resets_wait_for_the_warm_up_that_new_critics_lengthen():
    agent, recipe = small_agent("td3", critics=0), Recipe("any", reset=Reset(at=4, every=9))
    with open_task(dial) as task:
        learner = Learner(starting_point(agent, recipe, task, 0), recipe, None, steps=30)
        resets = [step for step, done in train(learner, task, 30) if "reset" in done]
    assert resets == [14, 23]


@pytest.mark.parametrize("recipe", [Recipe("any", 21), Recipe("any", 10, reset=Reset(at=10))])
def test_a_run_too_short_for_its_recipe_is_refused(recipe, tmp_path):
    with pytest.raises(advisor.InputError, match="but the run has 20"):
        advisor.finetune(small_agent(), recipe=recipe, steps=20, out=tmp_path, **RANGE)


def test_a_restart_keeps_the_weights_of_the_offline_terms():
    recipe = Recipe("any", regularize=True, replay="separate", reset=Reset())
    settings = trained(recipe, small_agent(cql_weight=1.0, bc_weight=0.3), steps=0).start.settings
    assert (settings.cql_weight, settings.bc_weight) == (1.0, 0.3)


def test_critics_are_handed_on_only_once_they_are_fitted():
    recipe, agent = Recipe("any", 5), small_agent("td3", critics=0)
    assert trained(recipe, agent, steps=4).checkpoint().critic is None
    assert trained(recipe, agent, steps=5).checkpoint().critic is not None


def test_the_critics_learning_rate_rises_too():
    learner = trained(Recipe("any", 5, lr_warmup_steps=40), steps=15)
    assert learner.state.critic.lr == pytest.approx(QUICK["critic_lr"] * 10 / 40)


def test_generated_rows_take_the_place_of_the_data(tmp_path, monkeypatch):
    """Q is 0 everywhere, so its TD loss is the squared reward."""

    def generate(rows, **_):
        return rows._replace(rewards=np.full_like(rows.rewards, 3))

    monkeypatch.setattr("advisor.tuning.rows.generate", generate)
    agent = small_agent("td3", critic_lr=0.0)
    for name in "2.weight", "2.bias":
        agent.critic.weights[name].zero_()
    recipe = Recipe("any", replay="generated", offline_share=1.0)
    advisor.finetune(agent, dial_data(0.5), recipe=recipe, steps=2, out=tmp_path, **RANGE)
    assert updates(tmp_path)[-1]["td_loss"] == pytest.approx(9)


def test_a_periodic_reset_is_followed_at_once_by_a_point(tmp_path):
    recipe = Recipe("any", 10, reset=Reset("last-layers", every=70))
    agent = small_agent(lean=3.0, actor_lr=0.0)
    run = advisor.finetune(agent, recipe=recipe, steps=150, eval_every=999, out=tmp_path, **RANGE)
    assert [point.step for point in run.curve] == [0, 0, 80, 150]
    assert run.curve[0].mean > 9 > 5 > run.curve[1].mean != run.curve[2].mean


@pytest.mark.parametrize(
    ("name", "ratio", "rule", "backup"), [("wsrl", 4, "min", False), ("rlpd", 20, "mean", True)]
)
def test_the_published_presets(name, ratio, rule, backup):
    recipe = find_recipe(name, steps=10)
    learner = trained(recipe, steps=5)
    settings = learner.start.settings
    assert (learner.start.critic.mlp.members, learner.start.critic.mlp.layer_norm) == (10, "before")
    assert (settings.actor_critics, settings.backup_entropy) == (rule, backup)
    assert learner.state.critic.steps - learner.fit_updates == ratio * learner.state.actor.steps > 0


def test_a_preset_for_sac_refuses_td3_unless_it_restarts():
    assert trained(find_recipe("rlpd", 10), small_agent("td3"), 0).start.actor.head.stochastic
    with pytest.raises(advisor.InputError, match="is for SAC"):
        trained(find_recipe("wsrl", 10), small_agent("td3"), 0)


def updates(folder):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line["event"] == "update"]


def test_every_run_logs_its_critics_on_both_kinds_of_data(tmp_path):
    """Q is 2 everywhere, so with γ = 0.5 its TD error is 2 - (r + 1)."""
    agent = small_agent("td3", lean=20.0, discount=0.5, critic_lr=0.0, exploration_noise=0.0)
    agent.critic.weights["2.weight"].zero_()
    agent.critic.weights["2.bias"].fill_(2)
    run = advisor.finetune(agent, dial_data(-0.5), recipe="warmup", steps=9, out=tmp_path, **RANGE)
    wanted = {"offline_q": 2, "online_q": 2, "offline_td_loss": 1.5**2, "online_td_loss": 0}
    assert {name: updates(tmp_path)[-1][name] for name in wanted} == pytest.approx(wanted, abs=0.02)
    assert run.notes == ()


def test_a_diverging_q_is_named(tmp_path):
    agent = small_agent("td3", **QUICK | {"polyak": 0.0})
    broken = {**agent.critic.weights, "2.bias": torch.full((2, 1), 100.0)}
    agent = replace(agent, critic=replace(agent.critic, target=broken))
    run = advisor.finetune(
        agent, dial_data(0.5), recipe="minimal", steps=100, out=tmp_path, **RANGE
    )
    assert "Q diverged on the offline data" in run.notes[0]


def test_long_returns_do_not_make_the_datas_true_value_look_diverged():
    agent = small_agent("td3", discount=0.99, return_steps=5, exploration_noise=0.0)
    analysis = Analysis(trained(Recipe("any", 20, replay="separate"), agent, steps=20, data=0.9))
    analysis.measure()
    assert analysis.divergence({"offline_q": 0.9 / (1 - 0.99)}) is None
    assert analysis.divergence({"offline_q": 200}) is not None


def test_a_recipe_file_changes_its_base(tmp_path):
    path = tmp_path / "mine.toml"
    text = 'base = "rlpd"\nupdate_ratio = 2\n[reset]\nevery = 50\n[agent]\nactor_lr = 1e-3\n'
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    base = find_recipe("rlpd", 1000)
    assert find_recipe(path, 1000) == replace(
        base,
        name="mine",
        update_ratio=2,
        reset=Reset(every=50),
        agent=base.agent | {"actor_lr": 1e-3},
    )


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("[reset]", "discard both"),
        ('base = "replay-reset"\nkl_weight = 1', "KL term"),
        ('regularize = true\nreplay = "generated"', "whole episodes"),
        ('[reset]\nkind = "dormant"', "at must be above 0"),
        ("[reset]\nat = 9\nlayers = 2", 'layers needs kind = "last-layers"'),
        ("[agent]\ncql_weight = 1", "without regularize, nothing uses cql_weight"),
        ("[agent]\npolyak = 2", "at most 1"),
        ("[agent]\nreward_scale = 0", "above 0"),
        ("offline_share = 0.3", "needs replay"),
        ('replay = "both"', "none or append"),
        ("warmup_steps = 5e3", "must be int"),
        ("kl_weight = nan", "must be float"),
        ("update_ratio = 0", "at least 1"),
        ("critics = 0", "from 1 to"),
        ("warmup = 5", "none of: name, warmup_steps"),
        ("[agent]\nlr = 1", "no setting lr"),
        ("[agent]\nactor_lr = -1", "negative"),
        ('base = "fancy"', "no recipe called fancy"),
        ("not toml", "not TOML"),
    ],
)
def test_an_invalid_recipe_is_refused_with_the_reason(text, reason, tmp_path):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(advisor.InputError, match=reason):
        find_recipe(tmp_path / "mine.toml", 1000)
