"""The many spellings of an Atari game's name."""

import re

from ale_py import roms

from visual_foresight.core.errors import SettingError, unknown

TWO_PLAYER_ROMS = ("combat", "joust", "maze_craze", "warlords")  # the emulator ends the process when it loads one


def game_name(rom: str) -> str:
    """Turn `ms_pacman` into `MsPacman`."""
    return rom.title().replace("_", "")


def rom_name(game: str) -> str:
    """Turn `MsPacman`, `ALE/MsPacman-v5` or `MsPacmanNoFrameskip-v4` into `ms_pacman`."""
    rom = _find_rom(game)
    if rom is None:
        raise unknown("game", game, all_games())
    if rom in TWO_PLAYER_ROMS:
        raise SettingError(f"{game_name(rom)} is a game for two players, which the emulator cannot run for one.")
    return rom


def is_game(name: str) -> bool:
    return _find_rom(name) is not None


def all_games() -> list[str]:
    return [game_name(rom) for rom in roms.get_all_rom_ids() if rom not in TWO_PLAYER_ROMS]


def _find_rom(game: str) -> str | None:
    bare = re.sub(r"^(ale_py:)?(ale/)?|(noframeskip|deterministic)?(-v[045])?$|[ _.-]", "", str(game).lower())
    return next((rom for rom in roms.get_all_rom_ids() if rom.replace("_", "") == bare), None)
