"""Atari games as Stable-Baselines3's and CleanRL's wrappers show them, with whole episodes and unclipped rewards."""

from typing import Any

import cv2
import gymnasium as gym
import numpy as np
from ale_py import ALEInterface, LoggerMode
from ale_py.env import AtariEnv

from visual_foresight.core.errors import SettingError, require_between
from visual_foresight.core.frames import Array
from visual_foresight.envs.games import game_name, rom_name

Info = dict[str, Any]

SIDE, STACK, SKIP, MOST_NOOPS, MOST_FRAMES = 84, 4, 4, 30, 108_000
NOOP, OPENING_MOVES = 0, (1, 2)
NEW_STACK = "new_stack"  # in `info`: this observation starts a stack afresh, in the middle of an episode
FRAME_NUMBER = "episode_frame_number"  # in `info`, as in ale-py's


class WrappedAtari(gym.Env[Array, int]):
    """Those wrappers end an episode at a lost life, and take a few steps of their own before the next.

    This env takes the same steps and starts the same new stack, but the episode goes on.
    """

    def __init__(self, game: str, sticky: float, preprocessing: str, stack: int) -> None:
        require_between("sticky", sticky, 0, 1)
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self.rom = rom_name(game)
        self._console = AtariEnv(
            self.rom,
            obs_type="ram",  # screens are fetched only where they are used
            frameskip=1,
            repeat_action_probability=sticky,
            max_num_frames_per_episode=MOST_FRAMES,
        )
        self.game, self.sticky, self.preprocessing = game_name(self.rom), sticky, preprocessing
        self.stack, self.observation_space = stack, gym.spaces.Box(0, 255, (stack, SIDE, SIDE), np.uint8)
        self.action_space = self._console.action_space
        self._ale, self._moves = self._console.ale, self._console.ale.getMinimalActionSet()
        self._fires = "FIRE" in self._console.get_action_meanings()
        self._screens = np.zeros((2, *self._ale.getScreenDims(), 3), np.uint8)
        self._stack: Array = np.zeros((stack, SIDE, SIDE), np.uint8)
        self._running = False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        self._console.reset(seed=None if seed is None else int(seed))
        for _ in range(self._console.np_random.integers(1, MOST_NOOPS + 1)):
            self._ale.act(self._moves[NOOP])
        self._screens[:] = self._ale.getScreenRGB()
        self._start_stack()
        self._running = True
        return self._stack, {"lives": self._ale.lives()}

    def step(self, action: int) -> tuple[Array, float, bool, bool, Info]:
        if not self._running:
            raise SettingError(f"No episode of {self.game} is running. Call reset() first.")
        if not self.action_space.contains(action):
            raise SettingError(f"{self.game} has the actions 0 to {len(self._moves) - 1}, but got {action}.")
        lives, reward = self._ale.lives(), self._hold(int(action))
        lost_a_life = 0 < self._ale.lives() < lives and not self._ale.game_over()
        if lost_a_life:
            reward += self._hold(NOOP) + self._start_stack()
        else:
            self._stack = np.concatenate([self._stack[1:], self._frame()[None]])
        terminated, truncated = self._ale.game_over(with_truncation=False), self._ale.game_truncated()
        self._running = not (terminated or truncated)
        info = {"lives": self._ale.lives(), NEW_STACK: lost_a_life, FRAME_NUMBER: self._ale.getEpisodeFrameNumber()}
        return self._stack, reward, terminated, truncated, info

    def _start_stack(self) -> float:
        reward = sum(self._hold(move) for move in OPENING_MOVES) if self._fires else 0.0
        self._stack = np.repeat(self._frame()[None], self.stack, axis=0)
        if self.preprocessing == "sb3":
            self._stack[:-1] = 0
        return reward

    def _hold(self, action: int) -> float:
        reward = 0.0
        for frame in range(SKIP):
            reward += self._ale.act(self._moves[action])
            if frame >= SKIP - 2:
                self._ale.getScreenRGB(self._screens[frame - SKIP])
            if self._ale.game_over():
                break
        return reward

    def _frame(self) -> Array:
        screen = np.maximum(*self._screens)
        if self.preprocessing == "sb3":
            return cv2.resize(cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
        return cv2.cvtColor(cv2.resize(screen, (SIDE, SIDE), interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2GRAY)
