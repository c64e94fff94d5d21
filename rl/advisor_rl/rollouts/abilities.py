"""What a policy may offer beyond being called on arrays, which opens faster routes to it."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

from advisor_rl.policy import Policy


@runtime_checkable
class TensorPolicy(Protocol):
    def for_tensors(self, device: Any) -> Callable[[Any], Any] | None:
        """The same policy as a function of tensors on `device`, if it can be one."""


@runtime_checkable
class PortablePolicy(Protocol):
    def portable(self) -> Policy | None:
        """A form that can be pickled and gives the same actions in any process, if there is one."""
