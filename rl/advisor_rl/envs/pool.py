"""The copies of one environment, and what is worked out once about them."""

from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import Any

import gymnasium as gym


class EnvPool:
    """The copies of one environment. Without `make` there is only the first."""

    def __init__(
        self, first: gym.Env, make: Callable[[], gym.Env] | None, cleanup: ExitStack
    ) -> None:
        self._envs, self._make, self.cleanup = [first], make, cleanup
        self._known: dict[Hashable, Any] = {}

    @property
    def copyable(self) -> bool:
        return self._make is not None

    def shared(self, count: int) -> list[gym.Env]:
        """Up to `count` copies, the same ones on every call."""
        while self.copyable and len(self._envs) < count:
            if (env := self.fresh()) is not self._envs[0]:
                self._envs.append(env)
        return self._envs[:count]

    def fresh(self) -> gym.Env:
        """A copy that nobody else uses, or the only one that there is."""
        if self._make is None:
            return self._envs[0]
        env = self._make()
        if env.unwrapped is self._envs[0].unwrapped:  # a factory that hands out one instance
            self._make = None
            return self._envs[0]
        self.cleanup.callback(env.close)
        return env

    def once[T](self, key: Hashable, build: Callable[[], T]) -> T:
        """What `build` gave when `key` was first asked for."""
        if key not in self._known:
            self._known[key] = build()
        return self._known[key]

    def rebuilt(self, cleanup: ExitStack) -> EnvPool:
        """A pool of new copies, which `cleanup` closes."""
        assert self._make is not None
        first = self._make()
        cleanup.callback(first.close)
        return EnvPool(first, self._make, cleanup)
