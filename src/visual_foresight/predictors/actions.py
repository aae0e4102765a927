"""Actions as a network's input."""

import torch
from torch import Tensor

from visual_foresight.core.spec import Spec


def action_features(actions: Tensor, spec: Spec) -> Tensor:
    """(envs, history, spec.actions): one-hot, or a continuous action scaled to [-1, 1]."""
    if spec.bounds is None:
        return (actions[:, :, None] == torch.arange(spec.actions, device=actions.device)).float()
    bounds = actions.new_tensor(spec.bounds)
    return 2 * (actions - bounds[:, 0]) / (bounds[:, 1] - bounds[:, 0]) - 1
