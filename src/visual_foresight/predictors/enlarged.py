"""A predictor for large frames: a small one at a reduced size, with the detail of frames that are known."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from visual_foresight.core.scaling import enlarged, reduced, shrunk
from visual_foresight.core.spec import Spec
from visual_foresight.predictors.base import Foreseen
from visual_foresight.predictors.compact import CompactConfig, CompactPredictor
from visual_foresight.predictors.flow import FlowConfig, FlowPredictor

SAME_LEVELS = 4  # a predicted pixel this close to a known one shows the same thing


@dataclass(frozen=True)
class EnlargedConfig(CompactConfig):
    factor: int = 2


@dataclass(frozen=True)
class EnlargedFlowConfig(FlowConfig):
    factor: int = 2


class EnlargedPredictor(nn.Module):
    """Where the small prediction matches the last frame or the background, their full-size pixels are taken."""

    background: Tensor
    Config: ClassVar[Any] = EnlargedConfig
    Small: ClassVar[Any] = CompactPredictor

    def __init__(self, spec: Spec, config: EnlargedConfig | EnlargedFlowConfig) -> None:
        super().__init__()
        self.config, self.history = config, config.history
        self.small = self.Small(reduced(spec, config.factor), config)
        self.register_buffer("background", torch.zeros(spec.frame_shape))

    def forward(self, frames: Tensor, actions: Tensor) -> Tensor:
        past = shrunk(frames, self.config.factor)
        return self._detailed(self.small(past, actions), past, frames)

    def _detailed(self, guess: Tensor, past: Tensor, frames: Tensor) -> Tensor:
        factor, colours = self.config.factor, len(self.background)
        prediction, background = enlarged(guess, factor, frames), self.background[None]
        for known, small in ((background, shrunk(background, factor)), (frames[:, -colours:], past[:, -colours:])):
            same = (guess - small).detach().abs().amax(1, keepdim=True) < SAME_LEVELS / 255
            prediction = torch.where(enlarged(same.float(), factor, frames, "nearest") > 0, known, prediction)
        return prediction


class EnlargedFlowPredictor(EnlargedPredictor):
    """Its selector works at the reduced size too, and each of its choices holds for a square of pixels."""

    Config, Small = EnlargedFlowConfig, FlowPredictor

    def foresee(self, frames: Tensor, actions: Tensor) -> Foreseen:
        past = shrunk(frames, self.config.factor)
        guess, doubt = self.small.foresee(past, actions)
        return Foreseen(self._detailed(guess, past, frames), enlarged(doubt, self.config.factor, frames, "nearest"))

    def select(self, evidence: Tensor, setting: Tensor) -> Tensor:
        factor = self.config.factor
        return enlarged(self.small.select(shrunk(evidence, factor), setting), factor, evidence, "nearest")


def enlarged_around(small: CompactPredictor, spec: Spec, factor: int, background: Tensor) -> EnlargedPredictor:
    kind = EnlargedFlowPredictor if isinstance(small, FlowPredictor) else EnlargedPredictor
    with torch.random.fork_rng(devices=[]):
        predictor = kind(spec, kind.Config(**asdict(small.config) | {"factor": factor}))
    predictor.small.load_state_dict(small.state_dict())
    predictor.background.copy_(background)
    return predictor.eval().requires_grad_(False)
