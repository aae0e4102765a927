"""The optimisers of both training loops: their steps and their stored state."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from visual_foresight.core.devices import keep_freed_memory, seeded
from visual_foresight.core.errors import ForesightError
from visual_foresight.core.files import under

MOMENTUM = 0.9
WEIGHT_DECAY = 0.1  # Muon's steps never shrink by themselves, so without it the filters grow all through a long run


def optimiser_tensors(optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
    """The optimiser's state in a form that needs no pickle."""
    states = optimiser.state_dict()["state"]
    return {f"{index}.{name}": value for index, state in states.items() for name, value in state.items()}


def restore_optimiser(optimiser: torch.optim.Optimizer, tensors: Mapping[str, Tensor]) -> None:
    states = {}
    for index, parameter in enumerate(optimiser.param_groups[0]["params"]):
        if state := under(str(index), tensors):
            # Fused Adam walks raw memory, so each moment needs its parameter's layout back.
            states[index] = {k: torch.empty_like(parameter).copy_(v) if v.ndim else v for k, v in state.items()}
    optimiser.load_state_dict({"state": states, "param_groups": optimiser.state_dict()["param_groups"]})


def descend(optimiser: torch.optim.Optimizer, loss: Tensor, rate: float) -> None:
    if not loss.isfinite():  # one more step would ruin the weights, and then the checkpoint
        raise ForesightError(f"Training diverged: its loss is {loss.item()}. The last checkpoint is kept.")
    optimiser.param_groups[0]["lr"] = rate
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


@contextmanager
def training_numerics(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch, turn gradients on, and flush denormals, which idle units fill Adam with."""
    keep_freed_memory()
    with seeded(seed, device), torch.enable_grad():
        torch.set_flush_denormal(True)
        try:
            yield
        finally:
            torch.set_flush_denormal(False)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Bring every singular value of `matrix` near 1, by five Newton-Schulz steps."""
    scaled = matrix / matrix.abs().max().clamp_min(1e-30)  # the squares of tiny entries would give a norm of 0
    result: Tensor = scaled / (scaled.norm() + 1e-20)
    for _ in range(5):
        gram = result @ result.T
        result = torch.addmm(result, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), result, beta=3.4445)
    return result


class MuonWithAdam(torch.optim.Adam):
    """Muon (Jordan et al. 2024) for the hidden convolutions, and Adam for the rest.

    torch's own Muon takes only matrices, and works in bfloat16, which most CPUs emulate slowly.
    """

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
