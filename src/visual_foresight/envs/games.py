"""The many spellings of an Atari game's name."""

import re

from ale_py import roms

from visual_foresight.errors import unknown


def game_name(rom: str) -> str:
    """`ms_pacman` to `MsPacman`."""
    return rom.title().replace("_", "")


def rom_name(game: str) -> str:
    """`MsPacman`, `ms_pacman`, `ALE/MsPacman-v5` or `MsPacmanNoFrameskip-v4` to `ms_pacman`."""
    if rom := _find_rom(game):
        return rom
    raise unknown("game", game, all_games())


def is_game(name: str) -> bool:
    return _find_rom(name) is not None


def all_games() -> list[str]:
    return [game_name(rom) for rom in roms.get_all_rom_ids()]


def _find_rom(game: str) -> str | None:
    bare = re.sub(r"^(ale_py:)?(ale/)?|(noframeskip|deterministic)?-v[045]$|[ _.-]", "", str(game).lower())
    return next((rom for rom in roms.get_all_rom_ids() if rom.replace("_", "") == bare), None)
