"""Bringing a dataset and a task onto the same terms, before any rollout."""

from dataclasses import dataclass, replace

import numpy as np

from advisor.comparability import continuity, logged, records, replaying
from advisor.comparability.findings import Finding, refuse_unbounded
from advisor.comparability.scoring import Scored, looks_timed, open_ends, score, steps_to_terminal
from advisor_rl.data.dataset import Dataset
from advisor_rl.envs import Task
from advisor_rl.envs.replay import open_replay
from advisor_rl.rollouts import Stream, episode_seeds


@dataclass(frozen=True, eq=False)
class Basis:
    """How a comparison's returns came about, so that the rollouts can revise them."""

    scored: Scored
    findings: tuple[Finding, ...]
    """Those that a new scoring leaves standing."""
    replayed: bool
    """Whether the rewards and the terminals were compared with a simulator's."""
    random_starts: bool
    """Whether the environment never begins two episodes alike."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """The two sides on equal terms."""

    task: Task
    """What the policy must be rolled out in."""
    dataset: Dataset
    """What training replays: every logged step, with boundaries, terminals and units put right."""
    returns: np.ndarray
    """J(π_D)'s sample."""
    findings: tuple[Finding, ...]
    basis: Basis


def reconcile(task: Task, dataset: Dataset, *, seed: int) -> Comparison:
    """Correct what can be corrected exactly and bound the rest. A robot is never touched.

    Raises NoVerdictError for a mismatch that no margin could outweigh.
    """
    if dataset.rewards is None:
        refuse_unbounded(logged.unlabelled(dataset))
    stated = task.time_limit
    dataset, findings = continuity.check_boundaries(
        dataset, records.recorded_horizon(dataset) or stated
    )
    if task.horizon_source == "user":  # who thereby asks for the beginning of each episode
        findings = [finding for finding in findings if not finding.fatal]
    findings += continuity.unbroken_walk(dataset, resets=task.simulator)
    task, horizon = _with_horizon(task, dataset)
    findings += horizon + logged.remarks(dataset)

    zeros = logged.unlabelled(dataset)
    replayed: set[str] = set()
    measured: list[Finding] = []
    if not any(finding.fatal for finding in findings) and continuity.holds_states(dataset):
        dataset, replayed, measured = _replay(task, dataset, seed)
    if "every end" in replayed and not measured:  # the simulator pays nothing either
        zeros = []
    findings = zeros + findings + records.other_environment(dataset, task, replayed) + measured
    refuse_unbounded(findings)
    return scored_comparison(
        task, dataset, findings, replayed=bool(replayed), random_starts=_starts_vary(task, seed)
    )


def scored_comparison(
    task: Task, dataset: Dataset, findings: list[Finding], *, replayed: bool, random_starts: bool
) -> Comparison:
    horizon = task.time_limit
    scored = score(dataset, horizon, random_starts=random_starts)
    short = open_ends(dataset, scored, horizon or int(scored.lengths.max()))
    refuse_unbounded(short)
    basis = Basis(scored, tuple(findings), replayed, random_starts)
    return Comparison(task, dataset, scored.returns, (*findings, *scored.findings, *short), basis)


def reference_range(comparison: Comparison) -> tuple[float, float] | None:
    """The file's reference scores, unless they belong to another task or horizon."""
    dataset, task = comparison.dataset, comparison.task
    record = dataset.evaluation_env or dataset.env
    if record is not None and not records.same_task(record, task):
        return None
    if task.horizon_source == "user" and not (record and record.horizon):
        return dataset.reference_scores if task.horizon == dataset.lengths.max() else None
    return dataset.reference_scores


def _with_horizon(task: Task, dataset: Dataset) -> tuple[Task, list[Finding]]:
    """An environment that states no time limit takes the one under which the data was logged."""
    if task.horizon_source != "none":
        return task, []
    lengths, stopped = steps_to_terminal(dataset)
    timed = looks_timed(dataset) or not stopped[lengths == lengths.max()].all()
    horizon = records.recorded_horizon(dataset) or (int(lengths.max()) if timed else None)
    if horizon is None:
        return task, []
    message = f"{task.name} states no time limit, so it takes {dataset.name}'s, {horizon:,} steps."
    return replace(task, horizon=horizon, horizon_source="dataset"), [Finding("horizon", message)]


def _replay(task: Task, dataset: Dataset, seed: int) -> tuple[Dataset, set[str], list[Finding]]:
    """The dataset as corrected by replay, what replay has covered, and what differs.

    It covers "rewards" if any step was replayed, "physics" if the next states agree, and
    "every end" if each sampled step on which an episode ends early was replayed.
    """
    replay = open_replay(task, seed)
    if replay is None:
        return dataset, set(), []
    sampled = replaying.replay_sample(replay, dataset, task.horizon, seed)
    foreign = replaying.foreign_states(dataset, sampled, task.name)
    known = sampled.replayed.known
    if foreign or not known.any():
        return dataset, set(), foreign
    physics = replaying.compare_physics(dataset, sampled, task.name)
    replayed = {"rewards"}
    if sampled.replayed.next_observations is not None and not physics:
        replayed.add("physics")
    early_ends = dataset.offsets[1:][dataset.lengths < task.horizon]
    at_an_end = np.isin(sampled.rows + 1, early_ends)
    if known[at_an_end].all():
        replayed.add("every end")
    dataset, rewards = replaying.compare_rewards(dataset, sampled, task.name)
    dataset, ends = replaying.compare_ends(dataset, sampled, task.horizon, task.name)
    return dataset, replayed, physics + rewards + ends


def _starts_vary(task: Task, seed: int) -> bool:
    """Whether a simulator's start states are continuous, as far as a few resets can tell."""
    if not task.simulator:
        return False
    envs = task.batch(1)
    starts = np.concatenate([envs.reset([each]) for each in episode_seeds(seed, Stream.CHECKS, 8)])
    return len(np.unique(starts, axis=0)) == len(starts)
