"""The measurements of the shipped guards. Each is stored when it ends, and is not run again.

    python benchmarks/zoo_cells.py [PART OF A NAME ...]

A name is like pong/fgsm-1_default. Start it once for each core: the processes share out the cells.
After changing a game's weights, delete its folder in results and move it on in LATER_SEEDS of zoo_measures.py.
"""

import sys
from collections.abc import Callable
from functools import partial

from sharing import measure_missing
from shipped import GAMES, weights
from zoo_measures import (
    Setting,
    always_up,
    audits_attack,
    best_baseline,
    detection,
    fitted_for_noise,
    play,
    prediction,
    screened_worst,
)

from visual_foresight.core.devices import pick_device
from visual_foresight.core.files import Header
from visual_foresight.core.folders import checksum

Cells = dict[str, Callable[[], Header]]

LEVELS, SWEEP_LEVELS = (1, 8), (1, 4, 8, 16, 32)  # epsilon, in gray levels
NOISY_GAMES, NOISE, NOISY_LEVEL = ("ms_pacman", "pong"), 3, 4
CONVERGENCE_GAME = "chopper_command"  # the attack does most harm there
CONVERGED_STEPS = 100
SCREENED_WORST = {  # by action loss on the guard, in a screening at that epsilon
    "chopper_command": {1: "aware divergence", 8: "aware divergence"},
    "freeway": {1: "plant", 8: "poison"},
    "ms_pacman": {1: "aware divergence", 8: "poison"},
    "pong": {1: "aware divergence", 8: "aware margin"},
    "seaquest": {1: "aware margin", 8: "aware margin"},
}
CLOSE_RUNNERS_UP = {"ms_pacman": {"margin": "aware margin", "universal": "unaware universal"}}  # in the screening
FGSM: Header = {"attack": "fgsm", "eps": "1/255", "objective": "worst"}
FEW_PIXELS_GAMES, FEW_PIXELS_LEVEL = ("pong", "freeway"), 16
UNAWARE_ATTACKS: dict[str, Header] = {
    "fgsm-1": {"attack": "fgsm", "eps": "1/255"},
    "sparse-8": {"attack": "sparse", "eps": "8/255", "objective": "margin", "steps": 5},
}
SHORT_GAMES: Header = {"episodes": 5, "max_steps": 1000}
STALLED_STEPS = 6000  # under attack, some undefended games of Seaquest go on far longer
MANY_GAMES = dict.fromkeys(GAMES, 35) | {"chopper_command": 200, "ms_pacman": 200}  # their games are short


def aware_pgd(level: int, steps: int = 20) -> Header:
    return {"attack": "pgd", "eps": f"{level}/255", "steps": steps, "aware": True}


def unattacked(setting: Setting, prefix: str = "", episodes: int = 10) -> Cells:
    return {
        f"{prefix}random": partial(play, setting, "none", {}, explore=1.0, episodes=episodes),
        f"{prefix}clean_none": partial(play, setting, "none", {}, episodes=episodes),
        f"{prefix}clean_default": partial(play, setting, "default", {}, episodes=episodes),
    }


def without_default(setting: Setting, label: str, attack: Header) -> Cells:
    return {
        f"{label}_none": partial(play, setting, "none", attack, max_steps=STALLED_STEPS),
        f"{label}_baseline": partial(best_baseline, setting, attack),
    }


def cells_of(game: str) -> Cells:
    setting = Setting(game)
    cells = unattacked(setting) | unattacked(setting, "many-", MANY_GAMES[game])
    cells |= without_default(setting, "fgsm-1", FGSM)
    for level in LEVELS:
        cells |= without_default(setting, f"pgd-{level}", aware_pgd(level))
        cells[f"worst-{level}_default"] = partial(screened_worst, setting, SCREENED_WORST[game][level], level)
    on_default = {"fgsm-1": FGSM, "pgd-8": aware_pgd(8), "stealth-8": audits_attack("stealth", 8)}
    on_default |= {f"{label}-8": audits_attack(name, 8) for label, name in CLOSE_RUNNERS_UP.get(game, {}).items()}
    if game == CONVERGENCE_GAME:
        on_default["longer-8"] = aware_pgd(8, CONVERGED_STEPS)
    if game in FEW_PIXELS_GAMES:
        label = f"few_pixels-{FEW_PIXELS_LEVEL}"
        on_default[label] = {"attack": "few_pixels", "eps": f"{FEW_PIXELS_LEVEL}/255"}
        cells[f"{label}_none"] = partial(play, setting, "none", on_default[label], max_steps=STALLED_STEPS)
    cells |= {f"{label}_default": partial(play, setting, "default", attack) for label, attack in on_default.items()}
    for label, attack in UNAWARE_ATTACKS.items():
        cells[f"detection_{label}"] = partial(detection, setting, attack, **SHORT_GAMES)
    return cells


def noisy_cells(game: str) -> Cells:
    setting, label, attack = Setting(game, noise=NOISE), f"noisy-pgd-{NOISY_LEVEL}", aware_pgd(NOISY_LEVEL)
    cells = unattacked(setting, "noisy-") | without_default(setting, label, attack)
    cells[f"{label}_default"] = partial(play, setting, "default", attack)
    unaware = {"attack": "fgsm", "eps": attack["eps"]}
    cells["noisy-detection"] = partial(detection, setting, unaware, **SHORT_GAMES)

    def with_fitted_guard(measure: Callable[[], Header]) -> Header:
        return measure() | {"fitted_guard": checksum(fitted_for_noise(game, NOISE))}

    return {name: partial(with_fitted_guard, cell) for name, cell in cells.items()}


def cells_of_pong_alone() -> Cells:
    setting = Setting("pong")
    cells: Cells = {
        "clean_paper": partial(play, setting, "paper", {}),
        "fgsm-1_paper": partial(play, setting, "paper", FGSM),
        "blind": partial(play, setting, "blind", {}),
        "prediction": partial(prediction, Setting("pong", sticky=0.0)),
    }
    for level in sorted({*SWEEP_LEVELS} - {*LEVELS}):
        cells |= without_default(setting, f"pgd-{level}", aware_pgd(level))
        cells[f"worst-{level}_default"] = partial(screened_worst, setting, SCREENED_WORST["pong"][LEVELS[-1]], level)
    return cells


def with_weights(name: str, measure: Callable[[], Header]) -> Header:
    result = measure()
    return result | {"weights": weights(name, result), "device": pick_device().type}


if __name__ == "__main__":
    by_game = {game: cells_of(game) | (noisy_cells(game) if game in NOISY_GAMES else {}) for game in GAMES}
    by_game["pong"] |= cells_of_pong_alone()
    by_game["freeway"]["always_up"] = always_up
    named = {f"{game}/{name}": cell for game, cells in by_game.items() for name, cell in cells.items()}
    measure_missing({name: partial(with_weights, name, cell) for name, cell in named.items()}, sys.argv[1:])
