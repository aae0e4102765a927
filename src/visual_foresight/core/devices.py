"""Where tensors live, how many threads work on them, and in which of torch's modes."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch

from visual_foresight.core.errors import ForesightWarning, SettingError

LARGE_BLOCK = 30 * 2**20  # glibc learns from blocks of up to 32 MiB

_worker_index: int | None = None


def take_turn_at_gpus(worker_index: int) -> None:
    """From now on this process picks the GPU that its index stands for, so that workers spread over all of them."""
    global _worker_index
    _worker_index = worker_index


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or the best one that works."""
    is_named = name is not None and name != "auto"
    if not is_named and not torch.cuda.is_available():
        return torch.device("cpu")
    chosen = str(name) if is_named else "cuda"
    if chosen == "cuda" and _worker_index is not None:
        chosen = f"cuda:{_worker_index % max(1, torch.cuda.device_count())}"
    if (fault := _fault_of(chosen)) is None:
        return torch.device(chosen)
    if is_named:
        raise SettingError(f"Device {str(name)!r} is not available here ({fault}). Use cpu, or leave it out.")
    warnings.warn(f"The GPU does not work ({fault}), so the CPU is used.", ForesightWarning, stacklevel=1)
    return torch.device("cpu")


@cache
def _fault_of(name: str) -> str | None:
    """Why a device fails, or None. A listed GPU may be full or too old, which only running a kernel shows."""
    try:
        ones = torch.ones(1, 1, 2, 2, device=name)
        torch.conv2d(ones, ones).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        return str(error).strip().partition("\n")[0][:100]
    return None


@contextmanager
def default_modes() -> Iterator[None]:
    """Undo a caller's `inference_mode` and autocast. The first leaves no gradients, and the second changes actions."""
    if not (torch.is_inference_mode_enabled() or torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")):
        yield
        return
    accelerator = "cuda" if torch.is_autocast_enabled("cuda") else "cpu"
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast(accelerator, enabled=False),
    ):
        yield


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch and NumPy without disturbing the caller's random streams, and without waking any GPU but `device`."""
    gpus = [torch.cuda.current_device() if device.index is None else device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for index in gpus:
            torch.cuda.default_generators[index].manual_seed(seed)
        stream = np.random.get_state()
        np.random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(stream)


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 on a GPU that has it. Most CPUs emulate it, slowly."""
    is_native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast("cuda", torch.bfloat16, enabled=is_native)


class _FullPrecision:
    """Unless told otherwise, CUDA rounds a convolution's inputs to 10 bits, which blurs Q-values that lie close.

    The switch is one for all threads, so the first to enter turns it and the last to leave turns it back.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._before = threading.Lock(), 0, ""
        self._cudnn: Any = torch.backends.cudnn

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._before, self._cudnn.conv.fp32_precision = self._cudnn.conv.fp32_precision, "ieee"
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._cudnn.conv.fp32_precision = self._before


FULL_PRECISION = _FullPrecision()


def keep_freed_memory() -> None:
    """Free one large block. Until then, glibc returns each step's memory to the system and faults it in again."""
    torch.empty(LARGE_BLOCK, dtype=torch.uint8, device="cpu")


@contextmanager
def one_thread() -> Iterator[None]:
    """Run on one thread. On single frames, more threads lose more time waiting than they save."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
