"""What every side works on: the tasks, untrained agents of one size, and data."""

from dataclasses import replace
from functools import cache
from itertools import count, islice

import torch
from benchmarks.speed.commands import scratch
from torch.utils.flop_counter import FlopCounterMode

import advisor
from advisor_rl.actor import Actor, Head
from advisor_rl.checkpoints import Checkpoint, save_checkpoint
from advisor_rl.data import Transitions
from advisor_rl.envs import open_task
from advisor_rl.networks import Mlp, Network
from advisor_rl.settings import AgentSettings
from advisor_rl.training.learner import Learner
from advisor_rl.training.precision import pick_precision
from advisor_rl.training.start import env_scale, starting_point

HIDDEN = 256, 256
CHEETAH = "HalfCheetah-v5"

TASKS = {
    CHEETAH: {},
    "Hopper-v5": {"terminate_when_unhealthy": False},
    "Walker2d-v5": {"terminate_when_unhealthy": False},
}
"""Episodes run their 1,000 steps, as a pretrained policy's do, whatever each side has learned."""

WARMUP = 248
"""So that the log's line at step 250 comes after the first updates."""


@cache
def agent(env, algorithm, critics=2, layer_norm=False):
    """The path of a checkpoint, with the published settings of SAC or TD3."""
    generator, sac = torch.Generator().manual_seed(0), algorithm == "sac"
    with open_task(env) as task:
        states, actions, scale = task.layout.width, len(task.low), env_scale(task)
    actor = Mlp((states, *HIDDEN, actions * (1 + sac)))
    critic = Mlp((states + actions, *HIDDEN, 1), members=critics)
    if layer_norm:
        critic = replace(critic, layer_norm="before")
    checkpoint = Checkpoint(
        policy=Actor(Network(actor, actor.initial(generator)), Head(stochastic=sac), scale, None),
        critic=Network(critic, critic.initial(generator)),
        settings=AgentSettings(algorithm, actor_critics="min" if sac else "first"),
    )
    save_checkpoint(checkpoint, path := scratch("agent.safetensors"))
    return path


@cache
def dataset(env):
    """The path of 20,000 steps."""
    path = scratch("data")
    advisor.collect(
        agent(env, "sac"), env, env_kwargs=TASKS[env], episodes=20, out=path, stochastic=True
    )
    return path


def learning(checkpoint, recipe, task, env, *, compiled):
    """Steps in this process, past the warm-up: the default path, or eager float32."""
    recipe, offline = replace(recipe, warmup_steps=WARMUP, data_fit_updates=0), None
    if recipe.replay != "none":
        offline = advisor.load_dataset(dataset(env)).transitions(task.horizon)
    start = starting_point(advisor.load_checkpoint(checkpoint), recipe, task, 0)
    networks = start.actor.network.mlp, start.critic.mlp
    precision = pick_precision("auto" if compiled else "float32", torch.device("cpu"), *networks)
    learner = Learner(start, recipe, offline, steps=100_000, precision=precision)
    if compiled:
        learner.compile()
    ticks = _steps(learner, task.own_batch())
    advance(ticks, WARMUP + 2)
    return ticks


def _steps(learner, envs):
    for episode in count():
        states, done = envs.reset([episode]), [False]
        while not done[0]:
            actions = learner.act(states)
            following, rewards, terminated, done, _ = envs.step(actions)
            learner.observe(Transitions(states, actions, rewards, following, terminated, done))
            while learner.work():
                pass
            states = following
            yield


def advance(ticks, steps):
    for _ in islice(ticks, steps):
        pass


def step_flops(checkpoint, recipe, env):
    """In the matrix products of one eager step. Two are counted, for TD3's delayed actor."""
    with open_task(env) as task:
        ticks = learning(checkpoint, recipe, task, env, compiled=False)
        with FlopCounterMode(display=False) as counter:
            advance(ticks, 2)
    return counter.get_total_flops() / 2
