"""The compact networks work on cells of 4x4 pixels."""

from torch import Tensor
from torch.nn import functional

CELL = 4
GAIN = 4.0  # brings sprites, which differ little from the background, to about unit size


def cell_grid(frame_shape: tuple[int, int, int]) -> tuple[int, int]:
    return -(-frame_shape[1] // CELL), -(-frame_shape[2] // CELL)


def padded_to_cells(frames: Tensor) -> Tensor:
    height, width = map(int, frames.shape[2:])  # in a trace, sizes are tensors
    padding = (0, -width % CELL, 0, -height % CELL)
    return functional.pad(frames, padding) if any(padding) else frames


def from_cells(cells: Tensor, like: Tensor) -> Tensor:
    """Planes of the height and width of `like`."""
    height, width = map(int, like.shape[2:])
    return functional.pixel_shuffle(cells.contiguous(), CELL)[:, :, :height, :width]
