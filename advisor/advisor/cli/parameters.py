"""Groups of options that several commands share, each declared once."""

import inspect
import json
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Annotated, Any

from typer import Option

from advisor_rl.errors import InputError


class Test(StrEnum):
    guarded = "guarded"
    welch = "welch"


class ActionRange(StrEnum):
    bounds = "bounds"
    unit = "unit"
    raw = "raw"


class Route(StrEnum):
    auto = "auto"
    gymnasium = "gymnasium"
    mujoco = "mujoco"
    warp = "warp"


@dataclass
class EnvOptions:
    env: Annotated[
        str | None,
        Option(metavar="ID|module:factory", help="Default: the one that the files name."),
    ] = None
    env_kwargs: Annotated[
        str | None, Option(metavar="JSON", help="Arguments for the environment.")
    ] = None
    horizon: Annotated[
        int | None, Option(help="Steps in an episode. Default: the environment's limit.")
    ] = None
    simulator: Annotated[
        bool,
        Option("--simulator", help="Your own environment is no robot: allow copies and resets."),
    ] = False
    parallel_envs: Annotated[
        int | None, Option(help="The most copies of a simulator to step. Default: by the cores.")
    ] = None
    route: Annotated[
        Route, Option(help="What steps the physics of rollouts. warp is for a GPU.")
    ] = Route.auto
    seed: int = 0
    device: Annotated[str, Option(metavar="auto|cpu|cuda")] = "auto"


@dataclass
class TestOptions:
    margin: Annotated[
        float | None, Option(help="The gap in return that matters. Default: 5% of the range.")
    ] = None
    score_range: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="The returns of a useless and of an expert policy."),
    ] = None
    episodes: Annotated[
        int | None, Option(help="A fixed sample. Default: 10 at a time until clear, up to 100.")
    ] = None
    alpha: Annotated[float, Option(help="The level of each one-sided test.")] = 0.05
    test: Annotated[Test, Option(help="welch is the plain two-sample test.")] = Test.guarded
    data_return: Annotated[
        float | None, Option(help="The dataset's mean return, if its rewards do not give it.")
    ] = None


@dataclass
class DataOptions:
    key: Annotated[
        list[str] | None,
        Option(metavar="OURS=THEIRS", help="The file's name for a column, as in rewards=r."),
    ] = None
    reward: Annotated[
        str | None,
        Option(metavar="module:function", help="Computes rewards from (obs, action, next obs)."),
    ] = None


@dataclass
class PolicyOptions:
    observation_keys: Annotated[
        str | None, Option(metavar="A,B", help="The parts of the observation, in order.")
    ] = None
    activation: Annotated[
        str | None, Option(help="For a checkpoint that does not record it: relu, tanh, elu...")
    ] = None
    action_scale: Annotated[
        ActionRange | None,
        Option(help="Outputs are squashed and stretched to the bounds, left in ±1, or raw."),
    ] = None
    normalizer: Annotated[
        str | None,
        Option(metavar="none|dataset|FILE", help="The policy's observation statistics."),
    ] = None
    policy_output: Annotated[
        str | None, Option(help="Which output of an exported graph is the action.")
    ] = None
    trust: Annotated[
        bool, Option("--trust", help="Load TorchScript or torch.export files, which are programs.")
    ] = False


@dataclass
class RunOptions:
    compile: Annotated[
        bool | None, Option(help="Compile the update. Default: where the run is long enough.")
    ] = None
    precision: Annotated[
        str,
        Option(metavar="auto|float32|bfloat16", help="Of the update's large matrix products."),
    ] = "auto"
    save_every: Annotated[float, Option(help="Seconds between saves for `resume`.")] = 30.0
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Write the metrics for TensorBoard too.")
    ] = False


def sharing[Command: Callable[..., None]](*groups: type) -> Callable[[Command], Command]:
    """Show Typer the groups' fields in place of a command's **options."""

    def decorate(command: Command) -> Command:
        own = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]
        shared = [p for group in groups for p in inspect.signature(group).parameters.values()]
        parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in own + shared]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return decorate


def for_library(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, as the library's keyword arguments."""
    given = _given(options)
    if "key" in given:
        pairs = [text.partition("=") for text in given.pop("key")]
        if not all(ours and equals for ours, equals, _ in pairs):
            raise InputError("--key takes OURS=THEIRS, as in --key rewards=r.")
        given["keys"] = {ours: theirs for ours, _, theirs in pairs}
    if "env_kwargs" in given:
        try:
            given["env_kwargs"] = json.loads(given["env_kwargs"])
        except ValueError, RecursionError:
            given["env_kwargs"] = None
        if not isinstance(given["env_kwargs"], dict):
            raise InputError("""--env-kwargs is not a JSON object. Write it as '{"g": 9.8}'.""")
    return given


def as_typed(options: Mapping[str, Any]) -> str:
    """The options that were given, as they would be typed again."""
    words = []
    for name, value in _given(options).items():
        for each in value if isinstance(value, list) else [value]:
            values = () if each is True else each if isinstance(each, tuple) else (each,)
            words += [f"--{name.replace('_', '-')}", *map(str, values)]
    return shlex.join(words)


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    groups = EnvOptions, TestOptions, DataOptions, PolicyOptions, RunOptions
    defaults = {field.name: field.default for group in groups for field in fields(group)}
    changed = {name: v for name, v in options.items() if v != defaults[name] and v != []}
    return {name: v.value if isinstance(v, StrEnum) else v for name, v in changed.items()}
