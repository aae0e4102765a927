"""Fingerprints of policies, envs and code, so that stored work is never reused for other inputs.

A name is not enough, since a checkpoint can be overwritten and two envs can share a class.
"""

import hashlib
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import version
from itertools import chain, combinations, islice
from pathlib import Path

import numpy as np
import torch

from visual_foresight.core.devices import one_thread
from visual_foresight.core.errors import FileError
from visual_foresight.core.files import Header
from visual_foresight.core.frames import Array, as_levels
from visual_foresight.core.gradients import probe_images
from visual_foresight.core.scaling import shrunk_bytes
from visual_foresight.core.spec import Layout
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation.episode import Episode
from visual_foresight.evaluation.rollout import STEP_CAP, exploring, rollout
from visual_foresight.evaluation.seeds import seeds_for
from visual_foresight.logs.recording import Recording
from visual_foresight.policies.policy import Policy

PACKAGE = Path(__file__).parent.parent
LIBRARIES = ("visual-foresight", "torch", "numpy", "gymnasium", "ale-py")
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
        outputs: list[list[float]] = policy(probe_images(layout, policy.device)).nan_to_num().tolist()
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
    if policy.file:
        return {"of": "file", "sha256": policy.file[1]}
    weights = policy.network.state_dict().values() if isinstance(policy.network, torch.nn.Module) else []
    if arrays := [each.numpy(force=True) for each in weights if isinstance(each, torch.Tensor)]:
        return {"of": "weights", "sha256": _digest(each.tobytes() for each in arrays)}
    return {"of": "outputs", "sha256": _digest([np.array(probe_outputs(policy, layout)).tobytes()])}


def play_digest(policy: Policy, pool: EnvPool) -> str | None:
    """A digest of a short seeded run's frames, actions and rewards. It is None if the env does not repeat itself."""

    def played() -> Iterator[bytes]:
        steps = rollout(pool, policy, seeds_for("probing", 0), driver=exploring(EXPLORE, pool.spec), width=1)
        for step in islice(steps, PLAYED_STEPS):
            yield step.observations.tobytes() + step.executed.tobytes() + str(step.episodes[0].reward).encode()

    with one_thread():
        first, second = _digest(played()), _digest(played())
    return first if first == second else None


def recording_digest(recording: Recording, steps: int) -> str:
    """A digest of the recording's first `steps`, so that it is still recognised after it has grown."""
    frames = (recording.frames[index].tobytes() for index in range(0, steps, 1 + steps // HASHED_FRAMES))
    return _digest(chain([recording.steps[:steps].tobytes()], frames))


def replays_in(recording: Recording, pool: EnvPool, factor: int) -> bool:
    """Whether the env, given the recorded seeds and actions, shows the recorded frames and pays the recorded rewards.

    An env that does not repeat itself may differ from the recording about as much as from its own other runs.
    """
    frames, rewards = _replayed(recording, pool, factor)
    stored = recording.frames[: len(frames)]
    if np.array_equal(frames, stored) and np.array_equal(rewards, recording.steps["reward"][: len(rewards)]):
        return True
    runs = [frames, *(_replayed(recording, pool, factor)[0] for _ in range(REPEATS))]
    own_gap = max(_gap(*pair) for pair in combinations(runs, 2))
    return own_gap > 0 and min(_gap(stored, run) for run in runs) <= NOISE_MARGIN * own_gap


def _replayed(recording: Recording, pool: EnvPool, factor: int) -> tuple[Array, Array]:
    frames: list[Array] = []
    rewards, seen = [], set()
    for stored in recording.episodes:
        if stored.seed in seen or len(frames) >= PLAYED_STEPS:  # a seed comes again after a lost life, not at a reset
            break
        seen.add(stored.seed)
        episode = Episode(pool, pool.take(1)[0], stored.seed)
        for action in recording.steps["action"][len(frames) :][: min(stored.steps, PLAYED_STEPS - len(frames))]:
            frames.append(shrunk_bytes(as_levels(episode.planes[-pool.spec.colours :]), factor))
            if not episode.over:
                episode.advance(action.copy(), STEP_CAP)
            rewards.append(episode.reward)
    return np.array(frames), np.array(rewards, np.float32)


def _gap(frames: Array, others: Array) -> float:
    return float(
        np.mean([np.abs(one.astype(np.int16) - other).mean() for one, other in zip(frames, others, strict=True)])
    )


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()
