"""Deciding whether to compile a learner's update."""

from collections.abc import Callable

from advisor.progress import OnProgress, Progress
from advisor_rl.errors import InputError

COMPILE_FROM = 5_000
"""Updates from which compiling repays its time."""


def compile_if_worthwhile(
    compile: Callable[[], None],
    updates: int,
    wanted: bool | None,
    report: OnProgress,
    notes: list[str],
) -> bool:
    """Whether the update is now compiled. A failure is an error only where it was asked for."""
    if wanted is False or (wanted is None and updates < COMPILE_FROM):
        return False
    report(Progress("Compiling the update", detail="slow the first time only"))
    try:
        compile()
    except Exception as error:  # torch reports a missing toolchain in many ways
        cause = str(error).strip().splitlines()[0] if str(error).strip() else repr(error)
        if wanted:
            raise InputError(
                f"The update cannot be compiled ({cause}). "
                "Install a C++ compiler and Python's headers, or pass --no-compile."
            ) from error
        notes.append(f"The update ran eagerly, as it could not be compiled ({cause}).")
        return False
    return True


def compile_as_before(
    compile: Callable[[], None], compiled: bool, report: OnProgress, notes: list[str]
) -> bool:
    """For a run that goes on, perhaps on a machine with no compiler."""
    return compiled and compile_if_worthwhile(compile, COMPILE_FROM, None, report, notes)
