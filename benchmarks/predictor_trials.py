"""Whether more training of a shipped predictor lifts the paper's detector. It is scored on tuning games alone."""

import copy
import tempfile
from statistics import fmean

import numpy as np
import torch
from shipped import stored

import visual_foresight as vf
from visual_foresight import zoo
from visual_foresight.envs.atari import PROTOCOL_STICKY
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation import steps
from visual_foresight.evaluation.detectors import detector_logs
from visual_foresight.evaluation.record import record
from visual_foresight.evaluation.seeds import TUNING_SEED
from visual_foresight.files import Header
from visual_foresight.frames import pushed
from visual_foresight.predictors.compact import CompactPredictor
from visual_foresight.progress import Budget
from visual_foresight.recordings.windows import Windows, split
from visual_foresight.studies.contenders import Contenders
from visual_foresight.studies.design import SCALES
from visual_foresight.studies.study_training import TUNING_GAMES
from visual_foresight.training.held_out import held_out_errors
from visual_foresight.training.optimisers import descend, training_numerics
from visual_foresight.training.schedules import SCHEDULES, pixel_loss, with_noise

DESIGN, SCHEDULE = SCALES["standard"], SCHEDULES["compact"]
UPDATES, BATCH, RATE_SHARE = 3000, 16, 0.2
EXPLORE = 0.03  # close to the play that the detector meets
HELD_OUT_FRAMES = 2000
POLICY_WEIGHTS = (0.0, 1.0, 10.0, 100.0)  # of the error in the policy's preferences, as a multiple of the pixel error


def predictor_trials(game: str) -> Header:
    name = zoo.PREFIX + game
    # Without sticky actions games repeat each other, so the recording would hold the games that are scored.
    guard, pool = vf.Guard.load(name, vf.load_policy(name)), EnvPool(game, PROTOCOL_STICKY)
    with tempfile.TemporaryDirectory() as folder:
        recording = record(guard.policy, pool, folder, Budget(DESIGN.recorded_steps), explore=EXPLORE, seed=1)
        training, held_out = split(recording)
        networks = {None: guard.file.predictor} | {each: trained_on(guard, training, each) for each in POLICY_WEIGHTS}
        errors = {key: held_out_errors(network, held_out, HELD_OUT_FRAMES)["mse"] for key, network in networks.items()}

    (tuned,) = (cell for cell in stored(f"{game}/study")["preparation"] if "temperatures" in cell)
    contenders, temperature = Contenders(guard, None), tuned["temperatures"]["paper"]
    detectors = {str(key): contenders.detector("paper", temperature, predictor=each) for key, each in networks.items()}
    by_attack = [_precisions(guard.policy, pool, detectors, attack) for attack in DESIGN.attacks]
    trials = [
        {"policy_weight": key, "mse": mse, "mean_ap": fmean(precisions[str(key)] for precisions in by_attack)}
        for key, mse in errors.items()
    ]
    return {"updates": UPDATES, "trials": trials}


def trained_on(guard: vf.Guard, windows: Windows, policy_weight: float) -> CompactPredictor:
    """A copy of the guard's predictor, after more updates. Every weight gets the same batches."""
    network, policy, rng = copy.deepcopy(guard.file.predictor), guard.policy, np.random.default_rng(0)
    assert isinstance(network, CompactPredictor)
    optimiser = SCHEDULE.optimiser(network.requires_grad_())
    with training_numerics(0, policy.device):
        for update in range(UPDATES):
            batch = windows.batch(windows.sample(BATCH, 1, rng), network.history, 1, policy.device)
            frame = batch.future[:, 0]
            prediction = network(with_noise(batch.past, DESIGN.eps * rng.random(), rng), batch.actions)
            loss, error = pixel_loss(prediction - frame, SCHEDULE.absolute_weight)
            if policy_weight:
                with torch.no_grad():
                    wanted = policy.logits(policy(pushed(batch.past, frame)))
                found = policy.logits(policy(pushed(batch.past, prediction)))
                missed = policy.meaning.preferences(found - wanted).abs().mean()
                loss = loss + missed * (policy_weight * error / float(missed.detach()))
            descend(optimiser, loss, RATE_SHARE * SCHEDULE.rate(update / UPDATES, update + 1))
    return network.requires_grad_(False)


def _precisions(policy: vf.Policy, pool: EnvPool, detectors: dict[str, vf.Guard], attack: str) -> dict[str, float]:
    attacker = vf.Attacker(attack, DESIGN.eps, ratio=0.5, surface="stack")
    games: Header = {"episodes": TUNING_GAMES, "seed": TUNING_SEED, "max_steps": DESIGN.tuning_steps}
    logs, _ = detector_logs(policy, pool, detectors, attacker, **games)
    return {name: steps.detection_figures(each, logs[name])["average_precision"] for name, each in detectors.items()}
