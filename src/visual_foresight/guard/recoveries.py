"""Ways to choose what the policy acts on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from visual_foresight.guard.parts import Moment, Recovered


@dataclass(frozen=True)
class ActOnPrediction:
    """The paper's recovery: the predicted stack on an alarm, else the delivered one. The history is not cleaned."""

    def __call__(self, moment: Moment, alarm: Tensor) -> Recovered:
        return Recovered(
            torch.lerp(moment.delivered, moment.predicted, alarm[:, None, None, None]),
            torch.lerp(moment.delivered_outputs, moment.predicted_outputs, alarm[:, None]),
            moment.frame,
        )


RECOVERIES: dict[str, type] = {"act_on_prediction": ActOnPrediction}
