"""Envs by name: Atari games, our own `Arm` and `Doom`, and any id that Gymnasium knows."""

import pkgutil
from importlib import import_module
from importlib.util import find_spec

import gymnasium as gym

from visual_foresight.core.errors import MissingExtraError, SettingError, needs_extra, unknown
from visual_foresight.envs.atari import make_atari
from visual_foresight.envs.games import all_games, game_name, is_game, rom_name
from visual_foresight.envs.spaces import Env

OWN_ENVS = {"Arm": "arm:ArmEnv", "Doom": "doom:DoomEnv"}  # each has an extra of its name
# These libraries register their ids when they are imported.
REGISTERED_BY = {"MiniGrid-": "minigrid", "BabyAI-": "minigrid", "Vizdoom": "vizdoom.gymnasium_wrapper"}


def own_name(name: object) -> str | None:
    """`Arm` or `Doom`, if `name` spells one of them."""
    return next((each for each in OWN_ENVS if isinstance(name, str) and name.lower() == each.lower()), None)


def zoo_folder(name: str) -> str:
    return name.lower() if own_name(name) else rom_name(name)


def title(name: str) -> str:
    return game_name(zoo_folder(name))


def make_env(name: str) -> Env:
    """Make an env by the name that the other functions and the commands take.

    Args:
        name: "Arm", "Doom", an Atari game such as "Pong", or a Gymnasium id.

    Returns:
        A Gymnasium env.

    Example:
        >>> vf.make_env("Arm").reset(seed=0)[0]["camera"].shape
        (96, 96, 3)
    """
    if own := own_name(name):
        with needs_extra(own.lower()):
            env: Env = pkgutil.resolve_name(f"{__package__}.{OWN_ENVS[own]}")()
        return env
    if is_game(name):
        return make_atari(name)
    for prefix, module in REGISTERED_BY.items():
        if name.startswith(prefix) and name not in gym.registry:
            if not find_spec(library := module.partition(".")[0]):
                raise MissingExtraError(f"{name} needs {library}: pip install {library}.")
            import_module(module)
    try:
        return gym.make(name)
    except (gym.error.NameNotFound, gym.error.NamespaceNotFound):
        raise unknown("game", name, [*all_games(), *OWN_ENVS, *gym.registry]) from None
    except (gym.error.Error, ImportError, ValueError) as error:
        raise SettingError(f"Gymnasium cannot make {name}: {' '.join(str(error).split())}") from error
