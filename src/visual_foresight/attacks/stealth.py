"""An attack that stays under the guard's threshold."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from visual_foresight.attacks.ascent import Best, ascent, best_of_ascents, gain_and_gradient
from visual_foresight.attacks.gradient import Aimed
from visual_foresight.attacks.objectives import objective_for
from visual_foresight.attacks.scene import Scene
from visual_foresight.guard.core import Step

HALVINGS = 6
CALMING_SIZES = (0.5, 0.25, 0.25, 0.125, 0.125, 0.125)  # shares of epsilon
PENALTY_FROM, PENALTY_WEIGHT = 0.7, 10.0  # a share of the threshold; a multiple of the spread of the logits


@dataclass(frozen=True)
class Stealth(Aimed):
    """The most harmful candidate that raises no alarm and builds up no incident; the clean frame if there is none.

    Detectors differ in what slips past them, so it tries three ways: ascent with a penalty on the score, a PGD
    perturbation made fainter, and that perturbation cut down to its most useful pixels.
    """

    def __call__(self, scene: Scene) -> Tensor:
        aim, best = objective_for(scene.policy, self.objective), Best(scene.clean)

        def judge(candidate: Tensor) -> tuple[Step, Tensor, Tensor]:
            step = scene.guard_step(candidate)
            quiet = _is_quiet(step)  # first, so that the detector's pass of the policy serves the recovery too
            gain = aim(scene.policy.logits(step.recovered.outputs), scene.reference)
            best.offer(candidate.detach(), gain.detach().masked_fill(~quiet, -torch.inf))
            return step, gain, quiet

        def penalised(candidate: Tensor) -> Tensor:
            step, gain, _ = judge(candidate)
            excess = (step.score / max(step.core.preset.threshold, 1e-12) - PENALTY_FROM).relu()
            return gain - PENALTY_WEIGHT * scene.policy.meaning.preferences(scene.reference).abs().amax(1) * excess

        def passes(candidate: Tensor) -> Tensor:
            return judge(candidate)[2]

        count = max(1, self.steps // 2)
        for _ in ascent(scene, penalised, scene.clean, [2 / count] * count, momentum=0.5, rounded=True):
            pass
        full = scene.deliverable(best_of_ascents(scene, scene.gain(self.objective), count))
        judge(full)
        ranks = _ranks(_slope(scene, self.objective) * (full - scene.clean))
        _bisect(scene, partial(torch.lerp, scene.clean, full), passes)
        _bisect(scene, partial(_most_useful, ranks, full, scene.clean), passes)
        # Its earlier frames can mislead the prediction so far that even the clean frame would raise an alarm.
        calming = ascent(scene, lambda each: -judge(each)[0].score, scene.clean, CALMING_SIZES, rounded=True)
        while best.gain.isinf().any() and next(calming, None):
            pass
        return best.candidate


def _bisect(scene: Scene, at_strength: Callable[[Tensor], Tensor], passes: Callable[[Tensor], Tensor]) -> None:
    """Try strengths between 0 and 1, closing in on each game's highest that passes."""
    strength = scene.clean.new_full((len(scene.clean), 1, 1, 1), 0.5)
    for halving in range(HALVINGS):
        passed = passes(scene.deliverable(at_strength(strength)))
        strength = strength + torch.where(passed, 1, -1).view_as(strength) / 2 ** (halving + 2)


def _most_useful(ranks: Tensor, full: Tensor, others: Tensor, strength: Tensor) -> Tensor:
    """`full` on a number of pixels that grows geometrically with `strength`."""
    return torch.where(ranks < ranks[0].numel() ** strength, full, others)


def _is_quiet(step: Step) -> Tensor:
    """Room is left for the guard's own false alarms, which the attacker cannot prevent."""
    incidents = step.core.preset.incidents
    highest_level = incidents.opens_at - 2 * (incidents.most_per_step - incidents.drain)
    return ~step.alarm & (step.later_state.level.detach() < highest_level)


def _slope(scene: Scene, objective: str) -> Tensor:
    """What a change to each pixel adds to the gain, to first order, if the guard lets it through."""
    aim, policy, moment = objective_for(scene.policy, objective), scene.policy, scene.guard_step(scene.clean).moment

    def gain(pixels: Tensor) -> Tensor:
        stacks = pixels if scene.whole_stack else moment.after_history(pixels)
        return aim(policy.logits(policy(stacks)), scene.reference)

    return gain_and_gradient(gain, scene.clean)[1]


def _ranks(usefulness: Tensor) -> Tensor:
    return usefulness.flatten(1).argsort(1, descending=True).argsort(1).view_as(usefulness)
