"""A network, and what its outputs mean."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from visual_foresight.devices import FULL_PRECISION, default_modes
from visual_foresight.errors import MismatchError, ObservationError, SettingError, unknown
from visual_foresight.frames import as_array, refuse_byte_scale, to_unit
from visual_foresight.policies.outputs import Continuous, Discrete
from visual_foresight.spec import Bounds, Layout, Spec, actions_in_words, readings
from visual_foresight.strided import FastPixelGradients

OUTPUT_KINDS = ("q_values", "logits", "probs", "actions")
PROBE_RANGES = ((0, 255), (0, 128), (128, 255), (0, 32), (64, 96), (112, 144))  # gray levels
PROBE_NOISE = 8 / 255
FULL_ACTION_SPACE = " Check the game, and `full_action_space`, which gives every Atari game 18 actions."
NO_GRADIENTS = "The policy gives no gradients, so a white-box attack on it would prove nothing. Use the attack square."
MASKED_GRADIENTS = (
    "The policy's gradients are masked: noise moves its outputs, but its gradient is zero or far too small, as when it "
    "rounds its input. A white-box attack would fail and make it look robust. Give the policy without that step, or "
    "use the attack square."
)


@dataclass(frozen=True, eq=False)
class Policy:
    """A stateless policy. Make one with `load_policy`."""

    network: Callable[[Tensor], Tensor]
    output: str
    device: torch.device
    input_range: float = 1
    source: str | None = None  # a `zoo:` or `hf:` name, or the name of a file or class
    # What its file says, if it does.
    input_shape: tuple[int, ...] | None = None  # channel-first
    preprocessing: str | None = None  # of Atari frames
    bounds: Bounds | None = None
    file_sha256: str | None = None

    def __post_init__(self) -> None:
        if self.output not in OUTPUT_KINDS:
            raise unknown("kind of output", self.output, OUTPUT_KINDS)
        if self.input_range not in (1, 255):
            raise SettingError(f"input_range must be 1 or 255, not {self.input_range}.")

    def __call__(self, batch: Tensor) -> Tensor:
        """The network's outputs for a float batch in [0, 1]."""
        batch = batch * self.input_range  # always a new tensor: users' networks may scale their input in place
        with FULL_PRECISION if batch.is_cuda else FastPixelGradients() if batch.requires_grad else nullcontext():
            return self.network(batch)

    @cached_property
    def meaning(self) -> Discrete | Continuous:
        if self.output == "actions":
            return Continuous(torch.tensor(self.bounds, device=self.device) if self.bounds else None)
        return Discrete(self.output == "probs")

    def logits(self, outputs: Tensor) -> Tensor:
        """Outputs on the scale that scores and attacks work on."""
        return self.meaning.logits(outputs)

    def runs_in_torch(self, layout: Layout) -> bool:
        return self._gradients(layout) != "none"

    def gives_gradients(self, layout: Layout) -> bool:
        """Whether it gives gradients that an attack can follow."""
        return self._gradients(layout) == "usable"

    def require_gradients(self, layout: Layout) -> None:
        if not self.gives_gradients(layout):
            raise MismatchError(MASKED_GRADIENTS if self.runs_in_torch(layout) else NO_GRADIENTS)

    def probe_images(self, layout: Layout) -> Tensor:
        """Fixed 8-bit noise, dark and bright, faint and strong."""
        rng, shape = np.random.default_rng(0), layout.stack_shape
        images = np.stack([rng.integers(low, high, shape, np.uint8, endpoint=True) for low, high in PROBE_RANGES])
        return to_unit(images, self.device)

    def _gradients(self, layout: Layout) -> str:
        if layout.stack_shape not in self._known_gradients:
            self._known_gradients[layout.stack_shape] = self._probe_gradients(layout)
        return self._known_gradients[layout.stack_shape]

    @cached_property
    def _known_gradients(self) -> dict[tuple[int, ...], str]:
        return {}

    def _probe_gradients(self, layout: Layout) -> str:
        """Masked, if random noise always moves the outputs further than the gradient says that the worst could."""
        with default_modes(), torch.enable_grad():
            images = self.probe_images(layout).requires_grad_()
            outputs = self(images)
            if not outputs.requires_grad:
                return "none"
            mix = outputs.new_tensor(np.random.default_rng(0).normal(size=outputs.shape[1]))
            (gradient,) = torch.autograd.grad((outputs @ mix).sum(), images, materialize_grads=True)
            with torch.no_grad():
                noise = PROBE_NOISE * images.new_tensor(np.random.default_rng(1).choice([-1, 1], images.shape))
                moved = ((self((images + noise).clamp(0, 1)) - outputs) @ mix).abs()
                promised = PROBE_NOISE * gradient.nan_to_num(0, 0, 0).abs().flatten(1).sum(1)
                telling = moved > 1e-5 * outputs.abs().amax(1)
                return "masked" if telling.any() and (moved > promised)[telling].all() else "usable"

    @default_modes()
    @torch.no_grad()
    def act(self, obs: Any) -> Any:
        """The greedy action for one observation, with no guard: an int, or an array if actions are continuous."""
        observation = as_array(obs)
        batch = self._layout_of(observation.shape).to_batch(observation[None], self.device)
        if observation.dtype.kind == "f":
            refuse_byte_scale(observation)
            if not batch.isfinite().all():
                raise ObservationError("The observation holds NaN or infinite pixels.")
        action = self.meaning.actions(self._checked_outputs(batch))[0]
        return action.cpu().numpy() if action.ndim else int(action)

    @torch.no_grad()
    def count_outputs(self, layout: Layout) -> int:
        return self._checked_outputs(self._gray(layout)).shape[1]

    def fitted_to(self, spec: Spec, owner: str) -> "Policy":
        """The policy with the action range of `owner`, once it is known to fit its observations and actions."""
        if self.input_shape not in (None, spec.stack_shape):
            raise MismatchError(
                f"The policy takes observations of shape {self.input_shape}, channels first, "
                f"but the {owner} has {spec.stack_shape}."
            )
        ours = actions_in_words(self.count_outputs(spec), self.output == "actions")
        if ours != (theirs := actions_in_words(spec.actions, bool(spec.bounds))):
            hint = FULL_ACTION_SPACE if "18 actions" in (ours, theirs) and spec.frame_shape == (1, 84, 84) else ""
            raise MismatchError(f"The policy has {ours}, but the {owner} has {theirs}.{hint}")
        if self.bounds:
            replace(spec, bounds=self.bounds).require_same("policy", spec, owner)
        return self if self.bounds == spec.bounds else replace(self, bounds=spec.bounds)

    def _gray(self, layout: Layout) -> Tensor:
        return torch.full((2, *layout.stack_shape), 0.5, device=self.device)

    def _layout_of(self, shape: tuple[int, ...]) -> Layout:
        """Colours do not matter here: only where the channels are."""
        candidates = [each for each in readings(shape) if self.input_shape in (None, each.stack_shape)]
        if not candidates:
            raise ObservationError(f"Expected an observation of shape {self.input_shape}, got {shape}.")
        if len({each.channels_last for each in candidates}) > 1:
            raise ObservationError(f"The channels of an observation of shape {shape} could be first or last.")
        return candidates[0]

    def _checked_outputs(self, batch: Tensor) -> Tensor:
        try:
            outputs: object = self(batch)
        except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
            cause = str(error).partition("\n")[0]
            raise MismatchError(f"The policy fails on a batch of shape {tuple(batch.shape)}: {cause}") from error
        if not isinstance(outputs, Tensor) or outputs.ndim != 2 or len(outputs) != len(batch):
            given = f"shape {tuple(outputs.shape)}" if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
            pick = " Pick the actions' scores, as in `lambda x: module(x)[0]`." * isinstance(
                outputs, tuple | list | dict
            )
            raise MismatchError(f"The policy must return one tensor of shape (batch, actions), not {given}.{pick}")
        if self.output == "probs" and (outputs.min() < 0 or (outputs.sum(1) - 1).abs().max() > 1e-2):
            raise MismatchError(
                'The policy\'s outputs are not probabilities. Load it with output="logits" or "q_values".'
            )
        is_distribution = outputs.min() >= 0 and (outputs.sum(1) - 1).abs().max() < 1e-5
        if self.output in ("logits", "q_values") and is_distribution and outputs.frac().any():
            raise MismatchError(
                'The policy\'s outputs are probabilities, and must not pass softmax again. Load it with output="probs".'
            )
        return outputs
