"""One Q-learning update."""

import copy
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from visual_foresight.files import prefixed, under
from visual_foresight.policies.dqn import DQN
from visual_foresight.training.optimisers import descend, optimiser_tensors, restore_optimiser
from visual_foresight.training.replay import Array, Transitions

IMPORTANCE_EXPONENT = 0.5
UPDATES_PER_AVERAGE = 4  # averaging touches every weight, so it is done in larger and rarer steps
RAMP_UPDATES = 200


class Learner:
    def __init__(self, network: DQN, target_rate: float, device: torch.device) -> None:
        self.online = network.to(device)
        self.target = copy.deepcopy(network).eval().requires_grad_(False)
        self._optimiser = torch.optim.Adam(network.parameters(), eps=1e-5, fused=True)
        self._target_rate, self._device = target_rate, device
        self._updates = 0

    @torch.no_grad()
    def greedy(self, stacks: Array) -> Array:
        actions: Array = self.online.eval()(self._batch(stacks)).argmax(1).cpu().numpy()
        return actions

    def update(self, batch: Transitions, rate: float) -> Array:
        """Take one step, and return each transition's error."""
        actions, returns, discounts, chances = (
            torch.from_numpy(array).to(self._device)
            for array in (batch.actions, batch.returns, batch.discounts, batch.chances)
        )
        with torch.no_grad():
            wanted = returns + discounts * self.target(self._batch(batch.later_stacks)).amax(1)
        values = self.online.train()(self._batch(batch.stacks)).gather(1, actions[:, None])[:, 0]
        weights = chances**-IMPORTANCE_EXPONENT
        losses = torch.nn.functional.huber_loss(values, wanted, reduction="none")
        self._updates += 1
        # The ramp keeps Adam's first steps, here or after a resume, from wrecking a trained network.
        descend(self._optimiser, (weights * losses).sum() / weights.sum(), rate * min(1, self._updates / RAMP_UPDATES))
        if self._updates % UPDATES_PER_AVERAGE == 0:
            share = 1 - (1 - self._target_rate) ** UPDATES_PER_AVERAGE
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

    def _batch(self, stacks: Array) -> Tensor:
        # Interleaving the planes as bytes is several times cheaper than as floats.
        interleaved = np.stack(list(stacks.swapaxes(0, 1)), axis=-1)
        return torch.from_numpy(interleaved).to(self._device).permute(0, 3, 1, 2).float().div_(255)
