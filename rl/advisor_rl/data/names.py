"""Which of a file's columns hold what."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from advisor_rl.errors import InputError
from advisor_rl.layout import WHOLE

ALIASES = {
    "observations": "observations observation obs states state",
    "actions": "actions action acts act",
    "rewards": "rewards reward rews rew next.reward",
    "next_observations": "next_observations next_observation next_obs obs_next new_obs obs2 "
    "next_states next_state",
    "terminals": "terminals terminal terminations termination terminated",
    "timeouts": "timeouts timeout truncations truncation truncated",
    "dones": "dones done next.done episode_terminals dones_float",
    "starts": "episode_starts episode_start starts",
    "episode": "episode_index episode_id episode_ids episode_idx episode_number episode ep",
    "step": "frame_index step timestep",
    "env": "env_index env_idx env_id env worker",
    "success": "success successes is_success next.success infos/success infos/is_success",
}
"""Our name for each column, and the names by which files know it, the likeliest first."""

FLAGS = ("terminals", "timeouts", "dones", "starts", "success")
_VECTORS = ("observations", "actions", "next_observations")
_SHOWN = 12

Parts = dict[str, str]
"""The name of each part of a vector, and the file's key for it."""


class Names:
    """Finds our columns among a file's keys. `chosen` is the user's own mapping, which wins."""

    def __init__(self, name: str, keys: Sequence[str], chosen: Mapping[str, str]) -> None:
        self.name, self.keys, self._chosen = name, keys, chosen
        self._spelled = {_spelling(key): key for key in keys}
        taken = {_spelling(key) for theirs in chosen.values() for key in theirs.split(",")}
        self._free = {text: key for text, key in self._spelled.items() if text not in taken}

    def without(self, ours: str) -> Names:
        """The same names, as if the file had no such column."""
        hidden = self.key(ours)
        chosen = {**self._chosen, ours: ""}
        return Names(self.name, [key for key in self.keys if key != hidden], chosen)

    def check(self) -> None:
        """Refuse a mapping that names a column which is not there."""
        for ours, theirs in self._chosen.items():
            if ours not in ALIASES:
                close = get_close_matches(ours, ALIASES, n=1) or list(ALIASES)
                raise InputError(f"--key {ours}={theirs}: unknown name. Use {', '.join(close)}.")
            if theirs and not self.parts(ours):
                raise InputError(
                    f"{self.name} has no {theirs!r}, which --key gives for {ours}. "
                    f"It holds: {listing(self.keys)}."
                )

    def key(self, ours: str) -> str | None:
        """The key of a column with one value a step."""
        return next(iter(self.parts(ours).values()), None)

    def counted(self) -> str:
        """The key of a column that has exactly one row a step."""
        if key := self.key("actions") or self.key("rewards"):
            return key
        raise self.missing("rewards")

    def parts(self, ours: str) -> Parts:
        if self._chosen.get(ours) == "":  # the user says that the file has none
            return {}
        if ours in self._chosen:
            wanted = [_spelling(theirs) for theirs in self._chosen[ours].split(",")]
            found = [_match(text, self._spelled, ours in _VECTORS) for text in wanted]
            if len(found) == 1:
                return found[0]
            return {key: key for parts in found for key in parts.values()} if all(found) else {}
        for alias in ALIASES[ours].split():
            parts = _match(alias, self._free, ours in _VECTORS)
            # Beside obs1 and obs3, obs2 is an element of the observation and not the next one.
            if parts and not (alias == "obs2" and "obs1" in self._free):
                return parts
        return {}

    def missing(self, ours: str) -> InputError:
        return InputError(
            f"{self.name} has no {ours}; it holds: {listing(self.keys)}. "
            f"Name them with --key {ours}=NAME."
        )


def listing(names: Sequence[str]) -> str:
    shown = ", ".join(name[:60] for name in names[:_SHOWN]) or "nothing"
    return shown + (f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else "")


def _spelling(key: str) -> str:
    return re.sub(r"[\s-]+", "_", key.strip().casefold())


def _match(alias: str, spelled: Mapping[str, str], vector: bool) -> Parts:
    """The column `alias`; or for a vector alias_0, alias_1; or alias/x, alias/y; or alias_x."""
    if alias in spelled:
        return {WHOLE: spelled[alias]}
    if not (vector and alias):
        return {}
    tails = {key: text[len(alias) :] for text, key in spelled.items() if text.startswith(alias)}
    numbers = {key: re.fullmatch(r"[_.]?\[?(\d{1,9})\]?", tail) for key, tail in tails.items()}
    numbered = sorted((int(number[1]), key) for key, number in numbers.items() if number)
    return (
        {key: key for _, key in numbered}
        or {key.strip()[len(alias) + 1 :]: key for key, t in tails.items() if t[0] in "/."}
        or {key: key for key, tail in tails.items() if tail[0] == "_" and tail != "_space"}
    )
