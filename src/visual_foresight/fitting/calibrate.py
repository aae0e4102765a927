"""From a predictor and clean episodes to a guard."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np
import torch

from visual_foresight import zoo
from visual_foresight.core import statistics
from visual_foresight.core.devices import default_modes, pick_device
from visual_foresight.core.errors import MismatchError, SettingError
from visual_foresight.core.files import Header, StrPath, load_tensors
from visual_foresight.core.frames import Array
from visual_foresight.core.progress import Budget, progress
from visual_foresight.core.scaling import reduced, reduction_for
from visual_foresight.defences.foresight import thresholds
from visual_foresight.defences.foresight.core import Core
from visual_foresight.defences.foresight.detectors import ActionDistance
from visual_foresight.defences.foresight.file import GuardFile, Probes, require_same_game
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.defences.foresight.presets import Preset
from visual_foresight.defences.foresight.step import Step
from visual_foresight.defences.foresight.thresholds import DEFAULT_RATE, require_rate
from visual_foresight.envs.pool import EnvPool, EnvSource
from visual_foresight.evaluation.defending import clean_sample
from visual_foresight.evaluation.episode import Episode
from visual_foresight.evaluation.pairing import pool_for
from visual_foresight.evaluation.rollout import rollout, width_for
from visual_foresight.evaluation.seeds import seeds_for
from visual_foresight.fitting import camera_norms
from visual_foresight.fitting.starting_presets import starting_presets
from visual_foresight.policies.absent import is_absent, no_policy
from visual_foresight.policies.loading import PolicySource, load_policy
from visual_foresight.policies.policy import Policy
from visual_foresight.predictors.autoencoder import Autoencoder
from visual_foresight.predictors.base import Predictor
from visual_foresight.predictors.compact import CompactPredictor
from visual_foresight.predictors.enlarged import enlarged_around
from visual_foresight.predictors.stored import load_predictor

PredictorSource = StrPath | Guard | Predictor

DEFAULT_STEPS = 40_000
STEPS_BETWEEN_THRESHOLDS = 1000
TEMPERATURE_STEPS = 300
# Further play for the check of the camera, as shares of a preset's steps. Each harmless change gets its own.
SURVEY_SHARE, HORIZON_SHARE, HARMLESS_SHARE = 0.2, 0.05, 0.025
CAMERA_COST = 4  # times the minutes go to a preset that checks the camera, since its steps are that much slower
THRESHOLD_SHARE = 0.8  # of the minutes that are left by then
# One unusual episode can hold most of the alarms, and so can an episode's late part. Fewer may well miss both.
FEWEST_ENDED = 10
SUPPORTED_FACTOR = 2  # the bound on false alarms may be this many times the rate asked for


@default_modes()
def calibrate(
    policy: PolicySource | None,
    env: EnvSource,
    predictor: PredictorSource,
    *,
    rate: float = DEFAULT_RATE,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    noise: float = 0.0,
    layout: str | None = None,
    presets: Mapping[str, Preset] | None = None,
    paper: Preset | None = None,
) -> Guard:
    """Make a guard from a trained predictor, by finding its thresholds on clean play.

    Args:
        policy: Anything that `load_policy` takes, or None for a guard that serves any controller.
        env: An Atari game's name, a Gymnasium id, a factory or an env.
        predictor: A `zoo:` name, a predictor or guard file, a guard, or a `Predictor` of your own.
            A guard keeps its restoration. Any other gets the strongest that held-out play shows to be harmless.
        rate: The share of clean steps that may raise a false alarm.
        steps: How many clean steps each preset plays; 40,000 if no budget is given.
        minutes: A time budget for all presets together.
        seed: The same seed and `steps` give the same guard.
        noise: Gaussian camera noise on every frame, in gray levels.
        layout: Where the channels are, if the shape leaves it open.
        presets: Presets by name, in place of the standard two. One must be named "default". They are used
            as they are, with no check for harm.
        paper: In place of the preset "paper" alone.

    Returns:
        The guard, with its preset "default" in use.

    Example:
        >>> vf.calibrate("zoo:pong", "Pong", "zoo:pong", rate=0.05, steps=100).threshold > 0
        True
    """
    require_rate(rate)
    total = Budget(DEFAULT_STEPS if steps is None and minutes is None else steps, minutes)
    policy = None if policy is None else load_policy(policy)
    pool = pool_for(env, policy, noise=noise, layout=layout, varied=True)
    policy = (policy or no_policy(pool.spec, pick_device(None))).fitted_to(pool.spec, "env")
    network, training = open_predictor(predictor, pool, policy)
    if presets is None:
        presets = starting_presets(policy, pool, network, _default_preset(predictor), total, seed)
    if paper:
        presets = {**presets, "paper": paper}
    if is_absent(policy) and any(isinstance(each.detector, ActionDistance) for each in presets.values()):
        raise SettingError("A detector that compares actions needs a policy.")
    if "default" not in presets:
        raise SettingError("One of the presets must be named 'default'.")

    calibrated, temperature = {}, cache(lambda: usual_temperature(policy, pool, seed))
    costs = [CAMERA_COST if each.checks_camera else 1 for each in presets.values()]
    for index, (name, preset) in enumerate(presets.items()):
        if isinstance(preset.detector, ActionDistance) and preset.detector.temperature is None:
            preset = replace(preset, detector=replace(preset.detector, temperature=temperature()))
        core = Core(policy, network, pool.spec, preset.uncalibrated())
        learn = _with_camera if preset.checks_camera else find_threshold
        stacks = learn(core, pool, total.share_of_rest(costs[index] / sum(costs[index:])), rate, seed)
        calibrated[name] = core.preset
    file = GuardFile(
        spec=pool.spec,
        predictor=network,
        presets=calibrated,
        probes=Probes.of(policy, torch.from_numpy(stacks)),
        policy={} if is_absent(policy) else {"source": policy.source, "output": policy.output, "sample": policy.sample},
        env=pool.description,
        training=training,
    )
    return Guard(file, policy)


def _default_preset(source: PredictorSource) -> Preset | None:
    if isinstance(source, Guard):
        return source.file.presets["default"]
    if isinstance(source, str | os.PathLike) and "presets" in load_tensors(path := zoo.resolve(source, "guard"))[0]:
        return GuardFile.load(path).presets["default"]
    return None


def open_predictor(source: PredictorSource, pool: EnvPool, policy: Policy) -> tuple[Predictor, Header]:
    """The predictor, and how it was trained. One for reduced frames is given a full-size background."""
    if isinstance(source, Guard):
        predictor, spec, env, training = source.file.predictor, source.file.spec, source.file.env, source.file.training
    elif isinstance(source, str | os.PathLike):
        predictor, spec, header = load_predictor(zoo.resolve(source, "guard"))
        env, training = header["env"], header["training"]
    elif isinstance(source, Predictor):
        return source, {}
    else:
        raise SettingError(f"A {type(source).__name__} is not a predictor: that needs history, background and a call.")
    if isinstance(predictor, Autoencoder):
        raise SettingError(f"{source} is an autoencoder, which predicts nothing. It serves only `foresight reproduce`.")
    require_same_game("predictor", env, pool.description)
    factor = reduction_for(pool.spec)
    if (
        factor > 1
        and isinstance(predictor, CompactPredictor)
        and spec.frame_shape == reduced(pool.spec, factor).frame_shape
    ):
        spec.require_same("predictor", reduced(pool.spec, factor), "env", any_stack=True)
        return enlarged_around(predictor, pool.spec, factor, clean_sample(policy, pool).background), training
    spec.require_same("predictor", pool.spec, "env", any_stack=True)
    return predictor, training


def usual_temperature(policy: Policy, pool: EnvPool, seed: int) -> float:
    """Q-values lie so close together that a plain softmax is flat, so their usual spread becomes the unit."""
    if policy.output != "q_values":
        return 1.0
    steps = islice(rollout(pool, policy, seeds_for("calibration", seed), width=1), TEMPERATURE_STEPS)
    spread = float(torch.cat([step.clean_logits for step in steps]).std(1).median())
    return float(f"{spread:.2g}") if spread > 0 else 1.0


def _with_camera(core: Core, pool: EnvPool, budget: Budget, rate: float, seed: int) -> Array:
    """`find_threshold`, and around it what the check of the camera has to learn."""
    limits, incidents = camera_norms.Limits(), core.preset.incidents
    with progress("Learning the camera") as report:
        for learn, share in ((camera_norms.survey, SURVEY_SHARE), (camera_norms.with_horizon, HORIZON_SHARE)):
            report(None, "its scene, its noise, and how far ahead the guard can see")
            core.preset = replace(core.preset, norms=learn(core, pool, budget.part(share), seed))
    stacks = find_threshold(core, pool, budget.share_of_rest(THRESHOLD_SHARE), rate, seed, limits)
    assert core.preset.norms
    norms, opens_at = limits.applied(core.preset.norms), max(incidents.opens_at, camera_norms.OPENS_AT)
    core.preset = replace(core.preset, norms=norms, incidents=replace(incidents, opens_at=opens_at))
    with progress("Trying a delay, and harmless changes"):
        looks_ahead = camera_norms.helps_to_look_ahead(core, pool, seed)
        harmless = Budget(budget.part(HARMLESS_SHARE).steps, budget.share_of_rest(1).minutes)
        tolerances = limits.tolerances(core, pool, harmless, seed)
    core.preset = replace(core.preset, norms=replace(norms, looks_ahead=looks_ahead, tolerances=tolerances))
    return stacks


def find_threshold(
    core: Core, pool: EnvPool, budget: Budget, rate: float, seed: int, limits: camera_norms.Limits | None = None
) -> Array:
    """Put the threshold into `core`, and return a few of the observations seen.

    The guard plays with the threshold found so far, so its own false alarms shape the episodes as they will in use.
    """
    evidence: dict[Episode, list[list[float]]] = defaultdict(list)
    stacks: list[Array] = []
    steps = updated_at = 0

    def update() -> None:
        core.preset = thresholds.with_threshold(core.preset, np.concatenate(list(evidence.values())), rate)

    with progress("Calibrating") as report:
        for step in rollout(pool, core.policy, seeds_for("calibration", seed), defence=core, width=width_for(budget)):
            assert isinstance(step.response, Step)
            if not step.response.score.isfinite().all():
                raise MismatchError("A clean frame got no finite score: the policy or the predictor gives NaN.")
            for episode, row in zip(step.episodes, step.response.evidence.tolist(), strict=True):
                evidence[episode].append(row)
            if limits:
                limits.note(step, step.response)
            if steps >= 1.4 ** len(stacks) - 1:  # ever further apart, since the length of the run is not known
                if limits and core.preset.norms:
                    core.preset = replace(core.preset, norms=limits.searches(core.preset.norms))
                stacks.append(step.observations[0].copy())
            steps += len(step.episodes)
            used = budget.used(steps)
            report(used, f"{steps:,} clean steps")
            if used >= 1:
                break
            if steps - updated_at >= STEPS_BETWEEN_THRESHOLDS:
                update()
                updated_at = steps
    update()

    whole = [episode.score for episode in evidence if episode.over and not episode.cut]
    scores = [thresholds.scores_of(np.array(rows), core.preset) for rows in evidence.values()]
    alarms = thresholds.alarms_held_out(core.preset, [np.array(rows) for rows in evidence.values()], rate)
    ended = sum(episode.over for episode in evidence)
    bound = statistics.rate_interval(alarms, list(map(len, evidence.values())))[1] if ended >= FEWEST_ENDED else None
    calibration = {
        "rate": rate,
        "rate_at_most": bound,
        "supported": bound is not None and bound <= SUPPORTED_FACTOR * rate,
        "steps": steps,
        "games": len(evidence),
        "ended_games": ended,
        "whole_games": len(whole),
        "mean_score": float(np.mean(whole)) if whole else None,
        "seed": seed,
    }
    core.preset = replace(thresholds.with_incident_level(core.preset, scores), calibration=calibration)
    return np.stack(stacks)
