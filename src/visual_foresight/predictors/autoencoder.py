"""The paper's autoencoder baseline, at the compact predictor's scale. It is shown the frame that it must give."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from visual_foresight.core.spec import Spec
from visual_foresight.predictors.base import FixedConfig
from visual_foresight.predictors.cells import CELL, GAIN, cell_grid, from_cells, to_cells, zero_decoder

CHANNELS, CODE_CHANNELS, CELLS_PER_CODE = 40, 16, 3  # 16 numbers for 144 pixels; with more it learns the identity


class Autoencoder(nn.Module):
    background: Tensor
    Config = FixedConfig

    def __init__(self, spec: Spec, config: FixedConfig) -> None:
        super().__init__()
        self.config, self.history = config, 1
        self.register_buffer("background", torch.zeros(spec.frame_shape))
        self.encoder = nn.Conv2d(spec.colours, CHANNELS, CELL, CELL)
        self.position = nn.Parameter(torch.zeros(1, CHANNELS, *cell_grid(spec.frame_shape)))
        self.before = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1)
        self.narrow = nn.Conv2d(CHANNELS, CODE_CHANNELS, CELLS_PER_CODE, CELLS_PER_CODE)
        self.widen = nn.Conv2d(CODE_CHANNELS, CHANNELS * CELLS_PER_CODE**2, 1)
        self.after = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1)
        self.decoder = zero_decoder(CHANNELS, spec.colours)

    @staticmethod
    def usual_frame(frames: Tensor) -> Tensor:
        return frames.median(0).values

    def forward(self, frames: Tensor, actions: Tensor | None = None) -> Tensor:
        cells = to_cells(frames - self.background, self.encoder) * GAIN + self.position
        height, width = cells.shape[2:]
        cells = functional.pad(
            cells + self.before(cells).relu(), (0, -width % CELLS_PER_CODE, 0, -height % CELLS_PER_CODE)
        )
        cells = functional.pixel_shuffle(self.widen(self.narrow(cells)), CELLS_PER_CODE)[:, :, :height, :width]
        cells = cells + self.after(cells + self.position).relu()
        return self.background + from_cells(self.decoder(cells), frames) / GAIN
