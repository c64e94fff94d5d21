"""The members of a Stable-Baselines3 zip. Only what is asked for is decoded, and inertly."""

import base64
import json
import math
import zipfile
from typing import Any

import numpy as np

from advisor_rl.actor import ActionScale
from advisor_rl.checkpoints.layers import UnsupportedError
from advisor_rl.checkpoints.torch_files import read_torch
from advisor_rl.errors import InputError
from advisor_rl.layout import WHOLE, Layout
from advisor_rl.pickles import Record, load_inert


class Archive:
    def __init__(self, file: zipfile.ZipFile, name: object) -> None:
        self._file, self._name = file, name
        self.data: dict[str, Any] = json.loads(file.read("data"))
        # Where these are pickled, each is also written out as text beside the pickle.
        self.policy_kwargs: dict[str, Any] = self.data.get("policy_kwargs", {})

    @property
    def normalizes_to_float32(self) -> bool:
        """Whether its version's VecNormalize is known to give float32, as 1.3 and later do."""
        return "system_info.txt" in self._file.namelist()

    def tensors(self, member: str) -> dict[str, Any]:
        """The contents of `member`.pth, or nothing."""
        if f"{member}.pth" not in self._file.namelist():
            return {}
        return read_torch(self._file.read(f"{member}.pth"), self._name)

    def value(self, key: str) -> Any:
        value = self.data.get(key)
        if isinstance(value, dict) and ":serialized:" in value:
            return load_inert(base64.b64decode(value[":serialized:"]), self._name)
        return value

    def action_bounds(self) -> ActionScale:
        space = self.value("action_space")
        if not _is_box(space):
            raise InputError(
                f"{self._name} has discrete actions. SAC and TD3 need continuous ones: "
                "use a policy for an environment with a Box of floats."
            )
        low, high = space.attributes["low"], space.attributes["high"]
        if not np.isfinite([low, high]).all():
            raise UnsupportedError("has actions without bounds")
        return ActionScale.between(low, high)

    def boxes(self) -> dict[str, dict[str, Any]]:
        """Each part of the observation space, in the order in which the policy joins them."""
        space = self.value("observation_space")
        parts = space.attributes.get("spaces", {WHOLE: space})
        if not all(map(_is_box, parts.values())):
            raise UnsupportedError("takes discrete observations")
        if any(part.attributes["low"].ndim >= 3 for part in parts.values()):
            raise UnsupportedError("takes images")
        return {key: part.attributes for key, part in parts.items()}

    def layout(self) -> Layout:
        return Layout.of((key, math.prod(box["low"].shape)) for key, box in self.boxes().items())

    def observations(self, key: str) -> np.ndarray | None:
        """(environments, width) of "_last_obs" or "_last_original_obs"."""
        return self.flat(self.value(key))

    def dtypes(self, key: str) -> list[np.dtype]:
        """The type of each part of those observations."""
        return [part.dtype for part in self._parts(self.value(key))]

    def flat(self, batch: Any) -> np.ndarray | None:
        if batch is None:
            return None
        return np.concatenate([part.reshape(len(part), -1) for part in self._parts(batch)], axis=1)

    def _parts(self, batch: Any) -> list[np.ndarray]:
        return [batch[key] for key in self.boxes()] if isinstance(batch, dict) else [batch]

    def training_returns(self) -> np.ndarray | None:
        episodes = self.value("ep_info_buffer")
        return np.array([float(episode["r"]) for episode in episodes]) if episodes else None


def _is_box(space: Record) -> bool:
    return space.name.endswith(".Box")
