"""A predictor for large frames: the compact one at a reduced size, with the detail of frames that are known."""

from dataclasses import asdict, dataclass

import torch
from torch import Tensor, nn

from visual_foresight.core.errors import require_between
from visual_foresight.core.scaling import enlarged, reduced, shrunk
from visual_foresight.core.spec import Spec
from visual_foresight.predictors.compact import CompactConfig, CompactPredictor

SAME_LEVELS = 4  # a predicted pixel this close to a known one shows the same thing


@dataclass(frozen=True)
class EnlargedConfig(CompactConfig):
    factor: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between("factor", self.factor, 2, 64)


class EnlargedPredictor(nn.Module):
    """Where the small prediction matches the last frame or the background, their full-size pixels are taken."""

    background: Tensor
    Config = EnlargedConfig

    def __init__(self, spec: Spec, config: EnlargedConfig) -> None:
        super().__init__()
        self.config, self.history = config, config.history
        self.small = CompactPredictor(reduced(spec, config.factor), config)
        self.register_buffer("background", torch.zeros(spec.frame_shape))

    @classmethod
    def around(cls, small: CompactPredictor, spec: Spec, factor: int, background: Tensor) -> "EnlargedPredictor":
        with torch.random.fork_rng(devices=[]):
            predictor = cls(spec, EnlargedConfig(**asdict(small.config) | {"factor": factor}))
        predictor.small.load_state_dict(small.state_dict())
        predictor.background.copy_(background)
        return predictor.eval().requires_grad_(False)

    def forward(self, frames: Tensor, actions: Tensor) -> Tensor:
        factor, colours = self.config.factor, len(self.background)
        past = shrunk(frames, factor)
        guess: Tensor = self.small(past, actions)
        prediction, background = enlarged(guess, factor, frames), self.background[None]
        for known, small in ((background, shrunk(background, factor)), (frames[:, -colours:], past[:, -colours:])):
            same = (guess - small).detach().abs().amax(1, keepdim=True) < SAME_LEVELS / 255
            prediction = torch.where(enlarged(same.float(), factor, frames, "nearest") > 0, known, prediction)
        return prediction
