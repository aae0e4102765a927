"""An attack that stays under a defence's threshold."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from visual_foresight.attacks.ascent import Best, ascent, best_of_ascents, gain_and_gradient
from visual_foresight.attacks.context import UNDEFENDED, AttackContext
from visual_foresight.attacks.gradient import Aimed
from visual_foresight.core.protocols import Response

HALVINGS = 6
CALMING_SIZES = (0.5, 0.25, 0.25, 0.125, 0.125, 0.125)  # shares of epsilon
PENALTY_FROM, PENALTY_WEIGHT = 0.7, 10.0  # a share of the threshold; a multiple of the spread of the logits


@dataclass(frozen=True)
class Stealth(Aimed):
    """The most harmful candidate that raises no alarm and builds up no incident; the clean frame if there is none.

    Detectors differ in what slips past them, so it tries three ways: ascent with a penalty on the score, a PGD
    perturbation made fainter, and that perturbation cut down to its most useful pixels.
    """

    needs = ("gradients", "score")

    def __call__(self, context: AttackContext) -> Tensor:
        threshold = context.view.defence.threshold
        best = Best(context.clean)

        def judge(candidate: Tensor) -> tuple[Response, Tensor, Tensor]:
            step = context.respond(candidate)
            quiet = step.quiet  # first, so that the detector's pass of the policy serves the recovery too
            gain = context.gain_of(step, self.objective)
            best.offer(candidate.detach(), gain.detach().masked_fill(~quiet, -torch.inf))
            return step, gain, quiet

        def penalised(candidate: Tensor) -> Tensor:
            step, gain, _ = judge(candidate)
            excess = (step.score / max(threshold, 1e-12) - PENALTY_FROM).relu() if threshold < math.inf else 0
            return gain - PENALTY_WEIGHT * context.policy.meaning.preferences(context.reference).abs().amax(1) * excess

        def passes(candidate: Tensor) -> Tensor:
            return judge(candidate)[2]

        count = max(1, self.steps // 2)
        for _ in ascent(context, penalised, context.clean, [2 / count] * count, momentum=0.5, rounded=True):
            pass
        full = context.deliverable(best_of_ascents(context, context.gain(self.objective), count))
        judge(full)
        ranks = _ranks(_slope(context, self.objective) * (full - context.clean))
        _bisect(context, partial(torch.lerp, context.clean, full), passes)
        _bisect(context, partial(_most_useful, ranks, full, context.clean), passes)
        # Its earlier frames can mislead the prediction so far that even the clean frame would raise an alarm.
        calming = ascent(context, lambda each: -judge(each)[0].score, context.clean, CALMING_SIZES, rounded=True)
        while threshold < math.inf and best.gain.isinf().any() and next(calming, None):
            pass
        return best.candidate


def _bisect(
    context: AttackContext, at_strength: Callable[[Tensor], Tensor], passes: Callable[[Tensor], Tensor]
) -> None:
    """Try strengths between 0 and 1, closing in on each env's highest that passes."""
    strength = context.clean.new_full((len(context.clean), 1, 1, 1), 0.5)
    for halving in range(HALVINGS):
        passed = passes(context.deliverable(at_strength(strength)))
        strength = strength + torch.where(passed, 1, -1).view_as(strength) / 2 ** (halving + 2)


def _most_useful(ranks: Tensor, full: Tensor, others: Tensor, strength: Tensor) -> Tensor:
    """Take `full` on the most useful pixels, whose number grows geometrically with `strength`."""
    return torch.where(ranks < ranks[0].numel() ** strength, full, others)


def _slope(context: AttackContext, objective: str) -> Tensor:
    """What a change to each pixel adds to the gain, to first order, if the defence lets it through."""
    response = context.respond(context.clean)

    def gain(pixels: Tensor) -> Tensor:
        stacks = pixels if context.whole_stack else response.unrestored(context.stacks_with(pixels))
        return context.gain_of(UNDEFENDED.respond(stacks), objective)

    return gain_and_gradient(gain, context.clean)[1]


def _ranks(usefulness: Tensor) -> Tensor:
    return usefulness.flatten(1).argsort(1, descending=True).argsort(1).view_as(usefulness)
