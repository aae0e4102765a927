"""Figures from games. Steps of one game are correlated, so every interval resamples whole games."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from visual_foresight.frames import Array

RESAMPLES = 10_000
FEWEST_POSITIVES = 100
CURVE_POINTS = 26


def interval(totals: Sequence[float], counts: Sequence[float] | None = None) -> list[float] | None:
    """A 95% bootstrap interval for the mean of `totals`, or for their sum over that of `counts`."""
    sizes = np.ones(len(totals)) if counts is None else np.asarray(counts, float)
    values, sizes = np.asarray(totals, float)[sizes > 0], sizes[sizes > 0]
    if len(values) < 2:
        return None
    drawn = np.random.default_rng(0).integers(len(values), size=(RESAMPLES, len(values)))
    return _middle(values[drawn].sum(1) / sizes[drawn].sum(1))


def _middle(resampled: Array) -> list[float]:
    return [float(bound) for bound in np.quantile(resampled, [0.025, 0.975])]


def rate_interval(counts: Sequence[float] | Array, steps: Sequence[float] | Array) -> list[float]:
    """A 95% interval for events per step, from each game's count of both (Korn and Graubard 1998).

    It is the exact binomial interval, on as many independent steps as the spread between the games is worth.
    One game, or no event at all, shows no spread, so then the steps count as independent.
    """
    from scipy.special import betaincinv, ndtri, stdtrit

    events, sizes = np.asarray(counts, float), np.asarray(steps, float)
    events, sizes = events[sizes > 0], sizes[sizes > 0]
    games, worth = len(sizes), sizes.sum()
    rate = events.sum() / worth if games else 0.0
    if games > 1 and 0 < rate < 1:
        variance = np.var(events - rate * sizes, ddof=1) * games / worth**2
        widening = (stdtrit(games - 1, 0.975) / ndtri(0.975)) ** 2
        worth /= max(1.0, widening * variance * worth / (rate * (1 - rate)))
    hits, misses = rate * worth, (1 - rate) * worth
    return [
        float(betaincinv(hits, misses + 1, 0.025)) if hits else 0.0,
        float(betaincinv(hits + 1, misses, 0.975)) if misses else 1.0,
    ]


def share(flags: Array) -> float | None:
    return float(flags.mean()) if len(flags) else None


def retention(defended: float, clean: float, floor: float) -> float | None:
    """Undefined where the policy is no better than the floor."""
    return (defended - floor) / (clean - floor) if clean > floor else None


def retention_interval(defended: Sequence[float], clean: Sequence[float], floor: Sequence[float]) -> list[float] | None:
    """The three were played on the same seeds, which are resampled together. None if clean may be no better."""
    drawn = np.random.default_rng(0).integers(len(clean), size=(RESAMPLES, len(clean)))
    ours, best, worst = (np.asarray(returns, float)[drawn].mean(1) for returns in (defended, clean, floor))
    defined = best > worst
    if len(clean) < 2 or defined.mean() < 0.975:
        return None
    return _middle((ours - worst)[defined] / (best - worst)[defined])


def runs(flags: Array) -> list[tuple[int, int]]:
    """Where each run of true values starts, and the place after its end."""
    edges = np.flatnonzero(np.diff(flags.astype(int), prepend=0, append=0)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def precision_by_recall(scores: Array, attacked: Array, fooled: Array) -> Array | None:
    """The precision at the first threshold that reaches each of a few evenly spaced recalls."""
    from sklearn.metrics import precision_recall_curve

    counted = fooled | ~attacked
    if not fooled.any() or attacked.all():
        return None
    precisions, recalls, _ = precision_recall_curve(fooled[counted], np.nan_to_num(scores[counted]))
    reached: Array = precisions[-2::-1][np.searchsorted(recalls[-2::-1], np.linspace(0, 1, CURVE_POINTS) - 1e-9)]
    return reached


def detection(scores: Array, attacked: Array, fooled: Array, threshold: float) -> dict[str, Any]:
    """Positives are attacked steps whose action changed, negatives are unattacked steps; failed attacks are neither."""
    from sklearn.metrics import average_precision_score  # slow to import, and few runs need it

    positives, negatives = scores[attacked & fooled], scores[~attacked]
    labels = np.arange(len(positives) + len(negatives)) < len(positives)
    defined = len(positives) >= FEWEST_POSITIVES and len(negatives) > 0
    ranked = np.nan_to_num(np.concatenate([positives, negatives]))
    return {
        "average_precision": float(average_precision_score(labels, ranked)) if defined else None,
        "positives": len(positives),
        "negatives": len(negatives),
        "failed_attacks": int((attacked & ~fooled).sum()),
        "chance_level": share(labels),
        "recall": share(positives > threshold),
        "alarms_on_negatives": share(negatives > threshold),
    }
