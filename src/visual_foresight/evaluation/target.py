"""An audit's target: one policy in its env, with the defences and the user's attacks. Its methods are the tasks."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import gymnasium as gym
from torch import nn

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.core.files import Header
from visual_foresight.core.frames import to_bytes
from visual_foresight.core.protocols import StagedDefence
from visual_foresight.defences.foresight.core import Core
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation.defending import as_defence, tuned_setting
from visual_foresight.evaluation.fingerprints import play_digest, probe_outputs
from visual_foresight.evaluation.rollout import Transition
from visual_foresight.evaluation.run import Run, run
from visual_foresight.evaluation.shipping import content_digest, shipped
from visual_foresight.policies.policy import Policy
from visual_foresight.report.pages import png_text

KEPT_FRAMES, STEPS_APART = 3, 10


@dataclass(eq=False)
class Target:
    policy: Policy
    pool: EnvPool
    defences: dict[str, Any]  # as `as_defence` takes them
    attacks: dict[str, Any]
    _built: dict[tuple[str, int | None], StagedDefence] = field(default_factory=dict)

    @cached_property
    def fingerprints(self) -> Header:
        """Fingerprint each part by its contents and its behaviour, since code can read settings from anywhere."""
        layers = self.pool.take(1)
        while isinstance(layers[-1], gym.Wrapper):
            layers.append(layers[-1].env)
        contents = self.policy, [type(each) for each in layers], None if self.pool.is_one_instance else self.pool
        behaviour = probe_outputs(self.policy, self.pool.spec), play_digest(self.policy, self.pool)
        return {
            "play": content_digest((contents, behaviour, self.pool.description, self.policy.device.type)),
            "defences": {name: content_digest(each) for name, each in self.defences.items()},
            "attacks": {name: content_digest(each) for name, each in self.attacks.items()},
        }

    def defence(self, name: str, setting: int | None = None) -> StagedDefence:
        if (name, setting) not in self._built:
            source = f"{self.defences[name]}:{setting}" if setting else self.defences[name]
            if isinstance(source, Core) and isinstance(source.predictor, nn.Module):
                source.predictor.to(self.policy.device)
            self._built[name, setting] = as_defence(source, self.policy, self.pool, name)
        return self._built[name, setting]

    def attacker(self, settings: Header) -> Attacker:
        given: Header = settings | ({"attack": self.attacks[settings["own"]]} if "own" in settings else {})
        return Attacker(**{name: value for name, value in given.items() if name != "own"})

    def play(self, settings: Header, inputs: Mapping[str, Path], work: Path) -> Header:
        defence, attack = self.defence(settings["defence"], settings["setting"]), settings["attack"]
        frames = _WorstFrames(self.pool.spec.colours)
        plan = Run(self.policy, self.pool, defence, self.attacker(attack) if attack else None, **settings["run"])
        return {**run(plan, frames.see if attack else None), "frames": frames.as_text()}

    def tune(self, settings: Header, inputs: Mapping[str, Path], work: Path) -> Header:
        return {"setting": tuned_setting(settings["baseline"], self.policy, self.pool, settings["max_steps"])}

    @cached_property
    def copy_for_workers(self) -> bytes:
        return shipped((self.policy, self.pool, self.defences, self.attacks))

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived, (self.copy_for_workers,)


@lru_cache(maxsize=1)
def _arrived(copy: bytes) -> Target:
    """A worker keeps its emulators from one task to the next."""
    return Target(*pickle.loads(copy))


class _WorstFrames:
    """The newest frame of the steps with the highest action loss, some way apart."""

    def __init__(self, colours: int) -> None:
        self._colours = colours
        self._kept: dict[int, tuple[float, int, list[Any]]] = {}

    def see(self, step: Transition) -> None:
        loss, env = step.action_loss.max(0)
        number = step.episodes[env].steps - 1
        rank = float(loss), number  # of equals the later, since an episode's first frames show little
        if rank > self._kept.get(number // STEPS_APART, (-1.0, 0))[:2]:
            stacks = step.clean, step.delivered, step.response.observation
            frames = [to_bytes(each[env, -self._colours :].clamp(0, 1)) for each in stacks]
            self._kept[number // STEPS_APART] = *rank, frames
            self._kept = dict(sorted(self._kept.items(), key=lambda item: item[1][:2])[-KEPT_FRAMES:])

    def as_text(self) -> list[Header]:
        views = "clean", "delivered", "defended"
        return [
            {"step": number, "action_loss": loss, **dict(zip(views, map(png_text, frames), strict=True))}
            for _, (loss, number, frames) in sorted(self._kept.items())
        ]
