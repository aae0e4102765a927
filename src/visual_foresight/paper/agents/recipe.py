"""The settings of DQN training, and how they change over a run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from visual_foresight.core.errors import SettingError, choose, require_between, require_positive

LARGEST_SHIFT = 8
SHARES = (
    *("sticky", "dropout", "priority", "final_exploration", "first_gamma", "final_gamma", "target_rate"),
    *("gap_weight", "action_sharing", "weight_decay"),
)


@dataclass(frozen=True)
class Recipe:
    """The settings of DQN training. Each step of all the envs is followed by one update."""

    games: int = 12  # envs that play at once
    batch: int = 32
    learning_rate: float = 3e-4
    replay: int = 400_000
    warm_up: int = 6_000  # steps before the first update
    refill: int = 50_000  # the same, for a trained network whose replay buffer is gone
    priority: float = 0.3  # exponent on the error; 0 is uniform replay
    target_rate: float = 0.005  # the target network is a moving average, and is the agent that gets saved
    exploration_steps: int = 60_000
    final_exploration: float = 0.02  # share of steps
    longest_hold: int = 100
    anneal_steps: int = 250_000  # of n-step and gamma
    first_n_step: int = 12
    final_n_step: int = 6
    first_gamma: float = 0.98
    final_gamma: float = 0.98  # with 0.99 and 4 steps, values on Pong were overestimated and its score stalled
    gap_weight: float = 0.5  # advantage learning (Bellemare et al. 2016)
    action_sharing: float = 0.5  # of a step in one action's weights, for an action that differs in one way
    weight_decay: float = 0.0
    shift: int = 0  # the largest, in pixels
    sticky: float = 0.25
    dropout: float = 0.0

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.name in SHARES:
                require_between(field.name, getattr(self, field.name), 0, 1)
            elif field.name == "shift":
                require_between("shift", self.shift, 0, LARGEST_SHIFT)
            else:
                require_positive(field.name, getattr(self, field.name))

    @classmethod
    def of_run(cls, settings: Mapping[str, Any]) -> "Recipe":
        """The recipe that an agent's file records. A method that the file does not name was not used."""
        known = {"gap_weight": 0.0, "action_sharing": 0.0, **settings}
        return cls(**{field.name: known[field.name] for field in fields(cls) if field.name in known})

    def changed(self, assignments: Iterable[str]) -> "Recipe":
        """A copy with `name=value` texts applied."""
        types: dict[str, Any] = {field.name: type(field.default) for field in fields(self)}
        changes = {}
        for assignment in assignments:
            name, _, text = (part.strip() for part in assignment.partition("="))
            kind = choose("recipe setting", name, types)
            try:
                changes[name] = kind(text)
            except ValueError:
                raise SettingError(
                    f"Recipe setting {name} needs a value of type {kind.__name__}, not {text!r}."
                ) from None
        return replace(self, **changes)

    def exploration(self, steps: int) -> float:
        return max(self.final_exploration, 1 - steps / self.exploration_steps)

    def n_step(self, steps: int) -> int:
        return round(_geometric(self.first_n_step, self.final_n_step, steps / self.anneal_steps))

    def gamma(self, steps: int) -> float:
        return 1 - _geometric(1 - self.first_gamma, 1 - self.final_gamma, steps / self.anneal_steps)

    def rate(self, budget_used: float) -> float:
        """Constant, then falling to a tenth over the last 40% of the budget."""
        return self.learning_rate * min(1.0, 0.1 + 0.9 * (1 - budget_used) / 0.4)


def _geometric(first: float, final: float, share: float) -> float:
    share = min(1.0, share)
    return float(first ** (1 - share) * final**share)
