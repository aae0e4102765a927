"""Ours and a peer in turn, in one run, on one thread. Prints medians and ratios, and stores them in results/speed.

    python benchmarks/speed.py [NAME ...]

Run it on idle cores. `large_fit`, `large_audit` and `long_run` take 10 minutes each, and run only by name.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # before torch loads; subprocesses inherit it

import platform
import sys
from collections.abc import Callable
from pathlib import Path

import speed_attacks
import speed_guard
import speed_large
import speed_training

from visual_foresight.core.files import Header, save_json
from visual_foresight.core.progress import quiet

RESULTS = Path(__file__).parent.parent / "results/speed"
BENCHMARKS: dict[str, Callable[[], Header]] = {
    "step": speed_guard.step,
    "bare_attack": speed_attacks.bare,
    "guarded_attack": speed_attacks.guarded,
    "dqn": speed_training.dqn,
    "large_fit": speed_large.large_fit,
    "large_audit": speed_large.large_audit,
    "long_run": speed_guard.long_run,
}
USUAL = ("step", "bare_attack", "guarded_attack", "dqn")


def processor() -> str:
    described = Path("/proc/cpuinfo")
    lines = described.read_text().splitlines() if described.exists() else []
    return next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.processor())


if __name__ == "__main__":
    for name in sys.argv[1:] or USUAL:
        with quiet():
            figures = BENCHMARKS[name]()
        save_json(RESULTS / f"{name}.json", "result", {"processor": processor(), **figures})
        print(name, *(f"\n  {key}: {value:.4g}" for key, value in figures.items()), flush=True)
