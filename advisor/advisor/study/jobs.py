"""A unit of work, and the key by which it is known from one invocation to the next."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from advisor.study.sources import Source, mirrored
from advisor.study.table import Names


@dataclass(frozen=True, eq=False)
class Job:
    names: Names
    options: Mapping[str, Any]
    """The arguments that define it. A `Job` among them stands for the folder that it makes."""
    hints: Mapping[str, Any] = field(default_factory=dict)
    """Arguments that are no part of its identity."""
    identity: Any = None
    """What else defines it, and is no argument."""
    exclusive: bool = False
    """Its environment may be a robot, which two jobs must not drive at once."""

    @cached_property
    def key(self) -> str:
        """A stored format: whatever changes it makes every user's finished jobs run again."""
        parts = self.names, self.options, self.identity
        text = json.dumps(parts, sort_keys=True, default=_definition)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def folder(self) -> str:
        return f"{re.sub('[^A-Za-z0-9]+', '-', str(self.names))[:80]}-{self.key}"

    @cached_property
    def inputs(self) -> list[Job | Source]:
        found: list[Job | Source] = []
        _mapped(self.options, found.append)
        return list(dict.fromkeys(found))

    @property
    def needs(self) -> list[Job]:
        return [each for each in self.inputs if isinstance(each, Job)]

    def arguments(self, home: Path, root: Path | None = None) -> dict[str, Any]:
        """`home` holds the jobs' folders, and `root` any copy of the study's disk."""
        return dict(self.hints) | located(self.options, home, root)


def located(options: Mapping[str, Any], home: Path, root: Path | None = None) -> dict[str, Any]:
    def name(each: Job | Source) -> str:
        return (
            str(mirrored(home, root) / each.folder) if isinstance(each, Job) else each.under(root)
        )

    return _mapped(options, name)


def _mapped(value: Any, change: Callable[[Job | Source], Any]) -> Any:
    if isinstance(value, Job | Source):
        return change(value)
    if isinstance(value, Mapping):
        return {key: _mapped(each, change) for key, each in value.items()}
    return [_mapped(each, change) for each in value] if isinstance(value, list) else value


def _definition(value: Any) -> Any:
    if isinstance(value, Job | Source):
        return value.key if isinstance(value, Job) else value.digest
    if not is_dataclass(value):
        return str(value)  # TOML's dates
    # Defaults are left out, so that a field that recipes gain later changes no key.
    usual = {
        f.name: f.default if f.default_factory is MISSING else f.default_factory()
        for f in fields(value)
    }
    return {name: each for name, each in vars(value).items() if each != usual[name]}
