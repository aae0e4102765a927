"""The settings of a study like the paper's: three scales, and a user's changes from a TOML file."""

import re
import tomllib
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.attacks.epsilon import parse_epsilon
from visual_foresight.core.errors import (
    FileError,
    ForesightError,
    SettingError,
    choose,
    require_among,
    require_between,
)
from visual_foresight.core.files import StrPath, reading, require_file
from visual_foresight.defences.foresight.presets import SNAP_LEVELS
from visual_foresight.defences.foresight.thresholds import require_rate
from visual_foresight.envs.games import game_name, rom_name

PREDICTORS = ("shipped", "flow", "compact", "paper")
FIGURES = (4, 5, 6, 7)
MAY_BE_ZERO = ("seed", "agent_steps", "snap_levels", "compact_quality_updates", "paper_quality_updates")
VICTIMS = ("usual", "dropout")
MOST_TASKS, MOST_FILE_BYTES = 100_000, 2**20
FEWEST_SNAPSHOT_UPDATES = 8
BARE_FRACTION = re.compile(r"^([ \t]*eps[ \t]*=[ \t]*)([\d.]+ */ *\d+)", re.IGNORECASE | re.MULTILINE)  # TOML has none


@dataclass(frozen=True)
class Design:
    """The defaults are the scale `standard`."""

    title: str = "The study of Lin et al. 2017"
    figures: tuple[int, ...] = FIGURES
    games: tuple[str, ...] = ("Pong", "Seaquest", "Freeway", "ChopperCommand", "MsPacman")
    victims: tuple[str, ...] = VICTIMS
    baselines: bool = True  # without them, the study measures only what another predictor would change
    attacks: tuple[str, ...] = ("fgsm", "bim", "cw")
    eps: float = 0.003
    runs: int = 5
    seed: int = 400  # no figure that shaped the shipped guards used these episodes
    max_steps: int = 6000
    agents: int = 1
    agent_steps: int = 0  # 0 takes the shipped agents
    predictor: str = "shipped"
    snap_levels: int = SNAP_LEVELS
    predictor_updates: int = 16_000
    recorded_steps: int = 80_000
    autoencoder_updates: int = 30_000
    dropout_steps: int = 220_000
    tuning_steps: int = 1000
    calibration_steps: int = 10_000
    ratios: tuple[float, ...] = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
    recovery_rate: float = 0.1  # of false alarms; the paper gives no threshold, and at 0.001 it rarely steps in
    recovery_surface: str = "stack"
    timeline_games: tuple[str, ...] = ("Pong", "Freeway", "MsPacman")
    burst: int = 200
    quality_game: str = "Pong"
    quality_steps: int = 1000  # six of the paper's networks on whole episodes would take nearly two core-hours
    compact_quality_updates: int = 8000
    paper_quality_updates: int = 16_000

    def __post_init__(self) -> None:
        for field in fields(self):
            if type(field.default) is int:
                require_between(field.name, getattr(self, field.name), field.name not in MAY_BE_ZERO, 10**8)
        for name in ("games", "timeline_games"):
            object.__setattr__(
                self, name, tuple(dict.fromkeys(game_name(rom_name(each)) for each in getattr(self, name)))
            )
        object.__setattr__(self, "quality_game", game_name(rom_name(self.quality_game)))
        if not (self.games and self.attacks and self.ratios):
            raise SettingError("A study needs at least one game, one attack and one ratio.")
        for figure in self.figures:
            require_between("A figure", figure, FIGURES[0], FIGURES[-1])
        if (tasks := len(self.games) * self.agents * (4 * len(self.attacks) + 8 * len(self.ratios))) > MOST_TASKS:
            raise SettingError(f"The study would have {tasks:,} tasks, and the limit is {MOST_TASKS:,}.")
        for victim in self.victims:
            require_among("victim", victim, VICTIMS)
        for attack in self.attacks:
            if Attacker(attack, self.eps, surface=self.recovery_surface).aware:
                raise SettingError(f"The study scores detectors on attacks that know of none, and {attack} does.")
        for ratio in self.ratios:
            require_between("A ratio", ratio, 0, 1)
        require_rate(self.recovery_rate)
        require_between("snap_levels", self.snap_levels, 0, 255)
        require_among("predictor", self.predictor, PREDICTORS)
        if self.agents > 1 and not self.agent_steps:
            raise SettingError("One agent is shipped for each game. For more, give agent_steps.")
        if any(
            0 < each < FEWEST_SNAPSHOT_UPDATES for each in (self.compact_quality_updates, self.paper_quality_updates)
        ):
            raise SettingError(f"Six snapshots need at least {FEWEST_SNAPSHOT_UPDATES} updates; 0 leaves them out.")


SCALES = {
    "smoke": Design(
        games=("Pong",),
        attacks=("fgsm",),
        runs=2,
        max_steps=130,
        recorded_steps=200,
        autoencoder_updates=8,
        dropout_steps=24,
        tuning_steps=30,
        calibration_steps=30,
        ratios=(0.0, 1.0),
        burst=20,
        compact_quality_updates=8,
        paper_quality_updates=0,
    ),
    "standard": Design(),
    "paper": Design(
        max_steps=27_000,
        agents=3,
        agent_steps=10_000_000,
        predictor="paper",
        snap_levels=0,
        predictor_updates=640_000,
        recorded_steps=1_000_000,
        autoencoder_updates=640_000,
        dropout_steps=10_000_000,
        calibration_steps=40_000,
        compact_quality_updates=0,
        paper_quality_updates=640_000,
    ),
}


def read_design(scale: str, path: StrPath | None = None) -> Design:
    """The scale, with what the file changes. The file may name another `scale` to start from."""
    base = choose("scale", scale.lower(), SCALES)
    if path is None:
        return base
    require_file(path)
    with reading(path), Path(path).open("rb") as file:
        data = file.read(MOST_FILE_BYTES + 1)
    try:
        if len(data) > MOST_FILE_BYTES:
            raise SettingError("It is over 1 MB, so it is no study file.")
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        written = tomllib.loads(BARE_FRACTION.sub(r'\1"\2"', text))
        if not written:
            raise SettingError("It sets nothing. To run a scale as it is, leave out --study.")
        given = {key.strip().lower().replace("-", "_"): value for key, value in written.items()}
        if len(given) < len(written):
            raise SettingError("A key is given twice, in different spellings.")
        base = choose("scale", str(given.pop("scale", scale)).lower(), SCALES)
        defaults = {field.name: field.default for field in fields(Design)}
        return replace(base, **{key: _typed(key, value, choose("key", key, defaults)) for key, value in given.items()})
    except (ForesightError, ValueError, RecursionError) as error:
        raise FileError(f"{path}: {error}") from error


def _typed(key: str, value: Any, example: Any) -> Any:
    if isinstance(example, tuple):
        return tuple(_typed(key, each, example[0]) for each in (value if isinstance(value, list) else [value]))
    if key == "eps":
        return parse_epsilon(value)
    if isinstance(example, str) and isinstance(value, str):
        return value if key == "title" else value.strip().lower()
    suitable = {str: (), bool: (bool,)}.get(type(example), (int, float))
    if type(value) not in suitable or (type(example) is int and value % 1):
        kind = {str: "text in quotes", bool: "true or false", int: "a whole number", float: "a number"}[type(example)]
        raise SettingError(f"{key} needs {kind}, not {value!r}.")
    return type(example)(value)
