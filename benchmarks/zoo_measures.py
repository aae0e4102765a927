"""The kinds of measurement that are made on the shipped agents."""

import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import torch
from sharing import TEST_SEED, TUNING_GAMES
from shipped import stored

import visual_foresight as vf
from visual_foresight import zoo
from visual_foresight.envs.atari import PROTOCOL_STICKY
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation import steps
from visual_foresight.evaluation.detectors import detector_logs
from visual_foresight.evaluation.record import record
from visual_foresight.files import Header, load_json
from visual_foresight.guard.baselines import RECOVERING, defence
from visual_foresight.progress import Budget
from visual_foresight.recordings.windows import split
from visual_foresight.studies import audit_plan
from visual_foresight.studies.audit import run_audit
from visual_foresight.studies.design import SCALES
from visual_foresight.studies.info import describe
from visual_foresight.studies.reproduce import RESULT, run_study
from visual_foresight.studies.study_training import best_level
from visual_foresight.studies.subject import Subject
from visual_foresight.training.dqn import AGENT_FILE
from visual_foresight.training.held_out import held_out_errors
from visual_foresight.training.predictor import PREDICTOR_FILE

DETECTORS = ("paper", "default", "copy_last_frame", "background")
LATER_SEEDS = {"chopper_command": 300}  # a new guard needs test games that no earlier one has played
NOISY_FIT: Header = {"steps": 80_000, "explore": 0.1}


class Setting(NamedTuple):
    game: str
    sticky: float = PROTOCOL_STICKY
    noise: float = 0.0

    @property
    def seed(self) -> int:
        return LATER_SEEDS.get(self.game, TEST_SEED)

    @property
    def pool(self) -> EnvPool:
        return _pool(self)

    @property
    def guard(self) -> vf.Guard:
        return _guard(self.game, self.noise)


@cache
def _pool(setting: Setting) -> EnvPool:
    return EnvPool(setting.game, setting.sticky, noise=setting.noise)


@cache
def _guard(game: str, noise: float) -> vf.Guard:
    """The shipped one, or for a noisy camera, one that is fitted when it is first needed."""
    name = zoo.PREFIX + game
    return vf.Guard.load(fitted_for_noise(game, noise) if noise else name, name)


def fitted_for_noise(game: str, noise: float) -> Path:
    path = _scratch(f"{game}-noise-{noise}.guard")
    with filelock.FileLock(f"{path}.lock"):
        if not path.exists():
            vf.fit(zoo.PREFIX + game, game, noise=noise, **NOISY_FIT).save(path)
    return path


def _scratch(name: str) -> Path:
    return Path(tempfile.gettempdir(), f"foresight-{name}")


def play(setting: Setting, name: str, attack: Header, level: float | None = None, **games: Any) -> Header:
    guard = None if name == "none" else defence(setting.guard, name, level)
    attacker = vf.Attacker(**attack if guard else attack | {"aware": False}) if attack else None
    policy = zoo.PREFIX + setting.game
    return vf.evaluate(policy, setting.pool, guard=guard, attacker=attacker, seed=setting.seed, **games)


def best_baseline(setting: Setting, attack: Header) -> Header:
    quick = vf.Attacker(**attack | {"steps": 2} if "steps" in attack else attack)
    tuning = {name: best_level(setting.guard, name, setting.pool, quick, TUNING_GAMES) for name in RECOVERING}
    name = min(tuning, key=tuning.__getitem__)
    return play(setting, name, attack, tuning[name][1]) | {"baseline": name, "tuning": tuning}


def screening(game: str, level: int) -> Header:
    name, folder = zoo.PREFIX + game, _scratch(f"screening-{game}-{level}")
    subject = Subject(name, game, name, varied=True)
    found = run_audit(subject, folder, skip_paper=True, epsilons=[f"{level}/255"], episodes=3, max_steps=200, jobs=1)
    if found["failures"]:
        raise SystemExit(f"Cells of {game} failed: {found['failures']}")
    return {key: found[key] for key in ("scale", "screening", "baseline_levels", "detection", "checks")}


def screened_worst(setting: Setting, screened_at: int, level: int) -> Header:
    """Whole games under the attack that gave `default` its highest action loss on the tuning games."""
    rows = stored(f"{setting.game}/screening-{screened_at}")["screening"]["rows"]
    bounded = (row for row in rows if row["eps"] and row["defence"] == "default")
    name = max(bounded, key=lambda row: row["action_loss"]["mean"])["attack"]
    return play(setting, "default", audits_attack(name, level)) | {"screened": name}


def audits_attack(name: str, level: int) -> Header:
    return audit_plan.bounded_trials(audit_plan.FULL)[name].settings | {"eps": f"{level}/255"}


def detection(setting: Setting, attack: Header, **games: Any) -> Header:
    guards = {name: guard for name in DETECTORS if (guard := defence(setting.guard, name))}
    attacker, policy = vf.Attacker(**attack, ratio=0.5), setting.guard.policy
    logs, distinct = detector_logs(policy, setting.pool, guards, attacker, seed=setting.seed, **games)
    return {"distinct_games": distinct} | {name: steps.detection_figures(guards[name], logs[name]) for name in guards}


def study(game: str, figures: tuple[int, ...], victim: str = "usual") -> Header:
    """A share of `foresight reproduce`, with the minutes that each training took. It goes on where it stopped."""
    folder = _scratch(f"study-{game}-{victim}-{figures[0]}")
    design = replace(SCALES["standard"], games=(game,), figures=figures, victims=(victim,))
    if failures := run_study(design, folder, jobs=1)["failures"]:
        raise SystemExit(f"Cells of {game} failed: {failures}")
    found = load_json(folder / RESULT, "study")
    for cell in found["preparation"]:
        for name in {AGENT_FILE, PREDICTOR_FILE}.intersection(cell["files"]):
            cell["minutes"] = describe(folder / "files" / cell["key"] / name)["training"]["minutes"]
    return {key: found[key] for key in ("design", "results", "preparation")}


def always_up() -> Header:
    """In Freeway this scores well with no sight at all, so it is a second floor."""
    policy = vf.load_policy(lambda frames: torch.tensor([0.0, 1.0, 0.0]).expand(len(frames), -1), output="q_values")
    setting = Setting("freeway")
    return vf.evaluate(policy, setting.pool, seed=setting.seed)


def prediction(setting: Setting) -> Header:
    """On a new recording with the seed 2; the predictor trained on the seed 0."""
    with tempfile.TemporaryDirectory() as folder:
        windows, _ = split(record(zoo.PREFIX + setting.game, setting.pool, folder, Budget(12_000), seed=2))
        return held_out_errors(setting.guard.core.predictor, windows, most=5000)
