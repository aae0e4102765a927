"""Record, train and calibrate, within one budget."""

import tempfile
from contextlib import nullcontext
from pathlib import Path

from visual_foresight.envs.pool import EnvSource, varied_pool_of
from visual_foresight.errors import SettingError
from visual_foresight.evaluation.record import record
from visual_foresight.files import StrPath
from visual_foresight.guard.guard import Guard
from visual_foresight.guard.thresholds import DEFAULT_RATE
from visual_foresight.policies.loading import PolicySource, load_policy
from visual_foresight.progress import Budget
from visual_foresight.training.calibrate import PredictorSource, calibrate, require_rate
from visual_foresight.training.predictor import train_predictor

RECORDING_FOLDER, PREDICTOR_FOLDER = "recording", "predictor"
RECORDING_SHARE, TRAINING_SHARE = 0.15, 0.5  # of the minutes; calibration takes what is left
UPDATES_PER_STEP, CALIBRATION_PER_STEP = 1 / 12, 1 / 3  # about the same split, for a budget in steps
SPARE_SHARE, SPARE_SECONDS = 0.02, 1.0  # for the last step and the wrapping up
FEWEST_STEPS = 100


def fit(
    policy: PolicySource,
    env: EnvSource,
    *,
    predictor: PredictorSource | None = None,
    minutes: float = 10,
    steps: int | None = None,
    seed: int = 0,
    rate: float = DEFAULT_RATE,
    work: StrPath | None = None,
) -> Guard:
    """A calibrated guard for `policy` in `env`.

    `minutes` bounds the whole call. `steps` replaces it for repeatable runs: that many steps are recorded,
    with a twelfth as many updates and a third as many calibration steps for each preset.
    With a `predictor`, only calibration is left.
    A call that names a `work` folder keeps its recording and checkpoints there, and goes on from them.
    """
    budget = Budget(minutes=minutes) if steps is None else Budget(steps)
    require_rate(rate)
    if steps is not None and steps < FEWEST_STEPS:
        raise SettingError(f"fit needs at least {FEWEST_STEPS} steps, not {steps}; 60,000 make a useful guard.")
    policy, pool = load_policy(policy), varied_pool_of(env)

    def part(of_minutes: float, of_steps: float) -> Budget:
        return Budget(minutes=minutes * of_minutes) if steps is None else Budget(round(steps * of_steps))

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) if work is None else nullcontext(work) as folder:
        if predictor is None:
            recording = record(policy, pool, Path(folder, RECORDING_FOLDER), part(RECORDING_SHARE, 1), seed=seed)
            training = part(TRAINING_SHARE, UPDATES_PER_STEP)
            out = Path(folder, PREDICTOR_FOLDER)
            predictor = train_predictor(recording, out, training, policy=policy, seed=seed)["predictor"]
        seconds_left = 60 * minutes * (1 - SPARE_SHARE) - SPARE_SECONDS - budget.seconds
        last = part(max(seconds_left / 60 / minutes, SPARE_SHARE), CALIBRATION_PER_STEP)
        return calibrate(policy, pool, predictor, rate=rate, steps=last.steps, minutes=last.minutes, seed=seed)
