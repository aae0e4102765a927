"""Where tensors live, and how many threads work on them."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from visual_foresight.errors import SettingError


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


@contextmanager
def one_thread() -> Iterator[None]:
    """For single frames, where more threads spend longer waiting for each other than they save."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
