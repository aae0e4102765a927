"""Hands a policy's file to the reader for its kind."""

from pathlib import Path

import safetensors.torch
import torch

from visual_foresight.core.errors import FileError
from visual_foresight.core.files import HEADER_KEY, Kind, kind_of, open_tensors, open_zip, reading
from visual_foresight.policies import programs, sb3
from visual_foresight.policies.agents import read_agent
from visual_foresight.policies.checkpoints import load_checkpoint
from visual_foresight.policies.onnx_policy import read_onnx
from visual_foresight.policies.policy import Found
from visual_foresight.policies.state_dicts import read_state_dict

PROGRAMS = {str(Kind.TORCHSCRIPT): programs.read_torchscript, str(Kind.EXPORTED): programs.read_exported}


def read_policy(path: Path, output: str | None, trust: bool, device: torch.device) -> Found:
    kind = kind_of(path)
    with reading(path):
        if kind in PROGRAMS:
            if not trust:
                raise FileError(
                    f"{path} is {kind}, and opening it runs its code. If you trust it: --trust, or trust=True where "
                    "load_policy opens it."
                )
            return PROGRAMS[kind](path, device)
        if kind == Kind.SB3:
            with open_zip(path) as archive:
                return sb3.read_zip(path, archive)
        if kind == Kind.CHECKPOINT:
            with path.open("rb") as file:
                if file.read(2) == b"PK":
                    open_zip(path).close()
                return read_state_dict(path, load_checkpoint(file, path))
        if kind == Kind.SAFETENSORS:
            if has_our_header(path):
                return read_agent(path)
            return read_state_dict(path, safetensors.torch.load_file(path))
        if kind == Kind.ONNX:
            return read_onnx(path, output)
    raise FileError(
        f"{path} is {kind}, which is no kind of policy that can be read: ours, SB3, CleanRL, ONNX or torch. "
        "Unpack an archive first, and export another library's network to ONNX."
    )


def has_our_header(path: Path) -> bool:
    with open_tensors(path) as file:
        return HEADER_KEY in (file.metadata() or {})
