"""A network, and what its outputs mean."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, overload

import torch
from torch import Tensor

from visual_foresight.core import protocols
from visual_foresight.core.devices import FULL_PRECISION, default_modes
from visual_foresight.core.errors import MismatchError, ObservationError, SettingError, require_among
from visual_foresight.core.frames import as_array, refuse_byte_scale
from visual_foresight.core.gradients import Gradients, gradients_of, probe_images
from visual_foresight.core.protocols import State, map_rows
from visual_foresight.core.spec import Bounds, Layout, Spec, actions_in_words, readings
from visual_foresight.core.strided import FastPixelGradients
from visual_foresight.policies.outputs import Continuous, Discrete

OUTPUT_KINDS = ("q_values", "logits", "probs", "actions")
FULL_ACTION_SPACE = " Check the game, and `full_action_space`, which gives every Atari game 18 actions."
PICK_THE_SCORES = " Pick the actions' scores, as in `lambda x: module(x)[0]`."
NO_GRADIENTS = "The policy gives no gradients, so a white-box attack on it would prove nothing. Use the attack square."
MASKED_GRADIENTS = (
    "The policy's gradients are masked: noise moves its outputs, but its gradient is zero or far too small, as when it "
    "rounds its input. A white-box attack would fail and make it look robust. Give the policy without that step, or "
    "use the attack square."
)


class Found(NamedTuple):
    """What a reader finds in a policy's file. `None` stands for what the file does not say."""

    network: Callable[..., Any]
    output: str | None = None
    input_range: float | None = None
    input_shape: tuple[int, ...] | None = None
    preprocessing: str | None = None
    bounds: Bounds | None = None


@dataclass(frozen=True, eq=False)
class Policy:
    """A network, with what it takes and returns. Make one with `load_policy`.

    Example:
        >>> policy = vf.load_policy("zoo:pong", device="cpu")
        >>> policy(torch.zeros(1, 4, 84, 84)).shape
        torch.Size([1, 6])
    """

    network: Callable[..., Any]
    output: str
    device: torch.device
    input_range: float = 1
    source: str | None = None  # a `zoo:` or `hf:` name, or the name of a file or class
    # What its file says, if it does.
    input_shape: tuple[int, ...] | None = None  # channel-first
    preprocessing: str | None = None  # of Atari frames
    bounds: Bounds | None = None
    file: tuple[Path, str] | None = None  # that it was read from, and its SHA-256 at the time
    state: State = None  # see `at`
    _known_gradients: dict[tuple[int, ...], Gradients] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_among("kind of output", self.output, OUTPUT_KINDS)
        if self.input_range not in (1, 255):
            raise SettingError(f"input_range must be 1 or 255, not {self.input_range}.")

    @overload
    def __call__(self, obs: Tensor) -> Tensor: ...
    @overload
    def __call__(self, obs: Tensor, state: State) -> tuple[Tensor, State]: ...
    def __call__(self, obs: Tensor, state: State = None) -> Any:
        """The outputs for a float batch in [0, 1]; given a `state`, the outputs and the next state."""
        obs = obs * self.input_range  # always a new tensor: users' networks may scale their input in place
        with FULL_PRECISION if obs.is_cuda else FastPixelGradients() if obs.requires_grad else nullcontext():
            if not self.has_memory:
                return self.network(obs) if state is None else (self.network(obs), state)
            if state is not None:
                return self.network(obs, state)
            return self.network(obs, self.initial_state(len(obs)) if self.state is None else self.state)[0]

    @cached_property
    def has_memory(self) -> bool:
        return isinstance(self.network, protocols.Policy)

    def initial_state(self, envs: int) -> State:
        network: Any = self.network
        return map_rows(lambda rows: rows.to(self.device), network.initial_state(envs)) if self.has_memory else ()

    def at(self, state: State) -> "Policy":
        """The policy as it stands at one step, so that many observations can be tried on one state."""
        return replace(self, state=state) if self.has_memory else self

    def select(self, envs: Tensor) -> "Policy":
        return self.at(map_rows(lambda rows: rows[envs], self.state)) if self.has_memory else self

    def require_stateless(self, user: str) -> None:
        if self.has_memory:
            raise MismatchError(f"{self.source} has a state, and {user} takes only stateless policies.")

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

    def _gradients(self, layout: Layout) -> Gradients:
        if layout.stack_shape not in self._known_gradients:
            self._known_gradients[layout.stack_shape] = gradients_of(self.at(None), probe_images(layout, self.device))
        return self._known_gradients[layout.stack_shape]

    @default_modes()
    @torch.no_grad()
    def act(self, obs: Any) -> Any:
        """Choose the greedy action, with no guard.

        Args:
            obs: One observation, as uint8 or as floats in [0, 1].

        Returns:
            An int, or an array if actions are continuous.

        Example:
            >>> obs, _ = vf.make_atari("Pong").reset(seed=0)
            >>> vf.load_policy("zoo:pong").act(obs) in range(6)
            True
        """
        self.require_stateless("`act`")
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
        """The layout of `shape`. Only the place of the channels matters here, not the colours."""
        candidates = [each for each in readings(shape) if self.input_shape in (None, each.stack_shape)]
        if not candidates:
            raise ObservationError(f"Expected an observation of shape {self.input_shape}, got {shape}.")
        if len({each.channels_last for each in candidates}) > 1:
            raise ObservationError(f"The channels of an observation of shape {shape} could be first or last.")
        return candidates[0]

    def _checked_outputs(self, batch: Tensor) -> Tensor:
        try:
            outputs: object = self.at(None)(batch)
        except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
            cause = str(error).partition("\n")[0]
            raise MismatchError(f"The policy fails on a batch of shape {tuple(batch.shape)}: {cause}") from error
        if not isinstance(outputs, Tensor) or outputs.ndim != 2 or len(outputs) != len(batch):
            given = f"shape {tuple(outputs.shape)}" if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
            pick = PICK_THE_SCORES if isinstance(outputs, tuple | list | dict) else ""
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
