"""Other libraries' networks, rebuilt from their weights alone."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import torch
from torch import Tensor, nn

from visual_foresight.files import under

Layer = TypeVar("Layer", bound=nn.Module)

NATURE_STRIDES = (4, 2, 1)


def linear(weights: Mapping[str, Tensor], name: str) -> nn.Linear:
    outputs, inputs = weights[f"{name}.weight"].shape
    return _filled(nn.Linear(inputs, outputs, device="meta"), weights, name)


def nature_convolutions(weights: Mapping[str, Tensor], name: str) -> list[nn.Module]:
    """The three convolutions of Mnih et al. 2015, stored as `name.0`, `name.2` and `name.4`."""
    layers: list[nn.Module] = []
    for index, stride in enumerate(NATURE_STRIDES):
        outputs, inputs, *kernel = weights[f"{name}.{2 * index}.weight"].shape
        layer = nn.Conv2d(inputs, outputs, (kernel[0], kernel[1]), stride, device="meta")
        layers += [_filled(layer, weights, f"{name}.{2 * index}"), nn.ReLU()]
    return [*layers, nn.Flatten()]


def perceptron(weights: Mapping[str, Tensor], name: str, activation: Callable[[], nn.Module]) -> list[nn.Module]:
    """The linear layers under `name`, if any, each followed by the activation."""
    indices = sorted(int(key.split(".")[0]) for key in under(name, weights) if key.endswith(".weight"))
    return [layer for index in indices for layer in (linear(weights, f"{name}.{index}"), activation())]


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


def _filled(layer: Layer, weights: Mapping[str, Tensor], name: str) -> Layer:
    layer.load_state_dict(under(name, weights), assign=True)
    return layer
