"""Random shifts of replayed frames (Kostrikov et al. 2021), so that the network cannot learn their rewards by heart."""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from visual_foresight.core.frames import Array


class RandomShifts:
    """What differs from the mean frame moves, and the mean frame stays, since the network subtracts it."""

    def __init__(self, mean_frame: Tensor, planes: int, reach: int) -> None:
        self._moves = list(product(range(-reach, reach + 1), repeat=2))
        mends = torch.stack([mean_frame - mean_frame.roll(move, (0, 1)) for move in self._moves])
        self._mends = mends[:, None].expand(-1, planes, -1, -1).contiguous(memory_format=torch.channels_last)

    def __call__(self, stacks: Array, rng: np.random.Generator) -> tuple[Array, Tensor]:
        """The shifted bytes, and what to add to them once they are floats."""
        chosen = rng.integers(len(self._moves), size=len(stacks))
        shifted = [np.roll(stack, self._moves[index], (1, 2)) for stack, index in zip(stacks, chosen, strict=True)]
        return np.stack(shifted), self._mends.permute(0, 2, 3, 1)[chosen].permute(0, 3, 1, 2)
