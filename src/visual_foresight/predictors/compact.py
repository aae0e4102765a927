"""A small convolutional predictor that trains in minutes."""

from dataclasses import asdict, dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from visual_foresight.core.errors import require_between
from visual_foresight.core.spec import Spec
from visual_foresight.predictors.base import action_features
from visual_foresight.predictors.cells import CELL, GAIN, cell_grid, from_cells, to_cells, zero_decoder
from visual_foresight.predictors.corrector import Corrector

ACTION_FEATURES = 64
LINE_REACH = 7
KEEPING_LOGIT = 2.0


@dataclass(frozen=True)
class CompactConfig:
    history: int = 4
    channels: int = 40
    blocks: int = 2
    corrector_channels: int = 32

    def __post_init__(self) -> None:
        for name, size in asdict(self).items():
            require_between(name, size, 1, 512 if name.endswith("channels") else 64)


class Block(nn.Module):
    """A residual block, scaled and shifted by features of the whole frame, such as the recent actions."""

    def __init__(self, channels: int, features: int = ACTION_FEATURES) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)
        self.modulation = nn.Linear(features, 2 * channels)

    def forward(self, cells: Tensor, moves: Tensor) -> Tensor:
        scale, shift = self.modulation(moves)[:, :, None, None].chunk(2, dim=1)
        hidden = torch.addcmul(shift, self.first(cells), 1 + scale).relu()
        change: Tensor = self.second(hidden)
        return cells + change


class Lines(nn.Module):
    """Tells each cell what lies in its row and column, and those nearby: things react to others far across a screen."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.rows = nn.Conv2d(channels, channels, (LINE_REACH, 1), padding="same")
        self.columns = nn.Conv2d(channels, channels, (1, LINE_REACH), padding="same")

    def forward(self, cells: Tensor) -> Tensor:
        height, width = map(int, cells.shape[2:])  # in a trace, sizes are tensors
        rows: Tensor = self.rows(functional.max_pool2d(cells, (1, width)))
        columns: Tensor = self.columns(functional.max_pool2d(cells, (height, 1)))
        return cells + rows + columns


class CompactPredictor(nn.Module):
    """Predicts, for each pixel, whether to keep it from the last frame or to paint it over the background."""

    background: Tensor
    Config = CompactConfig

    def __init__(self, spec: Spec, config: CompactConfig) -> None:
        super().__init__()
        self.config, self.history, self._spec = config, config.history, spec
        colours = spec.colours
        self.register_buffer("background", torch.zeros(spec.frame_shape))
        self.encoder = nn.Conv2d(config.history * colours, config.channels, CELL, CELL)
        self.position = nn.Parameter(torch.zeros(1, config.channels, *cell_grid(spec.frame_shape)))
        self.action_encoder = nn.Linear(config.history * spec.actions, ACTION_FEATURES)
        self.blocks = nn.ModuleList(Block(config.channels) for _ in range(config.blocks))
        self.lines = Lines(config.channels)
        self.decoder = zero_decoder(config.channels, 2 * colours)
        self.corrector = Corrector(spec.frame_shape, config.corrector_channels)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @staticmethod
    def usual_frame(frames: Tensor) -> Tensor:
        return frames.median(0).values

    def start_by_keeping(self) -> None:
        """Bias the gate towards keeping pixels. On busy frames, training would push it there at once and overshoot."""
        assert self.decoder.bias is not None
        nn.init.constant_(self.decoder.bias[: len(self.decoder.bias) // 2], KEEPING_LOGIT)

    def _cells(self, frames: Tensor, actions: Tensor) -> Tensor:
        foreground = frames - self.background.repeat(self.history, 1, 1)
        cells = to_cells(foreground, self.encoder) * GAIN + self.position
        moves = self.action_encoder(action_features(actions, self._spec).flatten(1)).relu()
        for block in self.blocks:
            cells = block(self.lines(cells) if block is self.blocks[-1] else cells, moves)
        return cells

    def _painted(self, cells: Tensor, kept: Tensor) -> Tensor:
        keep, paint = from_cells(self.decoder(cells), kept).chunk(2, dim=1)
        return self.background + torch.lerp(paint / GAIN, kept - self.background, keep.sigmoid())

    def forward(self, frames: Tensor, actions: Tensor) -> Tensor:
        return self._painted(self._cells(frames, actions), frames[:, -len(self.background) :])

    def correct(self, frame: Tensor, prediction: Tensor) -> Tensor:
        corrected: Tensor = self.corrector(frame - self.background, prediction - self.background)
        return self.background + corrected
