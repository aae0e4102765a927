"""Our files, written atomically and read with care: JSON, or safetensors with a JSON header."""

import json
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import safetensors
import safetensors.torch
from torch import Tensor

from visual_foresight.errors import FileError, ForesightError, MissingExtraError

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
    "card": 1,
    "demo": 1,
    "guard": 1,
    "predictor": 1,
    "predictor checkpoint": 1,
    "recording": 1,
    "result": 1,
    "scan": 1,
    "audit": 1,
    "cell": 1,
    "export": 1,
    "study": 1,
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
    """Afterwards `path` holds all of `data`, or what it held before."""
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
    """`header`, once it is known to be one of `kinds` (any of ours, if none is given) and not too new."""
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
    """`inner` is a zip that lies within the one at `path`."""
    archive = zipfile.ZipFile(inner or path)
    if (size := sum(member.file_size for member in archive.infolist())) > most_bytes:
        archive.close()
        raise FileError(f"{path} unpacks to {size / 2**30:.1f} GiB, and the limit is {most_bytes / 2**30:g}.")
    return archive


def load_tensors(path: StrPath, *kinds: str) -> tuple[Header, dict[str, Tensor]]:
    require_file(path)
    with reading(path):
        try:
            with safetensors.safe_open(path, "pt") as file:
                header = check_stamp(path, json.loads((file.metadata() or {}).get(HEADER_KEY, "null")), *kinds)
                # Copied, so that nothing stays mapped to a file that may be replaced.
                return header, {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise FileError(f"{path} is cut short or is not a visual-foresight file ({error}).") from error


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The inverse of `prefixed`."""
    return {name.removeprefix(f"{prefix}."): t for name, t in tensors.items() if name.startswith(f"{prefix}.")}
