"""Measurements that are stored as they end, and shared out among the processes that ask for them."""

import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import filelock
import torch

from visual_foresight.core.files import Header, save_json
from visual_foresight.evaluation.seeds import TUNING_SEED

RESULTS = Path(__file__).parent.parent / "results"
TEST_SEED = 200
TUNING_GAMES: Header = {"seed": TUNING_SEED, "episodes": 3, "max_steps": 300}


def measure_missing(cells: Mapping[str, Callable[[], Header]], wanted: list[str]) -> None:
    """Those whose name holds one of `wanted`, or all."""
    torch.set_num_threads(1)
    for name, measure in cells.items():
        path = RESULTS / f"{name}.json"
        if wanted and not any(part in name for part in wanted):
            continue
        lock = Path(tempfile.gettempdir(), f"foresight-{name.replace('/', '-')}.lock")
        try:
            with filelock.FileLock(lock, timeout=0):
                if not path.exists():
                    started, result = time.monotonic(), measure()
                    save_json(path, "result", result)
                    print(f"{name}: {(time.monotonic() - started) / 60:.1f} minutes", flush=True)
        except filelock.Timeout:
            continue  # another process has it
