"""Stable-Baselines3's zips, read without the library. The pickled objects in their `data` are never loaded."""

import base64
import io
import json
import pickletools
import re
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from visual_foresight.core.errors import FileError, MismatchError
from visual_foresight.core.files import Header, open_zip, under
from visual_foresight.core.spec import Bounds
from visual_foresight.policies import rebuilt
from visual_foresight.policies.checkpoints import listed, load_checkpoint, unwrapped
from visual_foresight.policies.policy import Found

ACTIVATIONS = ("ReLU", "Tanh", "ELU", "GELU", "LeakyReLU", "SiLU", "Mish", "SELU", "Sigmoid", "Softplus", "ReLU6")
NATURE_CNN = "<class 'stable_baselines3.common.torch_layers.NatureCNN'>"
LIBRARIES = ("stable_baselines3.", "sb3_contrib.")
# Critics, target networks, exploration noise, and a second name for an extractor that has been read.
NOT_ACTING = re.compile(
    r"((mlp_extractor\.)?value_net|(q|quantile)_net_target|(vf_|sde_)?features_extractor)\.|log_std$"
)
USE_THE_LIVE_MODEL = "Load it with Stable-Baselines3, and pass the model to load_policy or as file.py:factory."
WRAP_IT = "Pass a function that turns pixels in [0, 1] into the model's input and returns the scores of its actions."
ONE_IMAGE = "only a single image (a Box space) is supported so far."


def read_zip(path: Path, archive: zipfile.ZipFile) -> Found:
    data = json.loads(archive.read("data"))
    stored = archive.read("policy.pth")
    if stored.startswith(b"PK"):
        open_zip(path, inner=io.BytesIO(stored)).close()
    weights = unwrapped(load_checkpoint(io.BytesIO(stored), path))
    settings, seen = data.get("policy_kwargs") or {}, data["observation_space"]
    module = data["policy_class"].get("__module__", "")
    algorithm = _algorithm(path, module, weights)
    if (space := _class_name(seen[":type:"])) != "Box":
        raise FileError(f"{path} is {algorithm} on {space} observations; {ONE_IMAGE}")
    shape = tuple(seen.get("_shape") or seen["shape"])
    if len(shape) != 3:
        raise FileError(f"{path} is {algorithm} on vectors of {'x'.join(map(str, shape))}; a pixel policy is needed.")
    if (extractor := settings.get("features_extractor_class", NATURE_CNN)) != NATURE_CNN:
        raise FileError(f"{path} has the custom feature extractor {_class_name(extractor)}. {USE_THE_LIVE_MODEL}")
    if module.startswith(LIBRARIES) and not any("features_extractor." in key for key in weights):
        raise FileError(f"{path} is {algorithm} with an MlpPolicy on pixels. {USE_THE_LIVE_MODEL}")
    count, bounds = _actions(path, data["action_space"])
    if settings.get("squash_output") and not data.get("use_sde"):
        raise FileError(f"{path} has squash_output without use_sde. {USE_THE_LIVE_MODEL}")

    try:
        if algorithm == "PPO or A2C":
            layers, output = _actor(path, weights, settings, bounds), "actions" if bounds else "logits"
        else:
            layers, output = _q_network(path, weights, settings, count), "q_values"
    except KeyError as error:
        raise FileError(f"{path} is not the standard CnnPolicy: it has no {error}. {USE_THE_LIVE_MODEL}") from error
    if unused := [key for key in weights if not NOT_ACTING.match(key)]:
        raise FileError(f"{path} has weights that CnnPolicy does not use ({listed(unused)}). {USE_THE_LIVE_MODEL}")
    if not module.startswith(LIBRARIES):
        raise FileError(f"{path} has a custom policy class from {module}, with code of its own. {USE_THE_LIVE_MODEL}")
    return Found(nn.Sequential(*layers), output, _input_range(path, data, settings), shape, "sb3", bounds)


def largest_pixel(name: object, dtype: str, lows: set[float], highs: set[float]) -> float:
    """The number that the model's env gave for a pixel that is 1 to us."""
    if dtype == "uint8":
        return 255
    if lows != {0} or highs not in ({1}, {255}):
        raise MismatchError(
            f"{name} takes {dtype} observations from {min(lows):g} to {max(highs):g}, not pixels from 0 to 1 or "
            f"from 0 to 255. A wrapper such as VecNormalize may have scaled them. {WRAP_IT}"
        )
    return int(max(highs))


def _input_range(path: Path, data: Header, settings: Header) -> float:
    seen = data["observation_space"]
    lows, highs = (set(_numbers(seen.get(f"{end}_repr") or seen[end])) for end in ("low", "high"))
    try:
        largest = largest_pixel(path, seen["dtype"], lows, highs)
    except MismatchError as error:
        raise FileError(str(error)) from error
    if data.get("_last_original_obs") and _has_negative_floats(data["_last_obs"]):
        raise FileError(f"{path} saw its observations through VecNormalize, which is not in the zip. {WRAP_IT}")
    is_divided = (seen["dtype"], lows, highs) == ("uint8", {0}, {255}) and settings.get("normalize_images", True)
    return 1 if is_divided else largest


def _has_negative_floats(array: Header) -> bool:
    """Pixels have none, unless they were normalised. The array's pickle is only scanned for its type and bytes."""
    parts = [part for _, part, _ in pickletools.genops(base64.b64decode(array[":serialized:"]))]
    dtype = next((part for part in parts if part in ("f4", "f8")), "u1")
    pixels = max((part for part in parts if isinstance(part, bytes | bytearray)), key=len)
    return bool((np.frombuffer(pixels, dtype) < 0).any())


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
        *_extractor(path, weights, own),
        *rebuilt.perceptron(weights, "mlp_extractor.shared_net", activation),
        *rebuilt.perceptron(weights, "mlp_extractor.policy_net", activation),
        rebuilt.linear(weights, "action_net"),
        *([rebuilt.Squashed(bounds)] if bounds and settings.get("squash_output") else []),
    ]


def _q_network(path: Path, weights: dict[str, Tensor], settings: Header, actions: int) -> list[nn.Module]:
    name = "quantile_net" if under("quantile_net", weights) else "q_net"
    return [
        *_extractor(path, weights, f"{name}.features_extractor"),
        *rebuilt.perceptron(weights, f"{name}.{name}", _activation(path, settings, "ReLU"))[:-1],
        *([rebuilt.MeanOfQuantiles(actions)] if name == "quantile_net" else []),
    ]


def _extractor(path: Path, weights: dict[str, Tensor], name: str) -> list[nn.Module]:
    layers = [*rebuilt.nature_convolutions(weights, f"{name}.cnn"), rebuilt.linear(weights, f"{name}.linear.0")]
    if unused := under(name, weights):
        raise FileError(f"{path} has weights that NatureCNN does not use ({listed(unused)}). {USE_THE_LIVE_MODEL}")
    return [*layers, nn.ReLU()]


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
        low, high = _numbers(space["low"]), _numbers(space["high"])
        return len(low), tuple(zip(low, high, strict=True))
    raise FileError(f"{path} has {kind} actions; Discrete ones from 0, or a Box with one axis, are needed.")


def _numbers(printed: str) -> list[float]:
    """Those of an array as NumPy prints it."""
    words = re.sub(r"[][]|\.\.\.", " ", printed).split()
    return [float(word == "True" if word in ("True", "False") else word) for word in words]


def _class_name(written: str) -> str:
    """Turn `<class 'torch.nn.modules.activation.GELU'>` into `GELU`."""
    return re.sub(r"^.*\.|'>$", "", written)
