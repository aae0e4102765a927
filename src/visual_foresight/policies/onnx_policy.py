"""ONNX files, through onnxruntime. They give no gradients."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from visual_foresight.errors import FileError
from visual_foresight.extras import needs_extra
from visual_foresight.policies.found import Found
from visual_foresight.spec import readings

INPUT_TYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(float16)": np.float16,
    "tensor(uint8)": np.uint8,
}


def open_session(model: str | bytes, threads: int) -> Any:
    with needs_extra("onnx"):
        import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = threads, 1, 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def read_onnx(path: Path, output: str | None) -> Found:
    with needs_extra("onnx"):
        import onnxruntime  # noqa: F401
    try:
        session = open_session(str(path), torch.get_num_threads())
    except Exception as error:  # onnxruntime's errors have no common base
        raise FileError(f"{path} is not an ONNX model that onnxruntime can run: {str(error)[-150:]}") from error
    given, *others = session.get_inputs()
    if others:
        names = ", ".join(each.name for each in others)
        raise FileError(
            f"{path} has more inputs than the observation ({names}); only stateless policies can be guarded."
        )
    if len(given.shape) != 4 or given.type not in INPUT_TYPES:
        raise FileError(f"{path} takes {given.type} of shape {given.shape}; a pixel policy is needed.")
    usable = [each.name for each in session.get_outputs() if _scores_actions(each, output)]
    if not usable:
        names = ", ".join(each.name for each in session.get_outputs())
        raise FileError(
            f"{path} outputs only the action ({names}), and a guard compares the scores of all actions. "
            "Export a module that returns Q-values, logits or probabilities."
        )
    sized = all(isinstance(size, int) for size in given.shape[1:])
    layout = readings(given.shape[1:])[0] if sized else None
    network = _Session(session, usable[0], channels_last=bool(layout and layout.channels_last))
    return Found(network, None, 255 if given.type == "tensor(uint8)" else None, layout.stack_shape if layout else None)


def _scores_actions(result: Any, output: str | None) -> bool:
    is_wide = len(result.shape) == 2 and (output == "actions" or result.shape[1] != 1)
    return is_wide and result.type in INPUT_TYPES and "int" not in result.type


class _Session:
    def __init__(self, session: Any, output_name: str, channels_last: bool) -> None:
        self._session, self._output_name, self._channels_last = session, output_name, channels_last
        (self._input,) = session.get_inputs()

    def __call__(self, batch: Tensor) -> Tensor:
        pixels = batch.detach().permute(0, 2, 3, 1) if self._channels_last else batch.detach()
        kind, rows = INPUT_TYPES[self._input.type], self._input.shape[0]
        array = (pixels.round() if kind is np.uint8 else pixels).cpu().numpy().astype(kind)
        rows = rows if isinstance(rows, int) else len(array)  # an export fixes the batch size unless told not to
        filled = np.resize(array, (-(-len(array) // rows) * rows, *array.shape[1:]))
        parts = [self._run(part) for part in np.split(filled, len(filled) // rows)]
        return torch.from_numpy(np.concatenate(parts)[: len(array)]).to(batch)

    def _run(self, part: Any) -> Any:
        try:
            return self._session.run([self._output_name], {self._input.name: part})[0]
        except Exception as error:
            raise RuntimeError(" ".join(str(error).split())) from error
