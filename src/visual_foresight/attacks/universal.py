"""Attacks that are learnt once, on other episodes, and then cost nothing: a perturbation and a patch."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from visual_foresight.attacks.ascent import gain_and_gradient
from visual_foresight.attacks.context import NOT_FITTED, Attack, AttackContext
from visual_foresight.attacks.epsilon import is_eight_bit
from visual_foresight.attacks.gradient import Aimed
from visual_foresight.attacks.placing import sensitive_places, squares_at
from visual_foresight.core.errors import SettingError, require_positive
from visual_foresight.core.frames import straight_through

BATCH = 16
Painter = Callable[[Tensor, Tensor], Tensor]  # from clean pixels and a pattern in [-1, 1] to a candidate


@dataclass(frozen=True)
class Universal(Aimed):
    """One perturbation for every frame (Moosavi-Dezfooli et al. 2017)."""

    steps: int = 100  # of learning

    def __call__(self, context: AttackContext) -> Tensor:
        raise SettingError(NOT_FITTED)

    def fit(self, context: AttackContext) -> Attack:
        def paint(clean: Tensor, pattern: Tensor) -> Tensor:
            change = context.eps * pattern
            # Rounded here, or half a gray level would go up on some frames and down on others.
            return clean + (
                straight_through((change * 255).round() / 255, change) if is_eight_bit(context.eps) else change
            )

        return self._learnt(context, paint)

    def _learnt(self, context: AttackContext, paint: Painter) -> Attack:
        def painted(part: AttackContext, pattern: Tensor) -> Tensor:
            return paint(part.clean.unflatten(1, (-1, part.spec.colours)), pattern).flatten(1, 2)

        def mean_gain(part: AttackContext) -> Callable[[Tensor], Tensor]:
            return lambda pattern: part.gain(self.objective)(part.deliverable(painted(part, pattern))).mean()

        rng = context.states[0].rng
        pattern = torch.from_numpy(rng.uniform(-0.5, 0.5, context.spec.frame_shape)).to(context.clean)
        velocity = torch.zeros_like(pattern)
        for step in range(self.steps):
            part = context.select(torch.from_numpy(rng.integers(len(context.states), size=BATCH)).to(pattern.device))
            gradient = gain_and_gradient(mean_gain(part), pattern)[1]
            velocity = 0.9 * velocity + gradient / gradient.abs().mean().clamp_min(1e-30)
            pattern = (pattern + 0.25 * (1 - step / self.steps) * velocity.sign()).clamp(-1, 1)
        return lambda context: painted(context, pattern)


@dataclass(frozen=True)
class Patch(Universal):
    """A square sticker of any shades (Brown et al. 2017), fixed where the policy is most sensitive."""

    size: int = 8
    threat = "patch"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("size", self.size)

    def fit(self, context: AttackContext) -> Attack:
        covered = squares_at(sensitive_places(context, self.size, 1, self.objective), self.size, context.clean)[0]
        return self._learnt(context, lambda clean, pattern: torch.where(covered, (pattern + 1) / 2, clean))
