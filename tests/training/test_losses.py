"""Each loss against the papers' formulas, written out row by row in float64.

After one step from zero moments, Adam's first moment is a tenth of the gradient.
"""

import math

import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution, kl_divergence

from advisor_rl.actor import Head
from advisor_rl.agents.agent import Batch, Critics, State
from advisor_rl.agents.parameters import Parameters
from advisor_rl.agents.sac import Sac
from advisor_rl.agents.td3 import Td3
from advisor_rl.networks import Mlp
from advisor_rl.settings import AgentSettings
from advisor_rl.training.returns import returns_to_go

ROWS, SAMPLES, ALPHA, PAIR = 3, 2, 0.3, torch.arange(2)
CRITIC = Mlp((4, 1), members=2)


def setup(kind, regularize=True, **settings):
    """Linear networks on 2 observations and 2 actions, with targets and an anchor of their own."""
    torch.manual_seed(0)
    actor = Mlp((2, 4 if kind is Sac else 2))

    def draw(*shape):
        return 0.5 * torch.randn(*shape, dtype=torch.float64)

    def parameters(size):
        return Parameters.fresh(draw(size), 0.1)._replace(target=draw(size))

    size = 3 * actor.sizes[1]
    logs = (Parameters.fresh(torch.tensor(math.log(x)).double(), 0.1) for x in (ALPHA, 2))
    state = State(parameters(size), parameters(10), *logs, anchor=draw(size))
    batch = Batch(
        draw(ROWS, 2), draw(ROWS, 2).tanh(), draw(ROWS), draw(ROWS, 2),
        torch.tensor([0.9, 0.0, 0.9]).double(), torch.tensor([0.4, -math.inf, 5.0]).double(),
        draw(ROWS, 2).tanh().index_fill(0, torch.tensor(2), math.nan),
    )  # fmt: skip
    settings = AgentSettings(cql_samples=SAMPLES, **settings)
    agent = kind(actor, Head(stochastic=kind is Sac), Critics(CRITIC), settings, regularize)
    return agent, state, batch, 2 * draw(agent.draws, ROWS, 2)


def linear(mlp, vector, x):
    weights = mlp.unpack(vector)
    return weights["0.weight"] @ x + weights["0.bias"]


def q(vector, state, action):
    return linear(CRITIC, vector, torch.cat([state, action]))[:, 0]


def gaussian(agent, vector, state):
    mean, log_std = linear(agent.actor, vector, state)[0].chunk(2)
    return Normal(mean, log_std.exp())


def sample(agent, vector, state, noise):
    normal = gaussian(agent, vector, state)
    action = torch.tanh(normal.mean + normal.stddev * noise)
    return action, TransformedDistribution(normal, TanhTransform()).log_prob(action).sum()


def assert_descended(parameters, loss, vector):
    torch.testing.assert_close(10 * parameters.first, torch.autograd.grad(loss, vector)[0])


@pytest.mark.parametrize("importance", [True, False])
@pytest.mark.parametrize(("max_backup", "entropy"), [(False, True), (True, False), (True, True)])
def test_cal_qls_critic_loss(importance, max_backup, entropy):
    agent, state, batch, noise = setup(
        Sac, cql_weight=1.5, cql_importance=importance, max_backup=max_backup,
        backup_entropy=entropy, cql_target_gap=0.8,
    )  # fmt: skip
    policy, critic = state.actor.values, state.critic.values.clone().requires_grad_()
    td, gap = 0, 0
    for i, (s, a, r, following, discount, earned, _) in enumerate(zip(*batch, strict=True)):
        options = [sample(agent, policy, following, z) for z in noise[: 1 + max_backup, i]]
        value, log_p = max((q(state.critic.target, following, b).min(), p) for b, p in options)
        y = r + discount * (value - entropy * ALPHA * log_p)
        td += (q(critic, s, a) - y) ** 2 / ROWS
        scores = [] if importance else [q(critic, s, a)]
        for origin, draws in (following, noise[1:3, i]), (s, noise[3:5, i]):
            for b, log_p in (sample(agent, policy, origin, z) for z in draws):
                scores.append(q(critic, s, b).clamp(min=earned) - importance * log_p)
        for z in noise[5:, i]:
            uniform = 2 * Normal(0, 1).cdf(z) - 1
            scores.append(q(critic, s, uniform) - importance * math.log(0.5**2))
        gap += (torch.stack(scores).exp().sum(0).log() - q(critic, s, a)) / ROWS
    metrics = agent.critic_step(state, batch, noise, PAIR)
    torch.testing.assert_close((metrics["td_loss"], metrics["penalty"]), (td.mean(), gap.mean()))
    assert_descended(state.critic, (td + 1.5 * 2 * gap).mean(), critic)
    torch.testing.assert_close(10 * state.log_multiplier.first, -2 * (gap.mean() - 0.8))


@pytest.mark.parametrize("kl_weight", [0, 0.7])
def test_sacs_actor_and_temperature_losses(kl_weight):
    agent, state, batch, noise = setup(Sac, False, anchor_weight=kl_weight, entropy_per_action=-0.5)
    policy, values, log_ps, kls = state.actor.values.clone().requires_grad_(), [], [], []
    for s, z in zip(batch.observations, noise[0], strict=True):
        action, log_p = sample(agent, policy, s, z)
        values.append(q(state.critic.values, s, action).min())
        log_ps.append(log_p)
        kls.append(
            kl_divergence(gaussian(agent, policy, s), gaussian(agent, state.anchor, s)).sum()
        )
    values, log_ps, kls = map(torch.stack, (values, log_ps, kls))
    loss = (ALPHA * log_ps - values + kl_weight * values.abs().mean().item() * kls).mean()
    torch.testing.assert_close(agent.actor_step(state, batch, noise[0])["actor_loss"], loss)
    assert_descended(state.actor, loss, policy)
    torch.testing.assert_close(10 * state.log_temperature.first, -log_ps.mean() + 1)


def test_rebracs_critic_loss():
    agent, state, batch, noise = setup(Td3, critic_bc_weight=0.4, target_noise=0.6)
    critic, loss = state.critic.values.clone().requires_grad_(), 0
    for (s, a, r, following, discount, _, logged), z in zip(
        zip(*batch, strict=True), noise[0], strict=True
    ):
        action = linear(agent.actor, state.actor.target, following)[0].tanh()
        action = (action + (0.6 * z).clamp(-0.5, 0.5)).clamp(-1, 1)
        penalty = 0 if logged.isnan().any() else 0.4 * ((action - logged) ** 2).sum()
        y = r + discount * (q(state.critic.target, following, action).min() - penalty)
        loss += ((q(critic, s, a) - y) ** 2).sum() / ROWS
    agent.critic_step(state, batch, noise, PAIR)
    assert_descended(state.critic, loss, critic)


@pytest.mark.parametrize("normalize", [True, False])
def test_rebracs_actor_loss_with_a_pull_to_the_anchor(normalize):
    agent, state, batch, noise = setup(Td3, bc_weight=0.3, anchor_weight=0.7, normalize_q=normalize)
    policy, values, penalty = state.actor.values.clone().requires_grad_(), [], 0
    for s, a in zip(batch.observations, batch.actions, strict=True):
        action, anchor = (linear(agent.actor, v, s)[0].tanh() for v in (policy, state.anchor))
        values.append(q(state.critic.values, s, action).min())
        penalty += (0.3 * ((action - a) ** 2).sum() + 0.7 * ((action - anchor) ** 2).sum()) / ROWS
    size = torch.stack(values).abs().mean().item()
    loss = (penalty - torch.stack(values).mean() / size) * (1 if normalize else size)
    torch.testing.assert_close(agent.actor_step(state, batch, noise[0])["actor_loss"], loss)
    assert_descended(state.actor, loss, policy)


@pytest.mark.parametrize(
    ("rewards", "terminal", "wanted"),
    [
        ([1, 2], False, [2, 2]),
        ([-1, -2], True, [-2, -2]),
        ([-1, -2], False, [-3, -4]),  # cut off: -2 is taken to go on
        ([-5, -5], False, [-10, -10]),  # a sparse failure: r / (1 - γ) at every step
    ],
)
def test_returns_stay_a_lower_bound_where_an_episode_is_cut_off(rewards, terminal, wanted):
    ends = np.array([False, True, True])
    found = returns_to_go(np.array([*rewards, 7.0]), ends & [True, terminal, True], ends, 0.5)
    assert found.tolist() == [*wanted, 7]
