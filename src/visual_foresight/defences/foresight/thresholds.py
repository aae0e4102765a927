"""From the scores of clean episodes to a threshold, and to the false-alarm rate that those episodes can vouch for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from visual_foresight.core.errors import SettingError
from visual_foresight.core.frames import Array
from visual_foresight.defences.foresight.presets import Preset

DEFAULT_RATE = 1e-3
FOLDS = 10
FEWEST_IN_TAIL = 10
INCIDENT_HEADROOM = 1.5
SLOWEST_OPENING = 8.5  # steps, at the highest scores
SMALLEST_SCALE = 1e-4  # for evidence that is nearly always zero on clean play


def require_rate(rate: float) -> None:
    if not 0 < rate < 1:
        raise SettingError(f"The false-alarm rate must lie between 0 and 1, like 0.001, not {rate}.")


def threshold_for(scores: Array, rate: float) -> float:
    """The k-th highest of n scores, which a fresh score exceeds with chance k / (n + 1)."""
    rank = max(1, int(rate * (len(scores) + 1)))
    return float(np.partition(scores, -rank)[-rank])


def with_threshold(preset: Preset, evidence: Array, rate: float) -> Preset:
    """Set the threshold for `rate`. Several kinds of evidence are scaled to share the false alarms evenly."""
    if (kinds := evidence.shape[1]) > 1:
        centres = np.median(evidence, axis=0)
        # Several steps should lie past each scale, or it is placed by chance. But with more than the rate allows,
        # a kind that is nearly always zero would set the threshold, and blind the others.
        tail = min(rate, max(rate / kinds, FEWEST_IN_TAIL / len(evidence)))
        scales = [max(threshold_for(kind, tail), SMALLEST_SCALE) for kind in (evidence - centres).T]
        preset = replace(preset, centres=tuple(centres.tolist()), scales=tuple(scales))
    return replace(preset, threshold=threshold_for(scores_of(evidence, preset), rate))


def raised(preset: Preset, evidence: Array, rate: float) -> Preset:
    """Each kind of evidence gets the higher of two limits: the preset's, and the one that `evidence` would give it."""
    both = preset, with_threshold(preset, evidence, rate)
    limits = np.max([np.add(each.centres, np.multiply(each.threshold, each.scales)) for each in both], axis=0)
    scales = (limits - preset.centres).clip(SMALLEST_SCALE) * (1 + 1e-6)  # rounding must not turn a tie into an alarm
    return replace(preset, scales=tuple(scales.tolist()), threshold=1.0)


def scores_of(evidence: Array, preset: Preset) -> Array:
    """What the core makes of this evidence, in its precision, so that ties with the threshold stay ties."""
    centres, scales = (np.array(each, np.float32) for each in (preset.centres, preset.scales))
    scores: Array = ((evidence.astype(np.float32) - centres) / scales).max(1)
    return scores


def with_incident_level(preset: Preset, episodes: Sequence[Array]) -> Preset:
    """Incidents open above any level that the clean episodes reached, as far as that still leaves them prompt."""
    incidents = preset.incidents
    highest = max(incidents.highest_level(torch.from_numpy(scores), preset.threshold) for scores in episodes)
    prompt = SLOWEST_OPENING * (incidents.most_per_step - incidents.drain)
    opens_at = max(incidents.opens_at, min(INCIDENT_HEADROOM * highest, prompt))
    return replace(preset, incidents=replace(incidents, opens_at=opens_at))


def alarms_held_out(preset: Preset, episodes: Sequence[Array], rate: float) -> list[int]:
    """Each episode's alarms under a threshold found without it. On its own data, a threshold meets any rate.

    `episodes` holds their evidence. A single one is cut in two.
    """
    parts = list(episodes) if len(episodes) > 1 else np.array_split(episodes[0], 2)
    alarms, folds = [len(part) for part in parts], min(FOLDS, len(parts))
    for fold in range(folds):
        others = np.concatenate([part for place, part in enumerate(parts) if place % folds != fold])
        if len(others):
            blind = with_threshold(preset, others, rate)
            alarms[fold::folds] = [int((scores_of(part, blind) > blind.threshold).sum()) for part in parts[fold::folds]]
    return alarms if len(episodes) > 1 else [sum(alarms)]
