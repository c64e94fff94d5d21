"""What can be seen in a dataset with no environment."""

import numpy as np

from advisor.comparability import continuity
from advisor.comparability.findings import GIVE_RETURN, Finding, refuse_unbounded
from advisor.comparability.records import recorded_horizon, two_environments
from advisor.comparability.scoring import open_ends, score
from advisor_rl.data.dataset import Dataset
from advisor_rl.errors import NoVerdictError


def dataset_findings(dataset: Dataset) -> tuple[Finding, ...]:
    """Everything that the file alone shows. It never raises."""
    dataset, findings = _survey(dataset)
    if dataset.rewards is not None:
        try:
            findings += score(dataset, recorded_horizon(dataset)).findings
        except NoVerdictError as error:
            findings.append(Finding.unbounded("partial", str(error), ""))
    return tuple(findings)


def dataset_returns(
    dataset: Dataset, horizon: int | None = None
) -> tuple[np.ndarray, tuple[Finding, ...]]:
    """J(π_D)'s sample where there is no environment to check it against."""
    dataset, findings = _survey(dataset)
    refuse_unbounded(findings)
    scored = score(dataset, horizon or recorded_horizon(dataset))
    short = open_ends(dataset, scored, horizon) if horizon else []
    return scored.returns, (*findings, *scored.findings, *short)


def remarks(dataset: Dataset) -> list[Finding]:
    """What is worth knowing about a file, and biases nothing."""
    return [
        *(Finding("reading", note) for note in dataset.notes),
        *two_environments(dataset),
        *continuity.misplaced_flags(dataset),
        *_mixture(dataset),
    ]


def unlabelled(dataset: Dataset) -> list[Finding]:
    """Rewards that are absent, or zeros that stand in for them."""
    if dataset.rewards is None:
        message = f"{dataset.name} has no rewards."
    elif dataset.rewards.any() or (dataset.successes is not None and not dataset.successes.any()):
        return []
    else:
        message = f"Every reward in {dataset.name} is zero, so its rewards look unlabelled."
    fix = (
        "Compute them with --reward module:function, name their column with --key rewards=NAME, "
        f"or {GIVE_RETURN}."
    )
    return [Finding.unbounded("unlabelled", message, fix)]


def _survey(dataset: Dataset) -> tuple[Dataset, list[Finding]]:
    dataset, boundaries = continuity.check_boundaries(dataset, recorded_horizon(dataset))
    walk = continuity.unbroken_walk(dataset, resets=bool(np.ptp(dataset.lengths)))
    return dataset, unlabelled(dataset) + boundaries + walk + remarks(dataset)


def _mixture(dataset: Dataset) -> list[Finding]:
    """The mean of a training run's log is the return of no one policy."""
    lengths = dataset.lengths
    if len(lengths) < 5 or dataset.rewards is None:
        return []
    findings = []
    if (share := lengths.max() / dataset.steps) > 0.5:
        message = (
            f"{share:.0%} of the steps in {dataset.name} come from one episode, which counts no "
            "more than any other in its return."
        )
        findings.append(Finding("mixture", message))
    returns = dataset.returns
    if len(returns) >= 5 and returns.std() > 1e-6 * abs(returns).max():
        trend = np.corrcoef(np.arange(len(returns)), returns)[0, 1]
        if abs(trend) > (0.5 if findings else max(0.5, 3 / np.sqrt(len(returns)))):
            first, *_, last = (part.mean() for part in np.array_split(returns, 3))
            message = (
                f"The returns in {dataset.name} trend from {first:.4g} in its first third to "
                f"{last:.4g} in its last, so its mean is that of a mixture of policies."
            )
            findings.append(Finding("trend", message))
    return findings
