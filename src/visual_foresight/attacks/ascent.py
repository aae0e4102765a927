"""The one gradient loop behind the white-box attacks."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

from visual_foresight.attacks.context import AttackContext
from visual_foresight.core.errors import MismatchError
from visual_foresight.core.frames import per_env
from visual_foresight.policies.policy import NO_GRADIENTS

Gain = Callable[[Tensor], Tensor]  # from candidates to one number for each env, which the attack raises


def gain_and_gradient(gain: Gain, candidate: Tensor) -> tuple[Tensor, Tensor]:
    candidate = candidate.detach().requires_grad_()
    with torch.enable_grad():
        value = gain(candidate)
        if not value.requires_grad:
            raise MismatchError(NO_GRADIENTS)
        (gradient,) = torch.autograd.grad(value.sum(), candidate)
    if not gradient.sum().isfinite():  # the sign of NaN is 0, and momentum would spread it to every pixel
        gradient = gradient.nan_to_num(0, 0, 0)
        if not gradient.any():
            raise MismatchError("The policy's gradient is NaN, so a white-box attack would prove nothing. Use square.")
    return value.detach(), gradient


def ascent(
    context: AttackContext,
    gain: Gain,
    start: Tensor,
    step_sizes: Iterable[float],
    momentum: float = 0.0,
    rounded: bool = False,
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield each step's candidate, its gain, and the next candidate. Step sizes are shares of epsilon."""
    candidate, velocity = start, None
    for size in step_sizes:
        value, gradient = gain_and_gradient(gain, context.deliverable(candidate) if rounded else candidate)
        if momentum := max(momentum, context.threat.least_momentum):
            velocity = gradient = with_momentum(gradient, velocity, momentum)
        later = context.stepped(candidate, gradient, size)
        yield candidate, value, later
        candidate = later


def with_momentum(gradient: Tensor, velocity: Tensor | None, momentum: float) -> Tensor:
    gradient = gradient / gradient.abs().mean((1, 2, 3), keepdim=True).clamp_min(1e-30)
    return gradient if velocity is None else gradient.add_(velocity, alpha=momentum)


class Best:
    """Each env's best candidate so far."""

    def __init__(self, fallback: Tensor) -> None:
        self.candidate, self.gain = fallback, fallback.new_full((len(fallback),), -torch.inf)

    def offer(self, candidate: Tensor, gain: Tensor) -> None:
        self.candidate = per_env(gain > self.gain, candidate, self.candidate)
        self.gain = torch.fmax(gain, self.gain)


def best_of_ascents(context: AttackContext, gain: Gain, steps: int, restarts: int = 1, momentum: float = 0.5) -> Tensor:
    """Ascend from random corners in shrinking steps, and return the candidate that is best after rounding."""
    best = Best(context.clean)
    sizes = [2 * (1 - step / steps) ** 2 for step in range(steps)]  # the first can cross the whole range
    for _ in range(restarts):
        last = start = context.random_corner()
        for candidate, value, later in ascent(context, gain, start, sizes, momentum, rounded=True):
            best.offer(candidate, value)
            last = later
        with torch.no_grad():
            best.offer(last, gain(context.deliverable(last)))
    return best.candidate
