"""Muon (Jordan et al. 2024) for the hidden convolutions, and Adam for the rest, as one optimiser.

torch's own Muon takes only matrices, and works in bfloat16, which most CPUs emulate slowly.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
WEIGHT_DECAY = 0.1  # Muon's steps never shrink by themselves, so without it the filters grow all through a long run


def orthogonalised(matrix: Tensor) -> Tensor:
    """`matrix` with every singular value near 1, by five Newton-Schulz steps."""
    scaled = matrix / matrix.abs().max().clamp_min(1e-30)  # the squares of tiny entries would give a norm of 0
    result: Tensor = scaled / (scaled.norm() + 1e-20)
    for _ in range(5):
        gram = result @ result.T
        result = torch.addmm(result, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), result, beta=3.4445)
    return result


class MuonWithAdam(torch.optim.Adam):
    def __init__(self, parameters: Iterable[Tensor], filters: Iterable[Tensor]) -> None:
        super().__init__(parameters, betas=(0.9, 0.99), eps=1e-12)
        self._filters = list(filters)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for weight in self._filters:
            gradient, weight.grad = weight.grad, None  # Adam passes over what has no gradient
            if gradient is not None:
                if not self.state[weight]:  # Adam refuses to load a state without a step
                    self.state[weight] = {"step": torch.tensor(0.0), "velocity": torch.zeros_like(weight)}
                velocity = self.state[weight]["velocity"]
                velocity.lerp_(gradient, 1 - MOMENTUM)
                direction = orthogonalised(gradient.lerp(velocity, MOMENTUM).flatten(1))
                # Scaled to the size of an Adam step, so that one learning rate serves both.
                rate = self.param_groups[0]["lr"]
                size = rate * 0.2 * max(direction.shape) ** 0.5
                weight.mul_(1 - rate * WEIGHT_DECAY).sub_(direction.view(weight.shape), alpha=size)
        super().step()
