"""Epsilon-greedy play, written to a recording."""

import math
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from visual_foresight.core.devices import default_modes
from visual_foresight.core.errors import FileError, require_between
from visual_foresight.core.files import Header, StrPath, writing
from visual_foresight.core.folders import locked_folder, require_empty, require_same_run
from visual_foresight.core.frames import Array
from visual_foresight.core.progress import Budget, progress
from visual_foresight.core.scaling import reduced, shrunk_bytes
from visual_foresight.envs.pool import EnvSource
from visual_foresight.evaluation.episode import Episode
from visual_foresight.evaluation.fingerprints import known_by, replays_in, require_same_policy
from visual_foresight.evaluation.pairing import pool_for
from visual_foresight.evaluation.rollout import STEP_CAP, exploring, rollout, width_for
from visual_foresight.evaluation.seeds import seeds_for
from visual_foresight.logs.recording import MANIFEST, Recording
from visual_foresight.policies.loading import PolicySource, load_policy

DEFAULT_EXPLORE = 0.3
# Random actions show what each action does, but only the policy's own play reaches the late levels.
MIXED_SHARES = (0, 1, 1 / 3, 1)


class _Pending:
    """An episode that is still being played. Its frames wait in a file, since an episode may be very long."""

    def __init__(self, folder: Path) -> None:
        self.steps: list[tuple[Any, ...]] = []
        self._folder = folder
        with writing(folder):
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def add(self, frame: Array, step: tuple[Any, ...]) -> None:
        with writing(self._folder):
            self._file.write(frame.tobytes())
        self.steps.append(step)

    def frames(self, size: int) -> Iterator[Array]:
        with self._file:
            self._file.seek(0)
            yield from (np.frombuffer(self._file.read(size), np.uint8) for _ in self.steps)


@default_modes()
def record(
    policy: PolicySource,
    env: EnvSource,
    out: StrPath,
    budget: Budget,
    *,
    explore: float = DEFAULT_EXPLORE,
    mixed: bool = False,
    seed: int = 0,
    max_steps: int = STEP_CAP,
    purpose: str = "recording",
    factor: int = 1,
) -> Recording:
    """Add episodes to the folder `out` until the budget, which counts what is already there, is used up.

    If `mixed`, one episode in four does not explore, and one explores a third as much.
    With a `factor`, only the images are kept, at a reduced size. They serve to train a predictor.
    """
    require_between("explore", explore, 0, 1)
    policy, seeds = load_policy(policy), seeds_for(purpose, seed)
    pool = pool_for(env, policy, varied=True)
    policy = policy.fitted_to(pool.spec, "env")
    settings: Header = {"env": pool.description, "explore": explore, "seed": seed}
    spec, sampling = reduced(pool.spec, factor), {"sample": policy.sample}
    with locked_folder(out) as folder:
        if (folder / MANIFEST).exists():
            recording = Recording.open(folder)
            stored_env = recording.settings["env"]  # a stored run may describe its env in fewer words
            told = {name: value for name, value in pool.description.items() if name in stored_env or name == "noise"}
            require_same_run(folder, {"sample": False} | recording.settings, settings | sampling | {"env": told})
            factor = 1 if recording.spec.frame_shape == pool.spec.frame_shape else factor
            recording.spec.require_same("recording", reduced(pool.spec, factor), "env")
            require_same_policy(folder, recording.settings, policy, pool.spec)
            if recording.episodes and not replays_in(recording, pool, factor):
                raise FileError(
                    f"{folder} holds play from another env: this one shows other frames or pays other rewards. "
                    "Choose another folder."
                )
        else:
            require_empty(folder)
            recording = Recording(folder, spec, known_by(policy, pool.spec) | settings | sampling | {"mixed": mixed})
        budget.start(recording.seconds)
        total, stored = len(recording), {episode.seed for episode in recording.episodes}
        if total and budget.used(total) >= 1:
            return recording

        running: dict[Episode, _Pending] = defaultdict(partial(_Pending, folder))

        def store(episode: Episode) -> None:
            recording.seconds = budget.seconds
            pending = running.pop(episode)
            cut = episode.cut or not episode.over or len(pending.steps) < episode.steps
            recording.add_episode(
                episode.seed, pending.frames(math.prod(recording.spec.frame_shape)), pending.steps, cut
            )

        fresh = (each for each in seeds if each not in stored)
        # A run goes on as it began.
        driver = exploring(explore, pool.spec, shares=MIXED_SHARES if recording.settings.get("mixed") else (1,))
        with progress("Recording") as report:
            for step in rollout(pool, policy, fresh, driver=driver, width=width_for(budget), max_steps=max_steps):
                newest = step.observations[:, -pool.spec.colours :]
                others = [each.cpu().numpy() for each in step.view.others if factor == 1]
                rows = list(zip(step.episodes, newest, step.executed, *others, strict=True))
                for episode, frame, action, *entries in rows[: budget.steps - total if budget.steps else None]:
                    running[episode].add(shrunk_bytes(frame, factor), (action, episode.reward, *entries))
                    total += 1
                    if episode.over or episode.is_fresh:  # no training window may cross the start of a stack
                        store(episode)
                report(budget.used(total), f"{total:,} steps")
                if budget.used(total) >= 1:
                    break
        for episode in list(running):
            store(episode)
    return recording
