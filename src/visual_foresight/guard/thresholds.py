"""From the scores of clean games to a threshold, and to the false-alarm rate that those games can vouch for."""

from collections.abc import Sequence

import numpy as np
from scipy.special import betaincinv

from visual_foresight.frames import Array

DEFAULT_RATE = 1e-3
RESAMPLES = 2000
SMALLEST_SCALE = 1e-4  # for evidence that is nearly always zero on clean play


def threshold_for(scores: Array, rate: float) -> float:
    """The k-th highest of n scores, which a fresh score exceeds with chance k / (n + 1)."""
    rank = max(1, int(rate * (len(scores) + 1)))
    return float(np.partition(scores, -rank)[-rank])


def scales_for(evidence: Array, rate: float) -> tuple[float, ...]:
    """Scales that give each kind of evidence about the same share of the false alarms. One kind keeps its units."""
    if evidence.shape[1] == 1:
        return (1.0,)
    # Taken short of the tail, where there are enough steps to place them.
    return tuple(max(threshold_for(kind, min(0.5, 5 * rate)), SMALLEST_SCALE) for kind in evidence.T)


def scores_of(evidence: Array, scales: tuple[float, ...]) -> Array:
    """What the core makes of this evidence, in its precision, so that ties with the threshold stay ties."""
    scores: Array = (evidence.astype(np.float32) / np.array(scales, np.float32)).max(1)
    return scores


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
