"""From the scores of single steps to the state that an operator is paged on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from visual_foresight.core.errors import require_between


@dataclass(frozen=True)
class SummedEvidence:
    """A cumulative sum (Page 1954) of scores, each as a share of the threshold.

    Scores that stay just under the threshold add up too. No one step can open an incident, however wild.
    """

    opens_at: float = 6.0
    drain: float = 0.6  # taken off at each step
    most_per_step: float = 2.0
    closing_share: float = 0.65  # of `opens_at`

    def __post_init__(self) -> None:
        require_between("opens_at", self.opens_at, 1e-6, 1e6)
        require_between("most_per_step", self.most_per_step, 1, 1e6)
        require_between("drain", self.drain, 1e-6, self.most_per_step)
        require_between("closing_share", self.closing_share, 0, 1)

    def __call__(self, level: Tensor, incident: Tensor, score: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
        level = (level + self.increments(score, threshold)).clamp(0, self.opens_at)
        closing = incident & (level <= self.closing_share * self.opens_at)
        return level * ~closing, (level >= self.opens_at) | (incident & ~closing)

    def highest_level(self, scores: Tensor, threshold: float) -> float:
        """What one episode's scores would add up to, if no incident ever opened."""
        sums = torch.cat([scores.new_zeros(1), self.increments(scores, threshold)]).double().cumsum(0)
        return float((sums - sums.cummin(0).values).max())

    def increments(self, score: Tensor, threshold: float) -> Tensor:
        if 0 < threshold < torch.inf:
            return (score / threshold).clamp(0, self.most_per_step) - self.drain
        return ((score > threshold) | (score == torch.inf)) * self.most_per_step - self.drain
