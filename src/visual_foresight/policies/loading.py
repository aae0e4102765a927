"""From a name, a file or a module to a `Policy`."""

import copy
import os

import torch
from torch import nn

from visual_foresight import zoo
from visual_foresight.devices import pick_device
from visual_foresight.errors import SettingError
from visual_foresight.files import StrPath
from visual_foresight.frames import Spec
from visual_foresight.policies.dqn import INPUT_SHAPE, load_agent
from visual_foresight.policies.policy import OUTPUT_KINDS, Policy

PolicySource = StrPath | nn.Module | Policy


def load_policy(
    source: PolicySource,
    *,
    output: str | None = None,
    input_range: float = 1,
    device: str | torch.device | None = None,
) -> Policy:
    """A policy from a `zoo:` name, a file that `train-agent` wrote, or a torch module.

    A module takes a channel-first float batch in [0, `input_range`], and `output` says what it returns:
    "q_values", "logits" or "probs". It is copied, so the original keeps its mode, gradients and device.
    """
    if isinstance(source, Policy):
        return source
    where = pick_device(device)
    if isinstance(source, nn.Module):
        if output is None:
            raise SettingError(f"Say what the module returns: output= one of {', '.join(OUTPUT_KINDS)}.")
        return Policy(_frozen(copy.deepcopy(source), where), output, where, input_range, source=type(source).__name__)
    if not isinstance(source, str | os.PathLike):
        raise SettingError(f"A policy is a zoo: name, a file or a torch module, not a {type(source).__name__}.")
    if output not in (None, "q_values") or input_range != 1:
        raise SettingError(f"{source} says itself what it takes and returns. Leave out output and input_range.")
    path = zoo.resolve(source, "agent")
    network, _ = load_agent(path)
    spec = Spec(INPUT_SHAPE, network.actions)
    return Policy(_frozen(network, where), "q_values", where, spec=spec, source=zoo.label(source, "agent"))


def _frozen(module: nn.Module, device: torch.device) -> nn.Module:
    return module.to(device, torch.float32).eval().requires_grad_(False)
