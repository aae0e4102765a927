"""Our files, written atomically and read with care: JSON, or safetensors with a JSON header."""

import json
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import IO, Any

import safetensors
import safetensors.torch
from torch import Tensor

from visual_foresight.core.errors import FileError, ForesightError, MissingExtraError

StrPath = str | os.PathLike[str]
Header = dict[str, Any]

HEADER_KEY = "visual_foresight"
MOST_UNPACKED_BYTES = 4 * 2**30
SIGNS_OF_DAMAGE = (
    *(LookupError, TypeError, ValueError, RuntimeError, AttributeError, ArithmeticError, AssertionError),
    *(EOFError, zipfile.BadZipFile, zlib.error, struct.error),
)
FORMAT_VERSIONS = {
    "agent": 1,
    "agent checkpoint": 1,
    "camera guard": 1,
    "card": 1,
    "demo": 1,
    "guard": 2,
    "predictor": 2,
    "predictor checkpoint": 2,
    "recording": 2,
    "result": 1,
    "scan": 1,
    "audit": 1,
    "cell": 1,
    "export": 1,
    "study": 1,
}


class Kind(StrEnum):
    """The kinds of file that there is a reader for."""

    SAFETENSORS = "a safetensors file"
    SB3 = "a Stable-Baselines3 zip"
    CHECKPOINT = "a torch checkpoint"
    TORCHSCRIPT = "a TorchScript program"
    EXPORTED = "a torch.export program"
    ONNX = "an ONNX model"


FIRST_BYTES = {
    rb"version https://": "a Git LFS pointer (`git lfs pull` fetches the real file)",
    rb"[\t\n\r -~]+\Z": "a text file",
    rb".{4}\0{4}\{": Kind.SAFETENSORS,
    rb"\x80\x02\x8a\x0al\xfc": Kind.CHECKPOINT,
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb".{4}TFL3": "a TensorFlow Lite model",
    rb"\x08\x01\x12": "a TensorFlow SavedModel",
    rb"\x08[\x03-\x1f]": Kind.ONNX,
    rb"\x89HDF": "an HDF5 file, such as Keras weights or a Minari log",
    rb"[\x91-\x9f]?([\x81-\x8f]|\xde..)[\xa1-\xbf\xd9]": "a msgpack file, such as Flax weights",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x1f\x8b": "a gzip archive",
    rb".{9}": "a file of an unknown format",
}
ZIP_MEMBERS = {
    r"policy\.pth": Kind.SB3,
    r"[^/]+/archive_format|serialized_exported_program\.json": Kind.EXPORTED,
    r"[^/]+/constants\.pkl": Kind.TORCHSCRIPT,
    r"[^/]+/data\.pkl": Kind.CHECKPOINT,
    r"parameter_list": "a TensorFlow model of Stable Baselines 2",
    r"model\.weights\.h5": "a Keras model",
    r"[^/]+\.npy": "a NumPy .npz archive",
}


@contextmanager
def writing(path: StrPath) -> Iterator[None]:
    """Turn a full disk or a read-only folder into an error that names the path."""
    try:
        yield
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def reading(path: StrPath) -> Iterator[None]:
    """Turn whatever goes wrong while rebuilding an object from a file into an error that names the file."""
    try:
        yield
    except (FileError, MissingExtraError):
        raise
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror or error}.") from error
    except MemoryError as error:
        raise FileError(f"{path} needs more memory than there is, or is damaged: {error}") from error
    except (ForesightError, *SIGNS_OF_DAMAGE) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]
        raise FileError(f"{path} is damaged or from a newer release: {cause}") from error


def write_atomically(path: StrPath, data: bytes | str) -> None:
    """Write `data`, so that `path` holds either all of it or what it held before."""
    path = Path(path)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(data.encode() if isinstance(data, str) else data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def stamped(kind: str, header: Mapping[str, Any]) -> Header:
    return {"format": kind, "format_version": FORMAT_VERSIONS[kind], **header}


def check_stamp(path: StrPath, header: object, *kinds: str) -> Header:
    """Return `header` if it is one of `kinds` (any of ours, if none is given) and not too new."""
    if not isinstance(header, dict) or str(header.get("format")) not in FORMAT_VERSIONS:
        raise FileError(f"{path} was not written by visual-foresight.")
    kind, version = header["format"], header.get("format_version")
    if kinds and kind not in kinds:
        raise FileError(f"{path} is of kind '{kind}', but kind '{kinds[0]}' is needed here.")
    if not isinstance(version, int) or version > FORMAT_VERSIONS[kind]:
        raise FileError(
            f"{path} has {kind} format version {version}; this release reads up to {FORMAT_VERSIONS[kind]}. "
            "Upgrade visual-foresight."
        )
    return header


def save_json(path: StrPath, kind: str, header: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps(stamped(kind, header), indent=1, allow_nan=False) + "\n")


def load_json(path: StrPath, *kinds: str) -> Header:
    with reading(path):
        return check_stamp(path, json.loads(Path(path).read_bytes()), *kinds)


def save_tensors(path: StrPath, kind: str, header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    flat = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(flat, {HEADER_KEY: json.dumps(stamped(kind, header))}))


def require_file(path: StrPath) -> None:
    if not Path(path).is_file():
        raise FileError(f"{path} is a folder, not a file." if Path(path).is_dir() else f"No such file: {path}.")


def open_zip(path: StrPath, most_bytes: int = MOST_UNPACKED_BYTES, inner: IO[bytes] | None = None) -> zipfile.ZipFile:
    """Open a zip unless it unpacks to over `most_bytes`. `inner` is a zip within the one at `path`."""
    archive = zipfile.ZipFile(inner or path)
    if (size := sum(member.file_size for member in archive.infolist())) > most_bytes:
        archive.close()
        raise FileError(f"{path} unpacks to {size / 2**30:.1f} GiB, and the limit is {most_bytes / 2**30:g}.")
    return archive


def kind_of(path: StrPath) -> str:
    """What a file is, in words, told from its contents. It is a `Kind` if it can be read."""
    require_file(path)
    with reading(path), Path(path).open("rb") as file:
        start = file.read(16)
        if start.startswith((b"PK\3\4", b"PK\5\6")):
            if not zipfile.is_zipfile(file):
                raise FileError(f"{path} is a zip that is cut short or damaged.")
            names = zipfile.ZipFile(file).namelist()
            known = (kind for mark, kind in ZIP_MEMBERS.items() if any(re.fullmatch(mark, name) for name in names))
            return next(known, f"a zip of {', '.join(names[:3]) or 'nothing'}")
    for mark, kind in FIRST_BYTES.items():
        if re.match(mark, start, re.DOTALL):
            return kind
    raise FileError(f"{path} is cut short or is not a model at all: it holds {len(start)} bytes.")


@contextmanager
def open_tensors(path: StrPath) -> Iterator[Any]:
    if (kind := kind_of(path)) != Kind.SAFETENSORS:
        raise FileError(f"{path} is {kind}, not a safetensors file written by visual-foresight.")
    with reading(path):
        try:
            with safetensors.safe_open(path, "pt") as file:
                yield file
        except safetensors.SafetensorError as error:
            raise FileError(f"{path} is cut short or is not a valid safetensors file ({error}).") from error


def header_of(path: StrPath, file: Any, *kinds: str) -> Header:
    return check_stamp(path, json.loads((file.metadata() or {}).get(HEADER_KEY, "null")), *kinds)


def load_tensors(path: StrPath, *kinds: str) -> tuple[Header, dict[str, Tensor]]:
    with open_tensors(path) as file:
        header = header_of(path, file, *kinds)
        # Copied, so that nothing stays mapped to a file that may be replaced.
        return header, {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The inverse of `prefixed`."""
    return {name.removeprefix(f"{prefix}."): t for name, t in tensors.items() if name.startswith(f"{prefix}.")}
