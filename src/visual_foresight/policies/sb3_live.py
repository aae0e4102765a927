"""Stable-Baselines3 models that are already in memory. They bring their own code, so any network will do."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from visual_foresight.core.errors import MismatchError
from visual_foresight.core.spec import Bounds, readings
from visual_foresight.policies.copying import copied
from visual_foresight.policies.policy import Found
from visual_foresight.policies.sb3 import ONE_IMAGE, WRAP_IT, largest_pixel

HEADS = ("q_net", "quantile_net", "action_net")
PROBES = 16


def is_live_model(source: object) -> bool:
    return any(kind.__module__.startswith("stable_baselines3.") for kind in type(source).__mro__) and (
        hasattr(source, "policy") or hasattr(source, "predict")
    )


def read_live_model(model: Any) -> Found:
    policy = getattr(model, "policy", model)
    name, seen, actions = f"This {type(model).__name__}", policy.observation_space, policy.action_space
    if hasattr(policy, "lstm_actor"):
        raise MismatchError(f"{name} is recurrent, and only stateless policies can be guarded.")
    if not hasattr(seen, "low"):
        raise MismatchError(f"{name} takes {type(seen).__name__} observations; {ONE_IMAGE}")
    if len(seen.shape) != 3:
        raise MismatchError(f"{name} takes {seen}; a pixel policy is needed.")
    kind = type(actions).__name__
    if kind not in ("Discrete", "Box") or getattr(actions, "start", False) or actions.shape[1:]:
        raise MismatchError(f"{name} has {kind} actions; Discrete ones from 0, or a Box with one axis, are needed.")
    if policy is not model and getattr(model.get_vec_normalize_env(), "norm_obs", False):
        raise MismatchError(f"{name} sees its observations through VecNormalize. {WRAP_IT}")
    largest = largest_pixel(name, str(seen.dtype), set(np.unique(seen.low)), set(np.unique(seen.high)))
    bounds = tuple(zip(actions.low.tolist(), actions.high.tolist(), strict=True)) if actions.shape else None
    output = "actions" if bounds else "logits" if hasattr(policy, "get_distribution") else "q_values"
    layout, optimizers = readings(seen.shape)[0], [getattr(each, "optimizer", None) for each in policy.modules()]
    network = _Live(copied(policy, optimizers), bounds, layout.channels_last).eval()
    if not _acts_as_predict(network, model):
        raise MismatchError(f"{name} has a custom predict(), which acts otherwise than its network. {WRAP_IT}")
    return Found(network, output, largest, layout.stack_shape, "sb3", bounds)


class _Live(nn.Module):
    def __init__(self, policy: Any, bounds: Bounds | None, channels_last: bool) -> None:
        super().__init__()
        self.policy, self.bounds, self._channels_last = policy, bounds, channels_last

    def forward(self, batch: Tensor) -> Any:
        return self.scores(batch.permute(0, 2, 3, 1) if self._channels_last else batch)

    def scores(self, observations: Tensor) -> Any:
        policy: Any = self.policy
        if self.bounds:
            action = policy._predict(observations, deterministic=True)
            low, high = action.new_tensor(self.bounds).T
            return torch.lerp(low, high, (action + 1) / 2) if policy.squash_output else action
        if hasattr(policy, "q_net"):
            return policy.q_net(observations)
        if hasattr(policy, "quantile_net"):
            return policy.quantile_net(observations).mean(1)
        return policy.get_distribution(observations).distribution.logits


@torch.no_grad()
def _acts_as_predict(network: _Live, model: Any) -> bool:
    """The head's outputs are compared too, because on random frames many policies always take one action."""
    policy: Any = network.policy
    twin = policy
    if hasattr(model, "policy"):  # predict() would change the mode of the user's own network
        twin = copy.copy(model)
        twin.policy = policy
    space, rng = policy.observation_space, np.random.default_rng(0)
    frames = (rng.random((PROBES, *space.shape)) * rng.random((PROBES, 1, 1, 1)) * space.high).astype(space.dtype)
    heads: list[Tensor] = []
    head = next((getattr(policy, name) for name in HEADS if hasattr(policy, name)), nn.Identity())
    with head.register_forward_hook(lambda _, __, outputs: heads.append(outputs.clone())):
        ours = network.scores(torch.as_tensor(frames, device=policy.device).float()).cpu().numpy()
        theirs = twin.predict(frames, deterministic=True)[0]
    ours = ours.clip(*np.transpose(network.bounds)) if network.bounds else ours.argmax(1)
    return np.allclose(ours, theirs, atol=1e-3) and (not heads or torch.allclose(heads[0], heads[-1], 1e-4, 1e-6))
