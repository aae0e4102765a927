"""The parts of a log that `fit` trains, calibrates and judges on."""

from pathlib import Path
from typing import NamedTuple

from visual_foresight.core.progress import Budget
from visual_foresight.logs.findings import warn_of
from visual_foresight.logs.footage import Footage
from visual_foresight.logs.recording import Recording

BORDERS = (0.0, 0.65, 0.9, 1.0)  # between the parts for training, calibration and the verdict
COPIED_STEPS_A_MINUTE = 3000  # decoding them takes about a quarter of that minute
FEWEST_COPIED = 200


class LogParts(NamedTuple):
    training: Recording
    calibration: Recording
    unseen: Recording  # in training; it overlaps the other two
    verdict: Recording


def log_parts(whole: Recording, scratch: Path, copied_steps: int) -> LogParts:
    """Of a dataset, up to `copied_steps` are decoded into `scratch` for training. It is 0 if nothing is trained."""
    training, calibration, verdict = whole.parts(BORDERS)
    if copied_steps and isinstance(training, Footage):
        training = training.copied(scratch, max(FEWEST_COPIED, copied_steps))
    warn_of(whole.findings)
    return LogParts(training, calibration, whole.parts((BORDERS[1], 1.0))[0], verdict)


def affordable(part: Recording, budget: Budget) -> Recording:
    """Held-out parts are replayed to their end. Of a video, that would leave no time to calibrate."""
    if not isinstance(part, Footage) or not budget.steps or len(part) <= budget.steps:
        return part
    return part.parts((1 - budget.steps / len(part), 1.0))[0]
