"""Weights without their code. CleanRL's say what network they belong to by their keys; others do not."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from visual_foresight.core.errors import FileError
from visual_foresight.policies import rebuilt
from visual_foresight.policies.checkpoints import BUILD_IT_YOURSELF, listed, unwrapped
from visual_foresight.policies.policy import Found

FIRST_LAYER = re.compile(r"(.*[./]|)network\.0\.weight")
TRAINING_STATE = re.compile(
    r"(?<!actor)(?<!actor_)critic|target|optim|(^|[./])(n_averaged|(global_)?step|epoch)$", re.IGNORECASE
)
LAYER = re.compile(r"(weight|bias|running_mean)$")
NORMALISER = re.compile(r"\bob(s|servation)?_?(rms|norm|mean|std|var)|normali[sz]er", re.IGNORECASE)


def read_state_dict(path: Path, stored: Mapping[str, object]) -> Found:
    """The network's keys may have any prefix, and lie beside other training state."""
    weights = unwrapped(stored)
    if any("lstm" in key.lower() or "weight_hh" in key for key in weights):
        raise FileError(f"{path} holds a recurrent policy, and only stateless policies can be guarded.")
    prefix, *copies = _online_networks(path, weights)
    own = _below(prefix, weights)
    try:
        layers = [*rebuilt.nature_convolutions(own, "network"), rebuilt.linear(own, "network.7"), nn.ReLU()]
        is_actor = "actor.weight" in own
        layers.append(rebuilt.linear(own, "actor" if is_actor else "network.9"))
    except KeyError as error:
        raise FileError(f"{path} is not CleanRL's Atari network: it has no {error}. So {BUILD_IT_YOURSELF}.") from error
    if "atoms" in own and not is_actor:
        layers.append(rebuilt.MeanOverAtoms(own.pop("atoms")))

    # Any tensor of the network's own state dict may act. Elsewhere in the file, only layers and normalisers do.
    others = [key for key in weights if not key.startswith((prefix, *copies))]
    unused = [*own, *(key for key in others if LAYER.search(key) or _container(key) == _container(prefix))]
    unused += [key for key in stored if NORMALISER.search(key) and not re.search("rew|ret", key)]
    if unused := [key for key in dict.fromkeys(unused) if not TRAINING_STATE.search(key)]:
        raise FileError(f"{path} holds {listed(unused)}, which CleanRL's network does not use: {BUILD_IT_YOURSELF}.")
    return Found(nn.Sequential(*layers), "logits" if is_actor else "q_values", 1, preprocessing="cleanrl")


def _online_networks(path: Path, weights: dict[str, Tensor]) -> list[str]:
    """The prefixes of the acting network and of its exact copies."""
    prefixes = [match[1] for key in weights if (match := FIRST_LAYER.fullmatch(key))]
    if not prefixes:
        what = f"weights ({listed(weights)}) without their network" if weights else "no weights"
        raise FileError(f"{path} holds {what}: {BUILD_IT_YOURSELF}.")
    prefixes = [each for each in prefixes if not TRAINING_STATE.search(each)] or prefixes
    first, *others = (_below(each, weights) for each in prefixes)
    for other in others:
        if other.keys() != first.keys() or not all(torch.equal(other[key], first[key]) for key in first):
            names = listed(each[:-1] or "the top level" for each in prefixes)
            raise FileError(f"{path} holds several networks that differ ({names}). Save the one that acts by itself.")
    return prefixes


def _below(prefix: str, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}


def _container(key: str) -> str:
    return key.rpartition("/")[0]
