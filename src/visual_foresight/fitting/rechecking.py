"""A short calibration sees only the first steps of episodes. Held-out play goes further, and may correct it."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from visual_foresight.core.files import Header
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.defences.foresight.step import Step
from visual_foresight.defences.foresight.thresholds import raised
from visual_foresight.evaluation.episode import Episode
from visual_foresight.evaluation.playback import PlaybackPool
from visual_foresight.evaluation.rollout import Transition
from visual_foresight.evaluation.run import Run, run
from visual_foresight.fitting.calibrate import FEWEST_ENDED
from visual_foresight.fitting.camera_norms import CLEAN_SHARE, HARMLESS_SHARE, widened
from visual_foresight.fitting.restoration_choice import ended_episodes
from visual_foresight.logs.recording import Recording

MOST_ALARMS_FACTOR, FEWEST_ALARMS = 3, 20  # times the rate asked for, and more than one burst


def rechecked(guard: Guard, held_out: Recording, noise: float, rate: float) -> tuple[Guard, Header]:
    """The corrected guard, and the false alarms that it raised before that."""
    evidence: list[list[float]] = []
    concerns: dict[Episode, list[list[float]]] = defaultdict(list)

    def note(step: Transition) -> None:
        assert isinstance(step.response, Step)
        evidence.extend(step.response.evidence.tolist())
        for episode, row in zip(step.episodes, step.response.concerns.tolist(), strict=True):
            concerns[episode].append(row)

    pool, ended, preset = PlaybackPool(held_out).with_noise(noise), ended_episodes(held_out), guard.core.preset
    seen = run(Run(guard.policy, pool, guard.core, episodes=len(held_out.episodes)), note)["guard"]
    assert seen
    least, most = seen["alarm_rate_interval"]
    at_most, calibration = most if ended >= FEWEST_ENDED else None, preset.calibration
    if seen["alarms"] > max(FEWEST_ALARMS, MOST_ALARMS_FACTOR * rate * len(held_out)):
        calibration = calibration | {"rate_at_most": None, "supported": False, "refitted": True}
    elif least > (calibration["rate_at_most"] or 1):
        calibration = calibration | {"rate_at_most": at_most, "supported": False}
    if not calibration["supported"]:
        preset = raised(preset, np.array(evidence), rate)

    share = CLEAN_SHARE if ended >= FEWEST_ENDED else HARMLESS_SHARE  # a few episodes miss the busiest ones
    norms = guard.core.preset.norms
    assert norms
    norms = replace(norms, tolerances=widened(norms.tolerances, preset.incidents, concerns.values(), share))
    presets = {**guard.file.presets, "default": replace(preset, calibration=calibration, norms=norms)}
    return Guard(replace(guard.file, presets=presets), guard.policy), {
        "alarms": seen["alarms"],
        "steps": len(held_out),
        "ended_episodes": ended,
        "rate_at_least": least,
        "rate_at_most": at_most,
    }
