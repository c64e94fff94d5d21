"""Errors that a user can act on. Every message names the cause and the fix."""

import importlib
from types import ModuleType


class AdvisorError(Exception):
    """Base of every error that advisor raises on purpose."""


class InputError(AdvisorError):
    """A file, environment or option cannot be used as it was given."""


class ReturnsOnlyError(InputError):
    """A dataset cannot be trained on, but its returns can be read."""


class EnvError(InputError):
    """The environment raised, or it or the policy gave a value that is not finite."""


class NoVerdictError(AdvisorError):
    """The two returns are not comparable, or the policy may have been loaded wrongly."""


class TrainingError(AdvisorError):
    """A run stopped because its losses stopped being finite."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module}, which is not installed. "
            f"In advisor's source folder, run: pip install '.[{extra}]'"
        ) from error


def diverged(name: str) -> TrainingError:
    return TrainingError(
        f"Training diverged: the {name} is no longer finite. Check the scale of the rewards and "
        "observations; the policies saved so far are intact."
    )
