"""One Q-learning update."""

import copy
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor

from visual_foresight.core.files import prefixed, under
from visual_foresight.core.frames import Array
from visual_foresight.fitting.optimisers import descend, optimiser_tensors, restore_optimiser
from visual_foresight.paper.agents.recipe import Recipe
from visual_foresight.paper.agents.replay import Transitions
from visual_foresight.policies.dqn import DQN, INPUT_SHAPE

IMPORTANCE_EXPONENT = 0.5
UPDATES_PER_AVERAGE = 4  # averaging touches every weight, so it is done in larger and rarer steps
RAMP_UPDATES = 200


class RandomShifts:
    """Shifts replayed frames (Kostrikov et al. 2021), so that the network cannot learn their rewards by heart.

    What differs from the mean frame moves, and the mean frame stays, since the network subtracts it.
    """

    def __init__(self, mean_frame: Tensor, planes: int, reach: int) -> None:
        self._moves = list(product(range(-reach, reach + 1), repeat=2))
        mends = torch.stack([mean_frame - mean_frame.roll(move, (0, 1)) for move in self._moves])
        self._mends = mends[:, None].expand(-1, planes, -1, -1).contiguous(memory_format=torch.channels_last)

    def __call__(self, stacks: Array, rng: np.random.Generator) -> tuple[Array, Tensor]:
        """The shifted bytes, and what to add to them once they are floats."""
        chosen = rng.integers(len(self._moves), size=len(stacks))
        shifted = [np.roll(stack, self._moves[index], (1, 2)) for stack, index in zip(stacks, chosen, strict=True)]
        return np.stack(shifted), self._mends.permute(0, 2, 3, 1)[chosen].permute(0, 3, 1, 2)


def action_likeness(names: Sequence[str], sharing: float) -> Tensor:
    """`sharing`, to the power of how many of the stick's two axes and the button differ between two actions."""
    parts = torch.tensor([[("UP" in n) - ("DOWN" in n), ("LEFT" in n) - ("RIGHT" in n), "FIRE" in n] for n in names])
    return torch.pow(float(sharing), (parts[:, None] != parts).sum(2))


class Learner:
    def __init__(self, network: DQN, recipe: Recipe, action_names: Sequence[str], device: torch.device) -> None:
        self.online = network.to(device)
        self.target = copy.deepcopy(network).eval().requires_grad_(False)
        self._optimiser = torch.optim.AdamW(
            network.parameters(), eps=1e-5, weight_decay=recipe.weight_decay, fused=True
        )
        self._recipe, self._device = recipe, device
        self._likeness = action_likeness(action_names, recipe.action_sharing).to(device)
        self._shifts = RandomShifts(network.mean_frame, INPUT_SHAPE[0], recipe.shift) if recipe.shift else None
        self._updates = 0

    @torch.no_grad()
    def greedy(self, stacks: Array) -> Array:
        actions: Array = self.online.eval()(self._batch(stacks)).argmax(1).cpu().numpy()
        return actions

    def update(self, batch: Transitions, rate: float, rng: np.random.Generator) -> Array:
        """Take one step, and return each transition's error."""
        actions, returns, discounts, chances = (
            torch.from_numpy(array).to(self._device)
            for array in (batch.actions, batch.returns, batch.discounts, batch.chances)
        )
        with torch.no_grad():
            wanted = returns + discounts * self.target(self._batch(batch.later_stacks)).amax(1)
        all_values = self.online.train()(self._shifted(batch.stacks, rng))
        values = all_values.gather(1, actions[:, None])[:, 0]
        wanted -= self._recipe.gap_weight * (all_values.amax(1) - values).detach()
        weights = chances**-IMPORTANCE_EXPONENT
        losses = torch.nn.functional.huber_loss(values, wanted, reduction="none")
        self._updates += 1
        advantages = self.online.head.weight.detach()[1:]
        before = advantages.clone()
        # The ramp keeps Adam's first steps, here or after a resume, from wrecking a trained network.
        descend(self._optimiser, (weights * losses).sum() / weights.sum(), rate * min(1, self._updates / RAMP_UPDATES))
        if self._recipe.action_sharing:
            advantages.copy_(before + self._likeness @ (advantages - before))
        if self._updates % UPDATES_PER_AVERAGE == 0:
            share = 1 - (1 - self._recipe.target_rate) ** UPDATES_PER_AVERAGE
            for average, weight in zip(self.target.parameters(), self.online.parameters(), strict=True):
                average.lerp_(weight.detach(), share)
        errors: Array = (wanted - values.detach()).cpu().numpy()
        return errors

    def tensors(self) -> dict[str, Tensor]:
        return (
            prefixed("online", self.online.state_dict())
            | prefixed("target", self.target.state_dict())
            | prefixed("optimiser", optimiser_tensors(self._optimiser))
        )

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        self.online.load_state_dict(under("online", tensors))
        self.target.load_state_dict(under("target", tensors))
        restore_optimiser(self._optimiser, under("optimiser", tensors))

    def _shifted(self, stacks: Array, rng: np.random.Generator) -> Tensor:
        if not self._shifts:
            return self._batch(stacks)
        shifted, mends = self._shifts(stacks, rng)
        return self._batch(shifted).add_(mends)

    def _batch(self, stacks: Array) -> Tensor:
        # Interleaving the planes as bytes is several times cheaper than as floats.
        interleaved = np.stack(list(stacks.swapaxes(0, 1)), axis=-1)
        return torch.from_numpy(interleaved).to(self._device).permute(0, 3, 1, 2).float().div_(255)
