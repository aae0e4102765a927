"""Ways to choose what the policy acts on."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from visual_foresight.core.frames import per_env
from visual_foresight.defences.foresight.parts import Recovered, StepContext


@dataclass(frozen=True)
class ActOnPrediction:
    """The paper's recovery: the predicted stack on an alarm, else the delivered one."""

    def __call__(self, context: StepContext, alarm: Callable[[], Tensor]) -> Recovered:
        raised = alarm()
        return Recovered(
            torch.lerp(context.delivered, context.predicted, raised[:, None, None, None]),
            torch.lerp(context.delivered_outputs, context.predicted_outputs, raised[:, None]),
        )


@dataclass(frozen=True)
class ActOnRestored:
    """Always the guard's own restored history, so that staying under the threshold gains an attacker nothing."""

    def __call__(self, context: StepContext, alarm: Callable[[], Tensor]) -> Recovered:
        return Recovered(context.present, context.restored_outputs)


@dataclass(frozen=True)
class ActOnDelivered:
    """Watching only: the policy acts as it would with no guard. The prediction stands in for a missing frame alone."""

    def __call__(self, context: StepContext, alarm: Callable[[], Tensor]) -> Recovered:
        if context.given is context.delivered:
            return Recovered(context.delivered, context.delivered_outputs)
        stacks = per_env(context.finite, context.given, context.delivered)
        return Recovered(stacks, context.policy(stacks))


RECOVERIES: dict[str, type] = {
    "act_on_prediction": ActOnPrediction,
    "act_on_restored": ActOnRestored,
    "act_on_delivered": ActOnDelivered,
}
