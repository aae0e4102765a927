"""Record, train and calibrate within one budget, between a first look at the policy and a verdict on the guard."""

import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from visual_foresight import zoo
from visual_foresight.core.devices import default_modes, pick_device
from visual_foresight.core.errors import ForesightWarning, SettingError, require_between
from visual_foresight.core.files import StrPath, writing
from visual_foresight.core.folders import SCRATCH_PREFIX
from visual_foresight.core.scaling import reduction_for
from visual_foresight.defences.foresight.camera_guard import CameraGuard
from visual_foresight.defences.foresight.core import Core
from visual_foresight.defences.foresight.detectors import ActionDistance
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.defences.foresight.presets import presets_without_policy, standard_presets
from visual_foresight.defences.foresight.thresholds import DEFAULT_RATE, require_rate
from visual_foresight.envs.pool import EnvPool, EnvSource
from visual_foresight.evaluation.dataset_scan import learn_cameras
from visual_foresight.evaluation.pairing import pool_for
from visual_foresight.evaluation.playback import PlaybackPool
from visual_foresight.evaluation.record import DEFAULT_EXPLORE, record
from visual_foresight.evaluation.sanity_check import sanity_check
from visual_foresight.fitting import predictor as training
from visual_foresight.fitting.calibrate import PredictorSource, calibrate, open_predictor, usual_temperature
from visual_foresight.fitting.fit_budget import USEFUL_STEPS, FitBudget
from visual_foresight.fitting.log_parts import COPIED_STEPS_A_MINUTE, affordable, log_parts
from visual_foresight.fitting.rechecking import rechecked
from visual_foresight.fitting.restoration_choice import HeldOutPlay, if_weaker
from visual_foresight.fitting.threat_screening import screened
from visual_foresight.fitting.verdict import verdict
from visual_foresight.logs import recording as recordings
from visual_foresight.logs.dataset import EVERYTHING, Selection
from visual_foresight.logs.importing import as_recording
from visual_foresight.logs.opening import is_dataset
from visual_foresight.policies.absent import no_policy
from visual_foresight.policies.loading import PolicySource, load_policy

RECORDING_FOLDER, PREDICTOR_FOLDER = "recording", "predictor"
WORK_FILES = {
    RECORDING_FOLDER: (recordings.MANIFEST, recordings.FRAMES, recordings.STEPS),
    PREDICTOR_FOLDER: (training.PREDICTOR_FILE, training.CHECKPOINT_FILE, f"snapshot-{'[0-9]' * 7}.safetensors"),
}
FEWEST_STEPS = 100


@default_modes()
def fit(
    policy: PolicySource | None,
    env: EnvSource | None = None,
    *,
    log: StrPath | None = None,
    cameras: Sequence[str] = (),
    actions: Sequence[str] = (),
    table: StrPath | None = None,
    restore: bool = False,
    predictor: PredictorSource | None = None,
    minutes: float = 10,
    steps: int | None = None,
    seed: int = 0,
    rate: float = DEFAULT_RATE,
    explore: float = DEFAULT_EXPLORE,
    noise: float = 0.0,
    layout: str | None = None,
    sample: bool = False,
    work: StrPath | None = None,
) -> Guard:
    """Make a guard for a policy: record its play, train a predictor, and calibrate the thresholds.

    Args:
        policy: Anything that `load_policy` takes. With None, the guard checks and repairs frames for any controller.
            It then learns from random play, or better, from a log of that controller.
        env: An Atari game's name, a Gymnasium id, a factory or an env.
        log: In place of `env`, a log of clean play: a recording, an .npz file, a LeRobot or Minari dataset,
            a video or a folder of images.
        cameras: The cameras of a LeRobot dataset to guard, if not all.
        actions: The columns of a dataset's table that make up the action, if their names do not say so.
        table: The CSV or parquet file with the actions of a video or a folder of images, if it is not beside it.
        restore: With a video dataset and no policy, train a predictor that undoes attacks, as for any other log.
            That takes far more video. Without it, the guard finds the camera faults that `scan` finds.
        predictor: A predictor to reuse, as `calibrate` takes it. Nothing is then trained.
        minutes: A time budget for the whole call.
        steps: Replaces `minutes` for repeatable runs. This many steps are recorded, with a sixteenth as many
            updates, and a third as many calibration steps for each preset.
        seed: The same seed and `steps` give the same guard.
        rate: The share of clean steps that may raise a false alarm.
        explore: The chance of a random action in the recording. Lower it if it keeps the policy from later levels.
        noise: Gaussian camera noise on every frame, in gray levels.
        layout: Where the channels are, if the shape leaves it open.
        sample: Draw each action from the policy's distribution, as the guard then does too.
        work: A folder for the recording and the checkpoints. The same call resumes from them.

    Returns:
        The guard, with the strongest restoration that held-out play shows to be harmless. If there is none, it only
        watches, and a warning says so. `guard.verdict` holds that choice, and how it did on held-out episodes.

    Example:
        >>> guard = vf.fit("zoo:pong", "Pong", steps=100)  # a useful guard takes about 60,000
        >>> guard.save("pong.guard")
    """
    budget = FitBudget(minutes, steps)
    require_rate(rate)
    require_between("explore", explore, 0, 1)
    if steps is not None and steps < FEWEST_STEPS:
        raise SettingError(
            f"fit needs at least {FEWEST_STEPS} steps, not {steps}; {USEFUL_STEPS:,} make a useful guard."
        )
    if (env is None) == (log is None) or (log and noise):
        raise SettingError("Give either an env (--env) or a log (--from). Noise can be added only to an env.")
    if (selection := Selection.of(cameras, actions, table)) != EVERYTHING and log is None:
        raise SettingError("--camera, --action and --table go with a video dataset (--from).")
    if explore != DEFAULT_EXPLORE and (log is not None or predictor is not None):
        raise SettingError("explore is for the play that fit records, and with a log or a predictor it records none.")
    if policy is None and (sample or explore != DEFAULT_EXPLORE):
        raise SettingError("sample and explore say how a policy plays. With no policy, all play is random.")
    if log is not None and policy is None and predictor is None and not restore and is_dataset(log):
        if rate != DEFAULT_RATE or layout:
            raise SettingError("A guard that checks a robot's cameras takes no rate or layout. Add --restore.")
        return CameraGuard(learn_cameras(log, selection))
    given, recording = None if policy is None else load_policy(policy, sample=sample), None

    if work:
        with writing(work):
            Path(work).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=work, ignore_cleanup_errors=True) as scratch:
        folder = Path(work or scratch)
        if env is not None:
            pool: EnvPool = pool_for(env, given, noise=noise, layout=layout, varied=True)
        elif log is not None:
            whole = as_recording(log, Path(scratch, "log"), given, layout=layout, selection=selection)
            copied = 0 if predictor is not None else steps or round(minutes * COPIED_STEPS_A_MINUTE)
            recording, for_calibration, unseen, for_verdict = log_parts(whole, Path(scratch, "log"), copied)
            pool = PlaybackPool(for_calibration)
        policy = (given or no_policy(pool.spec, pick_device(None))).fitted_to(
            pool.spec, "env" if log is None else "log"
        )
        if predictor is not None:
            open_predictor(predictor, pool, policy)  # one that does not fit should fail early

        budget.time_env(pool, policy)
        first_look = (
            sanity_check(policy, pool, budget.sanity_check_steps) if given else {"random": None, "problems": []}
        )
        is_reused, factor = predictor is not None, reduction_for(pool.spec)
        if predictor is None:
            if recording is None:
                recording = record(
                    policy,
                    pool,
                    folder / RECORDING_FOLDER,
                    budget.recording(),
                    explore=explore,
                    mixed=True,
                    seed=seed,
                    factor=factor,
                )
            # Minutes are too short to learn what an attack looks like, so it starts from any shipped guard.
            out, init = folder / PREDICTOR_FOLDER, zoo.find(f"{zoo.PREFIX}{pool.description.get('game')}", "guard")
            training.train_predictor(
                recording, out, budget.training(), policy=given if factor == 1 else None, init=init, seed=seed
            )
            predictor = out / training.PREDICTOR_FILE
        network = open_predictor(predictor, pool, policy)[0]
        presets = standard_presets(network) if given else presets_without_policy(network)
        core = Core(policy, network, pool.spec, presets["default"])

        playing = budget.held_out(core)
        if log is None:
            where, noiseless = Path(scratch, "held-out"), pool.with_noise(0)
            unseen = for_verdict = record(policy, noiseless, where, playing, explore=0, seed=seed, purpose="held_out")
        else:
            unseen, for_verdict = affordable(unseen, playing), affordable(for_verdict, playing)
        held_out = HeldOutPlay(
            policy, unseen, pool if log is None else None, first_look["random"], seed, budget.played_steps
        )
        presets["default"], choice = held_out.choose(core, budget.has_time_to_choose)

        temperature = usual_temperature(policy, PlaybackPool(unseen), seed)  # which spares a slow env those steps
        for name, preset in presets.items():
            if isinstance(preset.detector, ActionDistance):
                presets[name] = replace(preset, detector=replace(preset.detector, temperature=temperature))
        last = budget.calibration(len(for_verdict))
        guard = calibrate(
            policy, pool, predictor, rate=rate, steps=last.steps, minutes=last.minutes, seed=seed, presets=presets
        )
        guard, alarms = rechecked(guard, for_verdict, pool.noise, rate)
        threats = screened(guard, for_verdict, pool.noise, budget.threat_steps(guard))
        trial_pool = pool if log is None else PlaybackPool(for_verdict)
        found = verdict(guard, trial_pool, budget.verdict_steps(guard), alarms)

    weaker = if_weaker(choice, budget.advice(log is not None, is_reused))
    if guard.core.preset.only_watches:
        warnings.warn(weaker[0], ForesightWarning, stacklevel=1)
    problems = first_look["problems"] + weaker + found["problems"]
    found |= {"restoration": choice, "threats": threats, "problems": problems}
    return Guard(replace(guard.file, verdict=found), policy)
