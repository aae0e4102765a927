"""Tells the kind of a policy's file from its contents."""

import zipfile
from pathlib import Path

import safetensors
import safetensors.torch

from visual_foresight.errors import FileError
from visual_foresight.files import HEADER_KEY, open_zip, reading, require_file
from visual_foresight.policies import programs, sb3
from visual_foresight.policies.dqn import INPUT_SHAPE, load_agent
from visual_foresight.policies.found import Found
from visual_foresight.policies.onnx_policy import read_onnx
from visual_foresight.policies.state_dicts import load_weights, read_state_dict

ONNX_START, PICKLE_START, FLAX_START = b"\x08", b"\x80", b"\x81\xa6params"


def read_policy(path: Path, output: str | None, trust: bool) -> Found:
    require_file(path)
    with reading(path):
        with path.open("rb") as file:
            start = file.read(16)
        if start.startswith(b"PK"):
            with open_zip(path) as archive:
                return _read_zip(path, archive, trust)
        if start[8:9] == b"{":
            return _read_safetensors(path)
        if start.startswith(FLAX_START):
            raise FileError(f"{path} holds Flax weights, as CleanRL's JAX scripts save. Export the network to ONNX.")
        if start.startswith(PICKLE_START):
            return read_state_dict(path, load_weights(path, path))
        if start.startswith(ONNX_START):
            return read_onnx(path, output)
    raise FileError(
        f"{path} is cut short, or is no kind of policy that can be read: ours, SB3, CleanRL, ONNX or torch."
    )


def _read_zip(path: Path, archive: zipfile.ZipFile, trust: bool) -> Found:
    names = archive.namelist()
    if {"data", "policy.pth"} <= set(names):
        return sb3.read_zip(path, archive)
    for kind, mark, read in (
        ("torch.export", "/archive_format", programs.read_exported),
        ("TorchScript", "/code/", programs.read_torchscript),
    ):
        if any(mark in name for name in names):
            if not trust:
                raise FileError(f"{path} is a {kind} program, and opening it runs its code. If you trust it: --trust.")
            return read(path)
    if any(name.endswith("/data.pkl") for name in names):
        return read_state_dict(path, load_weights(path, path))
    raise FileError(f"{path} is a zip of {', '.join(names[:3]) or 'nothing'}, not a policy. Unpack it first.")


def _read_safetensors(path: Path) -> Found:
    try:
        with safetensors.safe_open(path, "pt") as file:
            is_ours = HEADER_KEY in (file.metadata() or {})
    except safetensors.SafetensorError as error:
        raise FileError(f"{path} is cut short or damaged ({error}).") from error
    if is_ours:
        return Found(load_agent(path)[0], "q_values", 1, INPUT_SHAPE, "gymnasium")
    return read_state_dict(path, safetensors.torch.load_file(path))
