"""TorchScript and torch.export files. They hold code, and opening them runs it."""

import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from visual_foresight.policies.found import Found


def read_torchscript(path: Path) -> Found:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return Found(torch.jit.load(path, map_location="cpu"))


def read_exported(path: Path) -> Found:
    with path.open("rb") as file:
        program = torch.export.load(file)
    name = program.graph_signature.user_inputs[0]
    rows, *shape = next(node.meta["val"].shape for node in program.graph.nodes if node.name == name)
    network = _Exported(program.module(), rows if isinstance(rows, int) else None)
    return Found(network, input_shape=tuple(shape) if all(isinstance(size, int) for size in shape) else None)


class _Exported(nn.Module):
    """An exported program keeps the mode, and unless told otherwise the batch size, that it was exported with."""

    def __init__(self, program: nn.Module, rows: int | None) -> None:
        super().__init__()
        self.program, self._rows = program, rows

    def train(self, mode: bool = True) -> "_Exported":
        return self

    def forward(self, batch: Tensor) -> Tensor:
        rows = self._rows or len(batch)
        filled = batch[torch.arange(-(-len(batch) // rows) * rows) % len(batch)]
        return torch.cat([self.program(part) for part in filled.split(rows)])[: len(batch)]
