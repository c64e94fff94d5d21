"""Turning an environment's observations into flat vectors."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from advisor_rl.errors import InputError
from advisor_rl.layout import TIME_LEFT, WHOLE, Layout


def leaves(space: spaces.Space, key: str = WHOLE) -> Iterator[tuple[str, spaces.Space]]:
    """Each array of a possibly nested space, in the space's own order."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for name, child in children:
            yield from leaves(child, f"{key}/{name}" if key else str(name))
    elif space.shape is not None:
        yield key, space


def space_layout(space: spaces.Space) -> Layout:
    layout = Layout.of((key, math.prod(leaf.shape or ())) for key, leaf in leaves(space))
    if not layout.parts:
        raise InputError(
            f"The environment's observations ({type(space).__name__}) hold no arrays. "
            "Wrap it so that they are a Box or a Dict of Boxes."
        )
    return layout


def image_keys(space: spaces.Space) -> tuple[str, ...]:
    return tuple(key for key, leaf in leaves(space) if len(leaf.shape or ()) >= 3)


def flatten(observation: Any, layout: Layout, time_left: float = 1.0) -> np.ndarray:
    """One observation as a new vector, with its parts in the order of `layout`."""
    if len(layout.parts) == 1 and type(observation) is np.ndarray:
        return observation.flatten()
    parts = [[time_left] if k == TIME_LEFT else part_of(observation, k) for k, _ in layout.parts]
    return np.concatenate(parts, axis=None)


def part_of(observation: Any, key: str) -> Any:
    if key == WHOLE:
        return observation
    if isinstance(observation, Mapping) and key in observation:
        return observation[key]
    name, _, rest = key.partition("/")
    return part_of(observation[int(name) if isinstance(observation, tuple) else name], rest)
