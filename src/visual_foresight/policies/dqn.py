"""The DQN of Mnih et al. 2015 with a dueling last layer, and the file that holds one."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from visual_foresight.core.files import Header, StrPath, load_tensors, reading, save_tensors

INPUT_SHAPE = (4, 84, 84)
# Sprites are small and faint against the background; without this gain, learning starts late.
INPUT_GAIN = 8.0


class DQN(nn.Module):
    """Q-values for a float batch in [0, 1]."""

    mean_frame: Tensor

    def __init__(self, actions: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.actions = actions
        self.register_buffer("mean_frame", torch.zeros(INPUT_SHAPE[1:]))
        self.convolutions = nn.Sequential(
            nn.Conv2d(INPUT_SHAPE[0], 32, 8, 4),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 64, 4, 2),
            nn.ReLU(inplace=True),
            nn.Conv2d(64, 64, 3, 1),
            nn.ReLU(inplace=True),
        )
        self.dropout = nn.Dropout(dropout)
        self.hidden = nn.Linear(64 * 7 * 7, 512)
        self.head = nn.Linear(512, 1 + actions)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def initialise(self, mean_frame: Tensor, generator: torch.Generator) -> None:
        self.mean_frame.copy_(mean_frame)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                gain = 0.1 if layer is self.head else 2**0.5
                with torch.no_grad():
                    layer.weight.copy_(nn.init.orthogonal_(torch.empty(layer.weight.shape), gain, generator))
                    layer.bias.zero_()

    def forward(self, stacks: Tensor) -> Tensor:
        return self.values(self.dropout(self.hidden(self.dropout(self.features(stacks))).relu()))

    def features(self, stacks: Tensor) -> Tensor:
        # In the layout of the stacks, the mean is subtracted several times faster.
        mean = torch.empty_like(stacks[:1]).copy_(self.mean_frame) if stacks.stride(1) == 1 else self.mean_frame
        centred = (stacks - mean).mul_(INPUT_GAIN).contiguous(memory_format=torch.channels_last)
        maps: Tensor = self.convolutions(centred)
        return maps.permute(0, 2, 3, 1).flatten(1)

    def values(self, hidden: Tensor) -> Tensor:
        outputs: Tensor = self.head(hidden)
        value, advantages = outputs[..., :1], outputs[..., 1:]
        return value + advantages - advantages.mean(-1, keepdim=True)


def save_agent(path: StrPath, network: DQN, training: Mapping[str, Any]) -> None:
    """Weights are rounded to half precision."""
    header = {"actions": network.actions, "dropout": network.dropout.p, "training": training}
    save_tensors(path, "agent", header, {name: tensor.half() for name, tensor in network.state_dict().items()})


def load_agent(path: StrPath) -> tuple[DQN, Header]:
    header, tensors = load_tensors(path, "agent")
    with reading(path), torch.random.fork_rng(devices=[]):
        network = DQN(len(tensors["head.bias"]) - 1, header["dropout"])
        network.load_state_dict(tensors)
    return network.eval(), header
