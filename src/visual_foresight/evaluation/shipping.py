"""Users' live objects: a hash of all that they hold, and a copy for another process. No copy is ever stored."""

import hashlib
import inspect
import io
import pickle
import secrets
import site
import sys
import sysconfig
import tempfile
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import torch

from visual_foresight.core.folders import checksum
from visual_foresight.policies.loading import load_policy
from visual_foresight.policies.policy import Policy

INSTALLED = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]),
)


class _Contents(pickle.Pickler):
    """A plain pickle names a function and gives a tensor's address. This one spells both out."""

    def __init__(self, value: object) -> None:
        super().__init__(buffer := io.BytesIO())
        self.modules: set[ModuleType] = set()  # the user's own
        self._seen: set[object] = set()
        try:
            self.dump(value)
            self.digest = hashlib.sha256(buffer.getvalue()).hexdigest()
        except Exception:  # what cannot be read is taken to differ every time
            self.digest = secrets.token_hex()

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            data = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
            return str(value.dtype), tuple(value.shape), hashlib.sha256(data.data).hexdigest()
        if isinstance(value, Policy):
            return value.file[1] if value.file else value.network, value.output, value.input_range
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, staticmethod | classmethod | property):
            return [getattr(value, "__func__", None) or getattr(value, "fget", None)]
        return self._code(value) if isinstance(value, FunctionType | type | ModuleType) else None

    def _code(self, value: Any) -> list[Any]:
        module, found = inspect.getmodule(value), [getattr(value, "__qualname__", value.__name__)]
        if value in self._seen:
            return found
        self._seen.add(value)
        found += [each.cell_contents for each in getattr(value, "__closure__", None) or ()]
        if not _is_users(module):
            return [*found, module and module.__name__, _file_digest(getattr(module, "__file__", None))]
        self.modules.update(filter(None, [module]))
        if isinstance(value, FunctionType):
            used = (value.__globals__.get(name, sys.modules.get(name)) for name in _names(value.__code__))
            return [*found, value.__code__, value.__defaults__, value.__kwdefaults__, *used]
        own = {
            name: each for name, each in vars(value).items() if callable(each) or not name.startswith(("__", "_abc"))
        }
        return [*found, getattr(value, "__bases__", ()), own]


def _names(code: CodeType) -> list[str]:
    return [*code.co_names, *(name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))]


def _is_users(module: ModuleType | None) -> bool:
    if file := getattr(module, "__file__", None):
        return not any(Path(file).resolve().is_relative_to(Path(each).resolve()) for each in INSTALLED)
    return module is None or module.__name__ == "__main__"


@cache
def _file_digest(file: str | None) -> str | None:
    return checksum(Path(file)) if file and file.endswith(".py") else None


def content_digest(value: object) -> str:
    """A digest of a value's weights, its code and whatever that code refers to, but not of files that it reads."""
    return _Contents(value).digest


class _Shipper(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Policy):
            return super().reducer_override(value)
        held = {each.name: getattr(value, each.name) for each in fields(value)}
        if value.file and value.file[0].is_file() and checksum(value.file[0]) == value.file[1]:
            held["network"] = value.file[0].read_bytes()  # an ONNX session or a TorchScript program has no pickle
        return _policy_here, (held,)


def _policy_here(held: dict[str, Any]) -> Policy:
    """Rebuild a shipped policy, on this worker's own GPU if it was on one."""
    policy = Policy(**held)
    if not policy.file or not isinstance(held["network"], bytes):
        return load_policy(policy, device=policy.device.type)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path, digest = policy.file
        if not (path.is_file() and checksum(path) == digest):
            (path := Path(folder, path.name)).write_bytes(held["network"])
        read = load_policy(path, output=policy.output, trust=True, device=policy.device.type)
    return replace(policy, network=read.network, device=read.device)


def shipped(value: object) -> bytes:
    """Pickle `value` together with the user's own code, so that a worker needs none of their files."""
    modules = _Contents(value).modules - {sys.modules["__main__"]}
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Shipper(buffer := io.BytesIO()).dump(value)
        return buffer.getvalue()
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
