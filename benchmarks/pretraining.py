"""Each pretrainer beside d3rlpy's, and Cal-QL on a sparse maze.

Both sides get the same transitions, updates, layers and batch size, and are scored on the same
episodes. d3rlpy pins an older Gymnasium, so it runs in a Python of its own. Finished runs are kept
in the work folder and not repeated, so other `--updates` need another folder.

    python benchmarks/pretraining.py --work DIR --d3rlpy VENV/bin/python \\
        --pendulum final.npz --hopper-policy sac-Hopper-v3.zip [--only ours d3rlpy maze]
"""

import argparse
import json
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np

HIDDEN = (64, 64)
UPDATES = {"bc": 3_000, "rebrac": 3_000, "calql": 2_000}
MAZE_UPDATES = 2_000
EPISODES = 20
MAZE = "PointMaze_UMaze-v3"
MAZE_KWARGS = {"continuing_task": False}


def train_d3rlpy(jobs):
    """Runs in d3rlpy's Python. Actions are scaled to the bounds; all else is its default."""
    import d3rlpy

    for method, data, steps, batch, seed, out in jobs:
        d3rlpy.seed(seed)
        arrays = dict(np.load(data))
        scaler = d3rlpy.preprocessing.MinMaxActionScaler(*arrays.pop("bounds"))
        encoder = d3rlpy.models.VectorEncoderFactory(list(HIDDEN))
        both = {"actor_encoder_factory": encoder, "critic_encoder_factory": encoder}
        kind, encoders = {
            "bc": (d3rlpy.algos.BCConfig, {"encoder_factory": encoder}),
            "calql": (d3rlpy.algos.CalQLConfig, both),
            "rebrac": (d3rlpy.algos.ReBRACConfig, both),
        }[method]
        agent = kind(batch_size=batch, action_scaler=scaler, **encoders).create(device="cpu:0")
        agent.fit(
            d3rlpy.dataset.MDPDataset(**arrays),
            n_steps=steps,
            n_steps_per_epoch=steps,
            logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
            show_progress=False,
        )
        agent.save(out)


def for_d3rlpy(data, env, path):
    """With actions inside the bounds and time limits that are no terminals, as ours sees them."""
    import advisor
    from advisor_rl.envs import open_task

    with open_task(env) as task:
        rows = advisor.load_dataset(data).transitions(task.horizon)
        np.savez(
            path,
            observations=rows.observations.astype(np.float32),
            actions=rows.actions.clip(task.low, task.high).astype(np.float32),
            rewards=rows.rewards,
            terminals=rows.terminals,
            timeouts=rows.lasts & ~rows.terminals,
            bounds=[task.low, task.high],
        )


def maze_data(path, episodes=300, noise=0.5):
    """A noisy PD controller that follows the U's cells to the goal, where the episode ends."""
    import gymnasium as gym
    import gymnasium_robotics

    gym.register_envs(gymnasium_robotics)
    env, rng, steps = gym.make(MAZE, **MAZE_KWARGS), np.random.default_rng(0), []
    corridor = np.array([(-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1)])
    for episode in range(episodes):
        (state, _), over = env.reset(seed=episode), False
        while not over:
            position, velocity = state["observation"].reshape(2, 2)
            goal = state["desired_goal"]
            here, there = (np.linalg.norm(corridor - x, axis=1).argmin() for x in (position, goal))
            target = goal if here == there else corridor[here + np.sign(there - here)]
            action = (2 * (target - position) - velocity + rng.normal(0, noise, 2)).clip(-1, 1)
            following, reward, terminal, timeout, _ = env.step(action)
            flat = [gym.spaces.flatten(env.observation_space, x) for x in (state, following)]
            steps.append((*flat, action, reward, terminal, timeout))
            state, over = following, terminal or timeout
    names = "observations", "next_observations", "actions", "rewards", "terminals", "timeouts"
    np.savez(path, **dict(zip(names, zip(*steps, strict=True), strict=True)))


def train_ours(method, data, env, seed, out, steps, **options):
    import advisor

    if not (out / "summary.json").exists():
        shutil.rmtree(out, ignore_errors=True)
        advisor.pretrain(
            method, data, env, steps=steps, out=out, hidden=HIDDEN, seed=seed, device="cpu",
            **options,
        )  # fmt: skip


def score(policies, env, episodes=EPISODES, **options):
    """Mean ± standard deviation over the seeds that have finished, and each one's mean return."""
    import advisor

    means = []
    for policy in policies:
        kept = policy.with_suffix(".score")
        if not kept.exists() and (policy.is_file() or (policy / "summary.json").exists()):
            returns = advisor.rollout_returns(policy, env, episodes=episodes, seed=100, **options)
            kept.write_text(json.dumps(returns.tolist()))
        if kept.exists():
            means.append(np.mean(json.loads(kept.read_text())))
    if len(means) < 2:
        return f"{np.round(means, 2)}"
    return f"{np.mean(means):.2f} ± {np.std(means, ddof=1):.2f} {np.round(means, 2)}"


def compare(arguments):
    import advisor
    from advisor_rl.offline import cloning, presets

    work, hopper = arguments.work, arguments.work / "hopper"
    if not hopper.exists():
        advisor.collect(
            arguments.hopper_policy, "Hopper-v4", episodes=100, out=hopper, stochastic=True
        )
    tasks = {"Pendulum-v1": arguments.pendulum, "Hopper-v4": hopper}
    tasks = {env: data for env, data in tasks.items() if data}
    updates = arguments.updates
    seeds = range(arguments.seeds)
    runs = {
        (env, method): [work / f"{env}-{method}-{seed}" for seed in seeds]
        for method, env in product(updates, tasks)
    }
    jobs = []
    for seed, ((env, method), outs) in product(seeds, runs.items()):
        if "ours" in arguments.only:
            train_ours(method, tasks[env], env, seed, outs[seed], updates[method])
        arrays, theirs, batch = work / f"{env}.npz", Path(f"{outs[seed]}-peer.d3"), cloning.BATCH
        if not arrays.exists():
            for_d3rlpy(tasks[env], env, arrays)
        if method != "bc":
            batch = presets.PRESETS[method][presets.domain_of(env)].settings.batch_size
        if not theirs.exists():
            jobs.append((method, str(arrays), updates[method], batch, seed, str(theirs)))
    if "d3rlpy" in arguments.only:
        subprocess.run([arguments.d3rlpy, __file__, "--jobs", json.dumps(jobs)], check=True)
    for env, data in tasks.items():
        dataset = advisor.load_dataset(data)
        print(f"{env}: {dataset.steps:,} steps with a mean return of {dataset.returns.mean():.1f}")
    for (env, method), outs in runs.items():
        ours, theirs = score(outs, env), score([Path(f"{out}-peer.d3") for out in outs], env)
        print(f"{env} {method}, {updates[method]:,} updates: ours {ours}, d3rlpy {theirs}")


def maze(work, seeds):
    import advisor

    if not (data := work / "maze.npz").exists():
        maze_data(data)
    dataset = advisor.load_dataset(data)
    print(f"{MAZE}: {dataset.steps:,} steps with a success rate of {dataset.returns.mean():.2f}")
    for steps in (1, MAZE_UPDATES):
        outs = [work / f"maze-{steps}-{seed}" for seed in seeds]
        for seed, out in enumerate(outs):
            train_ours(
                "calql", data, MAZE, seed, out, steps, env_kwargs=MAZE_KWARGS, preset="default"
            )
        print(f"calql after {steps:,} updates: {score(outs, MAZE, 50, env_kwargs=MAZE_KWARGS)}")


def main():
    parts = ["ours", "d3rlpy", "maze"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--d3rlpy", help="a Python that has d3rlpy")
    parser.add_argument("--pendulum", help="a Pendulum-v1 dataset")
    parser.add_argument("--hopper-policy", help="a stochastic policy that collects Hopper's data")
    parser.add_argument("--only", nargs="*", choices=parts, default=parts, help="what to train")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--updates", type=json.loads, default=UPDATES, help='as in {"bc": 100}')
    arguments = parser.parse_args()
    if "d3rlpy" in arguments.only and not arguments.d3rlpy:
        parser.error("give --d3rlpy, or leave it out of the training with --only")
    arguments.work.mkdir(parents=True, exist_ok=True)
    if arguments.only != ["maze"]:
        compare(arguments)
    if "maze" in arguments.only:
        maze(arguments.work, range(arguments.seeds))


if __name__ == "__main__":
    train_d3rlpy(json.loads(sys.argv[2])) if sys.argv[1:2] == ["--jobs"] else main()
