"""The three detectors that the paper compares itself with. Each looks at the delivered stack alone."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from visual_foresight.core.errors import MismatchError
from visual_foresight.core.frames import to_gray_levels
from visual_foresight.defences.foresight.detectors import ActionDistance
from visual_foresight.defences.foresight.parts import Recovered, StepContext
from visual_foresight.policies.dqn import DQN
from visual_foresight.policies.policy import Policy
from visual_foresight.predictors.autoencoder import Autoencoder


def squeezed(stacks: Tensor) -> Tensor:
    """A 2x2 median with the top and left edge repeated: the upper of the two middle values."""
    padded = functional.pad(stacks, (1, 0, 1, 0), "replicate")
    high, low = (pick(padded[..., 1:], padded[..., :-1]) for pick in (torch.maximum, torch.minimum))
    return torch.maximum(torch.minimum(high[:, :, 1:], high[:, :, :-1]), torch.maximum(low[:, :, 1:], low[:, :, :-1]))


@dataclass(frozen=True)
class FeatureSqueezing(ActionDistance):
    """Xu et al. 2018."""

    def __call__(self, context: StepContext) -> Tensor:
        return self.between(context.policy, context.delivered_outputs, context.policy(squeezed(context.delivered)))


def act_on_squeezed(context: StepContext, alarm: Callable[[], Tensor]) -> Recovered:
    stacks = torch.lerp(context.delivered, squeezed(context.delivered), alarm()[:, None, None, None])
    return Recovered(stacks, context.policy(stacks))


def _reconstructed(autoencoder: Autoencoder, stacks: Tensor) -> Tensor:
    frames: Tensor = autoencoder(stacks.reshape(-1, *autoencoder.background.shape))
    return frames.reshape(stacks.shape).clamp(0, 1)


@dataclass(frozen=True)
class ReconstructionError:
    """The first score of MagNet (Meng and Chen 2017)."""

    autoencoder: Autoencoder

    def __call__(self, context: StepContext) -> Tensor:
        stacks = to_gray_levels(context.delivered)
        return (_reconstructed(self.autoencoder, stacks) - stacks).abs().mean((1, 2, 3))


@dataclass(frozen=True, kw_only=True)
class ReconstructionDivergence(ActionDistance):
    """The second score of MagNet: how differently the policy acts on the reconstruction."""

    autoencoder: Autoencoder

    def __call__(self, context: StepContext) -> Tensor:
        outputs = context.policy(_reconstructed(self.autoencoder, context.delivered))
        return self.between(context.policy, context.delivered_outputs, outputs)


def has_dropout(policy: Policy) -> bool:
    return isinstance(policy.network, DQN) and policy.network.dropout.p > 0


class DropoutUncertainty:
    """The variance across passes with dropout, averaged over the actions (Feinman et al. 2017).

    Each pass keeps its mask from step to step, so that a score depends on the stack alone.
    """

    def __init__(self, policy: Policy, passes: int) -> None:
        if not isinstance(policy.network, DQN) or not has_dropout(policy):
            raise MismatchError(f"{policy.source} has no dropout. Train one with `train-agent --dropout 0.2`.")
        self._network, kept, chance = policy.network, 1 - policy.network.dropout.p, torch.Generator().manual_seed(0)
        self._masks = [
            ((torch.rand(passes, layer.in_features, generator=chance) < kept) / kept).to(policy.device)
            for layer in (self._network.hidden, self._network.head)
        ]

    def __call__(self, context: StepContext) -> Tensor:
        features = self._network.features(context.delivered)[:, None] * self._masks[0]
        return self._network.values(self._network.hidden(features).relu() * self._masks[1]).var(1).mean(1)
