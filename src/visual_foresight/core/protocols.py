"""What a policy and a defence are. An attack's protocol is beside its context, in `attacks/context.py`."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from visual_foresight.core.frames import per_env

State = Any  # a tree of tensors (tuples, lists and dicts), each with one row for each env
Obs = Any  # a float batch of images in [0, 1]; for a Dict observation, a dict with a batch for each entry


@runtime_checkable
class Policy(Protocol):
    def initial_state(self, envs: int) -> State: ...

    def __call__(self, obs: Obs, state: State) -> tuple[Tensor, State]:
        """The outputs, with one row for each env, and the next state. A stateless policy has an empty one."""
        ...


class Defended(NamedTuple):
    """A defence's result for one step. Each field has one row for each env, and only `observation` is required.

    Args:
        observation: What the policy is to act on.
        score: A number that is higher where an attack is likelier.
        alarm: Whether this step does not fit.
        incident: Whether a person should look.
        cause: What is wrong, as its place in `vf.CAUSES`. It is 0 for nothing.

    Example:
        >>> obs = torch.rand(2, 4, 84, 84)
        >>> result = vf.Defended(obs, score=obs.std((1, 2, 3)))
    """

    observation: Obs
    score: Tensor | None = None
    alarm: Tensor | None = None
    incident: Tensor | None = None
    cause: Tensor | None = None


@runtime_checkable
class Defence(Protocol):
    """A defence with memory. One without is simply a function or module from a batch of observations to another.

    Example:
        >>> class Smoothing:
        ...     def initial_state(self, envs):
        ...         return torch.zeros(envs, 4, 84, 84)
        ...
        ...     def step(self, state, obs, last_action):
        ...         state = (state + obs) / 2
        ...         return state, vf.Defended(state)
    """

    def initial_state(self, envs: int) -> State:
        """The state at an episode's start: a tree of tensors, each with `envs` rows."""
        ...

    def step(self, state: State, obs: Obs, last_action: Tensor) -> tuple[State, Defended]:
        """The next state and the result. It must not change `state`: an attacker tries many `obs` on one."""
        ...


class Response:
    """A defence's answer to one observation. The guard's computes each field when it is first read."""

    observation: Any
    state: Any
    score: Any = None
    alarm: Any = None
    incident: Any = None
    cause: Any = None
    lateness: Any = None  # the evidence that the frame is late, which an attacker may try to raise
    outputs: Any = None  # the policy's outputs on `observation`, if the defence has them at hand
    predicted_outputs: Any = None  # the policy's outputs on the defence's prediction

    @property
    def memory(self) -> State:
        """The part of `state` that restoring later observations depends on."""
        return self.state

    @property
    def quiet(self) -> Any:
        """Whether the step raises no alarm, and brings none closer."""
        return ~self.alarm

    def unrestored(self, obs: Obs) -> Obs:
        """What the policy would see if the newest frame of `obs` were let through."""
        return obs


class StagedDefence:
    """A `Defence` split in two stages, so that an attacker can try many observations on one prepared state."""

    name = "none"
    threshold = math.inf  # of the score, if it is known
    is_random = False
    offers: tuple[str, ...] = ()  # what an attack may need: "memory", "score", "predictor"

    def initial_state(self, envs: int) -> State:
        return ()

    def prepare(self, state: State, last_action: Tensor) -> State:
        return state, last_action

    def respond(self, prepared: State, obs: Tensor, others: tuple[Tensor, ...] = ()) -> Response:
        """Answer the images `obs`. `others` are the remaining entries of a Dict observation."""
        response = Response()
        response.observation, response.state = obs, prepared[0]
        return response

    def step(self, state: State, obs: Obs, last_action: Tensor) -> tuple[State, Defended]:
        response = self.respond(self.prepare(state, last_action), obs)
        return response.state, Defended(*(getattr(response, name) for name in Defended._fields))

    def restart(self, state: State, first: Tensor) -> State:
        """Return `state` with the envs marked in `first` back at an episode's start."""
        return restarted(state, self.initial_state(len(first)), first)

    def forecast(self, memory: State, obs: Obs, act: Callable[[Obs], Tensor], steps: int) -> list[tuple[Tensor, Obs]]:
        """The next actions and observations. Without a predictor, the best guess is that nothing moves."""
        return [(act(obs), obs)] * steps

    def describe(self) -> dict[str, Any]:
        return {"name": self.name}


NO_DEFENCE = StagedDefence()


def map_rows(change: Callable[[Tensor], Tensor], state: State) -> State:
    return pytree.tree_map_only(Tensor, change, state)


def restarted(state: State, fresh: State, first: Tensor) -> State:
    return pytree.tree_map(lambda new, old: per_env(first, new, old), fresh, state)


def joined(states: Sequence[State]) -> State:
    return pytree.tree_map(lambda *rows: torch.cat(rows), *states)


def leaves(state: State) -> list[Any]:
    return pytree.tree_leaves(state)
