"""An env that replays a recording. It shows the logged frames, whatever action it is given."""

from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np

from visual_foresight.core.frames import Array
from visual_foresight.core.observations import unsplit
from visual_foresight.envs.pool import EnvPool
from visual_foresight.envs.spaces import Env
from visual_foresight.logs.recording import Recording


class Playback(gym.Env[Array, Any]):
    """A seed is an episode's place in the recording."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        self._rest = self._recording.replay(seed or 0)
        self._now = next(self._rest)
        self._stack = [self._now.frame] * self._recording.spec.stack
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        reward, following = self._now.reward, next(self._rest, None)
        if following:
            self._now, self._stack = following, [*self._stack[1:], following.frame]
        return self._observation(), reward, not following, False, {}

    @property
    def logged_action(self) -> Any:
        return self._now.action

    def _observation(self) -> Any:
        return unsplit(self._recording.spec, np.concatenate(self._stack), self._now.others)


class PlaybackPool(EnvPool):
    def __init__(self, recording: Recording) -> None:
        self._recording, self.spec, self.noise = recording, recording.spec, 0.0
        self.description = recording.settings["env"]

    def take(self, count: int) -> list[Env]:
        return [Playback(self._recording) for _ in range(count)]

    def playable(self, seeds: Iterable[int]) -> Iterable[int]:
        return [place for place, _ in zip(range(len(self._recording.episodes)), seeds, strict=False)]
