"""Predictors by name, and in files."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from visual_foresight.core.errors import SettingError, choose
from visual_foresight.core.files import Header, StrPath, load_tensors, prefixed, reading, save_tensors, under
from visual_foresight.core.spec import Spec
from visual_foresight.predictors.autoencoder import Autoencoder
from visual_foresight.predictors.base import Predictor
from visual_foresight.predictors.compact import CompactPredictor
from visual_foresight.predictors.enlarged import EnlargedFlowPredictor, EnlargedPredictor
from visual_foresight.predictors.flow import FlowPredictor
from visual_foresight.predictors.paper import PaperPredictor

Network = FlowPredictor | CompactPredictor | PaperPredictor | Autoencoder  # those that are trained

PREDICTORS: dict[str, type[Network | EnlargedPredictor]] = {
    "flow": FlowPredictor,
    "compact": CompactPredictor,
    "enlarged": EnlargedPredictor,
    "enlarged_flow": EnlargedFlowPredictor,
    "paper": PaperPredictor,
    "autoencoder": Autoencoder,
}


def build_predictor(kind: str, spec: Spec, settings: Mapping[str, Any] | None = None) -> Network:
    network: Any = choose("predictor", kind, PREDICTORS)
    built: Network = network(spec, network.Config(**settings or {}))
    return built


def pack_predictor(predictor: Predictor, spec: Spec) -> tuple[Header, dict[str, Tensor]]:
    """The header entries and tensors that predictor files, their checkpoints and guard files share."""
    for kind, network in PREDICTORS.items():
        if isinstance(predictor, network) and type(predictor) is network:
            header = {"spec": asdict(spec), "predictor": {"kind": kind, **asdict(predictor.config)}}
            return header, prefixed("predictor", predictor.state_dict())
    raise SettingError(f"A {type(predictor).__name__} cannot be saved: files hold no code, only built-in predictors.")


def unpack_predictor(header: Header, tensors: Mapping[str, Tensor]) -> tuple[Network, Spec]:
    spec, settings = Spec(**header["spec"]), dict(header["predictor"])
    kind, weights = settings.pop("kind"), under("predictor", tensors)
    with torch.device("meta"):  # a header must not make us allocate what the file does not hold
        for name, described in build_predictor(kind, spec, settings).state_dict().items():
            if weights[name].shape != described.shape:
                raise ValueError(f"its tensor {name} does not fit its header")
    with torch.random.fork_rng(devices=[]):
        predictor = build_predictor(kind, spec, settings)
    predictor.load_state_dict(weights)
    return predictor, spec


def save_predictor(path: StrPath, predictor: Predictor, spec: Spec, env: Header, training: Header) -> None:
    header, tensors = pack_predictor(predictor, spec)
    save_tensors(path, "predictor", header | {"env": env, "training": training}, tensors)


def start_from(network: Network, source: Network | EnlargedPredictor, is_same_env: bool) -> None:
    """Take the weights that fit. Those that stand for places and actions mean nothing in another env."""
    theirs = (source.small if isinstance(source, EnlargedPredictor) else source).state_dict()
    left_out = ("background",) if is_same_env else ("background", "position", "action_encoder")
    taken = {
        name: theirs[name]
        for name, ours in network.state_dict().items()
        if name in theirs and theirs[name].shape == ours.shape and not any(each in name for each in left_out)
    }
    if not taken:
        raise SettingError("The predictor to start from is of another kind, and none of its weights fit.")
    network.load_state_dict(taken, strict=False)


def load_predictor(path: StrPath) -> tuple[Network, Spec, Header]:
    """Load a predictor from a predictor file or a guard file."""
    header, tensors = load_tensors(path, "predictor", "guard")
    with reading(path):
        predictor, spec = unpack_predictor(header, tensors)
        return predictor.eval().requires_grad_(False), spec, {"env": header["env"], "training": header["training"]}
