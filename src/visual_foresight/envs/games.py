"""The many spellings of an Atari game's name."""

import re

from ale_py import roms

from visual_foresight.errors import unknown


def game_name(rom: str) -> str:
    """`ms_pacman` to `MsPacman`."""
    return rom.title().replace("_", "")


def rom_name(game: str) -> str:
    """`MsPacman`, `ms_pacman`, `ALE/MsPacman-v5` or `MsPacmanNoFrameskip-v4` to `ms_pacman`."""
    known = roms.get_all_rom_ids()
    bare = re.sub(r"^ale/|(noframeskip)?-v\d+$|[ _.-]", "", str(game).lower())
    for rom in known:
        if rom.replace("_", "") == bare:
            return rom
    raise unknown("game", game, map(game_name, known))
