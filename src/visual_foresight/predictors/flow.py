"""The default predictor. It copies pixels that move, and says how sure it is of each."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from visual_foresight.core.spec import Spec
from visual_foresight.predictors.base import Foreseen
from visual_foresight.predictors.cells import CELL, from_cells, zero_decoder
from visual_foresight.predictors.compact import CompactConfig, CompactPredictor
from visual_foresight.predictors.selector import Selector

STAYING_LOGIT = 3.0
LEAST_DOUBT, MOST_DOUBT = 0.5 / 255, 64 / 255


@dataclass(frozen=True)
class FlowConfig(CompactConfig):
    selector_channels: int = 32


class FlowPredictor(CompactPredictor):
    """Each cell has a flow, and each pixel that is kept either stays or comes along it."""

    Config = FlowConfig

    def __init__(self, spec: Spec, config: FlowConfig) -> None:
        super().__init__(spec, config)
        self.flow_decoder = nn.Conv2d(config.channels, 2, 1)
        for parameter in self.flow_decoder.parameters():
            nn.init.zeros_(parameter)
        self.pixel_decoder = zero_decoder(config.channels, 2)
        self.selector = Selector(spec.frame_shape, config.selector_channels)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, frames: Tensor, actions: Tensor) -> Tensor:
        return self.foresee(frames, actions).frame

    def foresee(self, frames: Tensor, actions: Tensor) -> Foreseen:
        cells, last = self._cells(frames, actions), frames[:, -len(self.background) :]
        moves, doubt = from_cells(self.pixel_decoder(cells), last).chunk(2, dim=1)
        kept = torch.lerp(last, _moved(last, self.flow_decoder(cells)), (moves - STAYING_LOGIT).sigmoid())
        return Foreseen(self._painted(cells, kept), LEAST_DOUBT + MOST_DOUBT * (doubt - STAYING_LOGIT).sigmoid())

    def select(self, evidence: Tensor, setting: Tensor) -> Tensor:
        logits: Tensor = self.selector(evidence, setting)
        return logits


def _moved(frame: Tensor, flow: Tensor) -> Tensor:
    """`flow` says for each cell how many pixels to the right and down its contents come from."""
    height, width = map(int, frame.shape[2:])  # in a trace, sizes are tensors
    flow = functional.interpolate(flow.contiguous(), scale_factor=CELL)[:, :, :height, :width]
    across, down = (torch.arange(side, device=frame.device) + 0.5 for side in (width, height))
    grid = (flow[:, 0] + across) * (2 / width) - 1, (flow[:, 1] + down[:, None]) * (2 / height) - 1
    return functional.grid_sample(frame, torch.stack(grid, dim=3), padding_mode="border", align_corners=False)
