"""What is normal for one camera, and which signs of a take go beyond it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import compress

import numpy as np
from scipy.ndimage import maximum_filter1d

from visual_foresight.core.files import Header
from visual_foresight.core.frames import Array
from visual_foresight.inspection.motion import usual_timing
from visual_foresight.inspection.signs import FEWEST_OTHERS, FLOORS, LEAST_DELAY_SECONDS, NEARBY, Sign, Signs
from visual_foresight.inspection.takes import NOISE_LEVELS, Take
from visual_foresight.inspection.views import View

ASSUMED_FPS = 30.0  # for a folder of images
# A sign is an incident at this many times its median over the other takes, which a few faulty ones do not move.
MARGINS = dict.fromkeys(FLOORS, 2.5) | {"delay": 2.0, "view": 4.0}
QUANTILES = {"foreign": 0.8, "novel": 0.8}  # in place of the median, since only some episodes leave a thing lying still
# Each kind, after those that would also cause it.
EXPLAINED_BY = {
    "light": (),
    "likeness": ("light",),
    "jolt": ("likeness",),
    "stall": ("likeness", "light"),
    "delay": ("likeness",),
    "view": ("likeness", "jolt"),
    "grain": ("likeness", "light"),
    "flicker": ("likeness", "light"),
    "blur": ("likeness", "light", "jolt"),
    "appearance": ("likeness", "light", "jolt", "blur"),
    **dict.fromkeys(("novel", "foreign"), ("likeness", "light", "jolt", "view", "blur")),
}
BLIND = 0.2  # the gain below which a picture shows too little to judge anything else
SWAPPED = 0.2  # by how much more a take must correlate with another camera's view than with its own
FEWEST_MOVING, NOTABLE_SHARE = 10, 0.05  # steps; of repeated frames


class Normal:
    """Learnt from a sample of takes. A take of the sample is judged by the rest of it."""

    def __init__(self, sample: Sequence[Take], fps: float | None) -> None:
        self._sample, self._fps, self.pace = sample, fps, fps or ASSUMED_FPS
        self.timing = usual_timing(sample, self.pace)
        self._punctual = [each for each in sample if each.actions is not None]
        if self.timing:  # late takes must not teach the model
            lags = [self._seen_by_others(each).lag or 0 for each in self._punctual]
            self.timing = self.timing._replace(lag=round(float(np.median(lags))))
            apart = np.abs(np.subtract(lags, self.timing.lag))
            is_near = apart <= max(LEAST_DELAY_SECONDS * self.pace, np.median(apart))
            self._punctual = list(compress(self._punctual, is_near))
        self._signs = {each: self._seen_by_others(each) for each in sample}
        self._strongest = {key: each.strongest() for key, each in self._signs.items()}

    @cached_property
    def view(self) -> View | None:
        return View.of(self._sample) if len(self._sample) >= FEWEST_OTHERS else None

    def signs(self, take: Take) -> Signs:
        return self._signs.get(take) or self._seen_by_others(take)

    def _seen_by_others(self, take: Take) -> Signs:
        others = [each for each in self._sample if each.episode != take.episode]
        if len(others) < FEWEST_OTHERS:  # one long video has only its own other stretches
            others = [each for each in self._sample if each is not take]
        return Signs(take, others, [each for each in others if each in self._punctual], self.timing, self.pace)

    def incidents(self, signs: Signs) -> list[Sign]:
        others = [self._strongest[each] for each in signs.others]
        limits = dict(FLOORS)
        for kind in FLOORS if len(others) >= FEWEST_OTHERS else ():
            usual = float(np.quantile([each[kind] for each in others], QUANTILES.get(kind, 0.5)))
            limits[kind] = max(FLOORS[kind], MARGINS[kind] * usual)
        kept: list[Sign] = []
        for sign in sorted(signs.beyond(limits), key=lambda each: list(EXPLAINED_BY).index(each.kind)):
            if not any(_explains(each, sign) for each in kept):
                kept.append(sign)
        return sorted(kept, key=lambda each: each.start)

    def described(self) -> Header:
        """The camera's usual state, in figures and in sentences."""
        signs, sentences = list(self._signs.values()), []
        shares = [share for each in signs if (share := repeated_share(each)) is not None]
        repeated = round(float(np.median(shares)), 2) if shares else None
        rate = round(self._fps * (1 - repeated), 1) if self._fps and repeated is not None else None
        if repeated is None:
            sentences.append("Too little moves to tell its true frame rate.")
        elif rate is not None:
            sentences.append(f"It shows {rate:g} new frames a second, and the files state {self._fps:.4g}.")
        if repeated and repeated >= NOTABLE_SHARE:
            sentences.append(f"{repeated:.0%} of its frames repeat the one before.")

        lags = [each.lag for each in signs if each.lag is not None]
        lag = round(float(np.median(lags))) if lags else None
        if lag is not None:
            seconds = f" ({lag / self._fps:.2f} s)" if self._fps else ""
            sentences.append(f"The picture lags the actions by {lag} step{'s' * (lag != 1)}{seconds}.")
        elif any(each.actions is not None for each in self._sample):
            sentences.append("The actions do not show clearly enough in the picture, so delays are not checked.")
        else:
            sentences.append("There are no actions, so delays are not checked.")

        offsets = [each.offset.distance * each.take.scale for each in signs if each.offset]
        wander = round(float(np.median(offsets))) if offsets else None
        if wander is None:
            sentences.append("There is too little video to compare episodes, so only sudden faults are found.")
        elif signs[0].camera_moves:
            sentences.append("It moves with the robot, so blur and faint noise are not checked.")
        elif wander > self._sample[0].scale:
            sentences.append(f"Its view differs between episodes, typically by {wander} px.")
        figures = {"stated_frame_rate": self._fps, "frame_rate": rate, "repeated_share": repeated, "lag_steps": lag}
        return figures | {"view_pixels": wander, "normal": sentences}


def _explains(first: Sign, second: Sign) -> bool:
    if first.end <= second.start or second.end <= first.start:
        return False
    if first.cause == second.cause and first.kind != second.kind:
        return True
    if first.kind not in EXPLAINED_BY[second.kind]:
        return False
    if second.kind == "appearance" and first.kind != "likeness":
        return not second.start or any(abs(edge - second.start) <= NEARBY for edge in (first.start, first.end))
    return first.kind != "light" or second.kind not in ("stall", "likeness") or first.size["gain"] < BLIND


def repeated_share(signs: Signs) -> float | None:
    """Only steps with motion before and after count, since a still scene repeats by itself."""
    change = signs.take.change
    ahead, behind = (_largest_from(each) for each in (change, change[::-1]))
    nearby = np.minimum(ahead, behind[::-1])
    is_moving, repeats = nearby > 3 * NOISE_LEVELS, change <= np.clip(nearby / 5, NOISE_LEVELS, 2 * NOISE_LEVELS)
    is_moving[0] = False
    for start, end in signs.stalls:
        is_moving[start:end] = False
    return float(repeats[is_moving].mean()) if is_moving.sum() >= FEWEST_MOVING else None


def _largest_from(series: Array) -> Array:
    """Of the few steps after each."""
    return np.asarray(maximum_filter1d(np.r_[series[1:], 0], NEARBY, mode="constant", origin=-NEARBY // 2))


def shown_camera(signs: Signs, normals: Mapping[str, Normal]) -> str | None:
    """The other camera whose view this take has, if any."""
    views = {name: each.view for name, each in normals.items() if each.view and name != signs.take.camera}
    likeness = {name: view.offset(signs.take.usual).likeness for name, view in views.items()}
    if not likeness or not signs.offset:
        return None
    best = max(likeness, key=likeness.__getitem__)
    return best if likeness[best] > max(0.5, signs.offset.likeness + SWAPPED) else None
