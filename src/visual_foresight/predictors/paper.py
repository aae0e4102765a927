"""The action-conditioned network of Oh et al. 2015, at the size that Lin et al. 2017 use."""

import torch
from torch import Tensor, nn

from visual_foresight.core.errors import MismatchError
from visual_foresight.core.spec import Spec
from visual_foresight.predictors.base import FixedConfig, action_features

FRAME_SHAPE = (1, 84, 84)
CODE_SHAPE = (64, 10, 10)
FACTORS = 2048


class PaperPredictor(nn.Module):
    background: Tensor
    Config = FixedConfig

    def __init__(self, spec: Spec, config: FixedConfig) -> None:
        super().__init__()
        if spec.frame_shape != FRAME_SHAPE:
            raise MismatchError(f"The paper's predictor needs 84x84 gray frames, not {spec.shape}. Use `compact`.")
        self.config, self.history, self._spec = config, 4, spec
        self.register_buffer("background", torch.zeros(FRAME_SHAPE))
        self.encoder = nn.Sequential(
            nn.Conv2d(self.history, 64, 6, 2),
            nn.ReLU(),
            nn.Conv2d(64, 64, 6, 2, padding=2),
            nn.ReLU(),
            nn.Conv2d(64, 64, 6, 2, padding=2),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(6400, 1024),
            nn.ReLU(),
            nn.Linear(1024, FACTORS),
        )
        self.action_factors = nn.Parameter(torch.randn(spec.actions, FACTORS))
        self.decoder = nn.Sequential(
            nn.Linear(FACTORS, 1024),
            nn.Linear(1024, 6400),
            nn.ReLU(),
            nn.Unflatten(1, CODE_SHAPE),
            nn.ConvTranspose2d(64, 64, 6, 2, padding=2),
            nn.ReLU(),
            nn.ConvTranspose2d(64, 64, 6, 2, padding=2),
            nn.ReLU(),
            nn.ConvTranspose2d(64, 1, 6, 2),
        )
        # With torch's default scale, the small inputs fade out long before the last of these ten layers.
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight, 2**0.5)
                nn.init.zeros_(layer.bias)

    @staticmethod
    def usual_frame(frames: Tensor) -> Tensor:
        return frames.mean(0)

    def forward(self, frames: Tensor, actions: Tensor) -> Tensor:
        moves = action_features(actions, self._spec)[:, -1] @ self.action_factors
        factors = self.encoder(frames - self.background) * moves
        foreground: Tensor = self.decoder(factors)
        return self.background + foreground
