"""Stable-Baselines3: its zips, read without unpickling and without the library, and its live models."""

import io
import json
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from visual_foresight.errors import FileError, MismatchError
from visual_foresight.files import Header, open_zip, under
from visual_foresight.policies import rebuilt
from visual_foresight.policies.copying import copied
from visual_foresight.policies.found import Found
from visual_foresight.policies.state_dicts import load_weights
from visual_foresight.spec import Bounds

ACTIVATIONS = ("ReLU", "Tanh", "ELU", "GELU", "LeakyReLU", "SiLU", "Mish", "SELU", "Sigmoid", "Softplus", "ReLU6")
USE_THE_LIVE_MODEL = "Load it with Stable-Baselines3, and pass the model to load_policy or as file.py:factory."


def read_zip(path: Path, archive: zipfile.ZipFile) -> Found:
    data = json.loads(archive.read("data"))
    stored = archive.read("policy.pth")
    if stored.startswith(b"PK"):
        open_zip(path, inner=io.BytesIO(stored)).close()
    weights = load_weights(io.BytesIO(stored), path)
    settings, seen = data.get("policy_kwargs") or {}, data["observation_space"]
    algorithm = _algorithm(path, data["policy_class"].get("__module__", ""), weights)
    if "Box" not in seen[":type:"]:
        raise FileError(
            f"{path} is {algorithm} on {_class_name(seen[':type:'])} observations; a pixel policy is needed."
        )
    shape = tuple(seen.get("_shape") or seen["shape"])
    if len(shape) != 3:
        raise FileError(f"{path} is {algorithm} on vectors of {'x'.join(map(str, shape))}; a pixel policy is needed.")
    extractor = _class_name(settings.get("features_extractor_class", "NatureCNN"))
    if extractor != "NatureCNN":
        raise FileError(f"{path} has the custom feature extractor {extractor}. {USE_THE_LIVE_MODEL}")
    if not any(".cnn." in key for key in weights):
        raise FileError(f"{path} is {algorithm} with an MlpPolicy on pixels. {USE_THE_LIVE_MODEL}")
    count, bounds = _actions(path, data["action_space"])

    if algorithm == "PPO or A2C":
        layers, output = _actor(path, weights, settings, bounds), "actions" if bounds else "logits"
    else:
        name = "q_net" if algorithm == "DQN" else "quantile_net"
        online = under(name, weights)
        head = rebuilt.perceptron(online, name, _activation(path, settings, "ReLU"))[:-1]
        layers, output = [*_extractor(online, "features_extractor"), *head], "q_values"
        if algorithm == "QR-DQN":
            layers.append(rebuilt.MeanOfQuantiles(count))
    # It divides by 255 only if the space says that these are bytes. Either way, it was given the env's own numbers.
    undivided = seen["dtype"] == "uint8" and not settings.get("normalize_images", True)
    return Found(nn.Sequential(*layers), output, 255 if undivided else 1, shape, "sb3", bounds)


def is_live_model(source: object) -> bool:
    return any(kind.__module__.startswith("stable_baselines3.") for kind in type(source).__mro__) and (
        hasattr(source, "policy") or hasattr(source, "predict")
    )


def read_live_model(model: Any) -> Found:
    policy = getattr(model, "policy", model)
    name, shape, actions = type(model).__name__, policy.observation_space.shape, policy.action_space
    if hasattr(policy, "lstm_actor"):
        raise MismatchError(f"This {name} is recurrent, and only stateless policies can be guarded.")
    if shape is None or len(shape) != 3:
        raise MismatchError(f"This {name} takes {policy.observation_space}; a pixel policy is needed.")
    if type(actions).__name__ not in ("Discrete", "Box"):
        raise MismatchError(f"This {name} has {type(actions).__name__} actions; Discrete or Box ones are needed.")
    bounds = tuple(zip(actions.low.tolist(), actions.high.tolist(), strict=True)) if actions.shape else None
    output = "actions" if bounds else "logits" if hasattr(policy, "get_distribution") else "q_values"
    network = _Live(copied(policy, [each.optimizer for each in policy.modules() if hasattr(each, "optimizer")]), bounds)
    return Found(network, output, 255 if policy.observation_space.dtype == "uint8" else 1, shape, "sb3", bounds)


class _Live(nn.Module):
    def __init__(self, policy: Any, bounds: Bounds | None) -> None:
        super().__init__()
        self.policy, self._bounds = policy, bounds

    def forward(self, batch: Tensor) -> Any:
        policy: Any = self.policy
        if self._bounds:
            action = policy._predict(batch, deterministic=True)
            low, high = action.new_tensor(self._bounds).T
            return torch.lerp(low, high, (action + 1) / 2) if policy.squash_output else action
        if hasattr(policy, "q_net"):
            return policy.q_net(batch)
        if hasattr(policy, "quantile_net"):
            return policy.quantile_net(batch).mean(1)
        return policy.get_distribution(batch).distribution.logits


def _algorithm(path: Path, module: str, weights: dict[str, Tensor]) -> str:
    if any("lstm" in key for key in weights):
        raise FileError(f"{path} holds a recurrent (LSTM) policy, and only stateless policies can be guarded.")
    for prefix, name in (("quantile_net.", "QR-DQN"), ("q_net.", "DQN"), ("action_net.", "PPO or A2C")):
        if any(key.startswith(prefix) for key in weights):
            return name
    raise FileError(f"{path} holds a policy from {module}, not DQN, QR-DQN, PPO or A2C. {USE_THE_LIVE_MODEL}")


def _actor(path: Path, weights: dict[str, Tensor], settings: Header, bounds: Bounds | None) -> list[nn.Module]:
    activation = _activation(path, settings, "Tanh")
    own = "pi_features_extractor" if under("pi_features_extractor", weights) else "features_extractor"
    return [
        *_extractor(weights, own),
        *rebuilt.perceptron(weights, "mlp_extractor.shared_net", activation),
        *rebuilt.perceptron(weights, "mlp_extractor.policy_net", activation),
        rebuilt.linear(weights, "action_net"),
        *([rebuilt.Squashed(bounds)] if bounds and settings.get("squash_output") else []),
    ]


def _extractor(weights: dict[str, Tensor], name: str) -> list[nn.Module]:
    return [
        *rebuilt.nature_convolutions(weights, f"{name}.cnn"),
        rebuilt.linear(weights, f"{name}.linear.0"),
        nn.ReLU(),
    ]


def _activation(path: Path, settings: Header, default: str) -> Callable[[], nn.Module]:
    written = str(settings.get("activation_fn", default))
    name = _class_name(written)
    if name not in ACTIVATIONS or (written != default and "torch.nn." not in written):
        raise FileError(f"{path} has the custom activation {name}. {USE_THE_LIVE_MODEL}")
    activation: Callable[[], nn.Module] = getattr(nn, name)
    return activation


def _actions(path: Path, space: Header) -> tuple[int, Bounds | None]:
    kind = _class_name(space[":type:"])
    if kind == "Discrete" and not int(space.get("start", 0)):
        return int(space["n"]), None
    if kind == "Box" and len(space.get("_shape") or space["shape"]) == 1:
        low, high = ([float(number) for number in space[end].strip("[]").split()] for end in ("low", "high"))
        return len(low), tuple(zip(low, high, strict=True))
    raise FileError(f"{path} has {kind} actions; Discrete ones from 0, or a Box with one axis, are needed.")


def _class_name(written: str) -> str:
    """`<class 'torch.nn.modules.activation.GELU'>` to `GELU`."""
    return re.sub(r"^.*\.|'>$", "", written)
