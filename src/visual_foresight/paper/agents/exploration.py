"""Random actions that are held for a while (Dabney et al. 2021). Freeway's first reward is rarely found without."""

import numpy as np
from numpy.typing import NDArray

ZIPF_EXPONENT = 1.6


class HeldRandomActions:
    def __init__(self, envs: int, actions: int, longest_hold: int, rng: np.random.Generator) -> None:
        self._actions, self._rng = actions, rng
        self._lengths = np.arange(1, longest_hold + 1)
        weights = self._lengths**-ZIPF_EXPONENT
        self._chances = weights / weights.sum()
        self._mean_length = float(self._lengths @ self._chances)
        self._held = np.zeros(envs, np.int64)
        self._steps_left = np.zeros(envs, np.int64)

    def override(self, greedy: NDArray[np.int64], share: float) -> NDArray[np.int64]:
        """Replace the greedy actions with random ones, on `share` of the steps in the long run."""
        start_chance = share / (share + self._mean_length * (1 - share))
        starting = (self._steps_left == 0) & (self._rng.random(len(greedy)) < start_chance)
        if count := int(starting.sum()):
            self._held[starting] = self._rng.integers(self._actions, size=count)
            self._steps_left[starting] = self._rng.choice(self._lengths, count, p=self._chances)
        holding = self._steps_left > 0
        self._steps_left -= holding
        return np.where(holding, self._held, greedy)
