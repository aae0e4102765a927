"""What a stored thing holds."""

import json
from pathlib import Path

import torch

from visual_foresight import zoo
from visual_foresight.core import files, user_code
from visual_foresight.core.errors import FileError
from visual_foresight.core.files import HEADER_KEY, Header, Kind, StrPath, load_json, reading
from visual_foresight.logs.recording import MANIFEST, Recording
from visual_foresight.policies.loading import policy_file
from visual_foresight.policies.onnx_graph import load_model
from visual_foresight.policies.reading import PROGRAMS, has_our_header, read_policy


def describe(source: StrPath) -> Header:
    if zoo.is_name(source):
        return load_json(zoo.resolve(source, "agent").with_name(zoo.CARD), "card")
    path = policy_file(source)
    if path.is_dir():
        summary = Recording.open(path).summary()
        header = {name: value for name, value in load_json(path / MANIFEST).items() if name != "settings"} | summary
    elif path.suffix.lower() == ".json":
        header = load_json(path)
    elif user_code.code_file(source):
        files.require_file(path)
        header = {"kind": "a Python file", "policy": "is what one of its functions returns: --policy FILE.py:NAME"}
    else:
        header = _describe_file(path)
    return {"file": str(source), **header}


def _for_a_reader(header: Header) -> Header:
    match header:
        case {"format": "guard", "predictor": {"kind": "compact" | "enlarged"}}:
            return header | {
                "advice": "A new fit would be stronger: this guard lets patches and sparse attacks through."
            }
        case {"format": "camera guard", "cameras": [*cameras]}:  # its takes would fill pages
            return header | {"cameras": [each | {"takes": len(each["takes"])} for each in cameras]}
    return header


def _describe_file(path: Path) -> Header:
    """Describe a file without running any code in it."""
    kind = files.kind_of(path)
    header: Header = {"kind": str(kind), "bytes": path.stat().st_size}
    if kind == Kind.SAFETENSORS and has_our_header(path):
        return _for_a_reader(files.load_tensors(path)[0])
    if kind == Kind.ONNX:
        with reading(path):
            model = load_model(path)
            if ours := {each.key: each.value for each in model.metadata_props}.get(HEADER_KEY):
                return files.check_stamp(path, json.loads(ours), "export")
        header |= {side + "s": [each.name for each in getattr(model.graph, side)] for side in ("input", "output")}
    if kind in PROGRAMS:
        return header | {"policy": "needs --trust and --output, because opening it runs its code"}
    try:
        found = read_policy(path, None, False, torch.device("cpu"))._asdict()
    except FileError as error:
        return header | {"policy": f"is refused: {error}"}
    del found["network"]
    return header | {"policy": "can be loaded" if found["output"] else "needs --output"} | found
