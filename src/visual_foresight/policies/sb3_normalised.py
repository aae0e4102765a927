"""The traces that VecNormalize leaves in a Stable-Baselines3 zip, which holds neither the wrapper nor its settings.

`_last_obs` is what the policy saw last. With VecNormalize, `_last_original_obs` is what the env gave: at the same step
in an off-policy model, and at the first reset in an on-policy one. Without, it is the step before, or else null.
"""

import base64
import math
import pickletools
from pathlib import Path

import numpy as np

from visual_foresight.core.errors import FileError
from visual_foresight.core.files import Header
from visual_foresight.policies.sb3_spaces import WRAP_IT, Space


def refuse_normalised(path: Path, data: Header, cameras: list[Space], others: dict[str, Space]) -> None:
    """Raise if the policy's observations were normalised, or if the zip leaves that open."""
    seen, original = data.get("_last_obs"), data.get("_last_original_obs")
    if not original:
        return
    # A normalised uint8 image is no concern here: it has become a float space.
    floats = [each for each in cameras if each.dtype != "uint8"]
    doubtful = [key for key, each in others.items() if each.lows]
    if not seen:  # loading a model with an env clears it
        doubtful += ["the image"] * bool(floats)
    elif any(_has_negatives(array, each, data["n_envs"]) for each in floats for array in _arrays(seen)):
        raise FileError(f"{path} saw its observations through VecNormalize, which is not in the zip. {WRAP_IT}")
    else:
        doubtful = [key for key in doubtful if seen.get(key) != original.get(key)]
        if doubtful and "buffer_size" in data and not _is_one_step(seen, original, cameras, data["n_envs"]):
            return
    if doubtful:
        raise FileError(
            f"{path} may have seen {', '.join(doubtful)} through VecNormalize, which is not in the zip. If no "
            f"observation was normalised, load it with Stable-Baselines3 and pass the model. If one was: {WRAP_IT}"
        )


def _arrays(stored: Header) -> list[bytes | bytearray]:
    """The bytes of each array in a pickle, which is only scanned."""
    parts = pickletools.genops(base64.b64decode(stored[":serialized:"]))
    return [part for _, part, _ in parts if isinstance(part, bytes | bytearray)]


def _has_negatives(array: bytes | bytearray, camera: Space, envs: int) -> bool:
    """Pixels have none, unless they were normalised. The array's size says whether it may be the camera's."""
    width = len(array) / (envs * math.prod(camera.shape))
    return width in (4, 8) and bool((np.frombuffer(array, f"f{width:.0f}") < 0).any())


def _is_one_step(seen: Header, original: Header, cameras: list[Space], envs: int) -> bool:
    """Whether every camera shows the same in both. Bytes are sorted, because one of the two may be transposed."""
    sizes = {envs * math.prod(each.shape) * np.dtype(each.dtype).itemsize for each in cameras}
    ours, theirs = (
        [np.sort(np.frombuffer(array, np.uint8)).tobytes() for array in _arrays(each) if len(array) in sizes]
        for each in (seen, original)
    )
    return sum(each in theirs for each in ours) >= len(cameras)
