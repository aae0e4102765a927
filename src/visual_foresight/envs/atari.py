"""Atari games as DQN sees them, on ale-py's native vector env."""

from typing import Any

import gymnasium as gym
import numpy as np
from ale_py import ALEInterface, LoggerMode
from ale_py.vector_env import AtariVectorEnv
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorWrapper
from numpy.typing import NDArray

from visual_foresight.core.errors import SettingError, require_among, require_between, require_positive
from visual_foresight.core.spec import DEEPEST_STACK
from visual_foresight.envs.games import game_name, rom_name
from visual_foresight.envs.wrapped_atari import FRAME_NUMBER, STACK, Info, WrappedAtari

Pixels = NDArray[np.uint8]

PREPROCESSINGS = ("gymnasium", "sb3", "cleanrl")
PROTOCOL_STICKY = 0.25
LARGEST_SEED = 2**31 - 1


class AtariVector(VectorWrapper):
    """A vector env of one Atari game. An episode's first stack repeats its first frame, as in Gymnasium."""

    def __init__(
        self, game: str, num_envs: int, sticky: float, autoreset_mode: AutoresetMode, threads: int, stack: int = STACK
    ) -> None:
        require_between("sticky", sticky, 0, 1)
        require_positive("num_envs", num_envs)
        rom = rom_name(game)
        ALEInterface.setLoggerMode(LoggerMode.Error)
        native = AtariVectorEnv(
            rom,
            num_envs,
            num_threads=threads,
            stack_num=stack,
            repeat_action_probability=sticky,
            autoreset_mode=autoreset_mode,
            reward_clipping=False,
            use_fire_reset=False,
        )
        # ale-py writes the mode into a dict that all vector envs share.
        native.metadata = {"autoreset_mode": autoreset_mode}
        native.spec = EnvSpec(f"ALE/{game_name(rom)}-v5", kwargs={"game": rom})  # wrappers read the game from it
        super().__init__(native)
        self.game, self.sticky = game_name(rom), sticky
        self.action_names: list[str] = [action.name for action in native.ale.get_action_set()]
        self._same_step = autoreset_mode == AutoresetMode.SAME_STEP
        self._ages = np.zeros(num_envs, np.int64)  # steps since each episode began
        self._ended = np.zeros(num_envs, bool)  # at the last step

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Pixels, Info]:
        if isinstance(seed, int | np.integer):
            seed = int(seed)
            require_between("seed", seed, 0, LARGEST_SEED - self.num_envs)
        stacks, info = self.env.reset(seed=seed, options=options)
        restarted = (options or {}).get("reset_mask", slice(None))
        self._ages[restarted], self._ended[restarted] = 0, False
        return self._padded(stacks), info

    def step(self, actions: Any) -> tuple[Pixels, Any, Any, Any, Info]:
        actions = np.asarray(actions)
        count = int(self.single_action_space.n)  # type: ignore[attr-defined]
        if actions.shape != (self.num_envs,) or actions.dtype.kind not in "iu":
            raise SettingError(f"{self.game} takes one whole number for each env as its action, not {actions}.")
        if actions.min() < 0 or actions.max() >= count:
            raise SettingError(f"{self.game} has the actions 0 to {count - 1}, but got {actions}.")
        stacks, rewards, terminated, truncated, info = self.env.step(actions.astype(np.int64))
        ended_before, self._ended = self._ended, terminated | truncated
        self._ages = np.where(self._ended if self._same_step else ended_before, 0, self._ages + 1)
        return self._padded(stacks), rewards, terminated, truncated, info

    def _padded(self, stacks: Pixels) -> Pixels:
        """Fill the planes from before an episode's start. The native env leaves them black, like some screens."""
        first_planes = stacks.shape[1] - 1 - self._ages
        for index in np.flatnonzero(first_planes > 0):
            stacks[index, : first_planes[index]] = stacks[index, first_planes[index]]
        return stacks


class AtariGame(gym.Env[Pixels, int]):
    """A single env of one Atari game. An episode lasts until the last life is lost."""

    preprocessing = "gymnasium"

    def __init__(self, game: str, sticky: float, stack: int) -> None:
        self._vector = AtariVector(game, 1, sticky, AutoresetMode.NEXT_STEP, 1, stack)
        self.stack, self._running = stack, False
        self.rom, self.game, self.sticky = rom_name(game), self._vector.game, sticky
        self.observation_space = self._vector.single_observation_space
        self.action_space = self._vector.single_action_space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Pixels, Info]:
        stacks, info = self._vector.reset(seed=seed)
        super().reset(seed=None if seed is None else int(seed))
        self._running = True
        return stacks[0], {"lives": int(info["lives"][0])}

    def step(self, action: int) -> tuple[Pixels, float, bool, bool, Info]:
        if not self._running:
            raise SettingError(f"No episode of {self.game} is running. Call reset() first.")
        stacks, rewards, terminated, truncated, info = self._vector.step([action])
        self._running = not (terminated[0] or truncated[0])
        info = {name: int(info[name][0]) for name in ("lives", FRAME_NUMBER)}
        return stacks[0], float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info

    def close(self) -> None:
        self._vector.close()


def make_atari(
    game: str, *, sticky: float = 0.0, preprocessing: str = "gymnasium", stack: int = STACK
) -> AtariGame | WrappedAtari:
    """Make an Atari env as DQN sees it.

    Args:
        game: The game's name, such as "Pong" or "ALE/Pong-v5".
        sticky: The chance that the emulator repeats the last action on a frame.
        preprocessing: Whose wrappers the frames follow: "gymnasium", "sb3" or "cleanrl".
        stack: How many frames an observation holds.

    Returns:
        A Gymnasium env with uint8 observations and unclipped rewards. An episode lasts until the last life is lost.

    Example:
        >>> vf.make_atari("Pong", sticky=0.25).reset(seed=0)[0].shape
        (4, 84, 84)
    """
    if "frame skip" in str(preprocessing):  # from a guard that was fitted on a user's own env
        raise SettingError(f"A named game has a frame skip of 4, so it cannot be {preprocessing}. Pass your own env.")
    require_among("preprocessing", preprocessing, PREPROCESSINGS)
    require_between("stack", stack, 1, DEEPEST_STACK)
    if preprocessing == "gymnasium":
        return AtariGame(game, sticky, stack)
    return WrappedAtari(game, sticky, preprocessing, stack)


def make_atari_vector(
    game: str, num_envs: int, *, sticky: float = 0.0, same_step_reset: bool = False, threads: int = 1
) -> AtariVector:
    """Make several copies of `make_atari`'s env, as one vector env.

    Args:
        game: The game's name.
        num_envs: The number of envs.
        sticky: The chance that the emulator repeats the last action on a frame.
        same_step_reset: Reset an env in the step that ends its episode, not in the next one.
        threads: The number of threads that run the emulators.

    Returns:
        A Gymnasium vector env. `reset(seed=s)` gives env `i` the seed `s + i`.

    Example:
        >>> vf.make_atari_vector("Pong", 2).reset(seed=0)[0].shape
        (2, 4, 84, 84)
    """
    mode = AutoresetMode.SAME_STEP if same_step_reset else AutoresetMode.NEXT_STEP
    return AtariVector(game, num_envs, sticky, mode, threads)
