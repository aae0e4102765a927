"""The kinds of measurement that are made on the shipped agents."""

import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import torch
from sharing import TEST_SEED, TUNING_GAMES

import visual_foresight as vf
from visual_foresight import zoo
from visual_foresight.core.files import Header
from visual_foresight.core.progress import Budget
from visual_foresight.core.protocols import StagedDefence
from visual_foresight.defences.baselines import BASELINES, CleanSample, GrayLevels
from visual_foresight.defences.foresight import controls
from visual_foresight.envs.atari import PROTOCOL_STICKY
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation import audit_plan, steps
from visual_foresight.evaluation.defending import baseline, best_setting
from visual_foresight.evaluation.record import record
from visual_foresight.evaluation.run import Run, observe, run
from visual_foresight.fitting.held_out import held_out_errors
from visual_foresight.logs.windows import split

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


def _run(setting: Setting, attack: Header, **episodes: Any) -> Run:
    attacker = vf.Attacker(**attack) if attack else None
    return replace(Run(setting.guard.policy, setting.pool, attacker=attacker, seed=setting.seed), **episodes)


def play(setting: Setting, name: str, attack: Header, **episodes: Any) -> Header:
    if name == "none":
        return dict(run(_run(setting, attack and attack | {"aware": False}, **episodes)))
    guard = setting.guard
    core = controls.blind(guard.core) if name == "blind" else vf.Guard(guard.file, guard.policy, name).core
    return dict(run(_run(setting, attack, defence=core, **episodes)))


def told_epsilon(guard: vf.Guard, name: str, trial: Run) -> tuple[StagedDefence, int]:
    """A cheap baseline with an advantage that the audit does not give: it is tuned on the one attack that it faces."""
    assert trial.attacker
    levels = round(trial.attacker.eps * 255)
    choices = (levels, 2 * levels, 4 * levels) if name == "dead_band" else GrayLevels.SETTINGS
    sample = CleanSample(guard.file.probes.stacks, guard.file.predictor.background)
    setting = best_setting(name, choices, sample, [trial])
    return baseline(name, setting, trial.policy, trial.env, sample), setting


def best_baseline(setting: Setting, attack: Header) -> Header:
    trial = _run(setting, attack | {"steps": 2} if "steps" in attack else attack, **TUNING_GAMES)
    tuned = {name: told_epsilon(setting.guard, name, trial) for name in BASELINES}
    tuning = {
        name: (run(replace(trial, defence=each))["action_loss"]["mean"], level) for name, (each, level) in tuned.items()
    }
    name = min(tuning, key=tuning.__getitem__)
    return {**run(_run(setting, attack, defence=tuned[name][0])), "baseline": name, "tuning": tuning}


def screened_worst(setting: Setting, name: str, level: int) -> Header:
    return play(setting, "default", audits_attack(name, level)) | {"screened": name}


def audits_attack(name: str, level: int) -> Header:
    return audit_plan.standard_attacks(audit_plan.FULL)[name] | {"eps": f"{level}/255"}


def detection(setting: Setting, attack: Header, **episodes: Any) -> Header:
    guard = setting.guard
    observers = {"paper": vf.Guard(guard.file, guard.policy, "paper").core, "default": guard.core}
    observers |= controls.cheap_detectors(guard)
    logs, distinct = observe(_run(setting, attack | {"ratio": 0.5}, detection=True, observers=observers, **episodes))
    return {"distinct_games": distinct, **{name: steps.detection_figures(each) for name, each in logs.items()}}


def always_up() -> Header:
    """In Freeway this scores well with no sight at all, so it is a second floor."""
    policy = vf.load_policy(lambda frames: torch.tensor([0.0, 1.0, 0.0]).expand(len(frames), -1), output="q_values")
    setting = Setting("freeway")
    return dict(vf.evaluate(policy, setting.pool, seed=setting.seed))


def prediction(setting: Setting) -> Header:
    """On a new recording with the seed 2; the predictor trained on the seed 0."""
    with tempfile.TemporaryDirectory() as folder:
        windows, _ = split(record(zoo.PREFIX + setting.game, setting.pool, folder, Budget(12_000), seed=2))
        return held_out_errors(setting.guard.core.predictor, windows, most=5000)
