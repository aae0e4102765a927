"""From a predictor and clean games to a guard."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from visual_foresight import zoo
from visual_foresight.envs.pool import EnvPool, EnvSource, varied_pool_of
from visual_foresight.errors import MismatchError, SettingError
from visual_foresight.evaluation.rollout import Game, rollout, width_for
from visual_foresight.evaluation.seeds import seeds_for
from visual_foresight.files import Header, StrPath
from visual_foresight.frames import Array
from visual_foresight.guard.core import Core
from visual_foresight.guard.file import GuardFile, require_same_game
from visual_foresight.guard.guard import Guard
from visual_foresight.guard.presets import Preset, standard_presets
from visual_foresight.guard.probes import Probes
from visual_foresight.guard.thresholds import DEFAULT_RATE, highest_likely_rate, scores_of, with_incident_level, with_threshold, with_trust
from visual_foresight.policies.loading import PolicySource, load_policy
from visual_foresight.predictors.base import Predictor
from visual_foresight.predictors.stored import load_predictor
from visual_foresight.progress import Budget, progress

PredictorSource = StrPath | Guard | Predictor

DEFAULT_STEPS = 40_000
STEPS_BETWEEN_THRESHOLDS = 1000


def calibrate(
    policy: PolicySource,
    env: EnvSource,
    predictor: PredictorSource,
    *,
    rate: float = DEFAULT_RATE,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    presets: Mapping[str, Preset] | None = None,
) -> Guard:
    """A guard whose thresholds give false alarms on about `rate` of clean steps.

    `predictor` is a `zoo:` name, a predictor or guard file, a guard, or a `Predictor` of your own.
    Each preset plays `steps` clean steps (40,000 if no budget is given); `minutes` bounds them all together.
    """
    require_rate(rate)
    total = Budget(DEFAULT_STEPS if steps is None and minutes is None else steps, minutes)
    policy, pool = load_policy(policy), varied_pool_of(env)
    network, training = _open_predictor(predictor, pool)
    if isinstance(network, torch.nn.Module):
        network.to(policy.device)
    presets = standard_presets() if presets is None else presets
    if "default" not in presets:
        raise SettingError("One of the presets must be named 'default'.")

    calibrated = {}
    for index, (name, preset) in enumerate(presets.items()):
        core = Core(policy, network, pool.spec, preset.uncalibrated())
        stacks = _find_threshold(core, pool, total.share_of_rest(1 / (len(presets) - index)), rate, seed)
        calibrated[name] = core.preset
    file = GuardFile(
        spec=pool.spec,
        predictor=network,
        presets=calibrated,
        probes=Probes.of(policy, torch.from_numpy(stacks)),
        policy={"source": policy.source, "output": policy.output},
        env=pool.description,
        training=training,
    )
    return Guard(file, policy)


def require_rate(rate: float) -> None:
    if not 0 < rate < 1:
        raise SettingError(f"The false-alarm rate must lie between 0 and 1, like 0.001, not {rate}.")


def _open_predictor(source: PredictorSource, pool: EnvPool) -> tuple[Predictor, Header]:
    """The predictor, and how it was trained."""
    if isinstance(source, Guard):
        predictor, spec, env, training = source.file.predictor, source.file.spec, source.file.env, source.file.training
    elif isinstance(source, str | os.PathLike):
        predictor, spec, header = load_predictor(zoo.resolve(source, "guard"))
        env, training = header["env"], header["training"]
    elif isinstance(source, Predictor):
        return source, {}
    else:
        raise SettingError(f"A {type(source).__name__} is not a predictor: that needs history, background and a call.")
    require_same_game("predictor", env, pool.description)
    spec.require_same("predictor", pool.spec, "env")
    return predictor, training


def _find_threshold(core: Core, pool: EnvPool, budget: Budget, rate: float, seed: int) -> Array:
    """Put the threshold into `core`, and return a few of the observations seen.

    The guard plays with the threshold found so far, so its own false alarms shape the games as they will in use.
    """
    evidence: dict[Game, list[list[float]]] = defaultdict(list)
    doubts: list[float] = []
    stacks: list[Array] = []
    steps = updated_at = 0
    with progress("Calibrating") as report:
        for tick in rollout(pool, core.policy, seeds_for("calibration", seed), guard=core, width=width_for(budget)):
            assert tick.verdict
            if not tick.verdict.score.isfinite().all():
                raise MismatchError("A clean frame got no finite score: the policy or the predictor gives NaN.")
            for game, row in zip(tick.games, tick.verdict.evidence.tolist(), strict=True):
                evidence[game].append(row)
            doubts += tick.verdict.doubt.tolist()
            if steps >= 1.4 ** len(stacks) - 1:  # ever further apart, since the length of the run is not known
                stacks.append(pool.spec.planes(tick.observations)[0].copy())
            steps += len(tick.games)
            used = budget.used(steps)
            report(used, f"{steps:,} clean steps")
            if used >= 1 or steps - updated_at >= STEPS_BETWEEN_THRESHOLDS:
                core.preset = with_threshold(core.preset, np.concatenate(list(evidence.values())), rate)
                core.preset, updated_at = with_trust(core.preset, np.array(doubts)), steps
            if used >= 1:
                break

    whole = [game.score for game in evidence if game.over and not game.cut]
    scores = [scores_of(np.array(rows), core.preset) for rows in evidence.values()]
    bound = highest_likely_rate(scores, core.preset.threshold)
    calibration = {
        "rate": rate,
        "rate_at_most": bound,
        "supported": bound <= 2 * rate,
        "steps": steps,
        "games": len(evidence),
        "whole_games": len(whole),
        "mean_score": float(np.mean(whole)) if whole else None,
        "seed": seed,
    }
    core.preset = replace(with_incident_level(core.preset, scores), calibration=calibration)
    return np.stack(stacks)
