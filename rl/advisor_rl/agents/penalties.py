"""The terms that turn SAC into Cal-QL and TD3 into ReBRAC, and the pull toward an anchor."""

import math

import torch
from torch import Tensor

from advisor_rl.actor import Head


def conservative_gap(
    q_data: Tensor,
    q_uniform: Tensor,
    q_policy: Tensor,
    returns: Tensor,
    log_densities: Tensor | None,
    actions: int,
) -> Tensor:
    """Cal-QL's soft maximum of Q over actions, less Q of the data's action, for each critic.

    Shapes: `q_data` (critics, batch), `q_uniform` and `q_policy` (critics, samples, batch).
    The policy's actions are not pushed below the return that the data really earned. With
    `log_densities` each sample is weighed by its importance; without, the data's action joins them.
    """
    calibrated = torch.maximum(q_policy, returns)
    if log_densities is None:
        scores = [q_uniform, calibrated, q_data.unsqueeze(1)]
    else:
        scores = [q_uniform + actions * math.log(2), calibrated - log_densities]
    return (torch.cat(scores, dim=1).logsumexp(1) - q_data).mean(1)


def squared_distance(actions: Tensor, others: Tensor) -> Tensor:
    """Summed over an action's dimensions. Where the other action is not known, it is zero."""
    return (actions - others).nan_to_num().square().sum(-1)


def gaussian_kl(head: Head, output: Tensor, anchor: Tensor) -> Tensor:
    """KL(π ‖ π_anchor), which tanh leaves unchanged. A floor keeps a sharp anchor from ruling."""
    log_std, anchor_log_std = (head.log_std(x).clamp(min=-3) for x in (output, anchor))
    squares = (2 * log_std).exp() + (head.mean(output) - head.mean(anchor)).square()
    return (anchor_log_std - log_std + squares / (2 * (2 * anchor_log_std).exp()) - 0.5).sum(-1)


def penalised(loss: Tensor, q: Tensor, penalty: Tensor, *, normalize: bool) -> Tensor:
    """loss / |Q| + penalty, so that a penalty's weight does not depend on the rewards' scale.

    Without `normalize` it is multiplied by |Q|: the same minimum, at the scale of the gradients
    that the checkpoint's Adam moments were gathered on.
    """
    size = q.detach().abs().mean() + 1e-8
    return loss / size + penalty if normalize else loss + size * penalty
