"""Diagnosing a policy from returns alone. Nothing here loads torch."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from advisor import comparability
from advisor.comparability import Finding
from advisor.diagnosis import Diagnosis
from advisor.inputs import dataset_from
from advisor.metrics import Metric, require_return
from advisor.options import Options
from advisor.score_ranges import margin_rule, statistics_errors
from advisor.trials import holds_returns, read_returns
from advisor_evaluation import compare, success_range
from advisor_evaluation.samples import as_returns
from advisor_rl.data import Dataset, load_returns
from advisor_rl.errors import InputError, NoVerdictError, ReturnsOnlyError

_WITHOUT_ROLLOUTS = {"score_range", "margin", "alpha", "test", "keys", "observation_keys", "reward"}
_WITHOUT_ROLLOUTS |= {"seed", "device", "horizon"}
_MOST_SUBTASKS = 10
# Trials need only a dataset's rewards, which can be a sliver of a file of images.
_HASHED_WITH_TRIALS = 256 * 2**20


def diagnose_returns(
    trials: Any,
    data: Any,
    *,
    column: str | None = None,
    data_column: str | None = None,
    **options: Any,
) -> Diagnosis:
    """Diagnose a policy from trials that were run elsewhere, such as on a robot.

    Args:
        trials: the policy's returns or successes, or the path of a table of them.
        data: the dataset's returns, a table of them, a dataset, or J(π_D) as one number.
        column, data_column: which column of each table to read.
        **options: `score_range`, `margin`, `alpha`, `test`, `horizon`, and the dataset options.
    """
    metric, dense_reward = options.pop("metric", Metric.RETURN), options.pop("dense_reward", None)
    require_return(metric, dense_reward, "A diagnosis of trials")
    given = Options(**options)
    if idle := sorted(options.keys() - _WITHOUT_ROLLOUTS):
        raise InputError(
            f"--{idle[0].replace('_', '-')} has no effect on trials that were run elsewhere. "
            "Leave it out."
        )
    sources = {"returns": trials, "data": data}
    if _is_path(trials):
        trials = read_returns(trials, column=column)
    findings: Sequence[Finding] | None = None
    exact = isinstance(data, int | float | np.number)
    if _is_path(data) and holds_returns(data):
        data = read_returns(data, column=data_column, option="--data-column")
    elif _is_path(data) or isinstance(data, Dataset | Mapping) or _holds_episodes(data):
        try:
            data, findings = comparability.dataset_returns(dataset_from(data, given), given.horizon)
        except ReturnsOnlyError:
            data = load_returns(data, keys=given.keys)
    if findings is None and given.horizon:
        raise InputError("--horizon cannot cut returns that are already summed. Leave it out.")
    findings = findings or ()
    with statistics_errors():
        trials, data = as_returns(trials, "trials"), as_returns(data, "dataset's returns")
        _refuse_mixed_measures(trials, data)
        # A success rate that is given as one number sets no scale of its own.
        rate = exact and 0 <= data[0] <= 1 and success_range(trials, [1])
        rule = margin_rule(given, np.ones(1) if rate else data, trials=trials)
        verdict = compare(trials, data, rule, exact_dataset=exact)
    comparability.require_comparable(findings, margin=rule.margin, regime_if=verdict.regime_if)
    diagnosis = Diagnosis.of(
        verdict,
        rule,
        findings=tuple(findings),
        policy_returns=tuple(trials.tolist()),
        logged=data,
    )
    typed = {"returns": sources["returns"], "data_return" if exact else "data": sources["data"]}
    typed |= {"column": column, "data_column": data_column, **options}
    return diagnosis.traced_to([], typed, _HASHED_WITH_TRIALS, **sources)


def _refuse_mixed_measures(trials: np.ndarray, data: np.ndarray) -> None:
    """Successes on one side and returns on the other measure different things."""
    for flags, returns, names in (
        (trials, data, ("The trials", "the data")),
        (data, trials, ("The data's episodes", "the trials")),
    ):
        # Small whole numbers may count subtasks, of which one side never does more than one.
        counts = not np.any(returns % 1) and abs(returns.mean()) <= _MOST_SUBTASKS
        if len(flags) > 1 and success_range(flags) and not (counts or 0 <= returns.mean() <= 1):
            raise NoVerdictError(
                f"{names[0]} score 0 or 1, as successes do, but the mean of {names[1]} is "
                f"{returns.mean():,.4g}. Give the same measure for both, with --column or "
                "--data-column."
            )


def _holds_episodes(source: Any) -> bool:
    return isinstance(source, list | tuple) and any(isinstance(e, Mapping) for e in source[:1])


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)
