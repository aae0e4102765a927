"""Where tensors live, and how many threads work on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from visual_foresight.errors import SettingError

LARGE_BLOCK = 30 * 2**20  # glibc learns from blocks of up to 32 MiB


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or the best one present."""
    if name is None or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SettingError(f"Device {str(name)!r} is not available here. Use cpu, or leave it out.") from error
    return device


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 on a GPU that has it. Most CPUs emulate it, slowly."""
    is_native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast("cuda", torch.bfloat16, enabled=is_native)


@contextmanager
def full_precision() -> Iterator[None]:
    """Unless told otherwise, CUDA rounds a convolution's inputs to 10 bits, which blurs Q-values that lie close."""
    cudnn: Any = torch.backends.cudnn
    owner, name, exact = (
        (cudnn.conv, "fp32_precision", "ieee") if hasattr(cudnn, "conv") else (cudnn, "allow_tf32", False)
    )
    before = getattr(owner, name)
    setattr(owner, name, exact)
    try:
        yield
    finally:
        setattr(owner, name, before)


def keep_freed_memory() -> None:
    """Until it has freed one large block, glibc returns each step's tensors to the system and faults them in again."""
    torch.empty(LARGE_BLOCK, dtype=torch.uint8, device="cpu")


@contextmanager
def one_thread() -> Iterator[None]:
    """For single frames, where more threads spend longer waiting for each other than they save."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
