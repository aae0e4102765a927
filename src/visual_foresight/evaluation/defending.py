"""Builds a runnable defence from whatever a user passes, and tunes the baselines."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.core import user_code
from visual_foresight.core.errors import SettingError
from visual_foresight.core.protocols import NO_DEFENCE, StagedDefence
from visual_foresight.defences.adapter import Adapted
from visual_foresight.defences.baselines import CleanSample, baseline_class
from visual_foresight.defences.foresight.core import Core
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation.rollout import exploring, rollout
from visual_foresight.evaluation.run import Run, run
from visual_foresight.evaluation.seeds import TUNING_SEED, seeds_for
from visual_foresight.policies.policy import Policy

SAMPLED_STEPS, KEEP_EVERY, EXPLORE = 300, 5, 0.3
TUNING_EPISODES, TUNING_STEPS, TUNING_ITERATIONS = 3, 150, 2
TUNING_EPSILONS = ("2/255", "8/255", "16/255")  # the span that the guard trains on, whatever it then faces


def as_defence(source: Any, policy: Policy, pool: EnvPool, name: str | None = None) -> StagedDefence:
    """Build a defence. `source` may also be `file.py:name` or a baseline, as in `dead_band` or `dead_band:16`."""
    if source is None or source == "none":
        return NO_DEFENCE
    if user_code.code_file(source):
        source, name = user_code.part(source), name or user_code.part_name(source)
    if isinstance(source, Guard):
        source.require_fits(policy, pool.spec, pool.description)
        source = replace(source.core, name=name or source.preset)
    if isinstance(source, Core):
        return source.serving(pool.spec, policy)
    if isinstance(source, StagedDefence):
        return source
    if isinstance(source, str):
        kind, _, setting = source.partition(":")
        if setting and not (setting.isdigit() and int(setting)):
            raise SettingError(f"A baseline's setting is a whole number above 0, as in {kind}:16, not {setting!r}.")
        return baseline(kind, int(setting) if setting else tuned_setting(kind, policy, pool), policy, pool)
    return Adapted(source, name or getattr(source, "__name__", type(source).__name__), pool.spec, policy.device)


def baseline(name: str, setting: int, policy: Policy, pool: EnvPool, sample: CleanSample | None = None) -> Adapted:
    images = pool.spec.of_stacks(pool.spec.stack_shape)  # a baseline treats all cameras alike
    return Adapted(baseline_class(name)(setting, sample or clean_sample(policy, pool)), name, images, policy.device)


def clean_sample(policy: Policy, pool: EnvPool) -> CleanSample:
    steps = rollout(pool, policy, seeds_for("probing", 0), driver=exploring(EXPLORE, pool.spec), width=1)
    stacks = torch.from_numpy(
        np.concatenate([each.observations for each in islice(steps, 0, SAMPLED_STEPS, KEEP_EVERY)])
    )
    return CleanSample(stacks, stacks[:, -pool.spec.colours :].median(0).values / 255)


def tuned_setting(name: str, policy: Policy, pool: EnvPool, max_steps: int = TUNING_STEPS) -> int:
    """Tune one setting for all threats. Like the guard, a baseline is not told the epsilon that it will face."""
    attack: dict[str, Any] = {"attack": "pgd", "steps": TUNING_ITERATIONS, "aware": True}
    attack = attack if policy.gives_gradients(pool.spec) else {"attack": "noise"}
    # Other episodes than those of an audit's screening.
    clean = Run(policy, pool, episodes=TUNING_EPISODES, seed=TUNING_SEED - TUNING_EPISODES, max_steps=max_steps)
    trials = [clean, *(replace(clean, attacker=Attacker(**attack, eps=eps)) for eps in TUNING_EPSILONS)]
    return best_setting(name, baseline_class(name).SETTINGS, clean_sample(policy, pool), trials)


def best_setting(name: str, settings: Sequence[int], sample: CleanSample, trials: Sequence[Run]) -> int:
    """The setting with the lowest action loss over `trials`."""

    best, lowest = settings[0], math.inf
    for setting in sorted(
        settings, key=lambda each: abs(settings.index(each) - len(settings) / 2)
    ):  # likely ones first
        defence, loss = baseline(name, setting, trials[0].policy, trials[0].env, sample), 0.0
        for trial in reversed(trials):
            loss += run(replace(trial, defence=defence))["action_loss"]["mean"]
            if loss > lowest:  # the other trials can only add to it
                break
        lowest, _, best = min((lowest, settings.index(best), best), (loss, settings.index(setting), setting))
    return best
