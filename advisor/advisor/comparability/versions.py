"""Rewards that changed under an unchanged id, in environments whose steps cannot be replayed."""

from collections.abc import Callable

import numpy as np

from advisor.comparability.comparison import Comparison
from advisor.comparability.findings import Finding
from advisor.comparability.replaying import REWARD_FIX

_PALM_TO_OBJECT: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "AdroitHandDoor-v1": lambda observations: observations[:, 35:38],
    "AdroitHandHammer-v1": lambda observations: observations[:, 33:36] - observations[:, 36:39],
    "AdroitHandRelocate-v1": lambda observations: observations[:, 30:33],
}


def known_changes(comparison: Comparison) -> list[Finding]:
    """Gymnasium-Robotics pays +0.1 × the palm's distance where the original tasks pay −0.1 ×."""
    task, dataset = comparison.task, comparison.dataset
    offset = _PALM_TO_OBJECT.get(task.spec.id) if task.spec else None
    if offset is None or task.spec.kwargs.get("reward_type") != "dense":
        return []
    episodes = comparison.basis.scored.rows(dataset, 100)
    steps = np.concatenate([dataset.observations[rows] for rows in episodes])
    bias = 0.2 * np.nansum(np.linalg.norm(offset(steps), axis=1)) / len(episodes)
    message = (
        f"{task.spec.id} rewards the hand's distance from the object, which the original task "
        f"penalises. If {dataset.name} comes from that one, it would score {bias:.3g} more here."
    )
    return [Finding.shifting("version", message, REWARD_FIX, bias)]
