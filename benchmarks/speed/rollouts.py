"""100 episodes beside Stable-Baselines3's `evaluate_policy`, and Warp beside the cores."""

import multiprocessing
import tempfile
import warnings
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import gymnasium as gym
import mujoco
import torch
from benchmarks.speed.tables import table
from benchmarks.speed.workload import CHEETAH, HIDDEN

from advisor.options import Options
from advisor.setting import open_setting
from advisor_rl.actor import Head
from advisor_rl.envs import open_task, registry
from advisor_rl.offline.cloning import fresh_actor
from advisor_rl.rollouts import Stream, episode_seeds, random_policy, returns_of, roll_out, steps_of
from advisor_rl.rollouts.workers import usable_cores
from advisor_rl.training.start import env_scale

TASKS = CHEETAH, "Hopper-v5", "Walker2d-v5", "Pendulum-v1", "AdroitHandDoor-v1"
SAMPLED_STEPS = 3_000
"""SB3 with one environment, and the limit, are timed on about so many steps and scaled."""


def measure(options):
    episodes, rounds, horizon = (20, 1, 50) if options.quick else (100, 2, None)
    zoo, rows, untrained = options.real / "zoo", [], []
    for env in TASKS:
        with _policy_file(env, zoo) as file:
            rows.append(_row(env, file, episodes, rounds, horizon))
            untrained += [env] * (zoo not in file.parents)
    return table(
        ["Task", "Route", "Steps", "advisor", "SB3, 1 environment", "SB3, 20", "Over the limit",
         "Start-up: advisor, SB3 with 20"],
        rows,
        f"{episodes} episodes of a 2 x 256 SAC policy on {usable_cores()} cores, the best of "
        f"{rounds} turns each. SB3's times are scaled to the steps that advisor played; with one "
        f"environment it plays about {SAMPLED_STEPS:,}. The limit is the same actions sent to "
        "`mj_step` (to the environment's `step` on the gymnasium route) on all cores at once. "
        "Start-up is loading the policy and building the environments; advisor's checks and its "
        f"forks count as playing. Untrained policies: {', '.join(untrained) or 'none'}.",
        labels=2,
    )  # fmt: skip


def measure_gpu(device="cuda", counts=(100, 1_000, 4_000), horizon=200):
    """An untrained policy's episodes of HalfCheetah, kept short to save time."""
    rows = []
    with open_task(CHEETAH, horizon=horizon) as task:
        states = roll_out(random_policy(task, 0), task, [0])[0].observations
        generator = torch.Generator().manual_seed(0)
        actor = fresh_actor(states, env_scale(task), HIDDEN, Head(), generator)
        warp, startups = replace(task, route="warp", device=device), []
        for count in counts:
            seeds = episode_seeds(0, Stream.DIAGNOSIS, count)
            startups.append(_timed(roll_out, actor, replace(warp, horizon=1), seeds)[0])
            ours, played = _timed(roll_out, actor, warp, seeds)
            theirs, sample = _timed(roll_out, actor, task, seeds[: 64 * usable_cores()])
            theirs *= count / len(sample)
            means = returns_of(played[: len(sample)]).mean(), returns_of(sample).mean()
            rows.append([
                f"{count:,}", f"{ours:.2f} s", f"{theirs:.2f} s", f"{theirs / ours:.1f}x",
                f"{means[0]:.1f}, {means[1]:.1f}",
            ])  # fmt: skip
    return table(
        [f"Episodes of {horizon} steps", "Warp", f"{usable_cores()} cores", "Ratio",
         "Mean returns"],
        rows,
        "The cores play at most 64 episodes each, and their time is scaled. Warp's start-up, with "
        f"compilation and capture, took {', '.join(f'{each:.1f}' for each in startups)} s.",
        labels=0,
    )  # fmt: skip


def _row(env, file, episodes, rounds, horizon):
    turns = []
    for _ in range(rounds):
        our_start, ours, played = _ours(env, file, episodes, horizon)
        steps = steps_of(played)
        few = min(episodes, max(2, SAMPLED_STEPS * episodes // steps))
        limit = steps * _limit(env, played[:few])
        their_start, twenty = _theirs(env, file, 20, episodes, horizon)
        _, one = _theirs(env, file, 1, few, horizon)
        turns.append((ours, steps * one, steps * twenty, limit, our_start, their_start))
    ours, one, twenty, limit, our_start, their_start = map(min, zip(*turns, strict=True))
    return [
        env, played[0].route, f"{steps:,}", f"{ours:.2f} s", f"{one:.1f} s ({one / ours:.1f}x)",
        f"{twenty:.2f} s ({twenty / ours:.1f}x)", f"{ours / limit:.2f}x",
        f"{our_start:.2f} s, {their_start:.2f} s",
    ]  # fmt: skip


def _ours(env, file, episodes, horizon):
    began = perf_counter()
    with open_setting(file, None, Options(env=env, horizon=horizon, device="cpu")) as setting:
        setting.task.pool.shared(10)
        startup, seeds = perf_counter() - began, episode_seeds(0, Stream.DIAGNOSIS, episodes)
        return startup, *_timed(roll_out, setting.policy(), setting.task, seeds)


def _theirs(env, file, copies, episodes, horizon):
    """Its start-up, and its seconds for each step of an episode."""
    from stable_baselines3 import SAC
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    began = perf_counter()
    with warnings.catch_warnings(action="ignore"):
        envs = make_vec_env(lambda: gym.make(env, max_episode_steps=horizon), copies, seed=0)
        # Old files pickle their spaces and schedules, which no longer load.
        current = {"observation_space": envs.observation_space, "action_space": envs.action_space}
        current |= {"learning_rate": 0.0, "lr_schedule": lambda _: 0.0, "buffer_size": 1}
        model = SAC.load(file, device="cpu", custom_objects=current)
    startup = perf_counter() - began
    seconds, (_, lengths) = _timed(
        evaluate_policy, model, envs, episodes, return_episode_rewards=True
    )
    envs.close()
    return startup, seconds / sum(lengths)


def _limit(env, episodes):
    """Seconds a step, with every core doing nothing else."""
    cores, context = usable_cores(), multiprocessing.get_context("fork")
    with context.Pool(cores) as pool:
        rates = pool.starmap(_bare_rate, [(env, episodes)] * cores, chunksize=1)
    return 1 / sum(rates)


def _bare_rate(name, episodes):
    env, seconds = registry.make(registry.find_spec(name), {}).unwrapped, 0.0
    for episode in episodes:
        env.reset(seed=episode.seed)
        began = perf_counter()
        if episode.route == "mujoco":
            model, data, controls, frames = env.model, env.data, env.data.ctrl, env.frame_skip
            for action in episode.actions:
                controls[...] = action
                mujoco.mj_step(model, data, frames)
        else:
            for action in episode.actions:
                env.step(action)
        seconds += perf_counter() - began
    return sum(len(episode.actions) for episode in episodes) / seconds


@contextmanager
def _policy_file(env, zoo):
    """The zoo's policy for a locomotion task where there is one, else an untrained one."""
    from stable_baselines3 import SAC

    old = env.replace("-v5", "-v3")
    if env.endswith("-v5") and (file := zoo / f"sac-{old}" / f"{old}.zip").exists():
        yield file
        return
    with tempfile.TemporaryDirectory() as folder:
        built = registry.make(registry.find_spec(env), {})
        SAC("MlpPolicy", built, buffer_size=1, seed=0, device="cpu").save(Path(folder, "sac.zip"))
        yield Path(folder, "sac.zip")


def _timed(function, *arguments, **keywords):
    began = perf_counter()
    result = function(*arguments, **keywords)
    return perf_counter() - began, result
