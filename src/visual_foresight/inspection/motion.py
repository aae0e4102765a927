"""A linear predictor of the motion in the picture from the actions, and the lag that it shows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from visual_foresight.core.frames import Array
from visual_foresight.inspection.takes import Take

SMOOTHING = 1.5  # steps; it evens out repeated frames and a shaky hand
COMPONENTS, ACTION_RIDGE, FLOW_RIDGE = 6, 0.1, 0.05
SATURATION, LEAST_SCALE = 3, 0.2  # in standard deviations; as a share of the liveliest part of the action
LONGEST_LAG_SECONDS, FEWEST_STEPS = 1.0, 100
FOLDS = 8
LEAST_CORRELATION = 0.5  # on episodes that it was not fitted on
TOLERANCE = 0.6  # the squared error, as a share of the motion's variance, at which a step's agreement is 1/e


class Timing(NamedTuple):
    """How a camera follows the actions."""

    lag: int  # the action of a step shows this many frames after the next one
    are_targets: bool  # the picture moves as the actions change, and not as long as they last
    correlation: float


def lagged(series: Array, steps: int) -> Array:
    moved: Array = series[np.clip(np.arange(len(series)) - steps, 0, len(series) - 1)]
    return moved


def _smoothed(series: Array) -> Array:
    smooth: Array = gaussian_filter1d(series.astype(float), SMOOTHING, axis=0, mode="nearest")
    return smooth


def _commands(take: Take, are_targets: bool) -> Array:
    assert take.actions is not None
    return _smoothed(np.diff(take.actions, axis=0, prepend=take.actions[:1]) if are_targets else take.actions)


def _saturated(series: Array, scale: Array) -> Array:
    return np.asarray(SATURATION * np.tanh(series / scale / SATURATION))


@dataclass(frozen=True)
class MotionModel:
    """Canonical correlation analysis: a few mixtures of the actions, and of the flow, that move together."""

    timing: Timing
    scales: tuple[Array, Array]  # of the commands and of the flow
    mixtures: tuple[Array, Array]
    weights: Array

    @classmethod
    def fitted(cls, takes: Sequence[Take], timing: Timing) -> "MotionModel":
        commands = np.concatenate([lagged(_commands(each, timing.are_targets), timing.lag + 1) for each in takes])
        flows = np.concatenate([_smoothed(each.flow) for each in takes])
        spread = np.sqrt(np.square(commands).mean(0))
        scales = np.maximum(spread, LEAST_SCALE * spread.max() + 1e-12), np.sqrt(np.square(flows).mean()) + 1e-2
        x, y = _saturated(commands, scales[0]), _saturated(flows, scales[1])
        white_x, white_y = _whitening(x, ACTION_RIDGE), _whitening(y, FLOW_RIDGE)
        left, agreement, right = np.linalg.svd(white_x.T @ (x.T @ y / len(x)) @ white_y, full_matrices=False)
        of_x, of_y = white_x @ left[:, :COMPONENTS], white_y @ right[:COMPONENTS].T
        mixtures = of_x / (_size(x @ of_x) + 1e-9), of_y / (_size(y @ of_y) + 1e-9)
        weights = agreement[:COMPONENTS] ** 2 + 1e-12
        return cls(timing, scales, mixtures, weights / weights.sum())

    def expected(self, take: Take, lag: int | None = None) -> Array:
        commands = _saturated(_commands(take, self.timing.are_targets), self.scales[0])
        return lagged(commands @ self.mixtures[0], 1 + (self.timing.lag if lag is None else lag))

    def seen(self, take: Take) -> Array:
        return np.asarray(_saturated(_smoothed(take.flow), self.scales[1]) @ self.mixtures[1])

    def speed(self, take: Take) -> Array:
        """How fast the picture should move at each step. It is about 1 on average."""
        return np.asarray(np.sqrt(np.square(self.expected(take)) @ self.weights))

    def agreement(self, take: Take, lags: Iterable[int]) -> Array:
        """From 0 to 1, for each lag and step. Where no lag fits, none gains on another."""
        seen, prompt = self.seen(take), self.expected(take, -1)
        return np.array([np.exp(-np.square(lagged(prompt, 1 + lag) - seen) @ self.weights / TOLERANCE) for lag in lags])

    def correlation(self, take: Take) -> float:
        expected, seen = self.expected(take), self.seen(take)
        expected, seen = expected - expected.mean(0), seen - seen.mean(0)
        return float((expected * seen).mean(0) / (_size(expected) * _size(seen) + 1e-9) @ self.weights)


def _size(series: Array) -> Array:
    return np.asarray(np.sqrt(np.square(series).mean(0)))


def _whitening(series: Array, ridge: float) -> Array:
    variances, axes = np.linalg.eigh(series.T @ series / len(series))
    return np.asarray(axes / np.sqrt(variances + ridge))


def usual_timing(takes: Sequence[Take], fps: float) -> Timing | None:
    """The lag at which a model of some takes predicts the others best. None if the actions hardly show."""
    takes = [each for each in takes if each.actions is not None]
    if len(takes) < 2 or sum(map(len, takes)) < 2 * FEWEST_STEPS:
        return None

    def tried(lag: int, are_targets: bool) -> Timing:
        found, folds = list[float](), min(len(takes), FOLDS)
        for fold in range(folds):
            others = [each for place, each in enumerate(takes) if place % folds != fold]
            found += map(MotionModel.fitted(others, Timing(lag, are_targets, 0)).correlation, takes[fold::folds])
        return Timing(lag, are_targets, float(np.quantile(found, 0.6)))  # some takes may be late

    longest = round(LONGEST_LAG_SECONDS * fps)
    stride = max(1, longest // 10)
    best = max((tried(lag, kind) for lag in range(-stride, longest + 1, stride) for kind in (True, False)), key=_fit)
    best = max((tried(best.lag + offset, best.are_targets) for offset in range(1 - stride, stride)), key=_fit)
    return best if best.correlation >= LEAST_CORRELATION else None


def _fit(timing: Timing) -> float:
    return timing.correlation
