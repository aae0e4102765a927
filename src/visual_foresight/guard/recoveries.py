"""Ways to choose what the policy acts on."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from visual_foresight.frames import per_game
from visual_foresight.guard.parts import Moment, Recovered


@dataclass(frozen=True)
class ActOnPrediction:
    """The paper's recovery: the predicted stack on an alarm, else the delivered one."""

    def __call__(self, moment: Moment, alarm: Callable[[], Tensor]) -> Recovered:
        raised = alarm()
        return Recovered(
            torch.lerp(moment.delivered, moment.predicted, raised[:, None, None, None]),
            torch.lerp(moment.delivered_outputs, moment.predicted_outputs, raised[:, None]),
        )


@dataclass(frozen=True)
class ActOnRestored:
    """Always the guard's own restored history, so that staying under the threshold gains an attacker nothing."""

    def __call__(self, moment: Moment, alarm: Callable[[], Tensor]) -> Recovered:
        return Recovered(moment.restored, moment.restored_outputs)


@dataclass(frozen=True)
class ActOnDelivered:
    """Watching only: the policy acts as it would with no guard. The prediction stands in for a missing frame alone."""

    def __call__(self, moment: Moment, alarm: Callable[[], Tensor]) -> Recovered:
        if moment.given is moment.delivered:
            return Recovered(moment.delivered, moment.delivered_outputs)
        stacks = per_game(moment.finite, moment.given, moment.delivered)
        return Recovered(stacks, moment.policy(stacks))


RECOVERIES: dict[str, type] = {
    "act_on_prediction": ActOnPrediction,
    "act_on_restored": ActOnRestored,
    "act_on_delivered": ActOnDelivered,
}
