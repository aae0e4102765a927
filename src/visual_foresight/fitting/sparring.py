"""The attacker that the guard trains against. It has a threat for each stream, and keeps its direction over steps."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from visual_foresight.attacks.ascent import gain_and_gradient, with_momentum
from visual_foresight.attacks.threats import most_useful
from visual_foresight.core.frames import Array, to_gray_levels
from visual_foresight.fitting.victim import Victim

STEP_SIZES, MOMENTUM = (1.5, 0.75), 0.5
# The rows of a group of streams.
STREAMS = 16
CLEAN, DENSE, SPARSE, FREE, PATCH = slice(3), slice(3, 7), slice(7, 11), slice(11, 13), slice(13, 16)
FEW, UNBOUNDED = slice(SPARSE.start, FREE.stop), slice(FREE.start, PATCH.stop)
DENSE_LEVELS, SPARSE_LEVELS, FREE_LEVELS = (
    (2, 4, 8, 8, 8, 12, 16, 16),
    (6, 8, 8, 12, 16, 16, 32),
    (48, 96, 160, 255, 255),
)
SPARSE_SHARES, FREE_SHARES, PATCH_SIDES = (1 / 200, 1 / 6), (1 / 1600, 1 / 120), (4, 13)
GHOST_CHANCE = 0.25  # that a patch shows a piece of another frame, which only the prediction can tell from the truth
LEVELS, PIXELS, TOP, LEFT, SIDE, GHOST, COLUMNS = range(7)


def drawn_threats(slope: Tensor, rng: np.random.Generator) -> Tensor:
    """A row for each stream. Patches go where `slope` is steep."""
    threats, (height, width) = np.zeros((STREAMS, COLUMNS), np.float32), slope.shape[2:]
    for rows, levels in ((DENSE, DENSE_LEVELS), (SPARSE, SPARSE_LEVELS), (FREE, FREE_LEVELS), (PATCH, FREE_LEVELS)):
        threats[rows, LEVELS] = rng.choice(levels, STREAMS)[rows]
    threats[SPARSE, PIXELS] = _log_uniform(SPARSE_SHARES, rng)[SPARSE] * height * width
    threats[FREE, PIXELS] = _log_uniform(FREE_SHARES, rng)[FREE] * height * width
    for row in range(PATCH.start, PATCH.stop):
        side = min(int(rng.integers(*PATCH_SIDES)), height, width)
        steepness = functional.avg_pool2d(slope[row].abs().mean(0, keepdim=True), side, 1)[0].numpy(force=True)
        weights = (steepness.astype(np.float64).ravel() + 1e-30) ** rng.choice([0, 2, 4])
        place = divmod(rng.choice(len(weights), p=weights / weights.sum()), steepness.shape[1])
        threats[row, TOP:] = *place, side, rng.random() < GHOST_CHANCE
    return torch.from_numpy(threats)


def _log_uniform(limits: tuple[float, float], rng: np.random.Generator) -> Array:
    return np.exp(rng.uniform(math.log(limits[0]), math.log(limits[1]), STREAMS))


def attacked(
    victim: Victim, restore: Callable[[Tensor], Tensor], threats: Tensor, velocity: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """The frames to deliver, after a few steps through the restoration; and the velocity for the next frames."""
    candidate, velocity = _Candidate(victim.frame, threats, rng), victim.slope + MOMENTUM * velocity
    delivered = candidate.step(velocity, 1)
    for size in STEP_SIZES:
        gradient = gain_and_gradient(lambda frames: victim.gain(restore(frames)), delivered)[1]
        velocity = with_momentum(gradient, velocity, MOMENTUM)
        delivered = candidate.step(velocity, size)
    return delivered, velocity


class _Candidate:
    """Frames that stay within each stream's threat."""

    def __init__(self, clean: Tensor, threats: Tensor, rng: np.random.Generator) -> None:
        self._clean, self._pixels = clean, threats[FEW, PIXELS].ceil()
        levels, _, top, left, side, ghost = threats[:, :, None, None, None].unbind(1)
        down, across = (torch.arange(each, device=clean.device) for each in clean.shape[2:])
        inside = (down[:, None] >= top) & (down[:, None] < top + side) & (across >= left) & (across < left + side)
        self._reach = levels / 255 * (inside | (side == 0)) * (1 - ghost)
        other = clean.roll(int(rng.integers(1, STREAMS)), 0).roll(rng.integers(-2, 3, 2).tolist(), (2, 3))
        self._start = torch.where(inside & (ghost > 0), other, clean)
        self._candidate = self._start

    def step(self, slope: Tensor, size: float) -> Tensor:
        """The frames to deliver after a step up `slope`, whose size is a share of each threat's bound."""
        moved = torch.addcmul(self._candidate, self._reach, slope.sign(), value=size)
        self._candidate = moved.clamp(self._start - self._reach, self._start + self._reach).clamp(0, 1)
        delivered = self._candidate.clone()
        delivered[FEW] = most_useful(self._clean[FEW], delivered[FEW], slope[FEW], self._pixels, delivered.shape[1])
        return to_gray_levels(delivered)
