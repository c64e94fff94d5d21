"""The keys that a study file may hold, and the kind of value that each takes."""

import difflib
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from advisor.metrics import Metric
from advisor.pretraining import MAX_LAYERS
from advisor_rl.errors import InputError
from advisor_rl.offline.presets import PRESETS
from advisor_rl.recipe import MAX_WIDTH

MAX_SEEDS = 1_000
PRETRAINERS = "bc", *PRESETS


class Kind(NamedTuple):
    wanted: str
    fits: Callable[[Any], bool]
    plain: Callable[[Any], Any] = lambda value: value
    """The one spelling of a value, so that 1e4 and 10_000 define the same job."""
    entry: Kind | None = None
    """What each value of a table is."""


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 2**63 and math.isfinite(value)


def _whole(least: int, most: float = math.inf) -> Kind:
    bounds = f"of {least} or more" if most == math.inf else f"from {least} to {most:,}"
    return Kind(
        f"a whole number {bounds}",
        lambda v: _is_number(v) and least <= v <= most and not v % 1,
        int,
    )


def _one_of(*choices: str) -> Kind:
    return Kind(f"one of {', '.join(choices)}", lambda value: value in choices)


def _list(kind: Kind, least: int = 0, most: float = math.inf, *, unique: bool = True) -> Kind:
    def fits(values: Any) -> bool:
        sized = isinstance(values, list) and least <= len(values) <= most
        if not (sized and all(map(kind.fits, values))):
            return False
        return not unique or len(set(values)) == len(values)

    size = f" of {least} to {most:,} entries" if most < math.inf else ", not empty" * bool(least)
    wanted = f"a list{size}{', without repeats' * unique}, each {kind.wanted}"
    return Kind(wanted, fits, lambda values: [kind.plain(value) for value in values])


def _table(kind: Kind) -> Kind:
    return Kind(
        f"a table, each value {kind.wanted}",
        lambda table: isinstance(table, dict) and all(map(kind.fits, table.values())),
        lambda table: {name: kind.plain(value) for name, value in table.items()},
        kind,
    )


_TEXT = Kind("a text in quotes", lambda v: isinstance(v, str) and bool(v) and "\0" not in v)
_CODE = Kind('"module:name" or "file.py:name"', lambda value: _TEXT.fits(value) and ":" in value)
_FLAG = Kind("true or false", lambda value: isinstance(value, bool))
_TABLE = Kind("a table", lambda value: isinstance(value, dict))
_COUNT, _SEED = _whole(1), _whole(0)
_SIZE = Kind("a number of 0 or more", lambda value: _is_number(value) and value >= 0, float)
_RANGE = Kind(
    "[low, high], with low below high",
    lambda v: isinstance(v, list) and len(v) == 2 and all(map(_is_number, v)) and v[0] < v[1],
    lambda ends: tuple(map(float, ends)),
)
_SEED_COUNT, _SEED_LIST = _whole(1, MAX_SEEDS), _list(_SEED, 1, MAX_SEEDS)
_SEEDS = Kind(
    f"a count of 1 to {MAX_SEEDS:,}, or a list of different whole numbers of 0 or more",
    lambda value: _SEED_COUNT.fits(value) or _SEED_LIST.fits(value),
    lambda value: _SEED_LIST.plain(value if isinstance(value, list) else range(int(value))),
)
_ENTRIES = _table(Kind("a text or a table", lambda value: _TEXT.fits(value) or _TABLE.fits(value)))
_NAMES, _SHARES = _list(_TEXT, 1), _table(_COUNT)

ENVIRONMENT = {
    "env": _TEXT,
    "env_kwargs": _TABLE,
    "horizon": _COUNT,
    "simulator": _FLAG,
    "observation_keys": _NAMES,
    "route": _one_of("auto", "gymnasium", "mujoco", "warp"),
}
TEST = {
    "margin": _SIZE,
    "score_range": _RANGE,
    "episodes": _whole(2),
    "test": _one_of("guarded", "welch"),
}
TRAINING = {
    "steps": _COUNT,
    "eval_every": _COUNT,
    "eval_episodes": _COUNT,
    "update_ratio": _COUNT,
    "critics": _COUNT,
    "settings": _TABLE,
    "precision": _one_of("auto", "float32", "bfloat16"),
}
MACHINE = {"device": _TEXT, "compile": _FLAG, "save_every": _SIZE}
"""They change how a job is computed and not what it is, so they are no part of its identity."""

SHARED = {
    "recipes": _NAMES,
    "pretrainers": _list(_one_of(*PRETRAINERS)),
    "seeds": _SEEDS,
    "metrics": _list(_one_of(Metric.Q_FUNCTION, Metric.BC)),
    "dense_reward": _CODE,
    "dense_margin": _SIZE,
    "dense_score_range": _RANGE,
    "pretrain": _TABLE,
    "revision": _SEED,
    "revisions": _table(_SEED),
    **ENVIRONMENT,
    **TEST,
    **TRAINING,
    **MACHINE,
}
STUDY = SHARED | {"tasks": _table(_TABLE)}
TASK = SHARED | {"datasets": _ENTRIES, "checkpoints": _ENTRIES}

CLONING = {
    "steps": _COUNT,
    "hidden": _list(_whole(1, MAX_WIDTH), 1, MAX_LAYERS, unique=False),
    "preset": _one_of(*PRESETS["calql"]),
    "seed": _SEED,
}
PRETRAINING = CLONING | {"critics": _COUNT, "settings": _TABLE}

READING = {
    "activation": _TEXT,
    "action_scale": _TEXT,
    "normalizer": _TEXT,
    "policy_output": _TEXT,
    "trust": _FLAG,
}
CHECKPOINT = {"path": _TEXT, **READING}
LOGGED = {"path": _TEXT, "keys": _table(_TEXT), "reward": _CODE}
ROLLED_OUT = {
    "policy": _TEXT,
    "episodes": _COUNT,
    "noise": _SIZE,
    "stochastic": _FLAG,
    "seed": _SEED,
    **READING,
}
MIXED = {
    "mix": Kind(
        "a list of datasets' names, or a table of each one's number of episodes",
        lambda value: _NAMES.fits(value) or (_SHARES.fits(value) and bool(value)),
        lambda value: dict.fromkeys(value) if isinstance(value, list) else _SHARES.plain(value),
    )
}


def checked(table: Mapping[str, Any], kinds: Mapping[str, Kind], *required: str) -> dict[str, Any]:
    """The table with plain values. A key may be spelled with hyphens, as options are."""
    found = {}
    for spelled, value in table.items():
        if (key := spelled.replace("-", "_")) not in kinds:
            close = difflib.get_close_matches(key.lower(), kinds, 1, cutoff=0.75)
            fix = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(kinds)}."
            raise InputError(f"There is no key {spelled} here. {fix}")
        if key in found:
            raise InputError(f"{key} is given twice. Remove one.")
        if not kinds[key].fits(value):
            raise InputError(_misfit(key, value, kinds[key]))
        found[key] = kinds[key].plain(value)
    require(found, kinds, *required)
    return found


def _misfit(key: str, value: Any, kind: Kind) -> str:
    """Of a table, only the first wrong entry is named."""
    if not (kind.entry and isinstance(value, dict)):
        return f"{key} is {value!r:.80}, but must be {kind.wanted}."
    name = next(name for name, each in value.items() if not kind.entry.fits(each))
    advice = " To set that option, move its line above the table's heading."
    return _misfit(f"{key}.{name}", value[name], kind.entry) + advice * (name in SHARED)


def require(table: Mapping[str, Any], kinds: Mapping[str, Kind], *keys: str) -> None:
    if missing := [key for key in keys if key not in table]:
        raise InputError(f"{missing[0]} is missing. Give {kinds[missing[0]].wanted}.")


def taken(table: Mapping[str, Any], keys: Mapping[str, Kind]) -> dict[str, Any]:
    return {key: table[key] for key in keys if key in table}
