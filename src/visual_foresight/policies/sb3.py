"""Stable-Baselines3's zips, read without the library. The pickled objects in their `data` are never loaded."""

import io
import json
import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from visual_foresight.core.errors import FileError, MismatchError
from visual_foresight.core.files import Header, open_zip, under
from visual_foresight.core.spec import Bounds
from visual_foresight.policies import rebuilt
from visual_foresight.policies.checkpoints import listed, load_checkpoint, unwrapped
from visual_foresight.policies.policy import Found
from visual_foresight.policies.sb3_normalised import refuse_normalised
from visual_foresight.policies.sb3_spaces import Cameras, Space, largest_pixel, numbers, printed_spaces

ACTIVATIONS = ("ReLU", "Tanh", "ELU", "GELU", "LeakyReLU", "SiLU", "Mish", "SELU", "Sigmoid", "Softplus", "ReLU6")
EXTRACTORS = {  # for each kind of observation
    "Box": "<class 'stable_baselines3.common.torch_layers.NatureCNN'>",
    "Dict": "<class 'stable_baselines3.common.torch_layers.CombinedExtractor'>",
}
HEADS = {"quantile_net": "QR-DQN", "q_net": "DQN", "lstm_actor": "RecurrentPPO", "action_net": "PPO or A2C"}
LIBRARIES = ("stable_baselines3.", "sb3_contrib.")
# Critics, target networks, exploration noise, and a second name for an extractor that has been read.
NOT_ACTING = re.compile(
    r"((mlp_extractor\.)?value_net|(lstm_)?critic|(q|quantile)_net_target|(vf_|sde_)?features_extractor)\.|log_std$"
)
USE_THE_LIVE_MODEL = "Load it with Stable-Baselines3, and pass the model to load_policy or as file.py:factory."


def read_zip(path: Path, archive: zipfile.ZipFile) -> Found:
    data = json.loads(archive.read("data"))
    stored = archive.read("policy.pth")
    if stored.startswith(b"PK"):
        open_zip(path, inner=io.BytesIO(stored)).close()
    weights = unwrapped(load_checkpoint(io.BytesIO(stored), path))
    try:
        return _rebuild(path, data, weights)
    except MismatchError as error:
        raise FileError(str(error)) from error


def _rebuild(path: Path, data: Header, weights: dict[str, Tensor]) -> Found:
    settings, module = data.get("policy_kwargs") or {}, data["policy_class"].get("__module__", "")
    if not (head := next((name for name in HEADS if under(name, weights)), None)):
        raise FileError(
            f"{path} holds a policy from {module}, not DQN, QR-DQN, PPO, RecurrentPPO or A2C. {USE_THE_LIVE_MODEL}"
        )
    seen = _observations(path, data["observation_space"], HEADS[head])
    kind, standard = ("Box", "CnnPolicy") if isinstance(seen, Space) else ("Dict", "MultiInputPolicy")
    if (custom := settings.get("features_extractor_class", EXTRACTORS[kind])) != EXTRACTORS[kind]:
        raise FileError(f"{path} has the custom feature extractor {_class_name(custom)}. {USE_THE_LIVE_MODEL}")
    if kind == "Box" and module.startswith(LIBRARIES) and not any("features_extractor." in key for key in weights):
        raise FileError(f"{path} is {HEADS[head]} with an MlpPolicy on pixels. {USE_THE_LIVE_MODEL}")
    count, bounds = _actions(path, data["action_space"])
    if settings.get("squash_output") and not data.get("use_sde"):
        raise FileError(f"{path} has squash_output without use_sde. {USE_THE_LIVE_MODEL}")

    divides, gives_q_values = settings.get("normalize_images", True), head in ("q_net", "quantile_net")
    actors = "pi_features_extractor" if under("pi_features_extractor", weights) else "features_extractor"
    try:
        extractor = _extractor(path, weights, f"{head}.features_extractor" if gives_q_values else actors, seen, divides)
        layers = _q_head(path, weights, settings, head, count) if gives_q_values else _actor(path, weights, settings)
        layers += [rebuilt.Squashed(bounds)] if bounds and settings.get("squash_output") else []
        network: nn.Module = nn.Sequential(extractor, *layers)
        if head == "lstm_actor":
            network = rebuilt.Recurrent(extractor, rebuilt.lstm(weights, head), nn.Sequential(*layers))
    except KeyError as error:
        raise FileError(f"{path} is not the standard {standard}: it has no {error}. {USE_THE_LIVE_MODEL}") from error
    if unused := [key for key in weights if not NOT_ACTING.match(key)]:
        raise FileError(f"{path} has weights that {standard} does not use ({listed(unused)}). {USE_THE_LIVE_MODEL}")
    if not module.startswith(LIBRARIES):
        raise FileError(f"{path} has a custom policy class from {module}, with code of its own. {USE_THE_LIVE_MODEL}")

    output = "q_values" if gives_q_values else "actions" if bounds else "logits"
    spread = tuple(weights["log_std"].exp().tolist()) if "log_std" in weights and not data.get("use_sde") else None
    found = Found(network, output, 1, None, "sb3", bounds, spread=spread)
    if isinstance(seen, Space):
        largest = largest_pixel(path, seen)
        refuse_normalised(path, data, [seen], {})
        return found._replace(input_range=1 if divides and seen.is_sb3_image else largest, input_shape=seen.shape)
    others = {key: each for key, each in seen.items() if not each.is_camera}
    refuse_normalised(path, data, [each for each in seen.values() if each.is_camera], others)
    return found._replace(inputs=Cameras(path, seen).inputs)


def _observations(path: Path, seen: Header, algorithm: str) -> Space | dict[str, Space]:
    if (kind := _class_name(seen[":type:"])) == "Dict":
        return printed_spaces(path, seen["spaces"])
    if kind != "Box":
        raise FileError(f"{path} is {algorithm} on {kind} observations; an image, or a Dict with one, is needed.")
    if len(shape := tuple(seen.get("_shape") or seen["shape"])) != 3:
        raise FileError(f"{path} is {algorithm} on vectors of {'x'.join(map(str, shape))}; a pixel policy is needed.")
    lows, highs = (frozenset(numbers(seen.get(f"{end}_repr") or seen[end])) for end in ("low", "high"))
    return Space(shape, seen["dtype"], lows, highs)


class _Combined(nn.Module):
    """CombinedExtractor: the features of each entry, joined in the order of the space."""

    def __init__(self, path: Path, spaces: dict[str, Space], extractors: list[nn.Module], divides: bool) -> None:
        super().__init__()
        self._cameras, self._spaces, self._divides = Cameras(path, spaces), spaces, divides
        self.extractors = nn.ModuleList(extractors)

    def forward(self, obs: Mapping[str, Tensor]) -> Tensor:
        features = []
        for (key, batch), extractor in zip(self._cameras.as_in_spaces(obs).items(), self.extractors, strict=True):
            space = self._spaces[key]
            if space.classes:
                columns = batch.reshape(-1, len(space.classes)).long()
                hot = [columns[:, [i]] == torch.arange(n, device=batch.device) for i, n in enumerate(space.classes)]
                features.append(torch.cat(hot, 1).float())
            else:
                features.append(extractor(batch.float() / (255 if self._divides and space.is_sb3_image else 1)))
        return torch.cat(features, 1)


def _extractor(
    path: Path, weights: dict[str, Tensor], name: str, seen: Space | dict[str, Space], divides: bool
) -> nn.Module:
    if isinstance(seen, Space):
        extractor = _nature_cnn(weights, name)
    else:
        names = [f"{name}.extractors.{key}" for key in seen]
        parts = [_nature_cnn(weights, each) if under(each, weights) else nn.Flatten() for each in names]
        extractor = _Combined(path, seen, parts, divides)
    if unused := under(name, weights):
        raise FileError(f"{path} has weights that NatureCNN does not use ({listed(unused)}). {USE_THE_LIVE_MODEL}")
    return extractor


def _nature_cnn(weights: dict[str, Tensor], name: str) -> nn.Module:
    convolutions = rebuilt.nature_convolutions(weights, f"{name}.cnn")
    return nn.Sequential(*convolutions, rebuilt.linear(weights, f"{name}.linear.0"), nn.ReLU())


def _actor(path: Path, weights: dict[str, Tensor], settings: Header) -> list[nn.Module]:
    activation = _activation(path, settings, "Tanh")
    return [
        *rebuilt.perceptron(weights, "mlp_extractor.shared_net", activation),
        *rebuilt.perceptron(weights, "mlp_extractor.policy_net", activation),
        rebuilt.linear(weights, "action_net"),
    ]


def _q_head(path: Path, weights: dict[str, Tensor], settings: Header, name: str, actions: int) -> list[nn.Module]:
    return [
        *rebuilt.perceptron(weights, f"{name}.{name}", _activation(path, settings, "ReLU"))[:-1],
        *([rebuilt.MeanOfQuantiles(actions)] if name == "quantile_net" else []),
    ]


def _activation(path: Path, settings: Header, default: str) -> Callable[[], nn.Module]:
    written = str(settings.get("activation_fn", default))
    name = _class_name(written)
    if name not in ACTIVATIONS or written not in (default, str(getattr(nn, name))):
        raise FileError(f"{path} has the custom activation {written}. {USE_THE_LIVE_MODEL}")
    activation: Callable[[], nn.Module] = getattr(nn, name)
    return activation


def _actions(path: Path, space: Header) -> tuple[int, Bounds | None]:
    kind = _class_name(space[":type:"])
    if kind == "Discrete" and not int(space.get("start", 0)):
        return int(space["n"]), None
    if kind == "Box" and len(space.get("_shape") or space["shape"]) == 1:
        low, high = numbers(space["low"]), numbers(space["high"])
        return len(low), tuple(zip(low, high, strict=True))
    raise FileError(f"{path} has {kind} actions; Discrete ones from 0, or a Box with one axis, are needed.")


def _class_name(written: str) -> str:
    """Turn `<class 'torch.nn.modules.activation.GELU'>` into `GELU`."""
    return re.sub(r"^.*\.|'>$", "", written)
