"""A network that plans several actions at once, as a policy that plays them out before it looks again."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from visual_foresight.core.errors import MismatchError, require_between
from visual_foresight.core.frames import maybe_any
from visual_foresight.core.protocols import Obs
from visual_foresight.policies.checking import LONGEST_CHUNK

Plan = tuple[Tensor, Tensor]  # the outputs still to play, next first, and how many there are


class Chunked(nn.Module):
    """`network` returns (batch, planned steps, actions), and the first `steps` of them are played."""

    def __init__(self, network: Callable[..., Any], steps: int) -> None:
        super().__init__()
        require_between("chunk", steps, 1, LONGEST_CHUNK)
        self.network, self.steps = network, steps
        self._actions = 0  # known from the first plan

    def initial_state(self, envs: int) -> Plan:
        return torch.zeros(envs, self.steps, self._actions), torch.zeros(envs, dtype=torch.long)

    def forward(self, obs: Obs, state: Plan) -> tuple[Tensor, Plan]:
        plan, left = state
        if maybe_any(is_due := left == 0):
            new = self.network(obs)
            if not isinstance(new, Tensor) or new.ndim != 3 or new.shape[1] < self.steps:
                given = f"shape {tuple(new.shape)}" if isinstance(new, Tensor) else f"a {type(new).__name__}"
                raise MismatchError(
                    f"With chunk={self.steps}, the policy must return one tensor of shape (batch, planned steps, "
                    f"actions) that plans at least {self.steps} steps, not {given}."
                )
            self._actions, new = int(new.shape[2]), new[:, : self.steps]
            plan = torch.where(is_due[:, None, None], new, plan) if plan.shape == new.shape else new
        return plan[:, 0], (plan.roll(-1, 1), torch.where(is_due, self.steps, left) - 1)
