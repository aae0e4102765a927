"""Other libraries' networks, rebuilt from their weights alone. Each layer removes the weights that it uses."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn

from visual_foresight.core.files import under

Layer = TypeVar("Layer", bound=nn.Module)

NATURE_KERNELS, NATURE_STRIDES = (8, 4, 3), (4, 2, 1)


def linear(weights: dict[str, Tensor], name: str) -> nn.Linear:
    outputs, inputs = weights[f"{name}.weight"].shape
    return _filled(nn.Linear(inputs, outputs, device="meta"), weights, name)


def nature_convolutions(weights: dict[str, Tensor], name: str) -> list[nn.Module]:
    """The three convolutions of Mnih et al. 2015, stored as `name.0`, `name.2` and `name.4`."""
    layers: list[nn.Module] = []
    for index, kernel, stride in zip((0, 2, 4), NATURE_KERNELS, NATURE_STRIDES, strict=True):
        outputs, inputs, *stored = weights[f"{name}.{index}.weight"].shape
        if stored != [kernel, kernel]:  # its stride, which is not stored, may differ too
            raise KeyError(f"{name}.{index}.weight with a {kernel}x{kernel} kernel")
        layer = nn.Conv2d(inputs, outputs, kernel, stride, device="meta")
        layers += [_filled(layer, weights, f"{name}.{index}"), nn.ReLU()]
    return [*layers, nn.Flatten()]


def perceptron(weights: dict[str, Tensor], name: str, activation: Callable[[], nn.Module]) -> list[nn.Module]:
    """The linear layers under `name`, if any, each followed by the activation."""
    layers: list[nn.Module] = []
    index = min((int(key.split(".")[0]) for key in under(name, weights) if key[0].isdigit()), default=0)
    while (weight := weights.get(f"{name}.{index}.weight")) is not None and weight.ndim == 2:
        layers += [linear(weights, f"{name}.{index}"), activation()]
        index += 2
    return layers


class MeanOfQuantiles(nn.Module):
    def __init__(self, actions: int) -> None:
        super().__init__()
        self.actions = actions

    def forward(self, quantiles: Tensor) -> Tensor:
        return quantiles.reshape(quantiles.shape[0], -1, self.actions).mean(1)


class MeanOverAtoms(nn.Module):
    atoms: Tensor

    def __init__(self, atoms: Tensor) -> None:
        super().__init__()
        self.register_buffer("atoms", atoms)

    def forward(self, logits: Tensor) -> Tensor:
        return logits.reshape(logits.shape[0], -1, len(self.atoms)).softmax(2) @ self.atoms


class Squashed(nn.Module):
    """Through tanh, and into the action range."""

    bounds: Tensor

    def __init__(self, bounds: tuple[tuple[float, float], ...]) -> None:
        super().__init__()
        self.register_buffer("bounds", torch.tensor(bounds))

    def forward(self, mean: Tensor) -> Tensor:
        return torch.lerp(self.bounds[:, 0], self.bounds[:, 1], (mean.tanh() + 1) / 2)


def _filled(layer: Layer, weights: dict[str, Tensor], name: str) -> Layer:
    layer.load_state_dict({part: weights.pop(f"{name}.{part}") for part in ("weight", "bias")}, assign=True)
    return layer
