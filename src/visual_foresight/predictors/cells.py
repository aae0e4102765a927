"""The compact networks work on cells of 4x4 pixels."""

from torch import Tensor, nn
from torch.nn import functional

from visual_foresight.core.strided import conv2d

CELL = 4
GAIN = 4.0  # brings sprites, which differ little from the background, to about unit size


def cell_grid(frame_shape: tuple[int, int, int]) -> tuple[int, int]:
    return -(-frame_shape[1] // CELL), -(-frame_shape[2] // CELL)


def to_cells(frames: Tensor, encoder: nn.Conv2d) -> Tensor:
    height, width = map(int, frames.shape[2:])  # in a trace, sizes are tensors
    padding = (0, -width % CELL, 0, -height % CELL)
    return conv2d(functional.pad(frames, padding) if any(padding) else frames, encoder.weight, encoder.bias, CELL)


def zero_decoder(channels: int, planes: int) -> nn.Conv2d:
    """The layer before `from_cells`. It starts at zero."""
    decoder = nn.Conv2d(channels, planes * CELL**2, 1)
    for parameter in decoder.parameters():
        nn.init.zeros_(parameter)
    return decoder


def from_cells(cells: Tensor, like: Tensor) -> Tensor:
    """Planes of the height and width of `like`."""
    height, width = map(int, like.shape[2:])
    return functional.pixel_shuffle(cells.contiguous(), CELL)[:, :, :height, :width]
