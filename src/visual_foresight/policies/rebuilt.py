"""Other libraries' networks, rebuilt from their weights alone. Each layer removes the weights that it uses."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from visual_foresight.core.files import under

Layer = TypeVar("Layer", bound=nn.Module)
Memory = tuple[Tensor, Tensor]  # an LSTM's hidden and cell states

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


def lstm(weights: dict[str, Tensor], name: str) -> "StepLSTM":
    gates, inputs = weights[f"{name}.weight_ih_l0"].shape
    layers = sum(bool(re.fullmatch(r"weight_ih_l\d+", key)) for key in under(name, weights))
    layer = StepLSTM(inputs, gates // 4, layers, bias=f"{name}.bias_ih_l0" in weights, device="meta")
    return _filled(layer, weights, name)


class StepLSTM(nn.LSTM):
    """One step of an LSTM in plain operations, because cuDNN's gives no gradients in eval mode."""

    def forward(self, sequence: Any, memory: Any = None) -> Any:
        inputs, hiddens, cells = sequence[0], [], []
        for layer in range(self.num_layers):
            gates = self._gates(inputs, f"ih_l{layer}") + self._gates(memory[0][layer], f"hh_l{layer}")
            write, keep, candidate, read = gates.split(self.hidden_size, 1)
            cells.append(keep.sigmoid() * memory[1][layer] + write.sigmoid() * candidate.tanh())
            hiddens.append(inputs := read.sigmoid() * cells[-1].tanh())
        return inputs[None], (torch.stack(hiddens), torch.stack(cells))

    def _gates(self, inputs: Tensor, name: str) -> Tensor:
        return functional.linear(inputs, getattr(self, f"weight_{name}"), getattr(self, f"bias_{name}", None))


def transposed(memory: Memory) -> Memory:
    """An LSTM has the layers first, and a policy's state has the envs first."""
    return memory[0].transpose(0, 1), memory[1].transpose(0, 1)


class Recurrent(nn.Module):
    def __init__(self, extractor: nn.Module, lstm: StepLSTM, head: nn.Module) -> None:
        super().__init__()
        self.extractor, self.lstm, self.head = extractor, lstm, head

    def initial_state(self, envs: int) -> Memory:
        zeros = next(self.parameters()).new_zeros(envs, self.lstm.num_layers, self.lstm.hidden_size)
        return zeros, zeros.clone()

    def forward(self, obs: Any, state: Memory) -> tuple[Tensor, Memory]:
        hidden, memory = self.lstm(self.extractor(obs)[None], transposed(state))
        return self.head(hidden[0]), transposed(memory)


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
    layer.load_state_dict({part: weights.pop(f"{name}.{part}") for part in layer.state_dict()}, assign=True)
    return layer
