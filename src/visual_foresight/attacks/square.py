"""A black-box attack: it reads the victim's outputs, and no gradient."""

from dataclasses import dataclass

import torch
from torch import Tensor

from visual_foresight.attacks.ascent import Best
from visual_foresight.attacks.context import AttackContext
from visual_foresight.attacks.gradient import Aimed

FIRST_SIDE, LAST_SIDE = 0.3, 0.04  # of the frame's shorter side
NEAR_MOTION = 0.75  # share of the squares that are centred on something that moves


@dataclass(frozen=True)
class Square(Aimed):
    """Random search over ever smaller squares, each pushed to one end of the bound (Andriushchenko et al. 2020).

    It starts from vertical stripes, as the original does. Policies look at what moves, so most squares go there.
    """

    steps: int = 100  # queries
    needs = ()

    @torch.no_grad()
    def __call__(self, context: AttackContext) -> Tensor:
        gain, (low, high), best = context.gain(self.objective), context.limits, Best(context.clean)
        candidate = torch.where((context.random_corner() > context.clean)[:, :, :1], high, low)
        for query in range(self.steps):
            best.offer(candidate, gain(context.deliverable(candidate)))
            candidate = with_square(context, best.candidate, query / self.steps)
        return best.candidate


def with_square(context: AttackContext, candidate: Tensor, progress: float) -> Tensor:
    """`candidate`, with one more square for each env. They shrink as `progress` goes from 0 to 1."""
    (low, high), (planes, height, width), candidate = context.limits, context.clean.shape[1:], candidate.clone()
    side = max(1, round(min(height, width) * FIRST_SIDE * (LAST_SIDE / FIRST_SIDE) ** progress))
    if context.threat.name != "linf":  # a large square would use up the whole bound, or cover the patch
        side = max(1, side // 8)
    for env, (state, places) in enumerate(zip(context.states, context.moving_places, strict=True)):
        near = places and (context.region is not None or state.rng.random() < NEAR_MOTION)
        centre = places[state.rng.integers(len(places))] if near else state.rng.integers((height, width))
        top, left = (max(0, int(middle - state.rng.integers(side))) for middle in centre)
        for plane in range(planes):
            square = env, plane, slice(top, top + side), slice(left, left + side)
            up = state.rng.random() < 0.5
            if torch.equal(candidate[square], (high if up else low)[square]):  # it would waste the query
                up = not up
            candidate[square] = (high if up else low)[square]
    return candidate
