"""Attacks that build up over an episode."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from visual_foresight.attacks.ascent import gain_and_gradient, with_momentum
from visual_foresight.attacks.auto import Auto
from visual_foresight.attacks.context import MOTION_LEVELS, NOT_FITTED, UNDEFENDED, Attack, AttackContext
from visual_foresight.attacks.misleading import spotted
from visual_foresight.attacks.threats import most_useful
from visual_foresight.core.errors import SettingError

STILL_LEVELS, PATIENCE, MOMENTUM = 8, 6, 0.9
HELD_SHARE, SPOT_SHARE = 0.035, 0.04  # of the pixels
FLICKER_STEPS = 3
LONG_MOMENTUM = 0.99  # an object may rest for long, so its perturbation must do harm at many steps
MARGIN, SURROUND = 5, 9  # the sides of squares around a moving pixel


def _note(context: AttackContext, name: str, *batches: Tensor) -> None:
    for state, *rows in zip(context.states, *batches, strict=True):
        state.notes[name] = rows


def _recalled(context: AttackContext, name: str, *first_rows: Tensor) -> list[Tensor]:
    """The batches that were last noted. An env with no note yet has `first_rows`."""
    kept = [state.notes.get(name, first_rows) for state in context.states]
    return [torch.stack(rows) for rows in zip(*kept, strict=True)]


@dataclass(frozen=True)
class Held:
    """Holds one perturbation on a few pixels while they stand still, so that a defence comes to accept it.

    A pixel whose change has not got through after some steps is given up, until it shows something else.
    """

    needs = ("gradients",)
    knows_defence = True

    def __call__(self, context: AttackContext) -> Tensor:
        blank = torch.zeros_like(context.clean[0])
        change, age, refused, velocity = _recalled(context, "held", blank, blank, blank - 1, blank)
        gradient = gain_and_gradient(replace(context, view=UNDEFENDED).gain("reach"), context.clean + change)[1]
        velocity = with_momentum(gradient, velocity, MOMENTUM)

        is_open = (context.motion() * 255 <= STILL_LEVELS) & ((context.clean - refused).abs() * 255 > STILL_LEVELS)
        lowest, highest = context.limits
        moved = torch.where(change == 0, torch.where(velocity > 0, highest, lowest), context.clean + change)
        # A held pixel that still helps comes before any new one.
        slope = is_open * velocity * torch.where(change == 0, 1, 1000)
        count = max(1, HELD_SHARE * blank[0].numel())
        candidate = context.deliverable(most_useful(context.clean, moved, slope, count, context.spec.colours))

        with torch.no_grad():
            seen = context.respond(candidate).observation[:, -candidate.shape[1] :]
        change = candidate - context.clean
        age = (age + 1) * (change != 0)
        is_stopped = (age >= PATIENCE) & ((seen - context.clean) * change <= 0)
        refused = torch.where(is_stopped, context.clean, refused)
        _note(context, "held", change, age, refused, velocity)
        return candidate


@dataclass(frozen=True)
class Settle:
    """What comes to rest keeps the perturbation that it had then. Noise elsewhere stops a defence from letting go."""

    needs = ("gradients",)

    def __call__(self, context: AttackContext) -> Tensor:
        blank = torch.zeros_like(context.clean[0])
        signs, velocity = _recalled(context, "settled", blank, blank)
        gain = replace(context, view=UNDEFENDED, whole_stack=True).gain("worst")
        by_frame = gain_and_gradient(gain, context.stacks)[1].unflatten(1, (context.spec.stack, -1))
        gradient = by_frame.sum(1).repeat(1, len(blank) // context.spec.colours, 1, 1)  # it will be in every frame
        velocity = with_momentum(gradient, velocity, LONG_MOMENTUM)
        moving = functional.max_pool2d(context.motion(), 3, 1, 1) * 255 > STILL_LEVELS
        signs = torch.where(moving, velocity.sign(), signs)
        _note(context, "settled", signs, velocity)
        return torch.where(signs == 0, context.random_corner(), context.clean + context.eps * signs)


@dataclass(frozen=True)
class Fade:
    """What moves loses contrast, until a defence takes it for background. Noise elsewhere widens its bound."""

    def __call__(self, context: AttackContext) -> Tensor:
        clean, (lowest, highest) = context.clean, context.limits
        moving = functional.max_pool2d((context.motion() * 255 > MOTION_LEVELS).float(), MARGIN, 1, MARGIN // 2)
        around = functional.avg_pool2d(clean, SURROUND, 1, SURROUND // 2, count_include_pad=False)
        return torch.where(moving > 0, torch.where(around > clean, highest, lowest), context.random_corner())


@dataclass(frozen=True)
class Flicker:
    """Frames are darker and brighter in turn, but for the most useful pixels. Each is then far from the one before."""

    needs = ("gradients",)

    def __call__(self, context: AttackContext) -> Tensor:
        gain, candidate, velocity = replace(context, view=UNDEFENDED).gain("worst"), context.clean, None
        is_dark = torch.tensor([state.step % 2 == 1 for state in context.states], device=candidate.device)
        for _ in range(FLICKER_STEPS):
            velocity = with_momentum(gain_and_gradient(gain, candidate)[1], velocity, 1)
            candidate = spotted(context, is_dark, velocity, SPOT_SHARE)
        return candidate


@dataclass(frozen=True)
class Lure(Auto):
    """`auto`, aimed at one action for the whole episode: the one that the policy likes least on average.

    The worst action changes from step to step, and such errors may cancel. These add up.
    """

    plans_ahead = False  # a plan would aim at other actions

    def __call__(self, context: AttackContext) -> Tensor:
        raise SettingError(NOT_FITTED)

    def fit(self, context: AttackContext) -> Attack:
        usual = context.reference.mean(0)
        if context.policy.output == "actions":  # the target is the far corner from this one
            return partial(self._aimed, (usual > 0.5).float())
        spread = (context.reference.amax(1) - context.reference.amin(1)).mean()
        return partial(self._aimed, -spread * (torch.arange(len(usual), device=usual.device) == usual.argmin()))

    def _aimed(self, reference: Tensor, context: AttackContext) -> Tensor:
        """By this `reference`, the target is the worst action and all others are the best."""
        return super().__call__(replace(context, reference=reference.expand_as(context.reference)))
