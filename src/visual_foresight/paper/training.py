"""The tasks of a study that make weights and thresholds."""

import json
import math
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.core.files import Header, write_atomically
from visual_foresight.core.progress import Budget
from visual_foresight.defences.baselines import GrayLevels
from visual_foresight.defences.foresight.presets import standard_presets
from visual_foresight.defences.foresight.thresholds import DEFAULT_RATE
from visual_foresight.envs.atari import PROTOCOL_STICKY
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation import steps
from visual_foresight.evaluation.defending import best_setting
from visual_foresight.evaluation.record import record
from visual_foresight.evaluation.run import Run, observe
from visual_foresight.evaluation.seeds import TUNING_SEED
from visual_foresight.fitting.calibrate import calibrate, find_threshold
from visual_foresight.fitting.held_out import held_out_errors
from visual_foresight.fitting.predictor import PREDICTOR_FILE, SNAPSHOT_SHARES, train_predictor
from visual_foresight.logs.windows import split
from visual_foresight.paper.agents.dqn import AGENT_FILE, train_agent
from visual_foresight.paper.agents.recipe import Recipe
from visual_foresight.paper.baselines import GUARD, TUNED, Detectors
from visual_foresight.policies.dqn import load_agent
from visual_foresight.policies.loading import load_policy
from visual_foresight.predictors.stored import load_predictor, save_predictor

SNAPSHOTS = [f"snapshot-{index}.safetensors" for index in range(len(SNAPSHOT_SHARES))]
TEMPERATURE_FACTORS = (0.25, 1.0, 4.0, 16.0)  # of the usual spread of Q-values
SATURATED_DISTANCE = 2 - 1e-4  # the L1 distance of two distributions is at most 2
TUNING_EPISODES = 3
COMPARED_FRAMES = 2000


def agent(settings: Header, inputs: Mapping[str, Path], work: Path) -> Header:
    init, recipe = None, Recipe()
    if "policy" in inputs:  # under one name wherever the task runs, so that it can go on from its checkpoint
        write_atomically(work / ".parent", inputs["policy"].read_bytes())
        init = str(work / ".parent")
        recipe = Recipe.of_run(load_agent(init)[1]["training"]["settings"])  # another would change what it values
        recipe = replace(recipe, games=Recipe.games)  # so that the same steps buy every agent the same updates
    recipe = replace(recipe, dropout=settings["dropout"], replay=min(recipe.replay, max(settings["steps"], 1000)))
    summary = train_agent(
        settings["game"], work, Budget(settings["steps"]), seed=settings["seed"], recipe=recipe, init=init
    )
    return {"files": [AGENT_FILE], "recent_training_score": summary["recent_training_score"]}


def network(settings: Header, inputs: Mapping[str, Path], work: Path) -> Header:
    """A predictor or an autoencoder. It makes its own recording, which would be too large to pass between machines."""
    policy = load_policy(inputs["policy"])
    recording = record(policy, settings["game"], work / "recording", Budget(settings["recorded_steps"]))
    summary = train_predictor(
        recording, work / "run", Budget(settings["updates"]), policy=policy, kind=settings["kind"]
    )
    if not settings["snapshots"]:
        shutil.copyfile(work / "run" / PREDICTOR_FILE, work / PREDICTOR_FILE)
        return {"files": [PREDICTOR_FILE], "held_out": summary["held_out"]}
    # Training measures early snapshots on fewer frames. Figure 7 compares them, so all get the same ones.
    kept, held_out = [*SNAPSHOTS, PREDICTOR_FILE], split(recording)[1]
    for name, source in zip(kept, [*(each["file"] for each in summary["snapshots"]), PREDICTOR_FILE], strict=True):
        predictor, spec, header = load_predictor(work / "run" / Path(source).name)  # a checkpoint named it
        errors = held_out_errors(predictor, held_out, COMPARED_FRAMES)
        save_predictor(work / name, predictor, spec, header["env"], header["training"] | {"held_out": errors})
    return {"files": kept, "held_out": errors}


def tune(settings: Header, inputs: Mapping[str, Path], work: Path) -> Header:
    """Tune and calibrate the detectors. All get the same calibration, and the same choice of temperatures."""
    policy, sticky = load_policy(inputs["policy"]), EnvPool(settings["game"], PROTOCOL_STICKY)
    presets = standard_presets(load_predictor(inputs["predictor"])[0], settings["snap_levels"])
    guard = calibrate(policy, sticky, inputs["predictor"], steps=settings["calibration_steps"], presets=presets)
    guard.save(work / GUARD)
    detectors = Detectors(guard, inputs.get("autoencoder"))
    episodes: Header = {"episodes": TUNING_EPISODES, "seed": TUNING_SEED, "max_steps": settings["tuning_steps"]}
    temperatures = _best_temperatures(
        detectors, sticky, Attacker("fgsm", settings["eps"], ratio=0.5, surface="stack"), episodes
    )

    calibration = Calibration(detectors, sticky, settings["calibration_steps"])
    others = [name for name in detectors.names if name != "default"]
    tuned = {
        "temperatures": temperatures,
        "thresholds": {name: calibration.threshold(name, temperatures.get(name), DEFAULT_RATE) for name in others},
    }
    if "default" in detectors.names:  # Figure 6 leaves out the agent with dropout
        recovering, rate = [name for name in others if name in ("paper", "squeezing")], settings["recovery_rate"]
        able = {name: calibration.able_to_alarm(name, temperatures[name], rate) for name in recovering}
        tuned["recovery_temperatures"] = {name: temperature for name, (temperature, _) in able.items()}
        tuned["recovery_thresholds"] = {name: threshold for name, (_, threshold) in able.items()}
    if "autoencoder" in inputs:
        attacker = Attacker("fgsm", settings["eps"], surface=settings["surface"])
        # As the detectors' temperatures are, the cheap defences are tuned on the study's one attack.
        levels, trials = math.ceil(round(attacker.eps * 255, 3)), [Run(policy, sticky, attacker=attacker, **episodes)]
        choices = {"dead_band": (levels, 2 * levels, 4 * levels), "gray_levels": GrayLevels.SETTINGS}
        tuned["levels"] = {name: best_setting(name, each, detectors.sample, trials) for name, each in choices.items()}
    write_atomically(work / TUNED, json.dumps(tuned))
    return {"files": [GUARD, TUNED], **tuned}


@dataclass(frozen=True)
class Calibration:
    """Thresholds from the same clean episodes."""

    detectors: Detectors
    pool: EnvPool
    steps: int

    def threshold(self, name: str, temperature: float | None, rate: float) -> float:
        core = self.detectors.detector(name, temperature)
        find_threshold(core, self.pool, Budget(self.steps), rate, seed=0)
        return core.threshold

    def able_to_alarm(self, name: str, temperature: float, rate: float) -> tuple[float, float]:
        """A temperature and its threshold. When it is too cold, many clean steps tie at the largest distance."""
        while (threshold := self.threshold(name, temperature, rate)) > SATURATED_DISTANCE:
            temperature *= 4
        return temperature, threshold


def _best_temperatures(detectors: Detectors, pool: EnvPool, attacker: Attacker, episodes: Header) -> Header:
    tried = {
        (name, detectors.usual_temperature * factor): detectors.detector(name, detectors.usual_temperature * factor)
        for name in detectors.with_softmax
        for factor in TEMPERATURE_FACTORS
    }
    observers = {str(key): each for key, each in tried.items()}
    logs, _ = observe(Run(detectors.policy, pool, attacker=attacker, detection=True, observers=observers, **episodes))
    precision = {key: steps.detection_figures(logs[str(key)])["average_precision"] or 0 for key in tried}
    return {
        name: max((key for key in tried if key[0] == name), key=precision.__getitem__)[1]
        for name in detectors.with_softmax
    }
