"""ONNX files, through onnxruntime. They give no gradients."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from visual_foresight.core.errors import FileError
from visual_foresight.core.spec import readings
from visual_foresight.policies.onnx_graph import CHANCE, load_model, sources_of_outputs
from visual_foresight.policies.policy import Found

INPUT_TYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(float16)": np.float16,
    "tensor(uint8)": np.uint8,
}
MASK = re.compile("mask|legal|avail", re.IGNORECASE)
NAMED_AS = {
    "q_values": r"^q$|^qs$|q_?val|action_?val",
    "logits": "logit",
    "probs": r"(?<!log)(?<!log_)prob",
    "actions": r"determin|mean|(^|_)mu$|^(continuous_)?actions?$",
}
NOT_ACTIONS = re.compile(r"^(state_?)?value$|critic|std|sigma|log_?var|feature|hidden|latent|embed", re.IGNORECASE)


def open_session(model: str | bytes, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = threads, 1, 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def read_onnx(path: Path, output: str | None) -> Found:
    from onnx.helper import tensor_dtype_to_np_dtype

    model = load_model(path)
    try:
        session = open_session(str(path), torch.get_num_threads())
    except Exception as error:  # onnxruntime's errors have no common base
        raise FileError(f"{path} is not an ONNX model that onnxruntime can run: {str(error)[-150:]}") from error
    inputs = session.get_inputs()
    image = next((each for each in inputs if len(each.shape) == 4 and each.type in INPUT_TYPES), None)
    if image is None:
        taken = ", ".join(f"{each.name}, a {each.type} of shape {each.shape}" for each in inputs)
        raise FileError(f"{path} takes {taken}; a pixel policy is needed.")
    sources = {name: found for name, found in sources_of_outputs(model).items() if image.name in found}
    used = [each for each in inputs if each is not image and any(each.name in found for found in sources.values())]
    if state := [each.name for each in used if not MASK.search(each.name) or len(each.shape) > 2]:
        raise FileError(
            f"{path} acts on more than one image and a mask of actions: it also uses {', '.join(state)}, "
            "and only stateless policies with one observation can be guarded."
        )
    scores = _scores(path, [each for each in session.get_outputs() if each.name in sources], sources, output)
    sized = all(isinstance(size, int) for size in image.shape[1:])
    layout = readings(image.shape[1:])[0] if sized else None
    types = {each.name: tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type) for each in model.graph.input}
    network = _Session(session, image, scores, types, channels_last=bool(layout and layout.channels_last))
    for mask in used:
        if mask.name in sources[scores.name] and not (sized and network.allows_with_ones(mask.name)):
            raise FileError(f"{path} has the mask {mask.name}, and a trial did not show that 1 allows an action.")
    return Found(
        network,
        "actions" if scores.name.endswith("continuous_actions") else None,  # as ML-Agents names them
        255 if image.type == "tensor(uint8)" else None,
        layout.stack_shape if layout else None,
    )


def _scores(path: Path, results: list[Any], sources: dict[str, set[str]], output: str | None) -> Any:
    """The one result that scores the actions. Names decide only between those that could."""
    floats = [each for each in results if len(each.shape) == 2 and each.type in INPUT_TYPES and "int" not in each.type]
    wide = [each for each in floats if each.shape[1] != 1]
    fitting = floats if output in ("actions", None) else wide
    steady = [each for each in fitting if CHANCE not in sources[each.name]]
    if len(results) > 1:
        steady = [each for each in steady if not NOT_ACTIONS.search(each.name)]
    names = NAMED_AS.get(output or "", "|".join(NAMED_AS.values()))
    named = [each for each in steady if re.search(names, each.name, re.IGNORECASE)]
    # A single number may as well be a critic's value, so it needs a name unless it is all there is.
    chosen = named or [each for each in steady if each in wide or len(results) == 1]
    if len(chosen) == 1:
        return chosen[0]
    sampled = [each.name for each in fitting if CHANCE in sources[each.name]]
    if chosen or (steady and not sampled and len(floats) > 1):
        raise FileError(
            f"{path} has several outputs that could score the actions ({', '.join(each.name for each in steady)}). "
            "Export the right one alone, or name it as output= (or --output) does: q_values, logits, probs or actions."
        )
    if sampled:
        raise FileError(f"{path} samples its output at random ({', '.join(sampled)}). Export the deterministic one.")
    raise FileError(
        f"{path} outputs only the action ({', '.join(sources) or 'a constant'}), and a guard compares the scores of "
        "all actions. Export a module that returns Q-values, logits or probabilities."
    )


class _Session:
    def __init__(self, session: Any, image: Any, scores: Any, types: dict[str, Any], channels_last: bool) -> None:
        self._session, self._image, self._scores = session, image, scores
        self._types, self._channels_last = types, channels_last

    def __call__(self, batch: Tensor) -> Tensor:
        pixels = batch.detach().permute(0, 2, 3, 1) if self._channels_last else batch.detach()
        kind, rows = INPUT_TYPES[self._image.type], self._image.shape[0]
        array = (pixels.round() if kind is np.uint8 else pixels).cpu().numpy().astype(kind)
        rows = rows if isinstance(rows, int) else len(array)  # an export fixes the batch size unless told not to
        filled = np.resize(array, (-(-len(array) // rows) * rows, *array.shape[1:]))
        feed = self._ones(rows)
        parts = [self._run(feed | {self._image.name: part}) for part in np.split(filled, len(filled) // rows)]
        return torch.from_numpy(np.concatenate(parts)[: len(array)]).to(batch)

    def allows_with_ones(self, mask: str) -> bool:
        """Whether a zero in the mask makes its action no better."""
        shape = [size if isinstance(size, int) else 1 for size in self._image.shape]
        feed = self._ones(shape[0]) | {self._image.name: np.ones(shape, self._types[self._image.name])}
        allowed = self._run(feed)
        feed[mask].flat[0] = 0
        return not self._run(feed)[0, 0] > allowed[0, 0] and bool(np.isfinite(allowed).any())

    def _ones(self, rows: int) -> dict[str, Any]:
        """The other inputs. Ones allow every action, and the value of a placeholder does not matter."""
        actions, feed = self._scores.shape[1], {}
        for each in self._session.get_inputs():
            free = [rows] + [actions if isinstance(actions, int) else 1] * len(each.shape)
            if each.name != self._image.name:
                shape = [size if isinstance(size, int) else free[axis] for axis, size in enumerate(each.shape)]
                feed[each.name] = np.ones(shape, self._types[each.name])
        return feed

    def _run(self, feed: dict[str, Any]) -> Any:
        try:
            return self._session.run([self._scores.name], feed)[0]
        except Exception as error:
            raise RuntimeError(" ".join(str(error).split())) from error
