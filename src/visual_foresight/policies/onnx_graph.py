"""What an ONNX file refers to, and what each of its outputs is computed from."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from visual_foresight.core.errors import FileError

CHANCE = "<chance>"  # among an output's sources, if it is sampled
SAMPLERS = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}


def load_model(path: Path) -> Any:
    """Weights may lie in other files, but only in the model's own folder."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_from_string(path.read_bytes())
    except DecodeError as error:
        raise FileError(f"{path} is cut short, or is not an ONNX file.") from error
    folder = path.parent.resolve()
    for tensor in _nested(model, "TensorProto"):
        for entry in tensor.external_data:
            if entry.key == "location" and not (folder / entry.value).resolve().is_relative_to(folder):
                raise FileError(f"{path} takes weights from {entry.value}, which is outside its own folder.")
    return model


def sources_of_outputs(model: Any) -> dict[str, set[str]]:
    """The inputs whose values reach each output. Trial runs would miss an input or a draw that seldom matters."""
    from onnx import inliner, numpy_helper

    graph = (inliner.inline_local_functions(model) if model.functions else model).graph
    constants = {each.name: each for each in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    zeros = {
        name
        for name, tensor in constants.items()
        if tensor.data_type and not tensor.dims and not tensor.external_data and not numpy_helper.to_array(tensor)
    }
    sources = {each.name: {each.name} for each in graph.input}
    while True:  # one pass is enough if the nodes are in order, but onnxruntime does not require that
        before = sum(map(len, sources.values()))
        for node in graph.node:
            if node.op_type in ("Shape", "Size") or (node.op_type == "Mul" and zeros & set(node.input)):
                continue
            reached: set[str] = set()
            for each in (node, *_nested(node, "NodeProto")):
                is_dropping = each.op_type == "Dropout" and set(each.input[2:]) - zeros - {""}
                reached.update(*(sources.get(name, ()) for name in each.input))
                reached.update([CHANCE] if each.op_type in SAMPLERS or is_dropping else [])
            sources |= dict.fromkeys(filter(None, node.output), reached)
        if sum(map(len, sources.values())) == before:
            return {each.name: sources.get(each.name, set()) for each in graph.output}


def _nested(message: Any, kind: str) -> Iterator[Any]:
    """The protobuf messages of one type within `message`, at any depth."""
    for field, value in message.ListFields():
        if field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                if field.message_type.name == kind:
                    yield each
                if field.message_type.name != "TensorProto":
                    yield from _nested(each, kind)
