"""Transforms around Stable-Baselines3's vector envs. It is imported only for whoever brings one."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from visual_foresight.core.frames import Array
from visual_foresight.envs.describing import SkipMeter
from visual_foresight.envs.wrapped_atari import FRAME_NUMBER, NEW_STACK
from visual_foresight.wrappers.transforms import Transform


class TransformedVecEnv(VecEnvWrapper):
    def __init__(self, venv: VecEnv, transform: Transform, meter: SkipMeter) -> None:
        super().__init__(venv)
        self._transform, self._meter = transform, meter

    def reset(self) -> Any:
        self._meter.see()
        return self._transform(self.venv.reset(), np.ones(self.num_envs, bool), None)[0]

    def step_async(self, actions: Array) -> None:
        self._executed = np.array(actions)
        self.venv.step_async(actions)

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        observations, rewards, dones, infos = self.venv.step_wait()
        first = dones | np.array([bool(info.get(NEW_STACK)) for info in infos])
        self._meter.see(infos[0].get(FRAME_NUMBER), first[0])
        transformed, notes = self._transform(observations, first, self._executed)
        for place, info in enumerate(infos):
            info.update({name: values.item(place) for name, values in notes.items()})
        return transformed, rewards, dones, infos
