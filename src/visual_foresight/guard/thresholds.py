"""From the scores of clean games to a threshold, and to the false-alarm rate that those games can vouch for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.special import betaincinv

from visual_foresight.frames import Array
from visual_foresight.guard.presets import Preset

DEFAULT_RATE = 1e-3
RESAMPLES = 2000
FEWEST_IN_TAIL = 10
INCIDENT_HEADROOM = 1.5
SLOWEST_OPENING = 8.5  # steps, at the highest scores
SMALLEST_SCALE = 1e-4  # for evidence that is nearly always zero on clean play


def threshold_for(scores: Array, rate: float) -> float:
    """The k-th highest of n scores, which a fresh score exceeds with chance k / (n + 1)."""
    rank = max(1, int(rate * (len(scores) + 1)))
    return float(np.partition(scores, -rank)[-rank])


def with_threshold(preset: Preset, evidence: Array, rate: float) -> Preset:
    """Each kind of evidence is scaled to take about the same share of the false alarms. One kind keeps its units."""
    if (kinds := evidence.shape[1]) > 1:
        centres = np.median(evidence, axis=0)
        # Several steps should lie past each scale, or it is placed by chance. But with more than the rate allows,
        # a kind that is nearly always zero would set the threshold, and blind the others.
        tail = min(rate, max(rate / kinds, FEWEST_IN_TAIL / len(evidence)))
        scales = [max(threshold_for(kind, tail), SMALLEST_SCALE) for kind in (evidence - centres).T]
        preset = replace(preset, centres=tuple(centres.tolist()), scales=tuple(scales))
    return replace(preset, threshold=threshold_for(scores_of(evidence, preset), rate))


def scores_of(evidence: Array, preset: Preset) -> Array:
    """What the core makes of this evidence, in its precision, so that ties with the threshold stay ties."""
    centres, scales = (np.array(each, np.float32) for each in (preset.centres, preset.scales))
    scores: Array = ((evidence.astype(np.float32) - centres) / scales).max(1)
    return scores


def with_incident_level(preset: Preset, games: Sequence[Array]) -> Preset:
    """Incidents open above any level that the clean games reached, as far as that still leaves them prompt."""
    incidents, highest = preset.incidents, 0.0
    for scores in games:
        sums = np.cumsum([0, *incidents.increments(torch.from_numpy(scores), preset.threshold).tolist()])
        highest = max(highest, float((sums - np.minimum.accumulate(sums)).max()))
    prompt = SLOWEST_OPENING * (incidents.most_per_step - incidents.drain)
    opens_at = max(incidents.opens_at, min(INCIDENT_HEADROOM * highest, prompt))
    return replace(preset, incidents=replace(incidents, opens_at=opens_at))


def highest_likely_rate(games: Sequence[Array], threshold: float) -> float:
    """A 95% upper bound on the false-alarm rate.

    It is the higher of two: the exact bound for independent steps, which still works when alarms are few,
    and one from resampling games, which allows for alarms that come in runs.
    """
    alarms = np.array([(scores > threshold).sum() for scores in games])
    steps = np.array([len(scores) for scores in games])
    independent = betaincinv(alarms.sum() + 1, steps.sum() - alarms.sum(), 0.95)
    drawn = np.random.default_rng(0).integers(len(games), size=(RESAMPLES, len(games)))
    return float(max(independent, np.quantile(alarms[drawn].sum(1) / steps[drawn].sum(1), 0.95)))
