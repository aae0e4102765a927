"""Attacks that follow the sign of the gradient, and random signs to compare them with."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from visual_foresight.attacks.objectives import OBJECTIVES
from visual_foresight.attacks.scene import Scene
from visual_foresight.errors import MismatchError, choose, require_between, require_positive
from visual_foresight.frames import per_game


def gain_and_gradient(scene: Scene, objective: str, candidate: Tensor) -> tuple[Tensor, Tensor]:
    candidate = candidate.detach().requires_grad_()
    with torch.enable_grad():
        gain = OBJECTIVES[objective](scene.logits(candidate), scene.reference)
        if not gain.requires_grad:
            raise MismatchError("The policy gives no gradients, so a white-box attack on it would prove nothing.")
        (gradient,) = torch.autograd.grad(gain.sum(), candidate)
    return gain.detach(), gradient


def ascent(
    scene: Scene,
    objective: str,
    start: Tensor,
    step_sizes: Iterable[float],
    momentum: float = 0.0,
    rounded: bool = False,
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For each step: where it stood, the gain there, and where it went. Step sizes are shares of epsilon."""
    candidate, velocity = start, torch.zeros_like(start)
    for size in step_sizes:
        gain, gradient = gain_and_gradient(scene, objective, scene.deliverable(candidate) if rounded else candidate)
        velocity = momentum * velocity + gradient / gradient.abs().mean((1, 2, 3), keepdim=True).clamp_min(1e-30)
        later = scene.projected(candidate + size * scene.eps * velocity.sign())
        yield candidate, gain, later
        candidate = later


def _end_of_ascent(scene: Scene, objective: str, step_sizes: Iterable[float]) -> Tensor:
    return deque(ascent(scene, objective, scene.clean, step_sizes), maxlen=1)[0][-1]


@dataclass(frozen=True)
class FGSM:
    """One step of size epsilon (Goodfellow et al. 2015)."""

    objective: str = "margin"

    def __post_init__(self) -> None:
        choose("objective", self.objective, OBJECTIVES)

    def __call__(self, scene: Scene) -> Tensor:
        return _end_of_ascent(scene, self.objective, [1.0])


@dataclass(frozen=True)
class BIM:
    """FGSM in several small steps (Kurakin et al. 2017), which together could cross the allowed range once."""

    objective: str = "margin"
    steps: int = 10

    def __post_init__(self) -> None:
        choose("objective", self.objective, OBJECTIVES)
        require_positive("steps", self.steps)

    def __call__(self, scene: Scene) -> Tensor:
        return _end_of_ascent(scene, self.objective, [2 / self.steps] * self.steps)


@dataclass(frozen=True)
class PGD:
    """From random corners (Madry et al. 2018), with momentum (Dong et al. 2018) and shrinking steps.

    Every point is judged as it would be delivered, after rounding, and each game keeps its best.
    """

    objective: str = "worst"
    steps: int = 20
    restarts: int = 1
    momentum: float = 0.5

    def __post_init__(self) -> None:
        choose("objective", self.objective, OBJECTIVES)
        require_positive("steps", self.steps)
        require_positive("restarts", self.restarts)
        require_between("momentum", self.momentum, 0, 1)

    def __call__(self, scene: Scene) -> Tensor:
        best, best_gain = scene.clean, scene.clean.new_full((len(scene.clean),), -torch.inf)
        # The first step can cross the whole range; one more than `steps` is taken, so that the last point is judged.
        sizes = [2 * (1 - step / self.steps) ** 2 for step in range(self.steps + 1)]
        for _ in range(self.restarts):
            for candidate, gain, _ in ascent(scene, self.objective, Noise()(scene), sizes, self.momentum, rounded=True):
                best, best_gain = per_game(gain > best_gain, candidate, best), torch.fmax(gain, best_gain)
        return best


@dataclass(frozen=True)
class Noise:
    """The control: every pixel moves by epsilon, in a random direction."""

    def __call__(self, scene: Scene) -> Tensor:
        return scene.projected(scene.clean + scene.eps * scene.random_signs())
