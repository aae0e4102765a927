"""From a name, a file, a module, a model or a function to a `Policy`."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from visual_foresight import zoo
from visual_foresight.core import protocols, user_code
from visual_foresight.core.devices import default_modes, pick_device
from visual_foresight.core.errors import MismatchError, SettingError
from visual_foresight.core.folders import checksum
from visual_foresight.core.protocols import leaves, map_rows
from visual_foresight.policies import hub, sb3_live
from visual_foresight.policies.chunks import Chunked
from visual_foresight.policies.copying import copied, frozen
from visual_foresight.policies.policy import OUTPUT_KINDS, Found, Policy
from visual_foresight.policies.programs import Exported
from visual_foresight.policies.reading import read_policy

PolicySource = Any  # what `load_policy` takes


@default_modes()
def load_policy(
    source: PolicySource,
    *,
    output: str | None = None,
    input_range: float | None = None,
    trust: bool = False,
    chunk: int | None = None,
    sample: bool = False,
    device: str | torch.device | None = None,
) -> Policy:
    """Load a policy. A module is copied, so the original keeps its mode, gradients and device.

    Args:
        source: A torch module, a Stable-Baselines3 model, a function, `zoo:pong`, `hf:owner/name`, `file.py:factory`,
            or a file of ours, SB3, CleanRL, ONNX, TorchScript or torch.export.
        output: What the source returns: "q_values", "logits", "probs", or "actions" for a continuous policy.
            It is needed only if the source does not say, and contradicting the source is an error.
        input_range: The source takes a channel-first float batch from 0 to this: 1 or 255. It is 1 unless the
            source says otherwise, and contradicting the source is an error.
        trust: Allow TorchScript and torch.export files, which run code when they are opened.
        chunk: The source plans several actions at once, as (batch, planned steps, actions). This many of them are
            played before it plans again.
        sample: Draw each action from the policy's distribution, in place of taking the best one.
        device: Where the policy runs; the best device present unless given.

    Returns:
        A `Policy`. One that is passed in is returned as it is, or as a copy if an option changes it.

    Example:
        >>> network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4 * 84 * 84, 6))
        >>> vf.load_policy(network, output="logits").output
        'logits'
    """
    if user_code.code_file(source):
        source = user_code.factory(source)()
    if isinstance(source, Policy):
        _refuse_contradictions(source, source.source or "The policy", output=output, input_range=input_range)
        return _playing(source if device is None else _moved(source, pick_device(device)), chunk, sample)
    where = pick_device(device)
    found, name = _find(source, output, trust, where)
    _refuse_contradictions(found, name, output=output, input_range=input_range)
    if not (output := output or found.output):
        raise SettingError(f"Say what {name} returns: output= (or --output) one of {', '.join(OUTPUT_KINDS)}.")
    network = frozen(found.network, where) if isinstance(found.network, nn.Module) else found.network
    input_range = next(each for each in (input_range, found.input_range, 1) if each is not None)
    file = ((path := policy_file(source)), checksum(path)) if isinstance(source, str | os.PathLike) else None
    known: dict[str, Any] = found._asdict() | {"network": network, "output": output, "input_range": input_range}
    return _playing(Policy(**known, device=where, source=name, file=file), chunk, sample)


def _playing(policy: Policy, chunk: int | None, sample: bool) -> Policy:
    if chunk is not None:
        if policy.has_memory:
            raise SettingError(f"{policy.source} has a state of its own, so it must play out its chunks itself.")
        policy = replace(policy, network=Chunked(policy.network, chunk), _probed={})
    return replace(policy, sample=True) if sample and not policy.sample else policy


def policy_file(source: str | os.PathLike[str]) -> Path:
    """The file behind a policy's name."""
    if hub.is_name(source):
        return hub.download(str(source))
    return user_code.code_file(source) or zoo.resolve(source, "agent")


def _refuse_contradictions(source: Found | Policy, name: str, **options: object) -> None:
    for option, given in options.items():
        if given is not None and (known := getattr(source, option)) not in (None, given):
            raise SettingError(f"{name} says itself that its {option} is {known}, not {given}. Leave out {option}.")


def _moved(policy: Policy, device: torch.device) -> Policy:
    if device == policy.device:
        return policy
    network = policy.network
    if isinstance(network, nn.Module):
        network = frozen(
            Exported(network.archive, device) if isinstance(network, Exported) else copied(network), device
        )
    return replace(policy, network=network, device=device)


def _find(source: PolicySource, output: str | None, trust: bool, device: torch.device) -> tuple[Found, str]:
    if isinstance(source, str | os.PathLike):
        name = str(source) if hub.is_name(source) else zoo.label(source, "agent")
        return read_policy(policy_file(source), output, trust, device), name
    name = getattr(source, "__name__", type(source).__name__)
    if sb3_live.is_live_model(source):
        return sb3_live.read_live_model(source), name
    if isinstance(source, protocols.Policy):
        return Found(copied(source) if isinstance(source, nn.Module) else source), name
    if isinstance(source, nn.Module):
        for layer in source.modules():
            if isinstance(layer, nn.RNNBase | nn.RNNCellBase):
                raise MismatchError(
                    f"{name} is recurrent ({type(layer).__name__}), so it needs `initial_state(envs)`, and a call that "
                    "takes and returns the state."
                )
        return Found(copied(source)), name
    if callable(source):
        return Found(_as_network(source)), name
    raise SettingError(f"A policy is a name, a file, a torch module, an SB3 model or a function, not a {name}.")


def _as_network(function: Callable[[Any], Any]) -> Callable[[Any], Tensor]:
    def network(obs: Any) -> Any:
        batches = [each for each in leaves(obs) if isinstance(each, Tensor)]
        try:
            outputs = function(obs)
        except RuntimeError:
            if not any(each.requires_grad for each in batches):
                raise
            outputs = function(map_rows(Tensor.detach, obs))  # it leaves torch, so it has no gradients to give
        if isinstance(outputs, tuple | dict):
            return outputs
        return torch.as_tensor(outputs).to(batches[0].device, torch.float32)

    return network
