"""Relays around Stable-Baselines3's vector envs. It is imported only for whoever brings one."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from visual_foresight.frames import Array
from visual_foresight.wrappers.relays import Relay


class RelayedVecEnv(VecEnvWrapper):
    def __init__(self, venv: VecEnv, relay: Relay) -> None:
        super().__init__(venv)
        self._relay = relay

    def reset(self) -> Array:
        return self._relay(np.asarray(self.venv.reset()), np.ones(self.num_envs, bool), None)[0]

    def step_async(self, actions: Array) -> None:
        self._executed = np.array(actions)
        self.venv.step_async(actions)

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        observations, rewards, dones, infos = self.venv.step_wait()
        relayed, notes = self._relay(np.asarray(observations), dones, self._executed)
        for place, info in enumerate(infos):
            info.update({name: values[place].item() for name, values in notes.items()})
        return relayed, rewards, dones, infos
