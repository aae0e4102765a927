"""Stable-Baselines3 models that are already in memory. They bring their own code, so any network will do."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from visual_foresight.core.errors import MismatchError
from visual_foresight.core.observations import map_entries
from visual_foresight.core.spec import Bounds, readings
from visual_foresight.policies import rebuilt
from visual_foresight.policies.copying import copied
from visual_foresight.policies.policy import Found
from visual_foresight.policies.rebuilt import Memory, transposed
from visual_foresight.policies.sb3_spaces import WRAP_IT, Cameras, Space, largest_pixel, live_space

HEADS = ("q_net", "quantile_net", "action_net")
PROBES = 16


def is_live_model(source: object) -> bool:
    return any(kind.__module__.startswith("stable_baselines3.") for kind in type(source).__mro__) and (
        hasattr(source, "policy") or hasattr(source, "predict")
    )


def read_live_model(model: Any) -> Found:
    policy = getattr(model, "policy", model)
    name, seen, actions = f"This {type(model).__name__}", policy.observation_space, policy.action_space
    is_dict = isinstance(getattr(seen, "spaces", None), Mapping)
    if not (is_dict or hasattr(seen, "low")):
        raise MismatchError(
            f"{name} takes {type(seen).__name__} observations; an image, or a Dict with one, is needed."
        )
    if not is_dict and len(seen.shape) != 3:
        raise MismatchError(f"{name} takes {seen}; a pixel policy is needed.")
    kind = type(actions).__name__
    if kind not in ("Discrete", "Box") or getattr(actions, "start", False) or actions.shape[1:]:
        raise MismatchError(f"{name} has {kind} actions; Discrete ones from 0, or a Box with one axis, are needed.")
    if policy is not model and getattr(model.get_vec_normalize_env(), "norm_obs", False):
        raise MismatchError(f"{name} sees its observations through VecNormalize. {WRAP_IT}")
    bounds = tuple(zip(actions.low.tolist(), actions.high.tolist(), strict=True)) if actions.shape else None
    output = "actions" if bounds else "logits" if hasattr(policy, "get_distribution") else "q_values"

    spaces = map_entries(lambda each: live_space(name, each), seen.spaces if is_dict else seen)
    convert: Callable[[Any], Any]
    if is_dict:
        cameras = Cameras(name, spaces)
        convert, largest, shape, inputs = cameras.as_in_spaces, 1.0, None, cameras.inputs
    else:
        layout, largest, inputs = readings(seen.shape)[0], largest_pixel(name, spaces), None
        convert, shape = _channels_last if layout.channels_last else nn.Identity(), layout.stack_shape
    own = copied(policy, [getattr(each, "optimizer", None) for each in policy.modules()])
    network = (_LiveRecurrent if hasattr(policy, "lstm_actor") else _Live)(own, bounds, convert).eval()
    if not _acts_as_predict(network, model, spaces):
        raise MismatchError(f"{name} has a custom predict(), which acts otherwise than its network. {WRAP_IT}")
    return Found(network, output, largest, shape, "sb3", bounds, inputs, _spread(own))


class _Live(nn.Module):
    def __init__(self, policy: Any, bounds: Bounds | None, convert: Callable[[Any], Any]) -> None:
        super().__init__()
        self.policy, self.bounds, self._convert = policy, bounds, convert

    def forward(self, obs: Any, *state: Memory) -> Any:
        return self.scores(self._convert(obs), *state)

    def scores(self, obs: Any, *state: Memory) -> Any:
        policy: Any = self.policy
        if self.bounds:
            return self._rescaled(policy._predict(obs, deterministic=True))
        if hasattr(policy, "q_net"):
            return policy.q_net(obs)
        if hasattr(policy, "quantile_net"):
            return policy.quantile_net(obs).mean(1)
        return policy.get_distribution(obs).distribution.logits

    def _rescaled(self, action: Tensor) -> Tensor:
        if not self.policy.squash_output:
            return action
        low, high = action.new_tensor(self.bounds).T
        return torch.lerp(low, high, (action + 1) / 2)


class _LiveRecurrent(_Live):
    def __init__(self, policy: Any, bounds: Bounds | None, convert: Callable[[Any], Any]) -> None:
        super().__init__(policy, bounds, convert)
        if type(lstm := policy.lstm_actor) is nn.LSTM and not (lstm.bidirectional or lstm.proj_size):
            policy.lstm_actor = rebuilt.lstm(lstm.state_dict(prefix="lstm."), "lstm")

    def initial_state(self, envs: int) -> Memory:
        layers, _, size = self.policy.lstm_hidden_state_shape
        zeros = next(self.parameters()).new_zeros(envs, layers, size)
        return zeros, zeros.clone()

    def scores(self, obs: Any, *state: Memory) -> Any:
        memory, starts = transposed(state[0]), torch.zeros_like(state[0][0][:, 0, 0])  # the caller resets the state
        if self.bounds:
            action, memory = self.policy._predict(obs, memory, starts, deterministic=True)
            return self._rescaled(action), transposed(memory)
        distribution, memory = self.policy.get_distribution(obs, memory, starts)
        return distribution.distribution.logits, transposed(memory)


def _channels_last(batch: Tensor) -> Tensor:
    return batch.permute(0, 2, 3, 1)


def _spread(policy: Any) -> tuple[float, ...] | None:
    """A plain Gaussian's standard deviation. It is that of the last probes: a subclass may not use `log_std`."""
    gaussian: Any = getattr(policy, "action_dist", None)
    if type(gaussian).__name__ != "DiagGaussianDistribution" or policy.squash_output:
        return None
    spreads = getattr(getattr(gaussian, "distribution", None), "scale", None)
    return tuple(spreads[0].tolist()) if spreads is not None and (spreads == spreads[0]).all() else None


@torch.no_grad()
def _acts_as_predict(network: _Live, model: Any, spaces: Space | dict[str, Space]) -> bool:
    """The head's outputs are compared too, because on random frames many policies always take one action."""
    policy: Any = network.policy
    twin = policy
    if hasattr(model, "policy"):  # predict() would change the mode of the user's own network
        twin = copy.copy(model)
        twin.policy = policy
    rng = np.random.default_rng(0)
    probes = map_entries(lambda each: _probes(each, rng), spaces)
    batch = map_entries(lambda each: torch.as_tensor(each, device=policy.device), probes)
    batch = map_entries(lambda rows, space: rows.float() if space.lows else rows, batch, spaces)
    heads: list[Tensor] = []
    head = next((getattr(policy, name) for name in HEADS if hasattr(policy, name)), nn.Identity())
    with head.register_forward_hook(lambda _, __, outputs: heads.append(outputs.clone())):
        if isinstance(network, _LiveRecurrent):
            state = network.scores(batch, network.initial_state(PROBES))[1]
            heads.clear()
            ours, memory = network.scores(batch, state)[0], tuple(each.cpu().numpy() for each in transposed(state))
            theirs = twin.predict(probes, state=memory, episode_start=np.zeros(PROBES, bool), deterministic=True)[0]
        else:
            ours, theirs = network.scores(batch), twin.predict(probes, deterministic=True)[0]
    ours = ours.cpu().numpy()
    ours = ours.clip(*np.transpose(network.bounds)) if network.bounds else ours.argmax(1)
    return np.allclose(ours, theirs, atol=1e-3) and (not heads or torch.allclose(heads[0], heads[-1], 1e-4, 1e-6))


def _probes(space: Space, rng: np.random.Generator) -> Any:
    shares = rng.random((PROBES, *space.shape))
    if not space.lows:
        return (shares * (space.classes or 2)).astype(space.dtype)
    largest = min(max(space.highs), 255) if len(space.shape) > 1 else 1
    return (shares * rng.random((PROBES, *[1] * len(space.shape))) * largest).astype(space.dtype)
