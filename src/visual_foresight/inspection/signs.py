"""The signs of each fault in a take, given other takes of the same camera. `judging` says which are unusual."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.ndimage import grey_opening, maximum_filter1d, median_filter

from visual_foresight.core.frames import Array
from visual_foresight.core.statistics import runs
from visual_foresight.inspection.motion import MotionModel, Timing
from visual_foresight.inspection.pictures import gap, log_gain, outlined_share, with_gain
from visual_foresight.inspection.takes import CONTRAST_LEVELS, NOISE_LEVELS, STEADY_STEPS, Take
from visual_foresight.inspection.views import Offset, View, foreign_spots

FEWEST_OTHERS = 2
SHORTEST_SECONDS, FEWEST_STEPS = 0.25, 4  # of a stall, or of a change of light or noise
DELAY_SECONDS, LONGEST_DELAY_SECONDS, LEAST_DELAY_SECONDS = 2.0, 1.0, 0.15  # how long one lasts, and how late it is
FLICKER_SECONDS = 1.5  # a camera that sways flickers too, but not for long
NEARBY = 4  # steps
MOVING_PIXELS = 0.3  # in a step
LEAST_GRAIN = 0.3  # gray levels
WIDEST_PATCH, OUTLINED = 0.25, 0.6  # of the frame; of its rim
# The least strength that is an incident, however calm the other takes are.
FLOORS = {
    "stall": 0.12,  # seconds of usual motion that were missed
    "delay": 0.3,  # seconds of full agreement that were gained
    "jolt": 0.7,  # reduced pixels
    "view": 1.5,
    "likeness": 0.9,  # minus the logarithm of the correlation with the usual view
    "light": 0.2,  # this and the next three are logarithms of ratios
    "grain": 0.5,
    "flicker": 0.21,
    "blur": 0.5,
    "appearance": 40,  # reduced pixels
    "foreign": 40,
    "novel": 40,
}


class Sign(NamedTuple):
    kind: str  # one of FLOORS
    strength: float
    start: int
    end: int
    cause: str
    size: dict[str, float]


@dataclass(eq=False)
class Reference:
    """The takes that another is judged by, and the models that are fitted on them."""

    takes: Sequence[Take]
    punctual: Sequence[Take]  # those of them that have actions, and the usual lag
    timing: Timing | None
    fps: float

    @cached_property
    def model(self) -> MotionModel | None:
        return MotionModel.fitted(self.punctual, self.timing) if self.timing and self.punctual else None

    @cached_property
    def view(self) -> View | None:
        return View.of(self.takes) if len(self.takes) >= FEWEST_OTHERS else None

    @cached_property
    def usual(self) -> list[dict[str, float]]:
        return list(map(_usual_levels, self.takes))

    @property
    def shortest(self) -> int:
        return max(FEWEST_STEPS, round(SHORTEST_SECONDS * self.fps))


def _usual_levels(take: Take) -> dict[str, float]:
    series = {name: getattr(take, name) for name in ("grain", "flicker", "sharpness")}
    series["motion"] = np.linalg.norm(take.pose, axis=1)
    return {name: float(np.median(maximum_filter1d(each, NEARBY))) for name, each in series.items()}


def largest_ahead(series: Array) -> Array:
    """Of each step and the next few."""
    return np.asarray(maximum_filter1d(series, NEARBY, mode="constant", origin=-NEARBY // 2))


class Signs:
    """The reference never holds `take`, so no model here has seen it."""

    def __init__(self, take: Take, reference: Reference) -> None:
        self.take, self.reference = take, reference
        self.timing, self.fps, self.view = reference.timing, reference.fps, reference.view
        self.model = None if take.actions is None else reference.model
        self._shortest, self._own = reference.shortest, _usual_levels(take)

    @cached_property
    def camera_moves(self) -> bool:
        """Whether it does most of the time, as on a wrist."""
        return bool(np.median([each["motion"] for each in (self._own, *self.reference.usual)]) > MOVING_PIXELS)

    @cached_property
    def offset(self) -> Offset | None:
        return self.view.offset(self.take.usual) if self.view else None

    @cached_property
    def lag(self) -> int | None:
        if not self.model:
            return None
        return self._lags[int(self._agreement.sum(1).argmax())]

    @cached_property
    def events(self) -> list[Sign]:
        return [*self._stalls(), *self._delays(), *self._jolts(), *self._appearances(), *self.views]

    @cached_property
    def levels(self) -> dict[str, Array]:
        """For each step, how far it is from the usual light, noise and sharpness."""
        take, known = self.take, self.reference.usual if self.view else [self._own]
        light = take.light + (log_gain(take.usual, self.view.usual) if self.view else 0)

        def against_usual(name: str, least: float) -> Array:
            """A codec may keep noise only in some frames, so each step takes the highest of those nearby."""
            own, usual = maximum_filter1d(getattr(take, name), NEARBY), np.median([each[name] for each in known])
            return np.asarray(np.log((own + least) / (usual + least)))

        found = {
            "light": light,
            "grain": against_usual("grain", LEAST_GRAIN),
            "flicker": grey_opening(against_usual("flicker", LEAST_GRAIN), round(FLICKER_SECONDS * self.fps)),
            "blur": light - against_usual("sharpness", 1),
        }
        found["flicker"] *= bool(self.view) and not self.camera_moves  # it is too faint a sign to judge otherwise
        found["blur"] *= not self.camera_moves  # it may point at a bare table
        return {name: median_filter(each, 2 * self._shortest - 1, mode="mirror") for name, each in found.items()}

    def strongest(self) -> dict[str, float]:
        found = {name: max((each.strength for each in self.events if each.kind == name), default=0) for name in FLOORS}
        found["view"] = self.offset.distance if self.offset else 0
        return found | {
            name: float((abs(each) if name == "light" else each).max()) for name, each in self.levels.items()
        }

    def beyond(self, limits: dict[str, float]) -> list[Sign]:
        found = [each for each in self.events if each.strength > limits[each.kind]]
        for kind, levels in self.levels.items():
            strengths = np.abs(levels) if kind == "light" else levels
            for start, end in runs(strengths > 0.7 * limits[kind]):  # so that one fault is one incident
                if (strength := float(strengths[start:end].max())) > limits[kind]:
                    found.append(Sign(kind, strength, start, end, *self._level_named(kind, slice(start, end))))
        return found

    def _level_named(self, kind: str, steps: slice) -> tuple[str, dict[str, float]]:
        before = self.levels[kind][: steps.start - NEARBY][-2 * self._shortest :] if steps.start > NEARBY else [0]
        ratio = float(np.exp(np.median(self.levels[kind][steps]) - np.median(before)))
        if kind in ("grain", "flicker"):
            return "noise", {"levels": float(np.median(maximum_filter1d(getattr(self.take, kind), NEARBY)[steps]))}
        return ("lighting", {"gain": ratio}) if kind == "light" else ("blur", {"blur": ratio})

    @cached_property
    def stalls(self) -> list[tuple[int, int]]:
        return [(start, end) for start, end in runs(self.take.is_stalled) if end - start >= self._shortest]

    def _stalls(self) -> Iterator[Sign]:
        """A robot at rest gives a still picture too. So a stall counts by the motion that the actions call for.

        It also counts if the picture then jumps ahead, and moves on far more slowly.
        """
        take, speeds = self.take, np.abs(self.take.flow).max(1)
        for start, end in self.stalls:
            missed = self.model.speed(take)[start:end].sum() if self.model else 0.0
            if end < len(take) - NEARBY and take.change[end] > 3 * NOISE_LEVELS:
                around = np.r_[take.change[max(0, start - NEARBY) : start], take.change[end + 1 : end + 1 + NEARBY]]
                later = speeds[end + 1 : end + 1 + NEARBY].max()
                if speeds[end] > 3 * later or around.min() > 3 * NOISE_LEVELS:
                    missed = max(missed, end - start)
            size = {"steps": float(end - start)}
            if self._runs_on_late(start, end):
                yield Sign("stall", float(missed / self.fps), start, len(take), "delay", size)
            else:
                yield Sign("stall", float(missed / self.fps), start, end, "frozen", size)

    def _runs_on_late(self, start: int, end: int) -> bool:
        if not self.model:
            return False
        lag = self.model.timing.lag
        usual, late = self.model.agreement(self.take, (lag, lag + end - start))[:, end + NEARBY :].sum(1)
        return bool(late - usual > FLOORS["delay"] * self.fps / 3)

    @cached_property
    def _lags(self) -> range:
        assert self.timing
        reach = round(LONGEST_DELAY_SECONDS * self.fps)
        return range(self.timing.lag - reach // 2, self.timing.lag + reach + 1)

    @cached_property
    def _agreement(self) -> Array:
        assert self.model
        agreement = self.model.agreement(self.take, self._lags)
        for start, end in self.stalls:
            agreement[:, start : end + 2] = 0
        return agreement

    def _delays(self) -> Iterator[Sign]:
        """The stretch, and the other lag, that gain most on the usual lag."""
        shortest = min(len(self.take), round(DELAY_SECONDS * self.fps))
        if not self.model:
            return
        extra = np.array(self._lags) - self.model.timing.lag
        sums = np.pad((self._agreement - self._agreement[extra == 0]).cumsum(1), ((0, 0), (1, 0)))
        gains = sums[:, shortest:] - np.minimum.accumulate(sums, axis=1)[:, :-shortest]
        row, last = divmod(int(gains.argmax()), gains.shape[1])
        if abs(extra[row]) >= max(2, LEAST_DELAY_SECONDS * self.fps):
            start, size = int(sums[row, : last + 1].argmin()), {"steps": float(extra[row])}
            yield Sign("delay", float(gains.max() / self.fps), start, last + shortest, "delay", size)

    def _jolts(self) -> Iterator[Sign]:
        """The whole picture moves in one step, and far less before and after. It lasts until it moves back."""
        take, width = self.take, self.take.usual.shape[1]
        sizes, after_stall = np.linalg.norm(take.pose, axis=1), {end for _, end in self.stalls}
        beside = largest_ahead(sizes)
        steps = [
            step
            for step in np.flatnonzero(sizes > FLOORS["jolt"] / 3).tolist()
            if sizes[step]
            > 2.5 * max(beside[max(0, step - NEARBY)] * (step >= NEARBY), *beside[step + 1 : step + 2], 0)
            and step not in after_stall
        ]
        while steps:
            start = steps.pop(0)
            back = (each for each in steps if np.linalg.norm(take.pose[each] + take.pose[start]) < sizes[start] / 2)
            end = next(back, len(take))
            steps = [each for each in steps if each != end]
            down, right, turn, zoom = take.pose[start]
            size = {"down": down * take.scale, "right": right * take.scale}
            if max(abs(turn), abs(zoom)) > sizes[start] / 2:
                size |= {"degrees": np.degrees(2 * turn / width), "zoom": 1 + 2 * zoom / width}
            yield Sign("jolt", float(sizes[start]), start, end, "shift", size)

    def _appearances(self) -> Iterator[Sign]:
        """Of the looks before and after a change, the patch is the one less like the usual scene, or else the later."""
        edges, found = [edge for stall in self.stalls for edge in stall], dict[int, tuple[float, Sign]]()
        for each in self.take.appearances:
            is_lasting = each.end - each.start >= max(STEADY_STEPS, 2 * self._shortest)
            if not is_lasting or each.area.mean() > WIDEST_PATCH or any(abs(each.edge - edge) <= 2 for edge in edges):
                continue
            if outlined_share(each.look, each.area) < OUTLINED:
                continue
            strangeness = float(CONTRAST_LEVELS + (each.edge == each.start))
            if self.view or 2 * (each.end - each.start) < len(self.take):  # else it is in the take's own median
                usual = (self.view or self.take).usual
                look = with_gain(each.look, -log_gain(each.look, usual))
                strangeness = float(np.median(gap(look, usual)[each.area]))
            if strangeness >= found.get(each.edge, (CONTRAST_LEVELS,))[0]:
                found[each.edge] = strangeness, self._patch("appearance", each.area, each.start, each.end)
        # A patch that comes and goes is found from both ends.
        yield from {(sign.start, sign.end): sign for _, sign in found.values()}.values()

    def _patch(self, kind: str, area: Array, start: int, end: int) -> Sign:
        return Sign(kind, float(area.sum()), start, end, "patch", {"pixels": round(area.sum() * self.take.scale**2)})

    @cached_property
    def views(self) -> list[Sign]:
        """The signs in the take's median frame."""
        return list(self._views())

    def _views(self) -> Iterator[Sign]:
        if not (found := self.offset):
            return
        take = self.take
        yield Sign("likeness", -float(np.log(max(found.likeness, 0.01))), 0, len(take), "unfamiliar", {})
        size = {"down": found.down * take.scale, "right": found.right * take.scale}
        if found.is_clear:
            yield Sign("view", found.distance, 0, len(take), "shift", size)
        for kind, area in zip(("foreign", "novel"), foreign_spots(take, self.reference.takes), strict=True):
            yield self._patch(kind, area, 0, len(take))
