"""A network, and what its outputs mean."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from visual_foresight.errors import MismatchError, ObservationError, SettingError, unknown
from visual_foresight.frames import Layout, Spec, as_array, refuse_byte_scale

OUTPUT_KINDS = ("q_values", "logits", "probs")


@dataclass(frozen=True, eq=False)
class Policy:
    """A stateless policy. Make one with `load_policy`."""

    network: Callable[[Tensor], Tensor]
    output: str
    device: torch.device
    input_range: float = 1
    spec: Spec | None = None  # known for our own agents
    source: str | None = None  # a `zoo:` name, or the name of a file or class

    def __post_init__(self) -> None:
        if self.output not in OUTPUT_KINDS:
            raise unknown("kind of output", self.output, OUTPUT_KINDS)
        if self.input_range not in (1, 255):
            raise SettingError(f"input_range must be 1 or 255, not {self.input_range}.")

    def __call__(self, batch: Tensor) -> Tensor:
        """The network's outputs for a float batch in [0, 1]."""
        # Always a new tensor: users' networks may scale their input in place.
        return self.network(batch * self.input_range)

    def logits(self, outputs: Tensor) -> Tensor:
        """Outputs on the scale that softmax takes, so that probabilities never pass through it twice."""
        return outputs.clamp_min(torch.finfo(outputs.dtype).tiny).log() if self.output == "probs" else outputs

    def actions(self, outputs: Tensor) -> Tensor:
        """The greedy ones."""
        return outputs.argmax(1)

    def differ(self, actions: Tensor, others: Tensor) -> Tensor:
        return actions != others

    def action_loss(self, actions: Tensor, reference: Tensor) -> Tensor:
        """0 for the action that `reference` likes best, and 1 for the one that it likes least."""
        best = reference.amax(1)
        return (best - reference.gather(1, actions[:, None])[:, 0]) / (best - reference.amin(1)).clamp_min(1e-12)

    def stakes(self, logits: Tensor) -> Tensor:
        """How much the choice of action matters at each step."""
        chances = logits.softmax(1)
        return chances.amax(1) - chances.amin(1)

    def disagreement(self, logits: Tensor, reference: Tensor) -> Tensor:
        """The mean squared difference in what decides the action: a shift of all logits alike does not count."""
        return (logits - reference).var(1, correction=0)

    def gives_gradients(self, spec: Spec) -> bool:
        with torch.enable_grad():
            return self(torch.full((2, *spec.stack_shape), 0.5, device=self.device, requires_grad=True)).requires_grad

    @torch.no_grad()
    def act(self, obs: Any) -> int:
        """The greedy action for one observation, with no guard."""
        observation = as_array(obs)
        batch = (self.spec or Layout(observation.shape)).to_batch(observation[None], self.device)
        if observation.dtype.kind == "f":
            refuse_byte_scale(batch)
            if not batch.isfinite().all():
                raise ObservationError("The observation holds NaN or infinite pixels.")
        return int(self._checked_outputs(batch).argmax())

    @torch.no_grad()
    def require_fits(self, spec: Spec, owner: str) -> None:
        """Raise unless the policy takes the observations of `owner` and gives one output for each of its actions."""
        if self.spec:
            self.spec.require_same("policy", spec, owner)
            return
        actions = self._checked_outputs(torch.full((2, *spec.stack_shape), 0.5, device=self.device)).shape[1]
        Spec(spec.shape, actions).require_same("policy", spec, owner)

    def _checked_outputs(self, batch: Tensor) -> Tensor:
        try:
            outputs: object = self(batch)
        except (RuntimeError, ValueError, TypeError) as error:
            cause = str(error).partition("\n")[0]
            raise MismatchError(f"The policy fails on a batch of shape {tuple(batch.shape)}: {cause}") from error
        if not isinstance(outputs, Tensor) or outputs.ndim != 2 or len(outputs) != len(batch):
            given = f"shape {tuple(outputs.shape)}" if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
            raise MismatchError(f"The policy must return one tensor of shape (batch, actions), not {given}.")
        if self.output == "probs" and (outputs.min() < 0 or (outputs.sum(1) - 1).abs().max() > 1e-2):
            raise MismatchError(
                'The policy\'s outputs are not probabilities. Load it with output="logits" or "q_values".'
            )
        return outputs
