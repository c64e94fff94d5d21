"""Looking up Gymnasium ids and `module:attribute` names that the user gave."""

import contextlib
import difflib
import importlib
import importlib.util
import io
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from advisor_rl.errors import InputError, import_extra

_SIMULATORS = ("gymnasium.envs.", "gymnasium.wrappers.", "gymnasium_robotics.envs.")
_LIGHT = ("gymnasium.envs.classic_control.", "gymnasium.envs.box2d.")
_ROBOTICS = ("PointMaze", "AntMaze", "Adroit", "Franka", "Fetch", "Hand")
_MAZES = {"umaze": "UMaze", "open": "Open", "medium": "Medium", "large": "Large"}


def find_spec(env_id: str) -> EnvSpec:
    """The local registration of an id. An id without a version means the newest."""
    if env_id not in gym.registry and _family(env_id).startswith(_ROBOTICS):
        with contextlib.redirect_stderr(io.StringIO()):  # it prints a notice when imported
            import_extra("gymnasium_robotics", "robotics", f"The environment {env_id}")
    spec = gym.registry.get(env_id) or (None if "-v" in env_id else _newest(env_id))
    if spec is not None and not _is_retired(spec):
        return spec
    if successor := _newest(_family(env_id)):
        raise InputError(
            f"The environment {env_id} is retired or unknown here. Its successor is "
            f"{successor.id}: pass --env {successor.id}."
        )
    close = difflib.get_close_matches(env_id, list(gym.registry), n=1)
    newest = close and _newest(gym.registry[close[0]].name)
    raise InputError(
        f"No environment is registered as {env_id}. "
        + (f"Did you mean {newest.id}? " if newest else "")
        + "For one of your own, pass --env module:factory."
    )


def is_simulator(env: gym.Env) -> bool:
    """Whether every layer is Gymnasium's own. Any other class may drive a robot."""
    own = type(env).__module__.startswith(_SIMULATORS)
    return own and (not isinstance(env, gym.Wrapper) or is_simulator(env.env))


def is_light(env: gym.Env) -> bool:
    """Whether a copy is known to take next to no memory."""
    return is_simulator(env) and type(env.unwrapped).__module__.startswith(_LIGHT)


def make(spec: EnvSpec, kwargs: Mapping[str, Any]) -> gym.Env:
    """The environment without its time limit, which `EnvBatch` keeps instead."""
    try:
        with _quietly(spec):
            return gym.make(spec, max_episode_steps=-1, disable_env_checker=True, **kwargs)
    except Exception as error:
        if isinstance(error, AssertionError) and spec.name.startswith(_ROBOTICS):
            fix = "It needs MuJoCo older than 3.12, which the `robotics` extra installs."
        else:
            fix = "Check --env-kwargs." if kwargs else "Check that its packages are installed."
        cause = str(error).split(" was raised from")[0].strip() or type(error).__name__
        raise InputError(f"{spec.id} cannot be built ({cause}). {fix}") from error


def import_named(name: str) -> Any:
    """The object that the user named as `module:attribute` or `file.py:attribute`."""
    module, _, attribute = name.rpartition(":")
    found = import_module(module)
    try:
        for part in attribute.split("."):
            found = getattr(found, part)
    except AttributeError as error:
        raise InputError(f"{module} has nothing called {attribute}. Check the name.") from error
    return found


def import_module(name: str) -> Any:
    """Import as `python -m` would, with the working folder, or a script's own, on the path.

    The folder stays at the end of the path, as factories and entry points import when they run.
    """
    file = Path(name)
    script = file.suffix == ".py"
    folder, module = (file.parent, file.stem) if script else (Path(), name)
    sys.path.insert(0, entry := str(folder.resolve()))
    try:
        found = importlib.import_module(module)
    except Exception as error:
        raise InputError(
            f"{name} cannot be imported ({type(error).__name__}: {error}). "
            "Give module:name or path/to/file.py:name."
        ) from error
    finally:
        sys.path.remove(entry)
    if script and Path(getattr(found, "__file__", None) or "").resolve() != file.resolve():
        raise InputError(
            f"{name} cannot be imported, as Python finds another module called {module}. "
            "Check the path, or rename the file."
        )
    if entry not in sys.path:
        sys.path.append(entry)
    return found


@contextlib.contextmanager
def _quietly(spec: EnvSpec) -> Iterator[None]:
    """Gymnasium warns of newer ids, and MuJoCo of Gymnasium's models, in a log file of its own."""
    with warnings.catch_warnings(action="ignore"), contextlib.ExitStack() as restore:
        if str(spec.entry_point).startswith("gymnasium.envs.mujoco."):
            import mujoco

            restore.callback(mujoco.set_mju_user_warning, mujoco.get_mju_user_warning())
            mujoco.set_mju_user_warning(lambda _: None)
        yield


def _is_retired(spec: EnvSpec) -> bool:
    """Versions 2 and 3 of the MuJoCo tasks stay registered, but need the defunct mujoco-py."""
    entry = getattr(spec.entry_point, "__name__", None) or str(spec.entry_point)
    needs_mujoco_py = re.search(r"mujoco_py|MujocoPy|^gymnasium_robotics\.envs\.mujoco\.", entry)
    return bool(needs_mujoco_py) and importlib.util.find_spec("mujoco_py") is None


def _newest(name: str) -> EnvSpec | None:
    specs = [s for s in gym.registry.values() if s.name.lower() == name.lower()]
    return max((s for s in specs if not _is_retired(s)), key=lambda s: s.version or 0, default=None)


def _family(env_id: str) -> str:
    """The Gymnasium name of the task behind an id, D4RL's ids included."""
    name = re.sub(r"-v\d+$", "", env_id)
    task, *variant = name.split("-")
    if task in ("maze2d", "antmaze") and variant and variant[0] in _MAZES:
        return f"{'PointMaze' if task == 'maze2d' else 'AntMaze'}_{_MAZES[variant[0]]}"
    if task in ("door", "hammer", "pen", "relocate"):
        return f"AdroitHand{task.title()}"
    if task == "kitchen":
        return "FrankaKitchen"
    return task if task in ("hopper", "halfcheetah", "walker2d", "ant") else name
