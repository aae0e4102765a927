"""What a policy, an env and code are known by, so that stored work is never taken for that of other inputs.

A name says nothing: a checkpoint is overwritten, and two envs share a class.
"""

import ast
import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import version
from importlib.util import resolve_name
from itertools import combinations, islice
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch

from visual_foresight.devices import one_thread
from visual_foresight.envs.pool import EnvPool
from visual_foresight.errors import FileError
from visual_foresight.evaluation.game import Game
from visual_foresight.evaluation.rollout import STEP_CAP, exploring, rollout
from visual_foresight.evaluation.seeds import seeds_for
from visual_foresight.files import Header
from visual_foresight.frames import Array
from visual_foresight.policies.policy import Policy
from visual_foresight.recordings.recording import Recording
from visual_foresight.spec import Layout

PACKAGE = Path(__file__).parent.parent
LIBRARIES = ("visual-foresight", "torch", "numpy", "gymnasium", "ale-py")
LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
PLAYED_STEPS, EXPLORE = 150, 0.1
HASHED_FRAMES = 2000
OUTPUTS = "policy_outputs"
OUTPUT_TOLERANCE = 1e-4  # of the largest output: what another processor or thread count changes
REPEATS, NOISE_MARGIN = 3, 3.0


@cache
def versions() -> Header:
    return {name: version(name) for name in LIBRARIES} | {"code": package_digest()}


@cache
def package_digest() -> str:
    return _digest(path.read_text("utf-8").encode() for path in sorted(PACKAGE.rglob("*.py")))[:16]


@torch.no_grad()
def probe_outputs(policy: Policy, layout: Layout) -> list[list[float]]:
    with one_thread():
        outputs: list[list[float]] = policy(policy.probe_images(layout)).nan_to_num().tolist()
    return outputs


def known_by(policy: Policy | None, layout: Layout) -> Header:
    """What a run stores about its policy."""
    return {"policy": policy and policy.source, OUTPUTS: policy and probe_outputs(policy, layout)}


def require_same_policy(folder: Path, stored: Header, policy: Policy | None, layout: Layout) -> None:
    now = known_by(policy, layout)
    if policy and (outputs := stored.get(OUTPUTS)):
        is_same = np.allclose(outputs, now[OUTPUTS], rtol=0, atol=OUTPUT_TOLERANCE * np.abs(outputs).max())
    else:  # not every stored run has outputs
        is_same = stored.get("policy") == now["policy"]
    if not is_same:
        raise FileError(
            f"{folder} holds a run with another policy (named {stored.get('policy')}). "
            "Give that policy to go on with it, or choose another folder."
        )


def policy_hash(policy: Policy, layout: Layout) -> Header:
    """The SHA-256 of its file; failing that, of its weights; failing that, of its outputs on fixed images."""
    if policy.file_sha256:
        return {"of": "file", "sha256": policy.file_sha256}
    weights = policy.network.state_dict().values() if isinstance(policy.network, torch.nn.Module) else []
    if arrays := [each.numpy(force=True) for each in weights if isinstance(each, torch.Tensor)]:
        return {"of": "weights", "sha256": _digest(each.tobytes() for each in arrays)}
    return {"of": "outputs", "sha256": _digest([np.array(probe_outputs(policy, layout)).tobytes()])}


def play_digest(policy: Policy, pool: EnvPool) -> str | None:
    """Of the frames, actions and rewards of a short seeded run. None if the env does not repeat itself."""

    def played() -> Iterator[bytes]:
        ticks = rollout(pool, policy, seeds_for("rehearsal", 0), driver=exploring(EXPLORE, pool.spec), width=1)
        for tick in islice(ticks, PLAYED_STEPS):
            yield tick.observations.tobytes() + tick.executed.tobytes() + str(tick.games[0].reward).encode()

    with one_thread():
        first, second = _digest(played()), _digest(played())
    return first if first == second else None


def recording_digest(recording: Recording, steps: int) -> str:
    """Of its first `steps`, so that it is still known after it has grown."""
    frames = (recording.frames[index].tobytes() for index in range(0, steps, 1 + steps // HASHED_FRAMES))
    return _digest([recording.steps[:steps].tobytes(), *frames])


def replays_in(recording: Recording, pool: EnvPool) -> bool:
    """Whether the env, given the recorded seeds and actions, shows the recorded frames and pays the recorded rewards.

    An env that does not repeat itself may differ from the recording about as much as from its own other runs.
    """
    frames, rewards = _replayed(recording, pool)
    stored = recording.frames[: len(frames)]
    if np.array_equal(frames, stored) and np.array_equal(rewards, recording.steps["reward"][: len(rewards)]):
        return True
    runs = [frames, *(_replayed(recording, pool)[0] for _ in range(REPEATS))]
    own_gap = max(_gap(*pair) for pair in combinations(runs, 2))
    return own_gap > 0 and min(_gap(stored, run) for run in runs) <= NOISE_MARGIN * own_gap


def _replayed(recording: Recording, pool: EnvPool) -> tuple[Array, Array]:
    frames: list[Array] = []
    rewards, seen = [], set()
    for episode in recording.games:
        if episode.seed in seen or len(frames) >= PLAYED_STEPS:  # a seed comes again after a lost life, not at a reset
            break
        seen.add(episode.seed)
        game = Game(pool, pool.take(1)[0], episode.seed)
        for action in recording.steps["action"][len(frames) :][: min(episode.steps, PLAYED_STEPS - len(frames))]:
            frames.append(game.planes[-pool.spec.colours :])
            if not game.over:
                game.advance(action, STEP_CAP)
            rewards.append(game.reward)
    return np.array(frames), np.array(rewards, np.float32)


def _gap(frames: Array, others: Array) -> float:
    return float(np.abs(frames.astype(np.int16) - others).mean())


def users_code_digest(files: Iterable[Path], pool: EnvPool) -> str:
    """Of `files`, the env's classes, and whatever they import that is not an installed library."""
    layers, found = pool.take(1), dict[Path, bytes]()
    while isinstance(layers[-1], gym.Wrapper):
        layers.append(layers[-1].env)
    waiting = [path.resolve() for path in files]
    waiting += [path for layer in layers for path in _source_of(inspect.getmodule(type(layer)))]
    while waiting:
        if (path := waiting.pop()) not in found:
            found[path] = path.read_bytes()
            if not _is_installed(path):
                modules = map(sys.modules.get, _imported(path, found[path]))
                waiting += [each for module in modules for each in _source_of(module) if not _is_installed(each)]
    return _digest(sorted(found.values()))


def _source_of(module: object) -> list[Path]:
    file = getattr(module, "__file__", None)
    return [Path(file).resolve()] if isinstance(file, str) and file.endswith(".py") and Path(file).is_file() else []


def _is_installed(path: Path) -> bool:
    return any(path.is_relative_to(Path(each).resolve()) for each in (*LIBRARY_FOLDERS, str(PACKAGE)))


def _imported(path: Path, source: bytes) -> Iterator[str]:
    modules = list(sys.modules.values())
    package = next(
        (each.__package__ for each in modules if getattr(each, "__dict__", {}).get("__file__") == str(path)), None
    )
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()
