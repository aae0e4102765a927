"""What a policy does on fixed images: whether it keeps its contract, and how often it looks at them."""

import warnings
from typing import Any

import torch
from torch import Tensor

from visual_foresight.core.devices import seeded
from visual_foresight.core.errors import ForesightWarning, MismatchError
from visual_foresight.core.protocols import leaves, map_rows

PICK_THE_SCORES = " Pick the actions' scores, as in `lambda x: module(x)[0]`."
GIVE_THE_CHUNK = " If it plans several actions at once, say how many of them to play: chunk= (or --chunk)."
HIDDEN_MEMORY = (
    "The policy gives other outputs for the same input and seed. If it keeps a memory or a queue of actions, results "
    "will be wrong, since it is called many times a step. Give it `initial_state`, or load its network with chunk=."
)
LONGEST_CHUNK = 128
FAILURES = (RuntimeError, ValueError, TypeError, LookupError, AttributeError, AssertionError)


@torch.no_grad()
def checked_outputs(policy: Any, batch: Tensor) -> Tensor:
    """The outputs of a `Policy` at an episode's start."""
    try:
        with seeded(0, policy.device):
            first = policy.step(batch)  # a network may learn the shape of its state from its first call
        state = policy.initial_state(len(batch))
        before = map_rows(torch.clone, state)
        with seeded(0, policy.device):
            returned = policy.at(state, policy.others).step(batch)
    except FAILURES as error:
        given = f"a batch of shape {tuple(batch.shape)}"
        if policy.layout:
            given = f"a dict of the entries {', '.join(each.name for each in policy.layout.entries)}"
        cause = str(error).partition("\n")[0]
        raise MismatchError(f"The policy fails on {given}: {type(error).__name__}: {cause}") from error
    if not isinstance(returned, tuple) or len(returned) != 2:
        raise MismatchError("A policy with `initial_state` must return the pair (outputs, state).")
    outputs, later = returned
    if not isinstance(outputs, Tensor) or outputs.ndim != 2 or len(outputs) != len(batch):
        given = f"shape {tuple(outputs.shape)}" if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
        hint = PICK_THE_SCORES * isinstance(outputs, tuple | list | dict) + GIVE_THE_CHUNK * (
            getattr(outputs, "ndim", 0) == 3
        )
        raise MismatchError(f"The policy must return one tensor of shape (batch, actions), not {given}.{hint}")
    if policy.has_memory:
        _check_state(before, state, later, policy.initial_state(len(batch) + 1), len(batch))
    if not torch.allclose(first[0], outputs, rtol=1e-3, atol=1e-5, equal_nan=True):
        warnings.warn(HIDDEN_MEMORY, ForesightWarning, stacklevel=1)
    if policy.output == "probs" and (outputs.min() < 0 or (outputs.sum(1) - 1).abs().max() > 1e-2):
        raise MismatchError('The policy\'s outputs are not probabilities. Load it with output="logits" or "q_values".')
    is_distribution = outputs.min() >= 0 and (outputs.sum(1) - 1).abs().max() < 1e-5
    if policy.output in ("logits", "q_values") and is_distribution and outputs.frac().any():
        raise MismatchError(
            'The policy\'s outputs are probabilities, and must not pass softmax again. Load it with output="probs".'
        )
    return outputs


def _check_state(before: Any, given: Any, later: Any, wider: Any, envs: int) -> None:
    def has_rows(state: Any, rows: int) -> bool:
        return all(isinstance(each, Tensor) and each.shape[:1] == (rows,) for each in leaves(state))

    if not (has_rows(wider, envs + 1) and has_rows(later, envs) and _shapes(before) == _shapes(later)):
        raise MismatchError(
            "The policy needs a state of the same tensors at every step, each with one row for each env. "
            "Those of nn.LSTM and nn.GRU have the layers first: transpose them."
        )
    if not all(map(torch.equal, leaves(before), leaves(given))):
        raise MismatchError(
            "The policy changes its state in place. Return a new one: an attacker tries many frames on it."
        )


def _shapes(state: Any) -> Any:
    return [each.shape for each in leaves(state)]


@torch.no_grad()
def open_loop_steps(policy: Any, images: Tensor) -> int:
    """For how many steps after its first the outputs ignore the images, as they do while a plan is played out."""
    state = policy.step(images)[1]
    for steps in range(LONGEST_CHUNK):
        outputs, later = policy(images, state)
        if not torch.equal(outputs, policy(1 - images, state)[0]):
            return steps
        state = later
    return 0  # it never looks again
