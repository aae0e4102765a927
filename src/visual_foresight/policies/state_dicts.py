"""Files of bare weights. CleanRL's say what network they belong to by their keys; others do not."""

import pickle
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import torch
from torch import Tensor, nn

from visual_foresight.errors import FileError
from visual_foresight.policies import rebuilt
from visual_foresight.policies.found import Found

CLEANRL_TRUNK = {f"network.{index}.{part}" for index in (0, 2, 4, 7) for part in ("weight", "bias")}
CLEANRL_HEADS = {
    "dqn": {"network.9.weight", "network.9.bias"},
    "c51": {"network.9.weight", "network.9.bias", "atoms"},
    "ppo": {"actor.weight", "actor.bias", "critic.weight", "critic.bias"},
}
BUILD_IT_YOURSELF = "write a function that builds the network and loads its weights, and give it as file.py:factory"


def load_weights(file: Path | IO[bytes], path: Path) -> dict[str, Tensor]:
    """Nothing in the file is run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            stored = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if not (named := re.search(r"GLOBAL ([\w.]+)", str(error))):
            raise FileError(f"{path} is damaged, or holds more than weights.") from error
        raise FileError(
            f"{path} is a pickle of {named[1]}, and opening it would run code. Where you trust it, export it with "
            f"torch.save(module.state_dict(), FILE); then {BUILD_IT_YOURSELF}."
        ) from error
    if isinstance(stored, Mapping):
        stored = stored.get("model_weights", stored)
    if not isinstance(stored, Mapping) or not all(isinstance(value, Tensor) for value in stored.values()):
        raise FileError(f"{path} holds a {type(stored).__name__} that is not a state dict: {BUILD_IT_YOURSELF}.")
    return {str(key): value for key, value in stored.items()}


def read_state_dict(path: Path, weights: Mapping[str, Tensor]) -> Found:
    kind = next((kind for kind, head in CLEANRL_HEADS.items() if set(weights) == CLEANRL_TRUNK | head), None)
    if any("lstm" in key.lower() or "weight_hh" in key for key in weights):
        raise FileError(f"{path} holds a recurrent policy, and only stateless policies can be guarded.")
    if kind is None:
        keys = ", ".join(list(weights)[:3])
        raise FileError(f"{path} holds weights ({keys}, ...) without their network: {BUILD_IT_YOURSELF}.")
    layers = [*rebuilt.nature_convolutions(weights, "network"), rebuilt.linear(weights, "network.7"), nn.ReLU()]
    layers.append(rebuilt.linear(weights, "actor" if kind == "ppo" else "network.9"))
    if kind == "c51":
        layers.append(rebuilt.MeanOverAtoms(weights["atoms"]))
    return Found(nn.Sequential(*layers), "logits" if kind == "ppo" else "q_values", 1, preprocessing="cleanrl")
