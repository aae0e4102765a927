"""The parts of a log that `fit` trains, calibrates and judges on."""

import math
import warnings
from pathlib import Path
from typing import NamedTuple

from visual_foresight.core.errors import ForesightWarning
from visual_foresight.fitting.fit_budget import FEWEST_HELD_OUT, HELD_OUT_BYTES, MOST_HELD_OUT
from visual_foresight.logs.footage import Footage
from visual_foresight.logs.recording import Recording

BORDERS = (0.0, 0.65, 0.9, 1.0)  # between the parts for training, calibration and the verdict
COPIED_STEPS_A_MINUTE = 3000  # decoding them takes about a quarter of that minute
FEWEST_COPIED, MOST_WARNINGS = 200, 10


class LogParts(NamedTuple):
    training: Recording
    calibration: Recording
    unseen: Recording  # in training; it overlaps the other two
    verdict: Recording


def log_parts(whole: Recording, scratch: Path, copied_steps: int) -> LogParts:
    """Of a dataset, up to `copied_steps` are decoded into `scratch` for training. It is 0 if nothing is trained."""
    training, calibration, verdict = whole.parts(BORDERS)
    if not isinstance(training, Footage):
        return LogParts(training, calibration, whole.parts((BORDERS[1], 1.0))[0], verdict)
    # These two are replayed to their end, whatever the budget, so they are no longer than an env's held-out play.
    most = min(MOST_HELD_OUT, max(FEWEST_HELD_OUT, HELD_OUT_BYTES // math.prod(whole.spec.frame_shape)))
    unseen, verdict = (whole.parts((max(border, 1 - most / len(whole)), 1.0))[0] for border in BORDERS[1:3])
    copy = training.copied(scratch, max(FEWEST_COPIED, copied_steps)) if copied_steps else training
    messages = list(map(str, whole.findings))
    if left := messages[MOST_WARNINGS:]:
        messages[MOST_WARNINGS:] = [f"There are {len(left):,} more findings, which `foresight scan` lists."]
    for message in messages:
        warnings.warn(message, ForesightWarning, stacklevel=1)
    return LogParts(copy, calibration, unseen, verdict)
