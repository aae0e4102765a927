"""A small network that repaints what the prediction did not foresee."""

import torch
from torch import Tensor, nn

from visual_foresight.predictors.cells import CELL, GAIN, cell_grid, from_cells, to_cells, zero_decoder

REACH = 16 / 255  # the size of a change for an output of 1


class Corrector(nn.Module):
    """Works on differences from the background. Untrained, it changes nothing."""

    def __init__(self, frame_shape: tuple[int, int, int], channels: int) -> None:
        super().__init__()
        colours = frame_shape[0]
        self.encoder = nn.Conv2d(2 * colours, channels, CELL, CELL)
        self.position = nn.Parameter(torch.zeros(1, channels, *cell_grid(frame_shape)))
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)
        self.decoder = zero_decoder(channels, 2 * colours)

    def forward(self, seen: Tensor, predicted: Tensor) -> Tensor:
        cells = to_cells(torch.cat([seen, predicted], dim=1), self.encoder) * GAIN + self.position
        cells = cells + self.second(self.first(cells).relu()).relu()
        gate, change = from_cells(self.decoder(cells), seen).chunk(2, dim=1)
        return torch.addcmul(seen, gate.sigmoid(), change, value=REACH)
