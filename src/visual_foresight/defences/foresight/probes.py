"""How a guard knows its policy: by what it answers to a few stored observations."""

from typing import NamedTuple

import torch
from torch import Tensor

from visual_foresight.core.errors import MismatchError
from visual_foresight.policies.policy import Policy

PROBES = 6
TOLERANCE = 0.02  # of the widest gap between two actions
WIDEST_GAP = 20.0  # beyond this, probabilities underflow and no longer match their logits


class Probes(NamedTuple):
    stacks: Tensor  # uint8
    gaps: Tensor  # each action's logit, less the best one's; or a continuous action, as shares of its range

    @classmethod
    def of(cls, policy: Policy, stacks: Tensor) -> "Probes":
        """Keep those of `stacks` that the policy answers most differently."""
        gaps = _gaps(policy, stacks)
        kept = [int(gaps.norm(dim=1).argmax())]
        while len(kept) < PROBES:
            kept.append(int(torch.cdist(gaps, gaps[kept]).amin(1).argmax()))
        return cls(stacks[kept], gaps[kept])

    def require_match(self, policy: Policy) -> None:
        difference = (_gaps(policy, self.stacks) - self.gaps).abs().max()
        if not difference <= TOLERANCE * self.gaps.abs().max() + 1e-5:
            raise MismatchError(
                "This guard was calibrated for another policy. Recalibrate it with "
                "`foresight calibrate --predictor GUARD --policy P --env E --out NEW`, "
                "or `vf.fit(policy, env, predictor=GUARD)`."
            )


@torch.no_grad()
def _gaps(policy: Policy, stacks: Tensor) -> Tensor:
    logits = policy.logits(policy(stacks.to(policy.device) / 255)).cpu()
    if policy.output == "actions":
        return logits
    return (logits - logits.amax(1, keepdim=True)).clamp_min(-WIDEST_GAP)
