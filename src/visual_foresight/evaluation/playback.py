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
        self._recording, self._borders = recording, np.cumsum([0, *(episode.steps for episode in recording.episodes)])

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        self._start, self._end = self._borders[seed or 0 :][:2]
        self._place = self._start
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        reward, is_last = float(self._recording.steps["reward"][self._place]), self._place + 1 == self._end
        self._place += not is_last
        return self._observation(), reward, bool(is_last), False, {}

    @property
    def logged_action(self) -> Any:
        return self._recording.steps["action"][self._place].copy()

    def _observation(self) -> Any:
        recording, spec = self._recording, self._recording.spec
        steps = np.maximum(self._place + np.arange(1 - spec.stack, 1), self._start)
        return unsplit(spec, recording.frames[steps].reshape(spec.stack_shape), recording.others(self._place))


class PlaybackPool(EnvPool):
    def __init__(self, recording: Recording) -> None:
        self._recording, self.spec, self.noise = recording, recording.spec, 0.0
        self.description = recording.settings["env"]

    def take(self, count: int) -> list[Env]:
        return [Playback(self._recording) for _ in range(count)]

    def playable(self, seeds: Iterable[int]) -> Iterable[int]:
        return [place for place, _ in zip(range(len(self._recording.episodes)), seeds, strict=False)]
