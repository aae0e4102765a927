"""Peak memory with 224x224 RGB frames, beside the same work with ten times the steps. Each runs in a new process."""

import resource
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium as gym
import torch
from torch import nn

import visual_foresight as vf
from visual_foresight.core.files import Header
from visual_foresight.core.progress import quiet

FIT_STEPS, AUDIT_STEPS = 500, 15
GROWING_ATTACKS = ["aware margin", "replayed"]  # one goes through the guard, and one keeps earlier frames


def large_pong() -> gym.Env[Any, Any]:
    return gym.wrappers.ResizeObservation(gym.make("ale_py:ALE/Pong-v5"), (224, 224))


def policy() -> vf.Policy:
    """The network of Mnih et al., untrained: its play does not matter here."""
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU()]
    head = [nn.Flatten(), nn.Linear(64 * 24 * 24, 512), nn.ReLU(), nn.Linear(512, 6)]
    return vf.load_policy(nn.Sequential(*layers, *head), output="logits", device="cpu")


def fit(guard: Path, steps: int) -> None:
    vf.fit(policy(), large_pong, steps=steps).save(guard)


def audit(guard: Path, steps: int, attacks: list[str] | None) -> None:
    sizes: Header = {"max_steps": steps, "attack_steps": 1, "standard_attacks": attacks}
    report = vf.audit(policy(), large_pong, guard=guard, baselines=[], skip_paper=True, jobs=1, **sizes)
    assert not report["failures"]


def _gigabytes(work: Callable[..., None], *arguments: Any) -> float:
    with quiet(), warnings.catch_warnings(action="ignore"):
        work(*arguments)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def _peaks(works: dict[str, tuple[Any, ...]]) -> Header:
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        guard = Path(folder, "large.guard")
        return {name: pool.submit(_gigabytes, work, guard, *given).result() for name, (work, *given) in works.items()}


def large_fit() -> Header:
    return _peaks({"fit_gb": (fit, FIT_STEPS), "longer_fit_gb": (fit, 10 * FIT_STEPS)})


def large_audit() -> Header:
    return _peaks(
        {
            "fit_gb": (fit, FIT_STEPS),
            "audit_gb": (audit, AUDIT_STEPS, GROWING_ATTACKS),
            "longer_audit_gb": (audit, 10 * AUDIT_STEPS, GROWING_ATTACKS),
            "every_attack_gb": (audit, 2, None),
        }
    )
