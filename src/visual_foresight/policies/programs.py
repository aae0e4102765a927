"""TorchScript and torch.export files. They hold code, and opening them runs it."""

import io
import re
import warnings
import zipfile
from pathlib import Path

import torch
from torch import Tensor, nn

from visual_foresight.core.errors import FileError
from visual_foresight.core.files import SIGNS_OF_DAMAGE, open_zip
from visual_foresight.policies.policy import Found

STORED_DEVICE = re.compile(rb'\{"type": "\w+", "index": (\d+|null)\}')


def read_torchscript(path: Path, device: torch.device) -> Found:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return Found(torch.jit.load(path, map_location=device))


def read_exported(path: Path, device: torch.device) -> Found:
    archive = _for_cpu(path)
    try:
        network = Exported(archive, device)
    except SIGNS_OF_DAMAGE as error:
        raise FileError(
            f"{path} is a torch.export program that torch {torch.__version__} cannot open ({str(error)[:150]}). "
            "Export it again with this release of torch."
        ) from error
    return Found(network, input_shape=network.input_shape)


class Exported(nn.Module):
    """An exported program keeps the mode, and unless told otherwise the batch size, that it was exported with."""

    def __init__(self, archive: bytes, device: torch.device) -> None:
        from torch.export.passes import move_to_device_pass  # slow to import

        super().__init__()
        # `to` would move the weights, but not the devices that are written into the graph.
        program = move_to_device_pass(torch.export.load(io.BytesIO(archive)), device)
        name = program.graph_signature.user_inputs[0]
        rows, *shape = next(node.meta["val"].shape for node in program.graph.nodes if node.name == name)
        self.archive, self.program, self._rows = archive, program.module(), rows if isinstance(rows, int) else None
        self.input_shape = tuple(shape) if all(isinstance(size, int) for size in shape) else None

    def train(self, mode: bool = True) -> "Exported":
        return self

    def forward(self, batch: Tensor) -> Tensor:
        rows = self._rows or len(batch)
        filled = batch[torch.arange(-(-len(batch) // rows) * rows) % len(batch)]
        return torch.cat([self.program(part) for part in filled.split(rows)])[: len(batch)]


def _for_cpu(path: Path) -> bytes:
    """Rewrite the archive for the CPU. `torch.export.load` has no `map_location`, and needs the export's device."""
    with open_zip(path) as source, zipfile.ZipFile(result := io.BytesIO(), "w") as target:
        for name in source.namelist():
            data = source.read(name)
            if name.endswith(".json"):
                data = STORED_DEVICE.sub(b'{"type": "cpu", "index": null}', data)
            elif name.endswith(".pt") and data:
                torch.save(torch.load(io.BytesIO(data), map_location="cpu", weights_only=False), moved := io.BytesIO())
                data = moved.getvalue()
            target.writestr(name, data)
    return result.getvalue()
