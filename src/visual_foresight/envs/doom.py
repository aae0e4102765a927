"""ViZDoom's Defend the Center: the player stands in a round room and shoots the monsters that close in."""

import os
import shlex
import subprocess
import tempfile
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any

import cv2
import gymnasium as gym
import numpy as np
import vizdoom
from numpy.typing import NDArray

from visual_foresight.core.errors import FileError, SettingError

Pixels = NDArray[np.uint8]
Info = dict[str, Any]

HEIGHT, WIDTH = 60, 80
FRAME_SKIP = 4
# The scenario's buttons: turn left, turn right, shoot.
ACTIONS = {
    "NOOP": (0, 0, 0),
    "LEFT": (1, 0, 0),
    "RIGHT": (0, 1, 0),
    "FIRE": (0, 0, 1),
    "LEFTFIRE": (1, 0, 1),
    "RIGHTFIRE": (0, 1, 1),
}


def start_engine(game: vizdoom.DoomGame) -> subprocess.Popen[bytes]:
    """Start the game's process. Returns a watchdog that ends it if this process is killed, which ViZDoom does not."""
    with tempfile.TemporaryDirectory() as folder:
        # The engine writes into its working folder. A launcher changes that folder without changing ours.
        launcher = Path(folder, "vizdoom")
        launcher.write_text(
            f'#!/bin/sh\ncd "${{0%/*}}" && echo $$ > pid && exec {shlex.quote(vizdoom.exe_path)} "$@"\n'
        )
        launcher.chmod(0o700)
        if not os.access(launcher, os.X_OK):
            raise FileError(f"Doom cannot run a program in {launcher.parent.parent}. Set TMPDIR to another folder.")
        game.set_vizdoom_path(str(launcher))
        game.init()
        pid = Path(folder, "pid").read_text().strip()
    # Both sides have mapped the shared memory. Without its names, it is freed however they end.
    for path in Path("/dev/shm").glob(f"ViZDoom*{game.get_instance_id()}"):
        path.unlink()
    command = ["/bin/sh", "-c", f"read _; kill -9 {pid}"]  # `read` returns when our end of the pipe closes
    return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)


def stop_engine(game: vizdoom.DoomGame, watchdog: subprocess.Popen[bytes]) -> None:
    with watchdog:
        game.close()
        watchdog.kill()


class DoomEnv(gym.Env[Pixels, int]):
    """Defend the Center, one RGB frame at a time. The reward is the number of kills.

    An episode is terminated at death and truncated after 525 steps. ViZDoom draws nothing once an episode
    is over, so the last observation repeats the one before it.

    Args:
        labels: Also report the visible objects, in `engine.get_state().labels`. This is slower.
    """

    metadata = {"render_modes": [], "layout": "rgb-last"}  # noqa: RUF012

    def __init__(self, *, labels: bool = False) -> None:
        self.observation_space = gym.spaces.Box(0, 255, (HEIGHT, WIDTH, 3), np.uint8)
        self.action_space = gym.spaces.Discrete(len(ACTIONS))  # type: ignore[assignment]
        self.action_names = list(ACTIONS)
        self.labels = labels
        self._engine: vizdoom.DoomGame | None = None  # started by the first reset
        self._frame = np.zeros((HEIGHT, WIDTH, 3), np.uint8)

    @property
    def engine(self) -> vizdoom.DoomGame:
        if self._engine is None:
            game = vizdoom.DoomGame()
            game.load_config(str(Path(vizdoom.scenarios_path, "defend_the_center.cfg")))
            # By default, a doom2.wad in the working folder would take precedence.
            game.set_doom_game_path(str(Path(vizdoom.root_path, "freedoom2.wad")))
            game.set_doom_config_path(os.devnull)
            game.set_window_visible(False)
            game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
            game.set_screen_format(vizdoom.ScreenFormat.RGB24)
            game.set_death_penalty(0)
            game.set_labels_buffer_enabled(self.labels)
            # Unlike `weakref.finalize`, this also runs when a worker process exits.
            self._stop = Finalize(self, stop_engine, (game, start_engine(game)), exitpriority=0)
            self._engine = game
        return self._engine

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Pixels, Info]:
        super().reset(seed=None if seed is None else int(seed))
        self.engine.set_seed(int(self.np_random.integers(2**32)))
        self.engine.new_episode()
        return self._observe(), {}

    def step(self, action: int) -> tuple[Pixels, float, bool, bool, Info]:
        if self._engine is None or self._engine.is_episode_finished():
            raise SettingError("No episode of Doom is running. Call reset() first.")
        if not self.action_space.contains(action):
            raise SettingError(f"Doom has the actions 0 to {len(ACTIONS) - 1}, but got {action}.")
        kills = self._engine.make_action(ACTIONS[self.action_names[action]], FRAME_SKIP)
        dead = self._engine.is_player_dead()
        return self._observe(), kills, dead, self._engine.is_episode_finished() and not dead, {}

    def close(self) -> None:
        if self._engine is not None:
            self._engine = None
            self._stop()

    def _observe(self) -> Pixels:
        if (state := self.engine.get_state()) is not None:
            cv2.resize(state.screen_buffer, (WIDTH, HEIGHT), self._frame, interpolation=cv2.INTER_AREA)
        return self._frame.copy()
