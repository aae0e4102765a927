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
