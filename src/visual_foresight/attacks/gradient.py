"""Attacks that follow the sign of the gradient."""

from dataclasses import dataclass

import torch
from torch import Tensor

from visual_foresight.attacks.objectives import OBJECTIVES
from visual_foresight.attacks.scene import Scene
from visual_foresight.errors import MismatchError, choose, require_positive


def gain_and_gradient(scene: Scene, objective: str, candidate: Tensor) -> tuple[Tensor, Tensor]:
    candidate = candidate.detach().requires_grad_()
    with torch.enable_grad():
        gain = OBJECTIVES[objective](scene.logits(candidate), scene.reference)
        if not gain.requires_grad:
            raise MismatchError("The policy gives no gradients, so a white-box attack on it would prove nothing.")
        (gradient,) = torch.autograd.grad(gain.sum(), candidate)
    return gain.detach(), gradient


def ascend(scene: Scene, objective: str, steps: int, step_size: float) -> Tensor:
    """`step_size` is a share of epsilon."""
    candidate = scene.clean
    for _ in range(steps):
        _, gradient = gain_and_gradient(scene, objective, candidate)
        candidate = scene.projected(candidate + step_size * scene.eps * gradient.sign())
    return candidate


@dataclass(frozen=True)
class FGSM:
    """One step of size epsilon (Goodfellow et al. 2015)."""

    objective: str = "margin"

    def __post_init__(self) -> None:
        choose("objective", self.objective, OBJECTIVES)

    def __call__(self, scene: Scene) -> Tensor:
        return ascend(scene, self.objective, 1, 1.0)


@dataclass(frozen=True)
class BIM:
    """FGSM in several small steps (Kurakin et al. 2017), which together could cross the allowed range once."""

    objective: str = "margin"
    steps: int = 10

    def __post_init__(self) -> None:
        choose("objective", self.objective, OBJECTIVES)
        require_positive("steps", self.steps)

    def __call__(self, scene: Scene) -> Tensor:
        return ascend(scene, self.objective, self.steps, 2 / self.steps)
