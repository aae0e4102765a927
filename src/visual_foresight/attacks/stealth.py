"""Attacks that stay under one of the guard's thresholds."""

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
            gain, quiet = aim(scene.policy.logits(step.recovered.outputs), scene.reference), _is_quiet(step)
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
        _bisect(scene, partial(torch.lerp, scene.clean, full), passes)
        _bisect(scene, partial(_most_useful, _ranks(scene, self.objective, full), full, scene.clean), passes)
        return best.candidate


@dataclass(frozen=True)
class Seep(Aimed):
    """PGD, and then as much as `default` lets through on trust, spent on the most useful pixels. It may raise alarms.

    The other pixels are left clean, or moved by half of epsilon, which the guard takes for the noise all over.
    """

    def __call__(self, scene: Scene) -> Tensor:
        aim, best = objective_for(scene.policy, self.objective), Best(scene.clean)

        def is_trusted(candidate: Tensor) -> Tensor:
            step = scene.guard_step(candidate)
            best.offer(candidate, aim(scene.policy.logits(step.recovered.outputs), scene.reference))
            return step.moment.trusted

        full = scene.deliverable(best_of_ascents(scene, scene.gain(self.objective), self.steps))
        is_trusted(full)
        ranks = _ranks(scene, self.objective, full)
        for others in (scene.clean, (scene.clean + full) / 2):
            _bisect(scene, partial(_most_useful, ranks, full, others), is_trusted)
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
    return ~step.alarm & (step.later_state.level.detach() <= incidents.closing_share * incidents.opens_at)


def _ranks(scene: Scene, objective: str, full: Tensor) -> Tensor:
    """Pixels in the order of what their change adds to the gain, to first order, if the guard lets it through."""
    aim, policy, moment = objective_for(scene.policy, objective), scene.policy, scene.guard_step(scene.clean).moment

    def gain(pixels: Tensor) -> Tensor:
        stacks = pixels if scene.whole_stack else moment.after_history(pixels)
        return aim(policy.logits(policy(stacks)), scene.reference)

    usefulness = gain_and_gradient(gain, scene.clean)[1] * (full - scene.clean)
    return usefulness.flatten(1).argsort(1, descending=True).argsort(1).view_as(full)
