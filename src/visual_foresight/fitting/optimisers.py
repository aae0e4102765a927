"""What both training loops need around Adam."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from visual_foresight.core.devices import keep_freed_memory, seeded
from visual_foresight.core.errors import ForesightError
from visual_foresight.core.files import under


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
