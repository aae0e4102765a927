"""Record, train and calibrate within one budget, between a first look at the policy and a verdict on the guard."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from visual_foresight.envs.pool import EnvPool, EnvSource, pool_of
from visual_foresight.errors import SettingError, require_between
from visual_foresight.evaluation.importing import as_recording
from visual_foresight.evaluation.playback import PlaybackPool
from visual_foresight.evaluation.record import DEFAULT_EXPLORE, record
from visual_foresight.evaluation.rollout import STEP_CAP
from visual_foresight.files import StrPath, writing
from visual_foresight.guard.guard import Guard
from visual_foresight.guard.thresholds import DEFAULT_RATE
from visual_foresight.policies.loading import PolicySource, load_policy
from visual_foresight.progress import Budget
from visual_foresight.training.calibrate import PredictorSource, calibrate, open_predictor, require_rate
from visual_foresight.training.checkup import GAMES, checkup
from visual_foresight.training.pace import env_seconds
from visual_foresight.training.predictor import train_predictor
from visual_foresight.training.verdict import steps_within, verdict

RECORDING_FOLDER, PREDICTOR_FOLDER = "recording", "predictor"
CHECKUP_SHARE, RECORDING_SHARE, TRAINING_SHARE = 0.05, 0.1, 0.5  # of the minutes
CALIBRATION_SHARE = 0.7  # of the minutes that are then left; the verdict takes the rest
UPDATES_PER_STEP, CALIBRATION_PER_STEP, TRIAL_PER_STEP = 1 / 16, 1 / 3, 1 / 40  # for a budget in steps
CHECKUP_STEPS_A_MINUTE, MOST_CHECKUP_STEPS = 150, 3000
LOG_BORDERS = (0.0, 0.65, 0.9, 1.0)  # between a log's parts for training, calibration and the verdict
SPARE_SHARE, SPARE_SECONDS = 0.02, 2.0  # for the last step and the wrapping up
FEWEST_STEPS = 100


@dataclass(frozen=True)
class Shares:
    """The budgets of the parts."""

    total: Budget

    def part(self, of_minutes: float, of_steps: float) -> Budget:
        if self.total.minutes:
            return Budget(minutes=self.total.minutes * of_minutes)
        return Budget(max(1, round((self.total.steps or 0) * of_steps)))

    def share_left(self) -> float:
        return max(SPARE_SHARE, 1 - SPARE_SHARE - (self.total.seconds + SPARE_SECONDS) / 60 / (self.total.minutes or 1))


def fit(
    policy: PolicySource,
    env: EnvSource | None = None,
    *,
    log: StrPath | None = None,
    predictor: PredictorSource | None = None,
    minutes: float = 10,
    steps: int | None = None,
    seed: int = 0,
    rate: float = DEFAULT_RATE,
    explore: float = DEFAULT_EXPLORE,
    noise: float = 0.0,
    layout: str | None = None,
    work: StrPath | None = None,
) -> Guard:
    """A calibrated guard for `policy`, from play in `env` or from a `log` of clean play.

    `minutes` bounds the whole call. `steps` replaces it for repeatable runs: that many steps are recorded,
    with a sixteenth as many updates and a third as many calibration steps for each preset.
    With a `predictor`, only calibration is left. `noise` is the camera's, in gray levels.
    `explore` is the chance of a random action in the recording; lower it if that keeps the policy from later levels.
    A call that names a `work` folder keeps its recording and checkpoints there, and goes on from them.
    `guard.verdict` says how the guard did on held-out games.
    """
    shares = Shares(Budget(minutes=minutes) if steps is None else Budget(steps))
    require_rate(rate)
    require_between("explore", explore, 0, 1)
    if steps is not None and steps < FEWEST_STEPS:
        raise SettingError(f"fit needs at least {FEWEST_STEPS} steps, not {steps}; 60,000 make a useful guard.")
    if (env is None) == (log is None) or (log and noise):
        raise SettingError("Give either an env (--env) or a log (--from). Noise can be added only to an env.")
    if explore != DEFAULT_EXPLORE and (log is not None or predictor is not None):
        raise SettingError("explore is for the play that fit records, and with a log or a predictor it records none.")
    policy, recording = load_policy(policy), None

    if work:
        with writing(work):
            Path(work).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=work, ignore_cleanup_errors=True) as scratch:
        folder = Path(work or scratch)
        if env is not None:
            pool: EnvPool = pool_of(env, policy.preprocessing, noise=noise, layout=layout, varied=True)
            trial_pool = pool
        elif log is not None:
            recording, *held_out = as_recording(log, Path(scratch, "log"), policy, layout=layout).parts(LOG_BORDERS)
            pool, trial_pool = map(PlaybackPool, held_out)
        policy = policy.fitted_to(pool.spec, "env" if log is None else "log")
        if predictor is not None:
            open_predictor(predictor, pool)  # one that does not fit should fail before any play

        trial_steps, env_step = shares.part(1, TRIAL_PER_STEP).steps, env_seconds(pool, policy)
        checkup_pace = min(CHECKUP_STEPS_A_MINUTE, 60 * CHECKUP_SHARE / (2 * GAMES * env_step))
        first_look = checkup(policy, pool, min(MOST_CHECKUP_STEPS, trial_steps or 1 + int(minutes * checkup_pace)))
        if predictor is None:
            if recording is None:
                playing = shares.part(RECORDING_SHARE, 1)
                recording = record(policy, pool, folder / RECORDING_FOLDER, playing, explore=explore, seed=seed)
            training, out = shares.part(TRAINING_SHARE, UPDATES_PER_STEP), folder / PREDICTOR_FOLDER
            predictor = train_predictor(recording, out, training, policy=policy, seed=seed)["predictor"]
        last = shares.part(shares.share_left() * CALIBRATION_SHARE, CALIBRATION_PER_STEP)
        guard = calibrate(policy, pool, predictor, rate=rate, steps=last.steps, minutes=last.minutes, seed=seed)
        trial_steps = trial_steps or steps_within(guard, shares.share_left() * 60 * minutes, env_step)
        found = verdict(guard, trial_pool, min(STEP_CAP, trial_steps))
    found["problems"] = first_look["problems"] + found["problems"]
    return Guard(replace(guard.file, verdict=found), policy)
