"""Statistics over episodes. Steps within one are correlated, so every interval rests on the spread between them."""

from collections.abc import Sequence

import numpy as np

from visual_foresight.core.frames import Array
from visual_foresight.core.results import Detection

Numbers = Sequence[float] | Array

FEWEST_POSITIVES = 100
CURVE_POINTS = 26
NORMAL_QUANTILE = 1.959964
# These are set so that intervals cover at least 92% from 4 episodes on; see benchmarks/interval_coverage.py.
FEW_EPISODES = 4  # this few often share one cluster of scores, so their interval is twice Student's
SKEW_WEIGHT = 3  # most samples miss a long tail, and show only a part of its skew
UNSEEN_CLUSTERING = 3  # the variance of events in bursts of two on average, over that of independent ones


def interval(totals: Numbers, counts: Numbers | None = None) -> list[float] | None:
    """A 95% interval for the mean of `totals`, or for their sum over that of `counts`. None for a single episode.

    It is Student's on the jackknife's standard error, widened for few episodes and on the side of the longer tail.
    """
    sizes = np.ones(len(totals)) if counts is None else np.asarray(counts, float)
    values, sizes = np.asarray(totals, float)[sizes > 0], sizes[sizes > 0]
    if (episodes := len(values)) < 2:
        return None
    centre = values.sum() / sizes.sum()
    pulls = (values - centre * sizes) * (episodes - 1) / (sizes.sum() - sizes)
    pulls -= pulls.mean()
    variance = max(pulls.var(ddof=1), _least_variance(values) / sizes.mean() ** 2)
    skew = np.mean(pulls**3) / (variance * (episodes - 1) / episodes) ** 1.5 if variance else 0.0
    lean = SKEW_WEIGHT * skew * (2 * NORMAL_QUANTILE**2 + 1) / (6 * episodes**0.5)  # the first Cornish-Fisher term
    reach, error = _student(episodes) * _widening(episodes), np.sqrt(variance / episodes)
    low, high = centre - (reach + max(-lean, 0)) * error, centre + (reach + max(lean, 0)) * error
    is_rate = counts is not None and values.min() >= 0
    return [float(max(low, 0) if is_rate else low), float(high)]


def rate_interval(counts: Numbers, steps: Numbers) -> list[float]:
    """A 95% interval for events per step, from each episode's count of both (Korn and Graubard 1998).

    It is the exact binomial interval, on as many independent steps as the spread between episodes is worth.
    Few episodes with an event cannot show how events cluster, so until there are more, bursts are assumed.
    """
    from scipy.special import betaincinv

    events, sizes = np.asarray(counts, float), np.asarray(steps, float)
    events, sizes = events[sizes > 0], sizes[sizes > 0]
    episodes, total = len(sizes), sizes.sum()
    rate = events.sum() / total if episodes else 0.0
    design_effect = 1 + (UNSEEN_CLUSTERING - 1) / max(1, int(np.count_nonzero(events)))
    if episodes > 1 and 0 < rate < 1:
        variance = np.var(events - rate * sizes, ddof=1) * episodes / total
        design_effect = max(design_effect, variance / (rate * (1 - rate)) * (_student(episodes) / NORMAL_QUANTILE) ** 2)
    hits, misses = rate * total / design_effect, (1 - rate) * total / design_effect
    return [
        float(betaincinv(hits, misses + 1, 0.025)) if hits else 0.0,
        float(betaincinv(hits + 1, misses, 0.975)) if misses else 1.0,
    ]


def _student(episodes: int) -> float:
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(episodes - 1, 0.975))


def _widening(episodes: int) -> float:
    return 1 + (FEW_EPISODES / episodes) ** 2


def _least_variance(scores: Array) -> float:
    """Scores that tie do not prove that all would. They count as if one differed by a point, or by its last decimal."""
    unit = next((10.0**-places for places in range(6) if np.abs(scores - scores.round(places)).max() < 1e-9), 0.0)
    return unit**2 / len(scores)


def share(flags: Array) -> float | None:
    return float(flags.mean()) if len(flags) else None


def retention(defended: float, clean: float, floor: float) -> float | None:
    """The share of the clean score above `floor` that is kept. It is None if clean play does not beat the floor."""
    return (defended - floor) / (clean - floor) if clean > floor else None


def retention_interval(defended: Numbers, clean: Numbers, floor: Numbers) -> list[float] | None:
    """Fieller's 95% interval for episodes played on the same seeds, widened for few episodes.

    It is None where it is unbounded, which is where the episodes do not show that clean play beats the floor.
    """
    if (episodes := len(clean)) < 2:
        return None
    kept, whole = (np.asarray(returns, float) - np.asarray(floor, float) for returns in (defended, clean))
    scale = _student(episodes) ** 2 / episodes
    room = whole.mean() ** 2 - scale * whole.var(ddof=1)
    if whole.mean() <= 0 or room <= 0:
        return None
    centre = kept.mean() / whole.mean()
    residuals = kept - centre * whole
    variance = max(residuals.var(ddof=1), _least_variance(kept))
    lean = -scale * np.cov(residuals, whole)[0, 1]
    reach = np.sqrt(lean**2 + room * scale * variance)
    return [float(centre + _widening(episodes) * (lean + side * reach) / room) for side in (-1, 1)]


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


def detection(scores: Array, attacked: Array, fooled: Array, alarms: Array) -> Detection:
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
        "recall": share(alarms[attacked & fooled]),
        "alarms_on_negatives": share(alarms[~attacked]),
    }
