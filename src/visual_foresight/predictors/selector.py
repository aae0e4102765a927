"""A small network that says which pixels of a frame do not belong to this world."""

import torch
from torch import Tensor, nn

from visual_foresight.predictors.cells import CELL, cell_grid, from_cells, to_cells, zero_decoder
from visual_foresight.predictors.compact import Block, Lines

CHOICES, UNTRAINED_LOGIT = 2, -2.0  # untrained, it rejects nothing
DIFFERENCES = 4  # of frames, in the evidence; the doubt is one more plane
SETTINGS, FEATURES = 2, 8


class Selector(nn.Module):
    """From planes of evidence, and a few numbers about the whole frame, to the logits of `Select`."""

    def __init__(self, frame_shape: tuple[int, int, int], channels: int) -> None:
        super().__init__()
        colours = frame_shape[0]
        self.encoder = nn.Conv2d(DIFFERENCES * colours + 1, channels, CELL, CELL)
        self.position = nn.Parameter(torch.zeros(1, channels, *cell_grid(frame_shape)))
        self.setting_encoder = nn.Linear(SETTINGS, FEATURES)
        self.first, self.second = Block(channels, FEATURES), Block(channels, FEATURES)
        self.lines = Lines(channels)
        self.decoder = zero_decoder(channels, CHOICES)

    def forward(self, evidence: Tensor, setting: Tensor) -> Tensor:
        features = self.setting_encoder(setting).relu()
        cells = self.first(to_cells(evidence, self.encoder) + self.position, features)
        return from_cells(self.decoder(self.second(self.lines(cells), features)), evidence) + UNTRAINED_LOGIT
