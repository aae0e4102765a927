"""What stands in for the policy where a guard has none."""

import torch
from torch import Tensor

from visual_foresight.core.spec import Spec
from visual_foresight.policies.policy import Policy


class Indifferent:
    """The same outputs whatever it sees: equal logits, or the middle of the action range."""

    def __init__(self, spec: Spec) -> None:
        self._outputs = torch.tensor(spec.bounds).mean(1) if spec.bounds else torch.zeros(spec.actions)

    def __call__(self, images: Tensor) -> Tensor:
        return self._outputs.to(images).expand(len(images), -1)


def no_policy(spec: Spec, device: torch.device) -> Policy:
    """It samples, so that it plays at random."""
    spread = tuple((high - low) / 2 for low, high in spec.bounds) if spec.bounds else None
    output = "actions" if spec.bounds else "logits"
    return _Absent(Indifferent(spec), output, device, bounds=spec.bounds, spread=spread, sample=True)


def is_absent(policy: Policy) -> bool:
    return isinstance(policy, _Absent)


class _Absent(Policy):
    """It fits any env."""

    def fitted_to(self, spec: Spec, owner: str) -> Policy:
        return no_policy(spec, self.device)
