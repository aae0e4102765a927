"""Episodes for training, calibration and testing never share a seed."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from visual_foresight.core.errors import require_between

SPAN = 10**8
TUNING_SEED = 5000  # screening and trials start here, and leave the seeds from 0 to published figures
# Tests take their seeds as given, below SPAN. DQN training draws its own from 2**30 upwards.
STARTS = {
    "recording": 1 * SPAN,
    "calibration": 3 * SPAN,
    "probing": 5 * SPAN,
    "held_out": 7 * SPAN,
    "surveying": 9 * SPAN,
}


def seeds_for(purpose: str, seed: int) -> Iterator[int]:
    require_between("seed", seed, 0, SPAN)
    return count(STARTS[purpose] + int(np.random.default_rng(seed).integers(SPAN)))


def seeds_for_testing(seed: int, episodes: int) -> range:
    require_between("seed", seed, 0, SPAN - episodes)
    return range(seed, seed + episodes)
