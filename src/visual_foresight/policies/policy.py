"""A network, and what its outputs mean."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
import torch
from torch import Tensor

from visual_foresight.core.devices import FULL_PRECISION, default_modes
from visual_foresight.core.errors import MismatchError, SettingError, require_among
from visual_foresight.core.gradients import Gradients, gradients_of, probe_images
from visual_foresight.core.observations import Others, map_entries, network_input
from visual_foresight.core.protocols import Obs, State, map_rows
from visual_foresight.core.spec import Bounds, Layout, Spec, actions_in_words
from visual_foresight.core.strided import FastPixelGradients
from visual_foresight.policies.checking import checked_outputs, open_loop_steps
from visual_foresight.policies.outputs import Continuous, Discrete
from visual_foresight.policies.single import single_input

OUTPUT_KINDS = ("q_values", "logits", "probs", "actions")
FULL_ACTION_SPACE = " Check the game, and `full_action_space`, which gives every Atari game 18 actions."
SMALLEST_DRAW = 2.0**-24  # so that no uniform number is 0 or 1 as a float32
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
    inputs: dict[str, tuple[int, ...]] | None = None
    spread: tuple[float, ...] | None = None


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
    inputs: dict[str, tuple[int, ...]] | None = None  # of a Dict observation: each entry's shape, images channel-first
    spread: tuple[float, ...] | None = None  # the standard deviation of a sampled continuous action
    file: tuple[Path, str] | None = None  # that it was read from, and its SHA-256 at the time
    sample: bool = False
    layout: Layout | None = None  # of the Dict observation that it is fitted to
    state: State = None  # see `at`
    others: Others = ()
    _probed: dict[tuple[str, tuple[int, ...]], Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_among("kind of output", self.output, OUTPUT_KINDS)
        if self.input_range not in (1, 255):
            raise SettingError(f"input_range must be 1 or 255, not {self.input_range}.")
        if self.sample and self.output == "q_values":
            raise SettingError(
                f"{self.source} gives Q-values, which cannot be sampled. Use explore for random actions."
            )
        if self.sample and self.output == "actions" and not self.spread:
            raise SettingError(f"{self.source} gives no standard deviation for its actions, so they cannot be sampled.")

    @overload
    def __call__(self, obs: Obs) -> Tensor: ...
    @overload
    def __call__(self, obs: Obs, state: State) -> tuple[Tensor, State]: ...
    def __call__(self, obs: Obs, state: State = None) -> Any:
        """The outputs for a float batch in [0, 1], or a dict of batches; given a `state`, also the next state."""
        return self.step(obs)[0] if state is None else self.at(state, self.others).step(obs)

    def step(self, obs: Obs) -> tuple[Tensor, State]:
        """The outputs and the next state, from the state that the policy is at."""
        # Images always become new tensors: users' networks may scale their input in place.
        if isinstance(obs, Mapping):
            images: list[Tensor] = []
            given = map_entries(lambda rows: self._scaled(rows, images), obs)
            obs = next(iter(images), torch.empty(0))
        else:
            given = obs * self.input_range
            if self.layout:
                given = network_input(self.layout, given, self.others)
        with FULL_PRECISION if obs.is_cuda else FastPixelGradients() if obs.requires_grad else nullcontext():
            if not self.has_memory:
                return self.network(given), ()
            stepped: tuple[Tensor, State] = self.network(
                given, self.initial_state(len(obs)) if self.state is None else self.state
            )
            return stepped

    def _scaled(self, rows: Any, images: list[Tensor]) -> Any:
        if not (isinstance(rows, Tensor) and rows.ndim == 4 and rows.is_floating_point()):
            return rows
        images.append(rows)
        return rows * self.input_range

    @cached_property
    def has_memory(self) -> bool:
        return hasattr(self.network, "initial_state")

    def initial_state(self, envs: int) -> State:
        network: Any = self.network
        return map_rows(lambda rows: rows.to(self.device), network.initial_state(envs)) if self.has_memory else ()

    def at(self, state: State, others: Others = ()) -> "Policy":
        """The policy at one step, with its memory and the entries beside the images, so that images can be tried."""
        return replace(self, state=state, others=others) if self.has_memory or others or self.others else self

    def with_rows(self, change: Callable[[Tensor], Tensor]) -> "Policy":
        """The policy at the same step, for a batch whose rows have been picked or repeated by `change`."""
        return self.at(*map_rows(change, (self.state, self.others))) if self.has_memory or self.others else self

    @cached_property
    def meaning(self) -> Discrete | Continuous:
        if self.output != "actions":
            return Discrete(self.output == "probs")
        bounds = torch.tensor(self.bounds, device=self.device) if self.bounds else None
        return Continuous(bounds, torch.tensor(self.spread or 0.0, device=self.device))

    def logits(self, outputs: Tensor) -> Tensor:
        """Outputs on the scale that scores and attacks work on."""
        return self.meaning.logits(outputs)

    def actions(self, outputs: Tensor, rngs: Sequence[np.random.Generator]) -> Tensor:
        """The greedy actions; or, if the policy samples, one drawn with each env's generator."""
        if not self.sample:
            return self.meaning.actions(outputs)
        draws = np.stack([rng.uniform(SMALLEST_DRAW, 1 - SMALLEST_DRAW, outputs.shape[1]) for rng in rngs])
        return self.meaning.sampled(outputs, torch.from_numpy(draws).to(outputs))

    def action_loss(self, outputs: Tensor, reference: Tensor) -> Tensor:
        """The action loss of acting on `outputs`, by the logits `reference`; its expected value if it samples."""
        if self.sample:
            return self.meaning.expected_action_loss(outputs, reference)
        return self.meaning.action_loss(self.meaning.actions(outputs), reference)

    def loss_of_logits(self, logits: Tensor, reference: Tensor) -> Tensor:
        return self.action_loss(self.meaning.outputs(logits), reference)

    def runs_in_torch(self, layout: Layout) -> bool:
        return self._gradients(layout) != "none"

    def gives_gradients(self, layout: Layout) -> bool:
        """Whether it gives gradients that an attack can follow."""
        return self._gradients(layout) == "usable"

    def require_gradients(self, layout: Layout) -> None:
        if not self.gives_gradients(layout):
            raise MismatchError(MASKED_GRADIENTS if self.runs_in_torch(layout) else NO_GRADIENTS)

    def chunk(self, layout: Layout) -> int:
        """How many actions it plays for each look at the images."""
        blind: int = self._probe("chunk", open_loop_steps, layout) if self.has_memory else 0
        return 1 + blind

    def _gradients(self, layout: Layout) -> Gradients:
        found: Gradients = self._probe("gradients", gradients_of, layout)
        return found

    def _probe(self, name: str, find: Callable[[Any, Tensor], Any], layout: Layout) -> Any:
        if (key := (name, layout.stack_shape)) not in self._probed:
            self._probed[key] = find(self.at(None), probe_images(layout, self.device))
        return self._probed[key]

    @default_modes()
    @torch.no_grad()
    def act(self, obs: Any) -> Any:
        """Choose the greedy action of a policy that has no memory, with no guard.

        Args:
            obs: One observation, as the env gives it. Its images are uint8, or floats in [0, 1].

        Returns:
            An int, or an array if actions are continuous.

        Example:
            >>> obs, _ = vf.make_atari("Pong").reset(seed=0)
            >>> vf.load_policy("zoo:pong").act(obs) in range(6)
            True
        """
        if self.has_memory or self.sample:
            raise MismatchError(
                f"`act` is greedy and keeps no state, so call {self.source} itself: policy(obs, state)."
            )
        layout, images, others = single_input(obs, self.input_shape, self.device)
        action = self.meaning.actions(checked_outputs(self._for(layout, "observation").at(None, others), images))[0]
        return action.cpu().numpy() if action.ndim else int(action)

    def count_outputs(self, layout: Layout) -> int:
        gray = torch.full((2, *layout.stack_shape), 0.5, device=self.device)
        return checked_outputs(self._for(layout, "env").at(None), gray).shape[1]

    def fitted_to(self, spec: Spec, owner: str) -> "Policy":
        """The policy with the entries and action range of `owner`, once it is known to fit them."""
        policy = self._for(spec, owner)
        ours = actions_in_words(policy.count_outputs(spec), self.output == "actions")
        if ours != (theirs := actions_in_words(spec.actions, bool(spec.bounds))):
            hint = FULL_ACTION_SPACE if "18 actions" in (ours, theirs) and spec.frame_shape == (1, 84, 84) else ""
            raise MismatchError(f"The policy has {ours}, but the {owner} has {theirs}.{hint}")
        if self.bounds:
            replace(spec, bounds=self.bounds).require_same("policy", spec, owner)
        return policy if self.bounds == spec.bounds else replace(policy, bounds=spec.bounds)

    def _for(self, layout: Layout, owner: str) -> "Policy":
        """A policy whose file says that it takes one image is given the only camera of a Dict observation."""
        given = {each.name: each.shape for each in layout.others}
        given |= {each.name: each.camera.stack_shape for each in layout.cameras}
        has = given if layout.entries and not (self.input_shape and len(layout.cameras) == 1) else layout.stack_shape
        if self.input_shape not in (None, has) or (self.inputs and not self.inputs.items() <= given.items()):
            raise MismatchError(
                f"The policy takes observations of shape {self.inputs or self.input_shape}, channels first, "
                f"but the {owner} has {has}."
            )
        fitted = layout if isinstance(has, dict) else None
        return self if fitted == self.layout else replace(self, layout=fitted)
