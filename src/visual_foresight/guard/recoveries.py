"""Ways to choose what the policy acts on."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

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


RECOVERIES: dict[str, type] = {"act_on_prediction": ActOnPrediction, "act_on_restored": ActOnRestored}
