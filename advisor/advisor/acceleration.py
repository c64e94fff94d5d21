"""Deciding whether to compile a learner's update."""

from advisor.progress import OnProgress, Progress
from advisor_rl.errors import InputError
from advisor_rl.offline.cloning import Cloner
from advisor_rl.training.learner import Learner

COMPILE_FROM = 10_000
"""The updates of a usual agent that repay compiling on a cold cache."""

_USUAL_LOAD = 35_000_000  # two 2 x 256 critics and a batch of 256


def compile_if_worthwhile(
    learner: Cloner | Learner,
    updates: int,
    wanted: bool | None,
    report: OnProgress,
    notes: list[str],
) -> bool:
    """Whether the update is now compiled. A failure is an error only where it was asked for.

    The cache plays no part in the choice, since compiled code rounds differently and a seed is to
    give the same run each time. Half of what compiling saves is overhead, whatever the load.
    """
    worthwhile = updates * (1 + learner.load / _USUAL_LOAD) / 2 >= COMPILE_FROM
    if wanted is False or (wanted is None and not worthwhile):
        return False
    if (cause := _failure(learner, report)) and wanted:
        raise InputError(
            f"The update cannot be compiled ({cause}). "
            "Install a C++ compiler and Python's headers, or pass --no-compile."
        )
    notes += _eager_because(cause)
    return not cause


def compile_again(learner: Cloner | Learner, report: OnProgress, notes: list[str]) -> None:
    """For a compiled run that goes on, perhaps on a machine with no compiler."""
    notes += _eager_because(_failure(learner, report))


def _failure(learner: Cloner | Learner, report: OnProgress) -> str:
    report(Progress("Compiling the update", detail="slow the first time only"))
    try:
        learner.compile()
    except Exception as error:  # torch reports a missing toolchain in many ways
        return (str(error).strip() or repr(error)).splitlines()[0]
    return ""


def _eager_because(cause: str) -> list[str]:
    return [f"The update ran eagerly, as it could not be compiled ({cause})."] if cause else []
