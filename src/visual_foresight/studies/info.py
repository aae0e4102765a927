"""What a stored thing holds."""

from pathlib import Path

from visual_foresight import zoo
from visual_foresight.export.onnx_file import read_header
from visual_foresight.files import Header, StrPath, load_json, load_tensors
from visual_foresight.recordings.recording import MANIFEST, Recording


def describe(source: StrPath) -> Header:
    path = Path(source)
    if zoo.is_name(source):
        return load_json(zoo.resolve(source, "agent").with_name(zoo.CARD), "card")
    if path.is_dir():
        summary = Recording.open(path).summary()
        header = {name: value for name, value in load_json(path / MANIFEST).items() if name != "settings"} | summary
    elif path.suffix.lower() == ".json":
        header = load_json(path)
    elif path.suffix.lower() == ".onnx":
        header = read_header(path)
    else:
        header, _ = load_tensors(path)
    return {"file": str(source), **header}
