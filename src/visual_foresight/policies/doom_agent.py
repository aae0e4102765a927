"""The recurrent network that plays Doom."""

from torch import Tensor, nn

ACTIONS = 6
HIDDEN = 128
# Pixels are brought to about zero mean and unit variance.
INPUT_MEAN, INPUT_GAIN = 0.3, 6.0


class DoomAgent(nn.Module):
    """Logits and the next state, for a float batch of shape (B, 3, 60, 80) in [0, 1]."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(3, 16, 4, 2, 1),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, (2, 1), 1),  # aiming needs columns more than rows
            nn.ReLU(),
            nn.Conv2d(32, 32, 3, 2, 1),
            nn.ReLU(),
            nn.Conv2d(32, 32, (8, 3), 1, (0, 1)),  # one vector for each of 20 columns
            nn.ReLU(),
        )
        self.hidden = nn.Sequential(nn.Flatten(), nn.Linear(32 * 20, HIDDEN), nn.LayerNorm(HIDDEN), nn.ReLU())
        self.memory = nn.GRUCell(HIDDEN, HIDDEN)
        self.head = nn.Linear(HIDDEN, ACTIONS)

    def initial_state(self, envs: int) -> Tensor:
        return self.head.weight.new_zeros(envs, HIDDEN)

    def forward(self, obs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        state = self.memory(self.hidden(self.columns(obs)), state)
        return self.head(state), state

    def columns(self, obs: Tensor) -> Tensor:
        maps: Tensor = self.encoder((obs - INPUT_MEAN) * INPUT_GAIN)
        return maps
