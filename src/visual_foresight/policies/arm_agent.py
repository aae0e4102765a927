"""The Arm env's policy: spatial-softmax keypoints (Levine et al. 2016) and a small MLP."""

import torch
from torch import Tensor, nn

CELLS = 24  # the side of a heat map
WIDTH = 128
LINK = 0.28  # the length of each of the arm's links, in metres


class ArmAgent(nn.Module):
    """Joint velocities, for `camera`, a float batch (B, 3, 96, 96) in [0, 1], and `joints`, of shape (B, 2)."""

    grid: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv2d(3, 16, 4, 2, 1),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, 2, 1),
            nn.ReLU(),
            nn.Conv2d(32, 32, 3, padding=2, dilation=2),
            nn.ReLU(),
            nn.Conv2d(32, 2, 1),
        )
        y, x = torch.cartesian_prod(*[torch.linspace(-1, 1, CELLS)] * 2).T
        # The quadratic terms let a linear layer undo the camera's perspective.
        self.register_buffer("grid", torch.stack([x, y, x * y, y * y], 1), persistent=False)
        self.to_table = nn.Linear(4, 2)
        self.head = nn.Sequential(
            nn.Linear(8, WIDTH),
            nn.SiLU(),
            nn.Linear(WIDTH, WIDTH),
            nn.SiLU(),
            nn.Linear(WIDTH, WIDTH),
            nn.SiLU(),
            nn.Linear(WIDTH, 2),
        )

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        return self.control(self.locate(obs["camera"]), obs["joints"])

    def locate(self, camera: Tensor) -> Tensor:
        """The puck's and the goal's positions on the table, in metres, of shape (B, 2, 2)."""
        heat = self.convolutions((camera - 0.5) * 4).flatten(2).softmax(-1)
        positions: Tensor = self.to_table(heat @ self.grid)
        return positions

    def control(self, positions: Tensor, joints: Tensor) -> Tensor:
        angles = torch.stack([joints[:, 0], joints[:, 0] + joints[:, 1]], 1)
        links = torch.stack([angles.cos(), angles.sin()], 2)
        puck, goal, tip = positions[:, 0], positions[:, 1], LINK * links.sum(1)
        # Pushing turns on a few centimetres, so the offsets are scaled to make those count.
        features = torch.cat([links.flatten(1), 25 * (tip - puck), 15 * (goal - puck)], 1)
        actions: Tensor = self.head(features).tanh()
        return actions
